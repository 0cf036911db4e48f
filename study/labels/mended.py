"""The `labels` command: writes every image's label, with the corrections applied."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from trainables.data.cache import one_command
from trainables.data.examples import SPLIT_NAMES
from trainables.data.labelling import with_label_file

from ..errors import for_users
from ..imports import own_analysis
from ..results.output_file import check_no_input, check_replaceable, replacing, target_of
from .study_data import cell_and_data

_RECORD = "label-files.json"  # in the study's folder: a hash of each file that the command has written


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
