"""Inspects data that no study has run on: arrays or a table in memory, or a folder or a file."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from search_spaces.paths import Tree
from trainables.config import InputError
from trainables.data.corrections import with_corrections
from trainables.data.examples import Examples, digest_of, some
from trainables.data.noise.config import NoiseConfig
from trainables.data.table import plain, read_table, whole_number
from trainables.inspection.estimate import Estimate
from trainables.inspection.findings import Inspection, inspect_examples
from trainables.inspection.issues import COLUMNS
from trainables.inspection.panel import TABLE_COLUMNS
from trainables.inspection.tables import as_vectors
from trainables.networks import hub_files
from trainables.networks.config import NetworkConfig, image_file_defaults
from trainables.sources.arrays import Arrays, examples_of
from trainables.sources.csv_file import CsvFile, read_label_table
from trainables.sources.files.images import readable_extensions
from trainables.sources.in_memory import plain_array
from trainables.sources.npz import check_arrays
from trainables.sources.registry import SOURCES

from ..errors import StudyError, for_users
from ..starter.data_section import TABLES, look_at, typed_settings, validated
from ..starter.encoder import ENCODER, choose_encoding
from ..store.folders import Folder
from .evidence import Inspected, features_without_training

_IN_MEMORY = Arrays(dataset="arrays", path="in memory", split_by="content")
_ARRAYS = {  # the array that each of these columns of a table becomes
    "label_column": "y",
    "true_label_column": "y_true",
    "group_column": "groups",
    "annotator_column": "annotators",
}
_LABELS = {"y", "y_true"}  # a blank among these is not known


@dataclass(frozen=True)
class LabelFindings:
    """What `inspect_labels` found."""

    examples: pd.DataFrame  # in the input's order: label, suggested, score, flagged
    estimate: Estimate  # the number of wrong labels: value, low and high
    annotators: pd.DataFrame  # as annotators.csv
    warnings: list[str]
    _found: Inspection | None  # None if there are only probabilities

    @cached_property
    def issues(self) -> pd.DataFrame:
        """As issues.csv, where `train/17` is row 17. They are sought only when they are asked for."""
        if not self._found:
            return pd.DataFrame(columns=COLUMNS)
        issues, examples = self._found.issues, self._found.examples
        contents = examples.content[issues[["row", "other_row"]].to_numpy()]
        is_vote = (
            (issues["kind"] != "outlier") & (contents[:, 0] == contents[:, 1]) & bool(examples.annotators)
        )
        return issues.loc[~is_vote, COLUMNS].reset_index(drop=True)


def inspect_labels(
    x: Any,
    y: Any,
    *,
    probabilities: Any = None,
    groups: Any = None,
    annotators: Any = None,
    encoder: str | None = None,
) -> LabelFindings:
    """Gives each label in `y` the probability that it is wrong. It needs no study and no true labels.

    `x` holds vectors or uint8 images, or is a DataFrame. `probabilities` from your own model judge the labels
    instead, and then `x` may be None. They must be out of sample, with a column for each class in sorted
    order. Rows of one of the `groups` do not vouch for each other. With `annotators`, each row is one vote,
    and equal rows of `x` are votes on one example. `encoder` is a Hub id or a model's folder, for images.
    """
    if y is None or (x is None and probabilities is None):
        raise StudyError("inspect_labels needs x, or else probabilities from a model of your own, and y")
    columns = {"y": y, "groups": groups, "annotators": annotators}
    index = _index_of({"x": x, **columns, "probabilities": probabilities})
    with for_users():
        arrays = {name: plain_array(name, each) for name, each in columns.items() if each is not None}
        labels, inputs = arrays["y"].reshape(-1), x
        if x is None:  # equal probabilities are votes on one example, if there are votes
            inputs = np.zeros((len(labels), 1)) if annotators is None else np.column_stack([probabilities])
        examples = _examples_in_memory(inputs, arrays)
        # The classes, as the user spells them.
        classes = labels[examples.row[np.unique(examples.given, return_index=True)[1]]]
        if probabilities is None:
            side = 0 if examples.info.vectors else examples.inputs.shape[1]
            network, notes = _network(encoder, len(examples), side)
            features = features_without_training(examples, network)._replace(is_table=_is_table(x))
        else:
            own, notes = torch.from_numpy(_by_class(probabilities, labels, classes)[examples.row]), []
            features = features_without_training(examples, None)._replace(probabilities=own.float())
            if foreign := int((own.sum(1) < 0.5).sum()):
                notes = [
                    f"{foreign:,} row(s) are probably of a class that y lacks. Their scores are too low."
                ]
        found = inspect_examples(examples, features)
    verdicts = found.verdicts
    suggested, scores, flagged = labels.copy(), np.full(len(labels), np.nan), np.zeros(len(labels), bool)
    suggested[examples.row] = classes[verdicts.suggested.numpy()]
    scores[examples.row], flagged[examples.row] = verdicts.wrong.numpy(), verdicts.flagged.numpy()
    table = pd.DataFrame(
        {"label": labels, "suggested": suggested, "score": scores, "flagged": flagged}, index
    )
    warnings = [*examples.notes, *notes, *found.warnings]
    if unjudged := int(verdicts.unjudged[examples.labels].sum()):
        warnings.append(
            f"The class {some(found.unjudged)} is not recognised, so its labels are not flagged. They count "
            "only towards the interval's upper end."
        )
    estimate = found.estimate._replace(high=found.estimate.high + unjudged)
    return LabelFindings(table, estimate, verdicts.annotators, warnings, None if x is None else found)


def _index_of(arguments: dict[str, Any]) -> pd.Index | None:
    """Returns the first index. Rows are paired by position, so no other may list them in another order."""
    indexes = {name: v.index for name, v in arguments.items() if isinstance(v, pd.DataFrame | pd.Series)}
    for (first, ours), (name, theirs) in pairwise(indexes.items()):
        if len(ours) == len(theirs) and not ours.equals(theirs) and set(ours) == set(theirs):
            raise StudyError(
                f"{first} and {name} have the same index in different orders. Give {name}.loc[{first}.index] "
                f"to pair their rows by index, or {name}.to_numpy() to pair them by position"
            )
    return next(iter(indexes.values()), None)


def _examples_in_memory(x: Any, arrays: dict[str, np.ndarray]) -> Examples:
    is_frame = isinstance(x, pd.DataFrame)
    arrays = arrays | {"x": as_vectors(x, arrays["y"].reshape(-1)) if is_frame else plain_array("x", x)}
    check_arrays(arrays)
    # Nothing is split, so the source need not search for the near copies that stay together.
    arrays["split_keys"] = np.arange(len(arrays["x"]), dtype=np.uint64)
    if is_frame and "annotators" in arrays:  # rows that differ, as in an id alone, may have one vector
        arrays.setdefault("contents", pd.util.hash_pandas_object(x.astype(str), index=False).to_numpy())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # the inputs stay mapped
        return examples_of(arrays, _IN_MEMORY, "whole", Path(folder), [])


def _is_table(x: Any) -> bool:
    return isinstance(x, pd.DataFrame) and x.shape[1] <= TABLE_COLUMNS


def _by_class(probabilities: Any, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Returns the probabilities with a column for each of `classes`, in their order."""
    given = plain_array("probabilities", probabilities)
    if given.ndim == 1 and len(classes) == 2 and given.dtype.kind in "biuf":  # that of the second class
        given = np.column_stack([1.0 - given, given])
    if given.ndim != 2 or len(given) != len(labels):
        raise InputError(
            f"probabilities has the shape {given.shape}, and needs {(len(labels), len(classes))}"
        )
    if given.dtype.kind not in "biuf" or not ((given >= 0).all() and np.allclose(given.sum(1), 1, atol=0.02)):
        raise InputError(
            "each row of probabilities must add up to 1, with none below 0; put logits through softmax"
        )
    names, wanted = [_name(each) for each in getattr(probabilities, "columns", ())], list(map(_name, classes))
    if names != list(range(len(names))) and set(names) & set(wanted):  # 0, 1, ... are pandas' own names
        if odd := [repr(each) for each in wanted if names.count(each) != 1]:
            raise InputError(f"probabilities needs exactly one column called {some(odd)}")
        return given[:, [names.index(each) for each in wanted]]
    # The model may have taken a label that means none, such as -1, for a class.
    for known in (np.sort(classes), np.unique(labels)):
        if given.shape[1] == len(known):
            return given[:, known.searchsorted(classes)]
    if classes.dtype.kind in "iu" and classes.min() >= 0 and classes.max() < given.shape[1]:  # one has no row
        return given[:, classes]
    raise InputError(
        f"probabilities has {given.shape[1]} columns, but y has {len(classes)} classes; give one for "
        "each, in sorted order"
    )


