"""A listed data set after every image has been read once."""

import hashlib
import json
import uuid
import zipfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from ...config import InputError
from ..catalog import DataConfig
from ..decoded import Decoded, Part, Survey
from . import web_sets
from .faults import note_duplicates, note_oddities, usable
from .folders import list_folder
from .images import shown, usual_side
from .label_table import list_table
from .listing import Listing
from .pixels import PixelFile, Pixels, Reading, decode, located

_LARGEST_USUAL_SIDE = 64  # so that a folder of photographs trains on a CPU unless more is asked for
_SAMPLE_PIXELS = 2**21  # for the mean and the deviation
_COPIED_BYTES = 2**30
_NO_TRUTH = -1
_IMAGE = np.dtype([("row", "<i8"), ("label", "<i8"), ("truth", "<i8"), ("content", "<u8"), ("digest", "<u8")])


@dataclass(frozen=True)
class Listed(Decoded):
    pixels: PixelFile
    found: Survey
    paths: dict[str, list[str]]  # by split
    splits: Any  # for each split's name, an array with an `_IMAGE` for each of its images

    def parts(self) -> dict[str, Part]:
        array, rows = self.pixels.array(), {name: each["row"].copy() for name, each in self.splits.items()}
        # The file may also hold another data set's images, which should not be loaded with these.
        used = np.unique(np.concatenate(list(rows.values())))
        if len(used) < len(array) / 2 and len(used) * array[0].nbytes < _COPIED_BYTES:
            array, rows = np.asarray(array)[used], {name: used.searchsorted(rows[name]) for name in rows}
        parts = {}
        for name, each in self.splits.items():
            truth = each["truth"].copy() if _has_truth(each) else None
            parts[name] = Part(array, rows[name], each["label"].copy(), truth)
        return parts

    def clean_parts(self) -> dict[str, Part]:
        return self.parts()

    def names(self, positions: np.ndarray, part: str = "train") -> list[str]:
        return [self.paths[part][position] for position in positions.tolist()]

    def content_digests(self) -> np.ndarray:
        return self.splits["train"]["content"]

    def survey(self) -> Survey:
        return self.found

    def is_whole(self) -> bool:
        return self.pixels.is_whole()

    def save(self, file: Path) -> None:
        facts = np.frombuffer(_as_json().dump_json(self, exclude={"splits"}), np.uint8)
        partial = file.with_suffix(f".{uuid.uuid4().hex}.part")
        with partial.open("wb") as stream:
            np.savez(stream, facts=facts, **self.splits)
        partial.replace(file)

    @staticmethod
    def load(file: Path) -> "Listed | None":
        """Returns what `save` wrote, or None if that file or its pixels are missing or damaged."""
        try:
            with file.open("rb") as stream, np.load(stream) as saved:
                splits = dict(saved)
            facts = json.loads(splits.pop("facts").tobytes())
            listed = _as_json().validate_python(facts | {"splits": splits})
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return None
        return listed if listed.is_whole() else None


@cache
def _as_json() -> TypeAdapter[Listed]:
    return TypeAdapter(Listed)


def find_listed(config: DataConfig, root: Path, cache: Path) -> Listed | None:
    """Lists, decodes and checks the images. Returns None if WebVision or Clothing1M is not there."""
    if config.dataset in web_sets.LIST_FILES and not (root / web_sets.LIST_FILES[config.dataset]).is_file():
        return None
    try:
        listing = _list(config, root)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    paths = [entry.path for entry in listing.entries]
    try:
        reading = Reading(_side(config, listing), config.resample, config.split_by == "content")
        pixels = decode(listing.root, paths, reading, cache, config.pixel_range)
    except OSError as error:
        raise InputError(
            f"cannot keep the decoded images in {cache}: {error.strerror}. "
            "Make room there, or set NOISESTUDY_CACHE to another folder"
        ) from None
    kept = usable(listing, pixels, config)
    split_of = np.array([entry.split for entry in listing.entries])
    positions = {
        name: np.flatnonzero(kept & (split_of == name)) for name in sorted(set(split_of[kept].tolist()))
    }
    if "train" not in positions:
        raise InputError(f"no training image below {listing.root} can be read")
    note_duplicates(listing, pixels, kept, config)
    note_oddities(listing, pixels, kept, config)
    return _assemble(config, listing, pixels, positions)


