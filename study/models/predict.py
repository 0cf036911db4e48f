"""`predict` labels image files, or the rows of NumPy files, with an exported model."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd
import torch

from trainables.augment.colour import luminance
from trainables.config import InputError
from trainables.data.examples import some
from trainables.data.split import as_floats
from trainables.inference.predictor import Exported, shaping_of
from trainables.sources.arrays import squares
from trainables.sources.files.images import read_image, reason, shown
from trainables.sources.files.walk import images_below
from trainables.sources.npz import PARTS, as_text, known_name, open_arrays

from ..errors import StudyError, for_users

_BATCH_NUMBERS = 3 * 2**19
_ARRAYS = re.compile(r"(?is).*\.(npy|npz|npz:[^:.]+)")


class _Row(TypedDict):
    path: str
    label: str | None
    confidence: float | None
    error: str | None


def predict_images(model: str | Path, images: Iterable[str | Path]) -> pd.DataFrame:
    """Returns a row for each image file, each image below a folder, and each row of an .npy or .npz file.

    A row has the input's `path`, and either its `label` and `confidence` or the `error` in reading it.
    `data.npz:x_test` names one array of a file. `attrs["notes"]` says which arrays were labelled.
    """
    with for_users():
        exported, files = Exported.load(Path(model)), []
        for each in map(Path, [images] if isinstance(images, str | Path) else images):
            files += [each / path for path in images_below(each)] if each.is_dir() else [each]
    rows: list[_Row] = []
    notes: list[str] = []
    for are_arrays, group in groupby(files, lambda file: bool(_ARRAYS.fullmatch(file.name))):
        if are_arrays:
            rows += [row for file in group for row in _of_array(exported, file, notes)]
        else:
            rows += _of_image_files(exported, list(group))
    if not rows:
        raise StudyError("there is no image to predict on")
    table = pd.DataFrame(rows)
    table.attrs["notes"] = notes
    return table


def _batch_size(exported: Exported) -> int:
    return max(1, _BATCH_NUMBERS // math.prod(exported.about["shape"]))


def _blank(path: str) -> _Row:
    return {"path": shown(path), "label": None, "confidence": None, "error": None}


def _label(exported: Exported, rows: list[_Row], inputs: torch.Tensor) -> None:
    confidence, best = exported.module(inputs).max(1)
    for row, share, number in zip(rows, confidence.tolist(), best.tolist(), strict=True):
        if math.isfinite(share):
            row["label"], row["confidence"] = exported.about["classes"][number], round(share, 4)
        else:
            row["error"] = "it has, or leads to, a NaN or an infinite value"


def _of_image_files(exported: Exported, files: list[Path]) -> list[_Row]:
    about, step = exported.about, _batch_size(exported)
    if len(about["shape"]) == 1:
        raise StudyError(
            f"this model takes vectors of {about['shape'][0]} numbers, so give an .npy or .npz file "
            f"and not {files[0]}"
        )
    channels = about["shape"][0]
    rows = [_blank(str(file)) for file in files]
    for first in range(0, len(rows), step):
        read = []
        for file, row in zip(files[first : first + step], rows[first : first + step], strict=True):
            try:
                read.append((row, read_image(file, shaping_of(about), about.get("pixel_range"))))
            except Exception as error:
                row["error"] = reason(error)
        if read:
            batch = as_floats(torch.from_numpy(np.stack([pixels for _, pixels in read])))
            _label(exported, [row for row, _ in read], luminance(batch) if channels == 1 else batch)
    return rows


def _of_array(exported: Exported, file: Path, notes: list[str]) -> Iterator[_Row]:
    with for_users():
        inputs, paths = _read_array(file, notes)
    inputs = np.atleast_2d(inputs)
    names = paths if len(paths) == len(inputs) else [f"{file}[{number}]" for number in range(len(inputs))]
    shape, step = exported.about["shape"], _batch_size(exported)
    takes_vectors = len(shape) == 1
    if takes_vectors:
        fits = inputs.dtype.kind in "biuf" and list(inputs.shape[1:]) == shape
        wanted = f"n x {shape[0]} numbers"
    else:
        inputs = inputs[..., None] if inputs.ndim == 3 else inputs
        fits = inputs.dtype == np.uint8 and inputs.shape[3:] == (shape[0],) and min(inputs.shape[1:]) > 0
        wanted = f"uint8 images of n x h x w x {shape[0]}"
    if not fits:
        found = " x ".join(map(str, inputs.shape))
        raise StudyError(f"{file} holds {found} of {inputs.dtype}, but the model takes {wanted}")
    for first in range(0, len(inputs), step):
        read = np.array(inputs[first : first + step], "f4" if takes_vectors else "u1")
        batch = torch.from_numpy(read if takes_vectors else squares(read, *shaping_of(exported.about)[:2]))
        rows = [_blank(name) for name in names[first : first + step]]
        _label(exported, rows, batch if takes_vectors else as_floats(batch))
        yield from rows


def _read_array(file: Path, notes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Returns an .npy file's array, or an .npz file's named array, `x` or only inputs, with any `paths`."""
    if file.suffix.lower() == ".npy":
        try:
            return np.lib.format.open_memmap(file, "r"), []
        except (OSError, EOFError, ValueError) as error:
            raise InputError(f"cannot read {file} as a plain NumPy array: {reason(error)}") from None
    name, asked = (file.name, "") if file.suffix.lower() == ".npz" else file.name.rsplit(":", 1)
    with open_arrays(file.with_name(name)) as arrays:
        inputs = [arrays.names[x] for x, _ in PARTS.values() if x in arrays.names] or list(arrays.members)
        default = arrays.names.get("x", inputs[0] if len(inputs) == 1 else "")
        chosen = arrays.names.get(known_name(asked) or "", asked) or default
        if chosen not in arrays.members:
            found = some(arrays.members, 10) or "none"
            raise InputError(f"it has no array called {asked or 'x'}, but {found}. Name one, as {name}:NAME")
        others = [f"{name}:{each}" for each in inputs if each != chosen and known_name(each) and not asked]
        notes.append(
            f"Labelled {chosen} of {name}" + (f". For another, give {some(others)}" if others else "")
        )
        has_paths = "paths" in arrays.names and chosen == default
        paths = as_text("paths", arrays.mapped(arrays.names["paths"]).reshape(-1)) if has_paths else []
        return arrays.mapped(chosen), paths
