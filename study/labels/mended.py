"""The `labels` command: writes every image's label, with the corrections applied."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from trainables.data.examples import SPLIT_NAMES
from trainables.data.labelling import with_label_file

from ..errors import for_users
from ..own_imports import own_analysis
from ..results.best_cell import choose
from ..results.own_files import check_replaceable, replacing, target_of
from .study_data import data_as_trained

_HEADER = ["path", "label", "split", "given_label", "checked"]
_RECORD = "label-files.json"  # in the study's folder: a hash of each file that the command has written


class MendedLabels(NamedTuple):
    """What `write_labels` wrote."""

    file: Path
    images: int
    relabelled: int
    dropped: int  # and so left out


def write_labels(study_dir: str | Path, to: str | Path, cell: str | None = None) -> MendedLabels:
    """Writes a CSV file that `dataset: csv` reads. It takes the corrections file as it is now.

    Dropped images and synthetic noise are left out. It replaces its own earlier file, unless that was edited.
    """
    target = target_of(to, "mended-labels.csv")
    with for_users():
        chosen = choose(study_dir, cell)
        data = data_as_trained(chosen)
        listed = with_label_file(data, chosen.config.noise).on(*SPLIT_NAMES)
    folder = chosen.store.folder("studies", chosen.manifest.name)
    written: list[str] = folder.read_json(_RECORD) or []
    check_replaceable(
        target, str(target), lambda file: _hash(file) in written, "an unedited file from `noisestudy labels`"
    )
    names, splits = np.array(data.class_names, object), np.array(list(SPLIT_NAMES.values()))
    columns = listed.name, names[listed.labels], splits[listed.split], names[listed.given], listed.checked
    with replacing(target) as staged:
        frame = own_analysis().as_text_cells(pd.DataFrame(dict(zip(_HEADER, columns, strict=True))))
        frame.to_csv(staged, index=False)
        folder.write_json(_RECORD, sorted({*written, _hash(staged)}))
    return MendedLabels(
        target, len(listed), int((listed.labels != listed.given).sum()), int(data.dropped.sum())
    )


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
