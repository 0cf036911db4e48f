"""`dataset: arrays`: vectors or images, with their labels, in one .npz file or in memory."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from ..config import InputError, Settings, refusing, user_path
from ..data.cache import batches_of, stamp_of, store_inputs
from ..data.catalog import USER_DATA, DatasetInfo
from ..data.config import Pictures, Vouched
from ..data.examples import SPLIT_NAMES, UNKNOWN, Examples, Side, Survey, some
from .classes import numbered_labels
from .files.images import THUMBNAIL, Fit, Shaping, squared, stored_side
from .finishing import SAMPLE_PIXELS, finished, moments
from .in_memory import REFERENCE, referred_to
from .npz import PARTS, as_text, by_known_name, check_arrays, open_arrays

_LARGEST = 1e18  # the square of a greater number is past float32


class Arrays(Vouched, Pictures):
    path: str | None = None
    """The .npz file."""
    in_memory: tuple[tuple[str, str], ...] = ()
    """Filled in for you: the digests of the arrays that a program gave as `x`, `y` and so on."""

    @model_validator(mode="before")
    @classmethod
    def _gather_arrays(cls, section: Any) -> Any:
        if not isinstance(section, dict) or not (names := by_known_name(section)):
            return section
        others = {key: value for key, value in section.items() if key not in names.values()}
        return others | {"in_memory": sorted(_references(section).items())}

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if bool(self.path) == bool(self.in_memory):
            raise InputError("arrays needs a path, or else x and y in memory, and not both")
        if self.root:
            raise InputError("arrays takes a path alone, and no root")
        return self

    @classmethod
    def info_of(cls, section: Settings, folder: Path) -> DatasetInfo:
        """Looks into the arrays' headers. A missing path is refused later."""
        fit: Fit = "crop" if str(section.get("fit")).lower() == "crop" else "whole"
        if isinstance(path := section.get("path"), str | Path) and path:
            with open_arrays(user_path(path, folder)) as file:
                return _info_for(file.headers["x"].shape, fit)
        if references := _references(section):
            return _info_for(_checked(references)["x"].shape, fit)
        return USER_DATA

    def input_stamp(self) -> str:
        with refusing(f"cannot read {self.path}"):
            return stamp_of(self.path) if self.path else ""  # else their digests are in the table's name

    def read_examples(self, folder: Path) -> Examples:
        if not self.path:
            return examples_of(_checked(dict(self.in_memory)), self, self.fit, folder, [])
        with open_arrays(Path(self.path)) as file:
            arrays = {name: file.mapped(file.names[name], folder) for name in file.headers}
            note = f"the array {some(map(repr, file.ignored))} has no known name, and is not read"
            return examples_of(arrays, self, self.fit, folder, [note] if file.ignored else [])


def _references(section: Settings) -> dict[str, str]:
    """Returns what stands for each array in memory, by its usual name."""
    found = {name: section[typed] for name, typed in by_known_name(section).items() if section[typed]}
    if odd := [name for name, each in found.items() if not REFERENCE.fullmatch(str(each))]:
        raise InputError(
            f"{odd[0]} takes an array from a program. A study file names an .npz file in data.path"
        )
    return found or dict(section.get("in_memory") or ())


def _checked(references: dict[str, str]) -> dict[str, np.ndarray]:
    check_arrays(arrays := {name: referred_to(each) for name, each in references.items()})
    return arrays