def _name(label: object) -> int | str:
    """Makes the spellings of a class equal, as a file's header turns 2 into "2"."""
    text = str(label).strip()
    return text if (number := whole_number(text)) is None else number


def inspect_data(
    place: Path, report: Folder, overrides: Iterable[str], encoder: str | None, test: bool
) -> Inspected:
    """Inspects a folder, a CSV file or an .npz file, under the corrections in `report` if there are any."""
    typed, frame, cells = typed_settings(overrides), None, []
    own: Tree = {"split_by": "content", "corrections": (report / "corrections.csv").path}
    if table := _read_columns(place, typed):
        frame, arrays = table
        network, notes = _network(encoder, len(frame), 0)
        config = _IN_MEMORY.model_copy(update={"corrections": str((own | typed)["corrections"])})
        # A row's vector changes with the other rows, so its corrections go by its cells.
        cells = ["\n".join(map("{}: {}".format, frame.columns, row)) for row in frame.to_numpy()]
        contents = np.array([digest_of(each.encode()) for each in cells], np.uint64)
        data = _examples_in_memory(frame, arrays | {"contents": contents})
    else:
        section = look_at(place, overrides)
        network, notes = _network(encoder, section.images, section.side)
        if network and "size" in SOURCES[section.settings["dataset"]].model_fields:
            own |= image_file_defaults(network)
        config = validated(own | section.settings)
        data = config.fetch_examples()
    if "corrections" in typed or Path(own["corrections"]).exists():
        data = with_corrections(data, config, NoiseConfig())
    positions = np.flatnonzero(~data.dropped)
    features = features_without_training(data, network)  # of all, so that a drop spoils no cached vectors
    features = features._replace(vectors=features.vectors[positions], is_table=_is_table(frame))
    found = inspect_examples(data.where(positions), features, test=test)
    found.doubts.extend([*notes, *data.notes])
    source = "the table's columns" if table else features.name
    return Inspected(place.resolve().stem, config, report, data, positions, found, source, cells=cells)


