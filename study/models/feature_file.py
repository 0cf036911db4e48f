"""Saves frozen features with their labels, as a file that `dataset: arrays` reads."""

import zipfile
from pathlib import Path

import numpy as np

from trainables.data.examples import Examples, Side
from trainables.data.labelling import scored, without_drawn_noise
from trainables.data.load import Features
from trainables.run_config import RunConfig

from ..results.output_file import check_replaceable, replacing, target_of

_MARK = b"noisestudy embed"  # the archive's comment, which NumPy drops if a user saves the file anew


def checked_target(to: str | Path) -> Path:
    target = target_of(to, "features.npz")
    check_replaceable(target, str(target), _is_ours, "a file from `noisestudy embed`")
    return target


def save_features(file: Path, config: RunConfig, data: Examples, features: Features) -> None:
    """`y` has the data's own labels or a label file's, with the corrections.

    `split_keys` gives each row the side that its picture has. Dropped images, synthetic noise, outliers and
    views are left out.
    """
    run = without_drawn_noise(data, config.data, config.noise)
    parts = {"": run.where((run.split == Side.TRAIN) & (run.side != Side.UNUSED) & ~run.dropped)}
    parts["_val"] = run.where((run.split == Side.VALIDATION) & ~run.dropped)
    if data.has_test:
        parts["_test"] = scored(run)
    train = parts[""]
    arrays = {
        "classes": np.array(data.class_names),
        "paths": train.name.astype(str),
        "split_keys": train.group,
    }
    for suffix, part in parts.items():
        if len(part):
            arrays |= {f"x{suffix}": features[0][part.row, 0], f"y{suffix}": part.labels}
    # With y_true, y_test is read as true too.
    if (train.true >= 0).any() and (run.knows_truth(Side.TEST) or not data.has_test):
        arrays["y_true"] = train.true.clip(min=-1)
    with replacing(checked_target(file)) as staged:
        with staged.open("wb") as stream:
            np.savez(stream, allow_pickle=False, **arrays)
        with zipfile.ZipFile(staged, "a") as archive:
            archive.comment = _MARK


def _is_ours(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.comment == _MARK
    except zipfile.BadZipFile:
        return False
