"""Inspects data that no study has run on: arrays or a table in memory, or a folder or a file."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from search_spaces.paths import Tree
from trainables.config import InputError
from trainables.data.corrections import with_corrections
from trainables.data.examples import Examples, some
from trainables.data.noise.config import NoiseConfig
from trainables.inspection.estimate import Estimate
from trainables.inspection.findings import Features, Inspection, inspect_examples
from trainables.inspection.issues import COLUMNS
from trainables.inspection.panel import TABLE_COLUMNS
from trainables.inspection.tables import as_vectors
from trainables.networks import hub_files
from trainables.networks.config import NetworkConfig, image_file_defaults
from trainables.sources.arrays import Arrays, examples_of
from trainables.sources.in_memory import plain_array
from trainables.sources.npz import check_arrays
from trainables.sources.registry import SOURCES

from ..errors import StudyError, for_users
from ..starter.data_section import DataSection, look_at, validated
from ..starter.encoder import ENCODER, choose_encoding
from ..store.folders import Folder
from .evidence import Inspected, features_without_training
from .table_file import look_at_table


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
        return self._found.issues[COLUMNS] if self._found else pd.DataFrame(columns=COLUMNS)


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
    if x is None and probabilities is None:
        raise StudyError("inspect_labels needs x, or else probabilities from a model of your own")
    with for_users(), tempfile.TemporaryDirectory() as folder:
        columns = {"y": y, "groups": groups, "annotators": annotators}
        arrays = {name: plain_array(name, each) for name, each in columns.items() if each is not None}
        is_frame, labels = isinstance(x, pd.DataFrame), arrays["y"].reshape(-1)
        if x is not None:
            arrays["x"] = as_vectors(x, labels) if is_frame else plain_array("x", x)
        elif annotators is not None:  # equal probabilities are then votes on one example
            arrays["x"] = plain_array("probabilities", probabilities)
        else:
            arrays["x"] = np.zeros((len(labels), 1))
        check_arrays(arrays)
        # Nothing is split, so the source need not search for the near copies that stay together.
        arrays["split_keys"] = np.arange(len(labels), dtype=np.uint64)
        config = Arrays(dataset="arrays", path="in memory", split_by="content")
        examples = examples_of(arrays, config, "whole", Path(folder), [])
        # The classes, as the user spells them.
        classes = labels[examples.row[np.unique(examples.given, return_index=True)[1]]]
        if probabilities is None:
            side = 0 if examples.info.vectors else examples.inputs.shape[1]
            network, notes = _network(encoder, DataSection({}, len(examples), side))
            features = features_without_training(examples, network)
            features = features._replace(is_table=is_frame and x.shape[1] <= TABLE_COLUMNS)
        else:
            notes, own = [], _by_class(probabilities, labels, classes)[examples.row]
            vectors = features_without_training(examples, None).vectors
            features = Features(vectors, "your probabilities", probabilities=torch.from_numpy(own).float())
        found = inspect_examples(examples, features)
    verdicts = found.survey.verdicts
    suggested, scores, flagged = labels.copy(), np.full(len(labels), np.nan), np.zeros(len(labels), bool)
    suggested[examples.row] = classes[verdicts.suggested.numpy()]
    scores[examples.row], flagged[examples.row] = verdicts.wrong.numpy(), verdicts.flagged.numpy()
    index = next((each.index for each in (x, y) if isinstance(each, pd.DataFrame | pd.Series)), None)
    table = pd.DataFrame(
        {"label": labels, "suggested": suggested, "score": scores, "flagged": flagged}, index
    )
    warnings = [*examples.notes, *notes, *found.warnings]
    if found.unjudged:
        warnings.append(
            f"The class {some(found.unjudged)} is not recognised, so it is not flagged or counted."
        )
    return LabelFindings(table, found.estimate, found.annotators, warnings, None if x is None else found)


def _by_class(probabilities: Any, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Returns the probabilities with a column for each of `classes`, in their order."""
    given, known = plain_array("probabilities", probabilities), np.sort(classes)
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
    if isinstance(probabilities, pd.DataFrame) and set(classes) <= set(probabilities.columns):
        return given[:, probabilities.columns.get_indexer(pd.Index(classes))]
    if given.shape[1] == len(classes):
        return given[:, known.searchsorted(classes)]
    if classes.dtype.kind in "iu" and known[0] >= 0 and known[-1] < given.shape[1]:  # some class has no row
        return given[:, classes]
    raise InputError(
        f"probabilities has {given.shape[1]} columns, but y has {len(classes)} classes; give one for "
        "each, in sorted order"
    )


def inspect_data(
    place: Path, report: Folder, overrides: Iterable[str], encoder: str | None, test: bool
) -> Inspected:
    """Inspects a folder, a CSV file or an .npz file, under the corrections in `report` if there are any."""
    table = look_at_table(place, overrides)
    section = table or look_at(place, overrides)
    network, notes = _network(encoder, section)
    settings: Tree = {"split_by": "content", "corrections": (report / "corrections.csv").path}
    if network and "size" in SOURCES[section.settings["dataset"]].model_fields:
        settings |= image_file_defaults(network)
    config = validated(settings | section.settings)
    data: Examples = config.fetch_examples()
    if "corrections" in section.settings or Path(config.corrections).exists():
        data = with_corrections(data, config, NoiseConfig())
    positions = np.flatnonzero(~data.dropped)
    features = features_without_training(data, network)
    features = features._replace(vectors=features.vectors[positions], is_table=bool(table))
    found = inspect_examples(data.where(positions), features, test=test)
    found.doubts.extend([*notes, *data.notes])
    return Inspected(place.resolve().stem, config, report, None, [], data, positions, found, features.name)


def _network(encoder: str | None, section: DataSection) -> tuple[NetworkConfig | None, list[str]]:
    """Returns the encoder for images, as `init` chooses it, or else None and perhaps a warning."""
    if not section.side:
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
    encoding = choose_encoding(encoder or ENCODER, section)
    return NetworkConfig(name=encoding.name, size=encoding.size), []
