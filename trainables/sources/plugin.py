"""Data that a user's function gives as torch Datasets.

Each command reads it once. Only that shows a change, since the function may take its data from anywhere.
"""

import copy
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..config import InputError
from ..data.cache import spooled
from ..data.config import Resized, Vouched
from ..data.examples import MAX_EXAMPLES, Examples, Survey, digest_of, some
from ..plugins import loader
from ..plugins.tracebacks import blaming
from ..runtime.seeding import seeded, seeded_libraries
from .arrays import examples_of
from .files.images import Fit, Picture, Shaping, squared, stored_side
from .npz import PARTS

SPLITS = dict(zip(("train", "validation", "test"), PARTS.values(), strict=True))
"""Each split that the plug-in is asked for, with the names of its two arrays."""
_SAMPLED = 16  # items of a split that are read twice, to find their size and any random transform
_LARGEST_KEPT_SIDE = 256
_NO_LABEL = -1  # Hugging Face's
_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels")
_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.05  # bicubic resizing leaves values a little outside 0 to 1


class DataPlugin(Vouched, Resized):
    def read_examples(self, folder: Path) -> Examples:
        # The plug-in's top level may open files and draw numbers too, so it runs again here.
        with _fixed_draws(), loader.run_afresh(self.plugin) as load:
            splits = {name: each for name in SPLITS if (each := _Split(self, load, name)).length}
            if "train" not in splits:
                raise InputError(f'{self.shown_name} gives no images for "train"')
            shaping = Shaping(self.size or splits["train"].usual_side(self.fit), self.fit, self.resample)
            for each in splits.values():
                each.read(shaping, folder)
            return _examples(self, splits, folder)


@contextmanager
def _fixed_draws() -> Iterator[None]:
    """Gives every machine the same draws, and every call of the plug-in the same `random_split`."""
    with seeded(torch.device("cpu"), "data plug-in"), seeded_libraries("data plug-in"):
        yield


class _Split:
    """One split's Dataset, and what `read` finds in it. Its length is 0 if the data lacks that split."""

    def __init__(self, config: DataPlugin, load: Callable[..., Any], name: str) -> None:
        self.title = title = f'{config.shown_name}("{name}")'
        with _fixed_draws(), blaming(f"{title} failed"):
            self.dataset = dataset = load(name, **copy.deepcopy(config.plugin_settings))
            is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
            is_indexed = is_indexed and not isinstance(dataset, dict | str | torch.utils.data.IterableDataset)
            self.length = len(dataset) if is_indexed else 0
        if dataset is not None and not is_indexed:
            raise InputError(
                f"{title} returned {type(dataset).__name__}. It should return None, or one split as a "
                "Dataset that has a length and gives its items by number"
            )
        if self.length > MAX_EXAMPLES:
            raise InputError(f"{title} has {self.length:,} items; the limit is {MAX_EXAMPLES:,}")
        if dataset is not None and not self.length:
            raise InputError(f"{title} has no items; return None for a split that the data lacks")
        self._sample = np.unique(np.linspace(0, self.length - 1, _SAMPLED).astype(int)).tolist()
        self.labels: list[int | str] = []
        self.shapes: set[tuple[int, ...]] = set()  # that the images came in
        self.contents: list[int] = []  # the digests of the images as they came, so `size` changes no side

    def _item(self, index: int) -> tuple[np.ndarray, int | str]:
        with blaming(f"item {index} of {self.title} failed"):
            item = self.dataset[index]
        try:
            return _image_and_label(item)
        except (InputError, OSError) as error:  # Pillow decodes a file only now
            raise InputError(f"item {index} of {self.title} {error}") from None

    @_fixed_draws()
    def usual_side(self, fit: Fit) -> int:
        """Returns the side for image files, but no less than the images' own if they are small and alike."""
        sizes = [self._item(index)[0].shape[:2] for index in self._sample]
        shorter, longer = statistics.median_low(map(min, sizes)), statistics.median_low(map(max, sizes))
        is_kept = len(set(sizes)) == 1 and shorter <= _LARGEST_KEPT_SIDE
        return max(shorter if is_kept else 0, stored_side((shorter, longer), fit))

    @_fixed_draws()
    def read(self, shaping: Shaping, folder: Path) -> None:
        self.pixels = spooled(folder, (self._stored(index, shaping)[None] for index in range(self.length)))
        again = zip(self._sample, map(self._item, self._sample), strict=True)
        self.is_random = any(
            (digest_of(x.tobytes()), y) != (self.contents[n], self.labels[n]) for n, (x, y) in again
        )

    def _stored(self, index: int, shaping: Shaping) -> np.ndarray:
        image, label = self._item(index)
        self.labels.append(label)
        self.shapes.add(image.shape)
        self.contents.append(digest_of(image.tobytes()))
        if image.shape[:2] != (shaping.size, shaping.size):
            return squared(image, shaping)
        return image if image.ndim == 3 else image[..., None].repeat(3, 2)


