"""What follows a review: `labels` writes the mended labels, and `run --before-after` measures the gain."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from trainables.data.cache import one_command
from trainables.data.examples import SPLIT_NAMES
from trainables.data.labelling import with_label_file

from ..config.loading import Study, StudySource, load_study
from ..errors import StudyError, for_users
from ..imports import own_analysis
from ..results.output_file import check_no_input, check_replaceable, replacing, target_of
from .study_data import cell_and_data

_RECORD = "label-files.json"  # in the study's folder: a hash of each file that `labels` has written
_BEFORE_AFTER = [
    "axes.corrections={before: {data.corrections: null, data.trusted_validation: false}, after: {}}",
    "table.baseline={corrections: before}",
]


class MendedLabels(NamedTuple):
    """What `write_labels` wrote."""

    file: Path
    images: int
    relabelled: int
    dropped: int  # and so left out


@one_command()
def write_labels(study_dir: str | Path, to: str | Path, cell: str | None = None) -> MendedLabels:
    """Writes a CSV file that `dataset: csv` reads. It takes the corrections file as it is now.

    Dropped images and synthetic noise are left out. It replaces its own earlier file, unless that was edited
    or a study reads it.
    """
    target = target_of(to, "mended-labels.csv")
    with for_users():
        chosen, data = cell_and_data(study_dir, cell)
        listed = with_label_file(data, chosen.config.noise).on(*SPLIT_NAMES)
    written: list[str] = chosen.folder.read_json(_RECORD) or []
    check_no_input(target, chosen.store)
    check_replaceable(
        target, str(target), lambda file: _hash(file) in written, "an unedited file from `noisestudy labels`"
    )
    names = np.array(data.class_names, object)
    columns = {
        "path": listed.name,
        "label": names[listed.labels],
        "split": np.array(list(SPLIT_NAMES.values()))[listed.split],
        "given_label": names[listed.given],
        "checked": listed.checked,
    }
    if listed.has_named_groups:  # or a study on the file would part them
        heading = getattr(chosen.config.data, "group_column", None) or "group"
        columns.setdefault(heading, np.array([f"g{each:016x}" for each in listed.group.tolist()]))
    with replacing(target) as staged:
        own_analysis().as_text_cells(pd.DataFrame(columns)).to_csv(staged, index=False)
        chosen.folder.write_json(_RECORD, sorted({*written, _hash(staged)}))
    return MendedLabels(
        target, len(listed), int((listed.labels != listed.given).sum()), int(data.dropped.sum())
    )


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def before_and_after(source: StudySource, overrides: Iterable[str] = ()) -> Study:
    """Returns the study with one more axis, `corrections`, whose arm `before` is the table's baseline.

    The runs before are those from when the corrections file was empty, so the store usually has them.
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    study = load_study(source, overrides)
    if "corrections" in study.axes or len({cell.config.data.corrections for cell in study.cells}) > 1:
        raise StudyError("--before-after: this study has an axis over its corrections already")
    if not study.cells[0].config.data.corrections:
        raise StudyError("--before-after needs a corrections file; name it in base.data.corrections")
    return load_study(source, [*overrides, *_BEFORE_AFTER])