def _read_columns(file: Path, settings: Tree) -> tuple[pd.DataFrame, dict[str, np.ndarray]] | None:
    """Returns a CSV file's columns to judge by, and the others as arrays; or None if it lists images."""
    if not file.is_file() or file.suffix.lower() not in TABLES or settings.keys() & {"root", "path_column"}:
        return None
    named = {"label_column": "label"} | {each: str(settings[each]) for each in settings.keys() & _ARRAYS}
    with suppress(InputError):
        table, column = read_label_table(CsvFile(dataset="csv", path=str(file)))
        # Such a column may also name a table's rows, if there are others to judge the labels by.
        others = set(map(plain, table.header)) - {*map(plain, named.values()), "split", ""}
        may_be_table = table.has(named["label_column"]) and len(others) > 1
        if plain(table.header[column]) not in ("id", "name", "url") or not may_be_table:
            return None
    remedy = "name the column of labels with --set data.label_column=NAME"
    table = read_table(file, [[named["label_column"]]], remedy)
    if not table.rows:
        raise InputError(f"{file} has no rows below its header")
    if any(Path(cell).suffix.lower() in readable_extensions() for cell in table.rows[0]):
        return None
    if odd := sorted(settings.keys() - {*_ARRAYS, "corrections"}):
        raise InputError(f"--set data.{odd[0]}: a table takes only {', '.join(_ARRAYS)} and corrections")
    taken = {_ARRAYS[setting]: table.find([name], setting) for setting, name in named.items()}
    arrays = {name: np.array(table.cells(column), str) for name, column in taken.items()}
    arrays |= {name: np.where(arrays[name] == "", "n/a", arrays[name]) for name in arrays.keys() & _LABELS}
    frame = pd.DataFrame(table.rows, columns=range(len(table.header)), dtype="string")
    frame = frame.drop(columns=list(taken.values())).rename(columns=table.header.__getitem__)
    return frame, arrays | {"paths": np.array([f"line {line}" for line in table.lines])}


def _network(encoder: str | None, images: int, side: int) -> tuple[NetworkConfig | None, list[str]]:
    """Returns the encoder for images, as `init` chooses it, or else None and perhaps a warning."""
    if not side:
        if encoder:
            raise StudyError("the data holds no images, so it needs no encoder")
        return None, []
    try:
        if not encoder:
            hub_files.fetch_weights(ENCODER)
    except hub_files.HubUnreachableError as error:
        remedy = "Copy the model's folder here, and name it as the encoder."
        return None, [
            f"Far fewer wrong labels are found in photographs without an encoder: {error.cause} {remedy}"
        ]
    encoding = choose_encoding(encoder or ENCODER, images, side)
    return NetworkConfig(name=encoding.name, size=encoding.size), []
