"""Finds a source by its name, and a run's examples by its settings."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..baseline import rows_of
from ..config import InputError, match_name
from ..data.config import DataConfig
from ..data.corrections import with_corrections
from ..data.examples import Examples, Side
from ..data.noise.config import NoiseConfig
from ..data.noise.images import as_second_test, with_image_noise
from ..plugins import loader
from .arrays import Arrays
from .built_in import BuiltIn
from .csv_file import CsvFile
from .finishing import without_notes_on_dropped
from .folder import Folder
from .plugin import DataPlugin
from .web_sets import Clothing1M, WebVision

SOURCES: dict[str, type[DataConfig]] = {
    **dict.fromkeys(["digits", "mnist", "fashion_mnist", "cifar10", "cifar100"], BuiltIn),
    "webvision": WebVision,
    "clothing1m": Clothing1M,
    "folder": Folder,
    "csv": CsvFile,
    "arrays": Arrays,
}


class AnySource(DataConfig):
    """Stands for the `data` section until its `dataset` has named the class."""

    @classmethod
    def class_for(cls, section: Mapping[str, Any]) -> Any:
        if cls.names_a_plugin(section.get("dataset")):
            return DataPlugin.class_for(section)
        return SOURCES[match_name(section.get("dataset"), SOURCES)]

    @classmethod
    def read(cls, section: Any, context: Any = None) -> Any:
        """Refuses another source's setting, unless it is at its baseline and so asks for nothing."""
        if not isinstance(section, dict):
            return section
        source, own = cls.class_for(section), dict(section)
        if source.own_settings is None:
            own["dataset"] = match_name(own["dataset"], SOURCES)
        for name in [name for name in section if name not in source.model_fields]:
            if takers := {each: kind for each, kind in SOURCES.items() if name in kind.model_fields}:
                baselines = [rows_of(kind).get(name) for kind in takers.values()]
                if own.pop(name) not in baselines:
                    shown = own["dataset"] if source.own_settings is None else loader.shown(own["dataset"])
                    raise InputError(f"{name} is for {', '.join(takers)}, not for {shown}")
        return source.model_validate(own, context=context)


def examples_for(
    data: DataConfig,
    noise: NoiseConfig,
    find: Callable[[DataConfig], Examples | None] = DataConfig.find_examples,
) -> Examples | None:
    """Returns a run's data with its second test, image noise and corrections; None if `find` lacks a part."""
    examples = find(data)
    others = [find(each) for each in other_sources(data, noise)] if examples else [None]
    if examples is None or None in others:
        return None
    if second := data.second_test:
        examples = _with_second_test(examples, others.pop(0) if second.dataset in SOURCES else None)
    if noise.added_images or noise.corruption:
        examples = with_image_noise(examples, noise, others[0] if others else None)
    return without_notes_on_dropped(with_corrections(examples, data, noise), data)


def other_sources(data: DataConfig, noise: NoiseConfig) -> list[DataConfig]:
    """Returns the data sets that a run needs beside its own: a second test set, and that of its outliers."""
    others = [data.second_test, noise.outliers if noise.added_images else None]
    return [
        BuiltIn(dataset=each.dataset, root=each.root) for each in others if each and each.dataset in SOURCES
    ]


def _with_second_test(examples: Examples, other: Examples | None) -> Examples:
    """Without `other`, the source has listed the second test set itself, as its ADDED examples."""
    if other is None:
        second = examples.where(examples.split == Side.ADDED)
        sides = np.full_like(second.split, Side.TEST)
        second = replace(second, split=sides, side=sides)
        return replace(examples.where(examples.split != Side.ADDED), second_test=second)
    both = hashlib.sha256((examples.fingerprint + other.fingerprint).encode()).hexdigest()[:32]
    return replace(examples, fingerprint=both, second_test=as_second_test(other, examples))