def _list(config: DataConfig, root: Path) -> Listing:
    if config.dataset == "webvision":
        return web_sets.list_webvision(config, root)
    if config.dataset == "clothing1m":
        return web_sets.list_clothing1m(config, root)
    return list_folder(config, root) if config.dataset == "folder" else list_table(config)


def _side(config: DataConfig, listing: Listing) -> int:
    """Returns the side of the square that each image is stored as."""
    if config.size or config.dataset in web_sets.LIST_FILES:
        return config.info.shape[1]
    sample = listing.entries[:: max(1, len(listing.entries) // 25)]
    side = usual_side([located(str(listing.root / entry.path)).file for entry in sample])
    return max(8, min(side, _LARGEST_USUAL_SIDE))


def _assemble(
    config: DataConfig, listing: Listing, pixels: Pixels, positions: dict[str, np.ndarray]
) -> Listed:
    """`positions` says which of the listing's entries each split has."""
    numbers = {None: _NO_TRUTH} | {name: number for number, name in enumerate(listing.classes)}
    images = np.zeros(len(listing.entries), _IMAGE)
    images["row"], images["content"] = pixels.records["row"], pixels.records["content"]
    images["digest"] = pixels.records["digest"]
    images["label"] = [numbers[entry.label] for entry in listing.entries]
    images["truth"] = [numbers[entry.truth] for entry in listing.entries]
    splits = {name: images[each] for name, each in positions.items()}
    train, size = splits["train"], pixels.file.size
    sample = train["row"][:: max(1, len(train) * size * size // _SAMPLE_PIXELS)]
    values = pixels.file.array()[sample].reshape(-1, 3) / 255
    return Listed(
        pixels.file.path.parent,
        len(train),
        *_fingerprints(config, listing, pixels, positions),
        values.mean(0).round(4).tolist(),
        values.std(0).clip(min=0.01).round(4).tolist(),
        pixels.file,
        _survey(pixels.records[np.concatenate(list(positions.values()))]),
        {name: [shown(listing.entries[n].path) for n in each.tolist()] for name, each in positions.items()},
        splits,
        info=replace(
            config.info, classes=len(listing.classes), shape=(3, size, size), names=tuple(listing.classes)
        ),
        given_validation=len(splits.get("val", [])),
        has_test="test" in splits,
        has_truth=_has_truth(train),
        has_blank_truth=any(_has_truth(each) and _NO_TRUTH in each["truth"] for each in splits.values()),
        test_is_true=_has_truth(splits.get("test", train)),
        pixel_range=pixels.pixel_range,
        notes=tuple(map(shown, listing.remarks.warnings())),
        skipped=tuple(map(shown, listing.remarks.skipped())),
    )


def _has_truth(images: np.ndarray) -> bool:
    return bool((images["truth"] != _NO_TRUTH).any())


def _fingerprints(
    config: DataConfig, listing: Listing, pixels: Pixels, positions: dict[str, np.ndarray]
) -> tuple[str, str]:
    """Returns the fingerprint of the training images, and that of everything. Stored keys depend on both."""
    # An encoder depends on the training images, and on which splits must be held out of them.
    train, digests = positions["train"], pixels.records["digest"]
    digest = hashlib.sha256(
        digests[train].tobytes() + str(["val" in positions, "test" in positions]).encode()
    )
    if config.split_by == "content":
        digest.update(pixels.records["content"][train].tobytes())
    of_images = digest.hexdigest()[:32]
    for each in positions.values():
        labels = [listing.entries[position][1:] for position in each.tolist()]
        digest.update(digests[each].tobytes() + repr(labels).encode())
    return of_images, digest.hexdigest()[:32]


def _survey(records: np.ndarray) -> Survey:
    sizes, areas = records[["width", "height"]], records["width"] * records["height"]
    smallest, largest = sizes[areas.argmin()].item(), sizes[areas.argmax()].item()
    return Survey(smallest, largest, int(records["darkest"].min()), int(records["brightest"].max()))
