"""Data that a user's function gives as torch Datasets.

Each command reads it once. Only that shows a change, since the function may take its data from anywhere.
"""

import copy
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from ..config import InputError
from ..data.cache import spooled
from ..data.config import Resized, Vouched
from ..data.examples import MAX_EXAMPLES, Examples, Survey, digest_of, some
from ..plugins import loader
from ..plugins.tracebacks import blaming
from ..runtime.seeding import seeded, seeded_libraries
from .arrays import examples_of
from .files.images import Fit, Picture, Shaping, stored_side
from .items import LABEL_KEYS, image_and_label
from .npz import PARTS

SPLITS = dict(zip(("train", "validation", "test"), PARTS.values(), strict=True))
"""Each split that the plug-in is asked for, with the names of its two arrays."""
_SAMPLED = 16  # items of a split that are read twice, to find their size and any random transform
_LARGEST_KEPT_SIDE = 256
_NO_LABEL = -1  # Hugging Face's


class DataPlugin(Vouched, Resized):
    def read_examples(self, folder: Path) -> Examples:
        # The plug-in's top level may open files and draw numbers too, so it runs again here.
        with _fixed_draws(), loader.run_afresh(self.plugin) as load:
            return _examples(self, load, folder)


class _Source(NamedTuple):
    """One split's Dataset."""

    title: str  # for messages
    dataset: Any
    length: int

    def __call__(self, index: int) -> tuple[np.ndarray, int | str]:
        with blaming(f"item {index} of {self.title} failed"):
            item = self.dataset[index]
        try:
            return image_and_label(item)
        except (InputError, OSError) as error:  # Pillow decodes a file only now
            raise InputError(f"item {index} of {self.title} {error}") from None

    def sample(self) -> list[int]:
        return np.unique(np.linspace(0, self.length - 1, _SAMPLED).astype(int)).tolist()


class _Split(NamedTuple):
    pixels: np.ndarray  # (n, side, side, 3), mapped from a scratch file
    labels: list[int | str]
    shapes: set[tuple[int, ...]]  # that the images came in
    contents: list[int]  # the digests of the images as they came, so that `size` changes no side
    is_random: bool


def _examples(config: DataPlugin, load: Callable[..., Any], folder: Path) -> Examples:
    sources = {split: source for split in SPLITS if (source := _source(config, load, split))}
    if "train" not in sources:
        raise InputError(f'{config.shown_name} gives no images for "train"')
    with _fixed_draws():
        side = config.size or _usual_side(sources["train"], config.fit)
    shaping = Shaping(side, config.fit, config.resample)
    splits = {split: _read(source, shaping, folder) for split, source in sources.items()}
    _check_distinct(config, splits)
    shapes = {shape for each in splits.values() for shape in each.shapes}
    channels = 3 if any(len(shape) == 3 for shape in shapes) else 1
    arrays: dict[str, np.ndarray] = {}
    for split, each in splits.items():
        images, labels = SPLITS[split]
        arrays |= {images: each.pixels[..., :channels], labels: np.array(each.labels)}
    if names := _class_names(sources, splits["train"].labels):
        arrays["classes"] = np.array(names)
        config = config.model_copy(update={"no_label": (*(config.no_label or ()), str(_NO_LABEL))})
    if config.fit == "whole":
        arrays["contents"] = np.array(
            [digest for each in splits.values() for digest in each.contents], np.uint64
        )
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


@contextmanager
def _fixed_draws() -> Iterator[None]:
    """Gives every machine the same draws, and every call of the plug-in the same `random_split`."""
    with seeded(torch.device("cpu"), "data plug-in"), seeded_libraries("data plug-in"):
        yield


def _source(config: DataPlugin, load: Callable[..., Any], split: str) -> _Source | None:
    title = f'{config.shown_name}("{split}")'
    with _fixed_draws(), blaming(f"{title} failed"):
        dataset = load(split, **copy.deepcopy(config.plugin_settings))
        is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        is_indexed = is_indexed and not isinstance(dataset, dict | str | torch.utils.data.IterableDataset)
        length = len(dataset) if is_indexed else 0
    if dataset is not None and not is_indexed:
        raise InputError(
            f"{title} returned {type(dataset).__name__}. It should return None, or one split as a Dataset "
            "that has a length and gives its items by number"
        )
    if length > MAX_EXAMPLES:
        raise InputError(f"{title} has {length:,} items; the limit is {MAX_EXAMPLES:,}")
    if dataset is not None and not length:
        raise InputError(f"{title} has no items; return None for a split that the data lacks")
    return _Source(title, dataset, length) if length else None


def _usual_side(train: _Source, fit: Fit) -> int:
    """Returns the side for image files, but no less than the images' own if they are small and all alike."""
    sizes = [train(index)[0].shape[:2] for index in train.sample()]
    shorter, longer = statistics.median_low(map(min, sizes)), statistics.median_low(map(max, sizes))
    is_kept = len(set(sizes)) == 1 and shorter <= _LARGEST_KEPT_SIDE
    return max(shorter if is_kept else 0, stored_side((shorter, longer), fit))


def _read(source: _Source, shaping: Shaping, folder: Path) -> _Split:
    labels, shapes, contents = [], set(), []

    def squares() -> Iterator[np.ndarray]:
        for index in range(source.length):
            image, label = source(index)
            labels.append(label)
            shapes.add(image.shape)
            contents.append(digest_of(image.tobytes()))
            if image.shape[:2] != (shaping.size, shaping.size):
                image = Picture(Image.fromarray(image)).square(shaping)
            yield (image if image.ndim == 3 else image[..., None].repeat(3, 2))[None]

    with _fixed_draws():
        pixels, again = spooled(folder, squares()), ((index, *source(index)) for index in source.sample())
        is_random = any((digest_of(x.tobytes()), y) != (contents[n], labels[n]) for n, x, y in again)
    return _Split(pixels, labels, shapes, contents, is_random)


def _check_distinct(config: DataPlugin, splits: dict[str, _Split]) -> None:
    """Refuses a plug-in that, for instance, takes every split but "train" to be the test set."""
    for first, second in combinations(splits, 2):
        if splits[first].contents == splits[second].contents:
            raise InputError(
                f'{config.shown_name} gives the same images for "{first}" and "{second}", which would '
                "flatter the scores. Return None for a split that the data lacks"
            )


def _class_names(sources: dict[str, _Source], labels: Sequence[int | str]) -> list[str] | None:
    """Returns the Dataset's own names for its labels, if they are sure to be in the labels' order."""
    found = {split: names for split, source in sources.items() if (names := _names_in(source.dataset))}
    names = found.get("train")
    if names is None:
        return None
    for split, others in found.items():
        if others != names:
            raise InputError(
                f"{sources[split].title} has the classes {some(others)}, and training {some(names)}, so "
                "equal numbers may mean different classes. Give the names themselves as labels"
            )
    are_distinct = len({name.strip() for name in names}) == len(names)
    return names if are_distinct and set(labels) - {_NO_LABEL} == set(range(len(names))) else None


def _names_in(dataset: Any) -> list[str] | None:
    """Looks where torchvision and Hugging Face keep them."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), dict):
        # A column may have been renamed on the way to the items.
        named = [key for key in features if hasattr(features[key], "names")]
        columns = [key for key in LABEL_KEYS if key in features] or named
        names = getattr(features[columns[0]], "names", names) if len(columns) == 1 else names
    if getattr(dataset, "target_transform", None) or not isinstance(names, list | tuple):
        return None
    return list(names) if all(isinstance(name, str) for name in names) else None