def _examples(config: DataPlugin, splits: dict[str, _Split], folder: Path) -> Examples:
    for first, second in combinations(splits, 2):  # it may take every split but "train" for the test set
        if splits[first].contents == splits[second].contents:
            raise InputError(
                f'{config.shown_name} gives the same images for "{first}" and "{second}", which would '
                "flatter the scores. Return None for a split that the data lacks"
            )
    shapes = {shape for each in splits.values() for shape in each.shapes}
    channels = 3 if any(len(shape) == 3 for shape in shapes) else 1
    arrays: dict[str, np.ndarray] = {}
    for split, each in splits.items():
        images, labels = SPLITS[split]
        arrays |= {images: each.pixels[..., :channels], labels: np.array(each.labels)}
    if names := _class_names(splits):
        arrays["classes"] = np.array(names)
        config = config.model_copy(update={"no_label": (*(config.no_label or ()), str(_NO_LABEL))})
    if config.fit == "whole":
        arrays["contents"] = np.concatenate([np.array(each.contents, np.uint64) for each in splits.values()])
    random = " and ".join(f'"{split}"' for split, each in splits.items() if each.is_random)
    warning = (
        f"{config.shown_name} gives other items each time for {random}, as random transforms do. Each was "
        "read once, so that one draw serves every epoch. Leave such transforms out, and set `augment`"
    )
    titles = {labels: f'"{split}"' for split, (_, labels) in SPLITS.items()}
    try:
        table = examples_of(arrays, config, config.fit, folder, [warning] if random else [], titles)
    except InputError as error:
        raise InputError(f"{config.shown_name}: {error}") from None
    sizes = sorted(sorted((width, height) for height, width, *_ in shapes), key=math.prod)
    return replace(table, survey=Survey(sizes[0], sizes[-1], *table.survey[2:]))


def _class_names(splits: dict[str, _Split]) -> list[str] | None:
    """Returns the Dataset's own names for its labels, if they are sure to be in the labels' order."""
    if not (names := _names_in(splits["train"].dataset)):
        return None
    for each in splits.values():
        if (others := _names_in(each.dataset)) and others != names:
            raise InputError(
                f"{each.title} has the classes {some(others)}, and training {some(names)}, so "
                "equal numbers may mean different classes. Give the names themselves as labels"
            )
    are_distinct = len({name.strip() for name in names}) == len(names)
    return names if are_distinct and {*splits["train"].labels} - {_NO_LABEL} == {*range(len(names))} else None


def _names_in(dataset: Any) -> list[str] | None:
    """Looks where torchvision and Hugging Face keep them."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), dict):
        # A column may have been renamed on the way to the items.
        named = [key for key in features if hasattr(features[key], "names")]
        columns = [key for key in _LABEL_KEYS if key in features] or named
        names = getattr(features[columns[0]], "names", names) if len(columns) == 1 else names
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return None
    return list(names) if all(isinstance(name, str) for name in names) else None


def _image_and_label(item: Any) -> tuple[np.ndarray, int | str]:
    """Returns uint8 (h, w) or (h, w, 3), and the label. An error's message follows the words "item 3"."""
    if isinstance(item, Mapping):
        images, labels = ([key for key in keys if key in item] for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if len(images) != 1 or len(labels) != 1:
            raise InputError(
                f"has the keys {list(item)}, and needs one for the `image` and one for the `label`"
            )
        item = item[images[0]], item[labels[0]]
    if not isinstance(item, Sequence) or isinstance(item, str) or len(item) != 2:
        found = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
        raise InputError(f"should be a pair (image, label), not {found}")
    return _image(item[0]), _label(item[1])


def _label(label: Any) -> int | str:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        if (count := int(np.prod(label.shape))) != 1:
            raise InputError(f"has a label of {count} values; if it is one-hot, give its argmax")
        label = label.item()
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    if not isinstance(label, str):
        raise InputError(f"has the label {label!r:.40}, and needs a whole number or a name")
    return label


def _image(image: Any) -> np.ndarray:
    if isinstance(image, Tensor):
        return _from_array((image.double() if image.is_floating_point() else image).numpy(force=True))
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if not isinstance(image, Image.Image):
        raise InputError(
            f"has an image of type {type(image).__name__}, not a PIL image, an array or a tensor"
        )
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_array(np.asarray(image))
    is_grey = image.mode in ("1", "L") and not image.has_transparency_data
    return np.asarray(image.convert("L") if is_grey else Picture(image, image.size).rgb())


def _from_array(values: np.ndarray) -> np.ndarray:
    shape = values.shape
    if values.ndim == 3 and shape[0] in _CHANNELS and shape[2] not in _CHANNELS:
        values = values.transpose(1, 2, 0)
    is_picture = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in _CHANNELS)
    if not is_picture or not values.size:
        hint = ". For vectors, take `dataset: arrays`" if values.ndim == 1 else ""
        raise InputError(f"has an image of shape {shape}, not h x w, c x h x w or h x w x c{hint}")
    if values.dtype != np.uint8:
        values = _as_bytes(values)
    if values.shape[2:] == (4,):
        return _image(Image.fromarray(values))
    return values[..., 0] if values.shape[2:] == (1,) else values


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"has pixels of type {values.dtype}, not numbers")
    least, greatest = values.min(), values.max()
    if values.dtype.kind in "iu" and 0 <= least <= greatest <= 255:
        return values.astype(np.uint8)
    if values.dtype.kind in "bf" and -_OVERSHOOT <= least <= greatest <= 1 + _OVERSHOOT:
        within = values if 0 <= least <= greatest <= 1 else values.clip(0, 1)
        return np.rint(within * 255.0).astype(np.uint8)
    raise InputError(
        f"has {values.dtype} pixels from {least:.4g} to {greatest:.4g}. Give whole numbers from 0 to 255 or "
        "floats from 0 to 1, and leave Normalize out: the network normalises by itself"
    )