def examples_of(
    arrays: Mapping[str, np.ndarray],
    config: Vouched,
    fit: Fit,
    folder: Path,
    notes: list[str],
    titles: Mapping[str, str] | None = None,
) -> Examples:
    """Returns the table of arrays that have an .npz file's names. `titles` are other names, for messages."""
    if config.labels_are_true and "y_true" in arrays:
        raise InputError("it has y_true, so data.labels_are_true cannot hold; drop one of them")
    arrays = {name: each if name.startswith("x") else each.reshape(-1) for name, each in arrays.items()}
    parts = {side: PARTS[name] for side, name in SPLIT_NAMES.items() if PARTS[name][0] in arrays}
    (classes, numbers, on_labels), x = numbered_labels(arrays, config.no_label, titles or {}), arrays["x"]
    info, extremes = _info_for(x.shape, fit), list[float]()
    stored = (_stored(name, arrays[name], fit, extremes if name == "x" else []) for name, _ in parts.values())
    file, digests = store_inputs(folder, chain.from_iterable(stored))

    given = np.concatenate([numbers[y] for _, y in parts.values()])
    split = np.repeat(list(parts), [len(arrays[y]) for _, y in parts.values()])
    true = np.where(config.labels_are_true | (("y_true" in arrays) & (split == Side.TEST)), given, UNKNOWN)
    true[: len(x)] = numbers.get("y_true", true[: len(x)])
    names = [f"{SPLIT_NAMES[side]}/{row}" for side, (_, y) in parts.items() for row in range(len(arrays[y]))]
    contents = arrays.get("contents", digests)  # a plug-in has those of its images before resizing
    groups, annotators, keys = [""] * len(given), [""] * len(given), contents.copy()
    for name, column in {"paths": names, "groups": groups, "annotators": annotators}.items():
        if name in arrays:
            column[: len(x)] = as_text(name, arrays[name])
    if "split_keys" in arrays:  # `embed` has found the groups among the pictures
        keys[: len(x)] = arrays["split_keys"]
    if x.ndim > 2 and max(extremes) <= 1:
        notes = [*notes, "no pixel of x is above 1 of 255; multiply by 255 before converting to uint8"]

    size = (x.shape[2], x.shape[1]) if x.ndim > 2 else (1, 1)
    step = len(x) * info.shape[1] ** 2 // SAMPLE_PIXELS
    table = Examples.of(
        info=replace(info, classes=len(classes), names=tuple(classes)),
        file=file,
        survey=Survey(size, size, min(extremes), max(extremes)),
        **moments(file.mapped()[: len(x) : max(1, step)]) if x.ndim > 2 else {"mean": [], "std": []},
        notes=(*on_labels, *notes),
        name=names,
        digest=digests,
        content=contents,
        group=keys,
        split=split,
        given=given,
        true=true,
    )
    table = table.where(table.given != UNKNOWN)
    named = [[column[row] for row in table.row] if any(column) else [] for column in (groups, annotators)]
    table = finished(table, config, None if "split_keys" in arrays else _previews, *named)
    return _with_fingerprints(table, config.split_by == "content")


def _with_fingerprints(table: Examples, by_content: bool) -> Examples:
    parts = table.splits(SPLIT_NAMES)
    digest = hashlib.sha256(repr((table.info.shape, list(parts))).encode())
    digest.update(parts["train"].digest.tobytes())
    if by_content and not np.array_equal(table.content, table.digest):
        digest.update(parts["train"].content.tobytes())
    of_images = digest.hexdigest()[:32]
    digest.update(repr((table.class_names, [len(part) for part in parts.values()])).encode())
    for part in parts.values():
        for column in (part.digest, part.given, part.true.clip(min=-1)):
            digest.update(column.tobytes())
    return replace(table, images_fingerprint=of_images, fingerprint=digest.hexdigest()[:32])


def squares(images: np.ndarray, side: int, fit: Fit) -> np.ndarray:
    """Returns uint8 images (n, h, w) or (n, h, w, c) as squares (n, side, side, c)."""
    images = images if images.ndim == 4 else images[..., None]
    if fit == "crop":  # by whole pixels
        least = min(images.shape[1:3])
        top, left = ((length - least) // 2 for length in images.shape[1:3])
        images = images[:, top : top + least, left : left + least]
    if images.shape[1:3] == (side, side):
        return images
    pictures = images[..., 0] if images.shape[3] == 1 else images
    return np.stack([squared(each, Shaping(side)) for each in pictures])[..., : images.shape[3]]


def _info_for(shape: tuple[int, ...], fit: Fit) -> DatasetInfo:
    """Returns the facts of an array of this shape, as it is stored."""
    if len(shape) == 2:
        return replace(USER_DATA, shape=(shape[1], 1, 1), vectors=True)
    side = max(min(shape[1:3]), stored_side((min(shape[1:3]), max(shape[1:3])), fit))
    return replace(USER_DATA, shape=(shape[3] if len(shape) == 4 else 1, side, side))


def _stored(name: str, rows: np.ndarray, fit: Fit, extremes: list[float]) -> Iterator[np.ndarray]:
    """Yields the inputs as they are stored, and adds to `extremes`. Refuses values unfit to train on."""
    done, side = 0, _info_for(rows.shape, fit).shape[1]
    for batch in batches_of(rows):
        extremes += [float(batch.min()), float(batch.max())]
        if not all(abs(value) <= _LARGEST for value in extremes[-2:]):
            row, column = np.argwhere(~(np.abs(batch.astype(np.float64)) <= _LARGEST))[0]
            value = batch[row, column]
            remedy = "scale that column down" if np.isfinite(value) else "fill those in, or drop their rows"
            shown = "NaN" if np.isnan(value) else f"{value:g}"
            raise InputError(f"{name} holds {shown}, first in row {done + row}, column {column}; {remedy}")
        done += len(batch)
        yield batch if batch.ndim == 2 else squares(batch, side, fit)


def _previews(chosen: Examples) -> tuple[Iterator[np.ndarray], np.ndarray | None]:
    batches = batches_of(chosen.inputs, chosen.row)
    if chosen.info.vectors:
        return batches, None
    thumbnails = (squares(batch, THUMBNAIL, "whole") for batch in batches)
    sides = np.full(len(chosen), min(chosen.survey.smallest))
    return (batch.repeat(3 // batch.shape[3], axis=3) for batch in thumbnails), sides
