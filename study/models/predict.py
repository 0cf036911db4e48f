"""`predict` labels image files, or the rows of NumPy files, with an exported model."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from trainables.augment.colour import luminance
from trainables.config import InputError
from trainables.data.examples import some
from trainables.data.split import as_floats
from trainables.inference.predictor import Exported, shaping_of
from trainables.runtime.kernels import FAST_NETWORKS
from trainables.sources.arrays import squares
from trainables.sources.files.images import read_image, reason, shown
from trainables.sources.files.walk import images_below
from trainables.sources.npz import PARTS, as_text, known_name, open_arrays

from ..errors import StudyError, for_users

_BATCH_NUMBERS = 3 * 2**19
_ARRAYS = re.compile(r"(?is).*\.(npy|npz|npz:[^:.]+)")


def predict_images(model: str | Path, images: Iterable[str | Path]) -> pd.DataFrame:
    """Returns a row for each image file, each image below a folder, and each row of an .npy or .npz file.

    A row has the input's `path`, and either its `label` and `confidence` or the `error` in reading it.
    `data.npz:x_test` names one array of a file. `attrs["notes"]` says which arrays were labelled.
    """
    with for_users():
        exported, files = Exported.load(Path(model)), []
        for each in map(Path, [images] if isinstance(images, str | Path) else images):
            files += [each / path for path in images_below(each)] if each.is_dir() else [each]
    tables: list[pd.DataFrame] = []
    notes: list[str] = []
    for are_arrays, group in groupby(files, lambda file: bool(_ARRAYS.fullmatch(file.name))):
        if are_arrays:
            tables += [_of_array(exported, file, notes) for file in group]
        else:
            tables.append(_of_image_files(exported, list(group)))
    if not sum(map(len, tables)):
        raise StudyError("there is no image to predict on")
    table = pd.concat(tables, ignore_index=True)
    table.attrs["notes"] = notes
    return table


def _labelled(
    exported: Exported, names: list[str], read: Callable[[slice], Tensor], errors: dict[int, str]
) -> pd.DataFrame:
    """`read` gives a batch of inputs. It notes in `errors`, by position, any that it could not read."""
    step = max(1, _BATCH_NUMBERS // math.prod(exported.about["shape"]))
    shares, numbers = np.empty(len(names)), np.empty(len(names), int)
    for rows in (slice(first, first + step) for first in range(0, len(names), step)):
        with torch.no_grad(), FAST_NETWORKS:
            shares[rows], numbers[rows] = (each.numpy() for each in exported.module(read(rows)).max(1))
    faults, labels = np.full(len(names), None), np.array(exported.about["classes"], object)[numbers]
    faults[~np.isfinite(shares)] = "it has, or leads to, a NaN or an infinite value"
    faults[list(errors)] = list(errors.values())
    labels[pd.notna(faults)], shares[pd.notna(faults)] = None, np.nan
    columns = {"path": list(map(shown, names)), "label": labels, "confidence": shares, "error": faults}
    return pd.DataFrame(columns).round(4)


def _of_image_files(exported: Exported, files: list[Path]) -> pd.DataFrame:
    about, errors = exported.about, {}
    if len(about["shape"]) == 1:
        raise StudyError(
            f"this model takes vectors of {about['shape'][0]} numbers, so give an .npy or .npz file "
            f"and not {files[0]}"
        )
    channels, height, width = about["shape"]

    def picture(number: int) -> np.ndarray:
        try:
            return read_image(files[number], shaping_of(about), about.get("pixel_range"))
        except Exception as error:
            errors[number] = reason(error)
            return np.zeros((height, width, 3), np.uint8)

    def read(rows: slice) -> Tensor:
        batch = as_floats(torch.from_numpy(np.stack([picture(each) for each in range(len(files))[rows]])))
        return luminance(batch) if channels == 1 else batch

    return _labelled(exported, list(map(str, files)), read, errors)


def _of_array(exported: Exported, file: Path, notes: list[str]) -> pd.DataFrame:
    with for_users():
        inputs, paths = _read_array(file, notes)
    inputs = np.atleast_2d(inputs)
    names = paths if len(paths) == len(inputs) else [f"{file}[{number}]" for number in range(len(inputs))]
    shape = exported.about["shape"]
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

    def read(rows: slice) -> Tensor:
        if takes_vectors:
            return torch.from_numpy(np.array(inputs[rows], "f4"))
        return as_floats(torch.from_numpy(squares(np.array(inputs[rows]), *shaping_of(exported.about)[:2])))

    return _labelled(exported, names, read, {})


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
