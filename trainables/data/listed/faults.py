"""Refuses or warns of what is wrong with a data set's images, once they have been decoded."""

from collections import defaultdict

import numpy as np

from ...config import InputError
from ..catalog import DataConfig
from .depth import depth_notes
from .images import shown
from .listing import Listing, some
from .pixels import Pixels
from .web_sets import LIST_FILES

_NAMED = 20  # unreadable files, in a message


def usable(listing: Listing, pixels: Pixels, config: DataConfig) -> np.ndarray:
    """Returns which entries can be used. Any other is an error, unless `skip_unreadable` is set."""
    faults = dict(pixels.faults)
    # The official web sets are used as they come, and a user cannot mend them.
    if not (config.allow_truncated or (config.dataset in LIST_FILES and not config.skip_unreadable)):
        why = "truncated; data.allow_truncated reads what is there"
        faults |= dict.fromkeys(np.flatnonzero(pixels.records["is_truncated"]).tolist(), why)
    named = [shown(f"{listing.entries[position].path} ({why})") for position, why in sorted(faults.items())]
    if named and not config.skip_unreadable:
        raise InputError(_refusal(listing, pixels, named, config))
    for each in named:
        listing.remarks.skip(each, "unreadable image(s)")
    kept = np.ones(len(listing.entries), bool)
    kept[list(faults)] = False
    return kept


def _refusal(listing: Listing, pixels: Pixels, named: list[str], config: DataConfig) -> str:
    lines = named[:_NAMED]
    if len(named) > _NAMED:
        file = pixels.file.path.with_name("unreadable.txt")
        file.write_text("\n".join(named), "utf-8")
        lines.append(f"and more, all listed in {file}")
    remedy = "Mend them, or set data.skip_unreadable to true to go on without them"
    if config.dataset == "csv" and "missing" in pixels.faults.values():
        remedy += (
            ". Paths start from data.root, and URLs are not fetched. If no path leads to a file, "
            "the images are looked for by name below data.root"
        )
    heading = f"{len(named):,} of {len(listing.entries):,} image(s) cannot be read"
    return "\n  ".join([f"{heading}, looking from {listing.root}:", *lines]) + f"\n{remedy}"


def note_duplicates(listing: Listing, pixels: Pixels, kept: np.ndarray, config: DataConfig) -> None:
    _, group, counts = np.unique(pixels.records["digest"], return_inverse=True, return_counts=True)
    copies = defaultdict(list)
    for position in np.flatnonzero((counts[group] > 1) & kept).tolist():
        copies[group[position]].append(listing.entries[position])
    across, within = [], []
    for entries in copies.values():
        one_of_each = {entry.split: entry.path for entry in entries}
        if len(one_of_each) > 1:
            across.append(" = ".join(one_of_each.values()))
        elif "train" in one_of_each and len(entries) > 1:
            within.append(f"{entries[0].path} = {entries[1].path}")
    twice = "twice in training" + (", so one may be held out" if config.split_by == "position" else "")
    kinds = {"in several splits, which flatters the scores": across, twice: within}
    listing.remarks.notes += [
        f"{len(found):,} duplicate image(s) stand {kind}: {some(found, 3)}"
        for kind, found in kinds.items()
        if found
    ]


def note_oddities(listing: Listing, pixels: Pixels, kept: np.ndarray, config: DataConfig) -> None:
    """Warns of images that are stored with less than their files hold."""
    notes = listing.remarks.notes
    notes += depth_notes(pixels.records[kept], pixels.pixel_range)
    if config.pixel_range and not pixels.pixel_range:
        notes.append("data.pixel_range has no effect, because no image has more than 8 bits")
    partly_read = {
        "is_truncated": "JPEG file(s) are cut short, and the missing part is grey",
        "has_more_frames": "file(s) have several frames or pages, and only the first is used",
    }
    for flag, words in partly_read.items():
        if positions := np.flatnonzero(pixels.records[flag] & kept).tolist():
            notes.append(
                f"{len(positions):,} {words}: {some((listing.entries[n].path for n in positions), 3)}"
            )
