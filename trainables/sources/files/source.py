"""A source that is a list of image files. It only has to list them."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import field_validator

from ...config import InputError
from ...data.cache import batches_of
from ...data.config import Resized
from ...data.examples import SPLIT_NAMES, UNKNOWN, Examples, Side, Survey, some
from ..finishing import SAMPLE_PIXELS, finished, moments
from ..listing import Listing
from .images import FULL_RANGE, Shaping, shown, size_of, stored_side
from .pixels import Pixels, decode, located

_SIDES = {name: side for side, name in SPLIT_NAMES.items()} | {"second": Side.ADDED}
_NAMED = 20  # unreadable files, in a message
_SAMPLED = 25  # files, for their usual size
_FAINT_LEVELS, _BLANK_LEVELS = 8, 4  # of 256: an image that spans fewer is nearly flat, or blank
_PARTLY_READ = {
    "is_truncated": "JPEG file(s) are cut short, and the missing part is grey",
    "has_more_frames": "file(s) have several frames or pages, and only the first is used",
}


class ImageFiles(Resized):
    is_official: ClassVar[bool] = False  # a published set, which has its own size and no one can mend
    if_missing: ClassVar[str] = ""  # what to say beside files that are not there

    skip_unreadable: bool = False
    """Goes on without unreadable or missing image files."""
    allow_truncated: bool = False
    """Reads what is there of a JPEG that is cut short. For `webvision` and `clothing1m` that is the rule."""
    pixel_range: tuple[float, float] | None = None
    """Black and white in images of more than 8 bits; by default the least depth that holds all values."""
    identity: Literal["reduced", "full"] = "reduced"
    """Which pixels of a large JPEG decide its side and its `content`. `full` takes several times as long."""

    @field_validator("pixel_range")
    @classmethod
    def _black_is_below_white(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise InputError("give black and then a greater white, as in [0, 4095]")
        return ends

    def list_files(self) -> Listing:
        raise NotImplementedError

    @property
    def files_root(self) -> Path:
        """The folder that the listed paths start from."""
        return Path(str(self.root))

    def file_of(self, name: str) -> Path | None:
        file = Path(located(str(self.files_root / name)).file)
        return file if file.is_file() else None

    def read_examples(self, folder: Path) -> Examples:
        try:
            listing = self.list_files()
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        is_set = self.size or self.is_official
        side = self.info.shape[1] if is_set else stored_side(size_in(listing), self.fit)
        paths, needs_content = [each.path for each in listing.entries], self.split_by == "content"
        shaping = Shaping(side, self.fit, self.resample)
        identity = None if self.is_official and not needs_content else self.identity
        pixels = decode(listing.root, paths, shaping, self.pixel_range, identity)
        kept = sorted(self._usable(listing, pixels), key=lambda each: _SIDES[listing.entries[each].split])
        listing.entries, records = [listing.entries[each] for each in kept], pixels.records[kept]
        table = self._table(listing, pixels, records)

        def previews(chosen: Examples) -> tuple[Iterable[np.ndarray], np.ndarray]:
            sides = np.zeros(pixels.file.shape[0], int)
            sides[records["row"]] = np.minimum(records["width"], records["height"])
            return batches_of(pixels.thumbnails.mapped(), chosen.row), sides[chosen.row]

        groups = [each.group for each in listing.entries]
        annotators = [each.annotator for each in listing.entries]
        return _with_fingerprints(finished(table, self, previews, groups, annotators), needs_content)

    def _table(self, listing: Listing, pixels: Pixels, records: np.ndarray) -> Examples:
        names, entries = tuple(listing.classes), listing.entries
        numbers = {None: UNKNOWN} | {name: number for number, name in enumerate(names)}
        splits, side = np.array([_SIDES[each.split] for each in entries]), pixels.file.shape[1]
        if not len(train := records["row"][splits == Side.TRAIN]):
            raise InputError(f"no training image below {listing.root} can be read")
        sizes, areas = records[["width", "height"]], records["width"] * records["height"]
        extremes = int(records["darkest"].min()), int(records["brightest"].max())
        notes = [*listing.warnings(), *self._oddities(listing, records, pixels)]
        return Examples.of(
            info=replace(self.info, classes=len(names), shape=(3, side, side), names=names),
            file=pixels.file,
            survey=Survey(sizes[areas.argmin()].item(), sizes[areas.argmax()].item(), *extremes),
            **moments(pixels.file.mapped()[train[:: max(1, len(train) * side**2 // SAMPLE_PIXELS)]]),
            pixel_range=pixels.pixel_range,
            notes=tuple(map(shown, notes)),
            skipped=tuple(map(shown, listing.skipped())),
            row=records["row"].copy(),
            digest=records["digest"].copy(),
            content=np.where(records["content"] > 0, records["content"], records["digest"]),
            name=[shown(each.path) for each in entries],
            split=splits,
            given=np.array([numbers[each.label] for each in entries]),
            true=np.array([numbers[each.truth] for each in entries]),
        )

    def _usable(self, listing: Listing, pixels: Pixels) -> list[int]:
        """Returns the entries that can be used. Any other is an error, unless `skip_unreadable` is set."""
        reasons = dict(pixels.unreadable)
        if not (self.allow_truncated or (self.is_official and not self.skip_unreadable)):
            why = "truncated; data.allow_truncated reads what is there"
            reasons |= dict.fromkeys(np.flatnonzero(pixels.records["is_truncated"]).tolist(), why)
        named = [shown(f"{listing.entries[each].path} ({why})") for each, why in sorted(reasons.items())]
        if named and not self.skip_unreadable:
            lines = named[:_NAMED]
            if len(named) > _NAMED:
                (file := pixels.file.path.with_name("unreadable.txt")).write_text("\n".join(named), "utf-8")
                lines.append(f"and more, all listed in {file}")
            heading = f"{len(named):,} of {len(listing.entries):,} image(s) cannot be read"
            raise InputError(
                "\n  ".join([f"{heading}, looking from {listing.root}:", *lines])
                + "\nMend them, or set data.skip_unreadable to true to go on without them"
                + (self.if_missing if "missing" in reasons.values() else "")
            )
        listing.skip(named, "unreadable image(s)")
        kept = {number: each for number, each in enumerate(listing.entries) if number not in reasons}
        lost = {listing.entries[each].label for each in reasons if listing.entries[each].split == "train"}
        lost -= {each.label for each in kept.values() if each.split == "train"}
        if untrained := some(map(repr, sorted(lost & {each.label for each in kept.values()}))):
            raise InputError(
                f"no training image of the class {untrained} below {listing.root} can be read, yet it would "
                "be scored. Mend those images, or remove that class from every split"
            )
        return list(kept)

    def _oddities(self, listing: Listing, records: np.ndarray, pixels: Pixels) -> Iterator[str]:
        """Yields warnings of images that lose their content as they are stored, or never had any."""
        deep, (black, white) = records[records["is_deep"]], pixels.pixel_range or FULL_RANGE
        if 0 < len(deep) < len(records):
            yield (
                f"{len(deep):,} of {len(records):,} images have more than 8 bits, and are scaled from "
                f"{black:g} to {white:g}. If they should look otherwise beside the rest, set data.pixel_range"
            )
        spans = np.diff(deep["bulk"].clip(black, white))[:, 0] * 255 / (white - black)
        had_more = deep["is_float"] | (np.diff(deep["bulk"])[:, 0] > spans + 1)
        faint = deep[(spans < _FAINT_LEVELS) & had_more]
        blank = int((records["brightest"] - records["darkest"] < _BLANK_LEVELS).sum())
        if len(faint) >= len(deep) / 10 > 0:
            low, high = np.median(faint["bulk"], axis=0)
            yield (
                f"{len(faint):,} image(s) are nearly flat on the scale from {black:g} to {white:g}, as most "
                f"of their values lie between {low:g} and {high:g}. Set data.pixel_range to what matters"
            )
        elif blank >= len(records) / 4:
            yield (
                f"{blank:,} of {len(records):,} images are nearly one flat grey as stored. Check whether "
                "their content is too dark, cut off by `fit: crop`, or white on a transparent ground"
            )
        if self.pixel_range and not pixels.pixel_range:
            yield "data.pixel_range has no effect, because no image has more than 8 bits"
        for flag, words in _PARTLY_READ.items():
            if paths := [listing.entries[each].path for each in np.flatnonzero(records[flag])]:
                yield f"{len(paths):,} {words}: {some(paths, 3)}"


def _with_fingerprints(table: Examples, by_content: bool) -> Examples:
    parts = table.splits(SPLIT_NAMES | {Side.ADDED: "second"})
    digest = hashlib.sha256(parts["train"].digest.tobytes() + str(["val" in parts, "test" in parts]).encode())
    if by_content:
        digest.update(parts["train"].content.tobytes())
    of_images, names = digest.hexdigest()[:32], table.class_names
    for split, part in sorted(parts.items()):
        pairs = zip(part.given.tolist(), part.true.tolist(), strict=True)
        labels = [(split, names[given], names[true] if true >= 0 else None) for given, true in pairs]
        digest.update(part.digest.tobytes() + repr(labels).encode())
    return replace(table, images_fingerprint=of_images, fingerprint=digest.hexdigest()[:32])


def size_in(listing: Listing) -> tuple[int, int]:
    """Returns the usual shorter and longer side of the listed pictures, from a few of them."""
    sizes = []
    for each in listing.entries[:: max(1, len(listing.entries) // _SAMPLED)]:
        with suppress(Exception):  # the full check names the file
            sizes.append(sorted(size_of(located(str(listing.root / each.path)).file)))
    shorter, longer = np.sort(sizes or [[32, 32]], axis=0)[len(sizes) // 2].tolist()
    return shorter, longer
