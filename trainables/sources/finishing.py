"""What is done to every table of a user's own data, whichever source read it."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data import copies
from ..data.cache import cached_array, entry, spooled
from ..data.config import DataConfig
from ..data.examples import SPLIT_NAMES, VOTE, Examples, Side, digest_of, grouped, some
from ..data.splitting import redrawn
from ..data.table import whole_number

SAMPLE_PIXELS = 2**21  # for the mean and the deviation
_MANY_NEAR_COPIES = 0.05  # as a share of the training examples
_DUPLICATES = "duplicate example(s) stand"

Previews = Callable[[Examples], tuple[Iterable[np.ndarray], np.ndarray | None]]
"""Gives some examples' vectors, or their thumbnails with each picture's own shorter side, in batches."""


def finished(
    table: Examples,
    config: DataConfig,
    previews: Previews | None,
    groups: Sequence[str],
    annotators: Sequence[str] = (),
) -> Examples:
    """Returns the table with its groups, without its repeated rows, and with notes on its duplicates.

    `groups` and `annotators` have a name or "" for each row. Without `previews`, no near copies are sought.
    """
    holds_out = not (table.count(Side.VALIDATION) and table.count(Side.TEST))
    is_by_content = config.split_by == "content" and holds_out
    near = _near_copies(table, previews) if previews and is_by_content else np.empty((0, 2), np.uint64)
    notes = _notes_on_duplicates(table, config)
    if any(groups):
        notes += _notes_on_groups(table, groups)
    elif len(np.unique(near)) > _MANY_NEAR_COPIES * table.count(Side.TRAIN):
        notes.append(
            f"{len(np.unique(near)):,} example(s) are near copies of another, and each stays on its side. "
            "So many mean that others were probably missed, which flatters the scores. The sure way is to "
            "name what each shows, in a CSV file's data.group_column or in the array `groups`"
        )
    if len(near) or any(groups):
        table = replace(table, group=_joined(table, near, groups), has_named_groups=any(groups))
    return replace(_without_repeats(table, annotators), notes=(*table.notes, *notes))


def without_notes_on_dropped(table: Examples, config: DataConfig) -> Examples:
    """Returns the table with notes on only those duplicates that its corrections leave."""
    others = [note for note in table.notes if _DUPLICATES not in note]
    if len(others) == len(table.notes) or not table.dropped.any():
        return table
    return replace(table, notes=(*others, *_notes_on_duplicates(table.on(*SPLIT_NAMES), config)))


def moments(images: np.ndarray) -> dict[str, list[float]]:
    """Returns the `mean` and `std` of each channel of a sample of images."""
    values = np.asarray(images).reshape(-1, images.shape[-1]) / 255
    return {"mean": values.mean(0).round(4).tolist(), "std": values.std(0).clip(min=0.01).round(4).tolist()}


def _near_copies(table: Examples, previews: Previews) -> np.ndarray:
    """Returns the contents of each pair of near copies in training. The order of the rows plays no part."""
    pool = table.where(table.split == Side.TRAIN)
    distinct = pool.where(np.unique(pool.content, return_index=True)[1])
    stored = digest_of(distinct.content.tobytes() + distinct.digest.tobytes())

    def find(file: Path) -> None:
        batches, sides = previews(distinct)
        joined = spooled(file.parent, batches)
        pairs = copies.near_vectors(joined) if sides is None else copies.near_pictures(joined, sides)
        np.save(file, distinct.content[pairs])

    return np.array(cached_array(entry("copies", (copies.VERSION, stored)) / "pairs.npy", find))


def _joined(table: Examples, near: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """Returns for each row the digest that stands for all that it is tied to.

    That is the digest of a group's name, so that a new member moves nothing, or else that of one member.
    """
    named = np.array([row for row, name in enumerate(groups) if name], np.int64)
    names = np.array([_group_digest(name) for name in groups if name], np.uint64)
    links = np.concatenate([near, np.column_stack([table.group[named], names])])
    nodes = np.unique(np.append(table.group, names))
    components = copies.linked(nodes.searchsorted(links), len(nodes))
    # The member is drawn by lot. The least digest would send large groups to the test side.
    by_precedence = np.lexsort([redrawn(nodes, -1), ~np.isin(nodes, names)])
    leaders = nodes[by_precedence[np.unique(components[by_precedence], return_index=True)[1]]]
    return leaders[components[nodes.searchsorted(table.group)]]


def _group_digest(name: str) -> int:
    """Two spellings are one group, since joining too much leaks nothing."""
    number = whole_number(name.strip())
    plain = unicodedata.normalize("NFC", name).strip().casefold() if number is None else str(number)
    return digest_of(f"group {plain}".encode(errors="surrogatepass"))


def _without_repeats(table: Examples, annotators: Sequence[str]) -> Examples:
    """Makes one example of the rows that repeat a name and a picture. Their labels are its votes."""
    names = [unicodedata.normalize("NFC", name).removeprefix("./") for name in table.name]
    if len(set(names)) == len(table) and not any(annotators):
        return table
    numbers: dict[object, int] = {}
    identities = zip(table.split.tolist(), names, table.content.tolist(), strict=True)
    examples = np.array([numbers.setdefault(each, len(numbers)) for each in identities])
    named, voters = np.unique(annotators, return_inverse=True) if any(annotators) else ((), range(len(table)))
    cast = np.unique(np.column_stack([examples, table.given, voters]), axis=0)  # no one votes twice
    choices, counts = np.unique(cast[:, :2], axis=0, return_counts=True)
    merged = table.where(np.unique(examples, return_index=True)[1])
    # A tie goes by a lot that the picture draws, so neither the order of rows nor a class is favoured.
    lots = [digest_of(f"{merged.content[example]} {label}".encode()) for example, label in choices.tolist()]
    ranked = choices[np.lexsort([np.array(lots, np.uint64), -counts, choices[:, 0]])]
    true = merged.true.copy()
    np.maximum.at(true, examples, table.true)
    cast = cast[(np.bincount(examples)[cast[:, 0]] > 1) | any(annotators)]
    votes = np.empty(len(cast), VOTE)
    votes["content"], votes["label"] = merged.content[cast[:, 0]], cast[:, 1]
    votes["annotator"] = cast[:, 2] if any(annotators) else -1
    winners = ranked[np.unique(ranked[:, 0], return_index=True)[1], 1]
    return replace(merged, given=winners, true=true, votes=votes, annotators=tuple(map(str, named)))


def _notes_on_duplicates(table: Examples, config: DataConfig) -> list[str]:
    """Returns warnings of copies that stand on two sides, or may."""
    order = np.lexsort([table.split, table.digest])
    is_copy = table.digest[order[1:]] == table.digest[order[:-1]]
    first, second = table.where(order[:-1][is_copy]), table.where(order[1:][is_copy])
    kinds = {"in several splits, which flatters the scores": first.split != second.split}
    if config.split_by == "position":
        may_part = (second.split == Side.TRAIN) & (first.name != second.name)
        kinds["twice in training, so one may be held out; `split_by: content` keeps them together"] = may_part
    return [
        f"{len(np.unique(first.digest[found])):,} {_DUPLICATES} {kind}: "
        + some(map("{} = {}".format, first.name[found], second.name[found]), 3)
        for kind, found in kinds.items()
        if found.any()
    ]


def _notes_on_groups(table: Examples, groups: Sequence[str]) -> list[str]:
    splits = grouped(groups, table.split.tolist())
    parted = [repr(name) for name, found in splits.items() if name and len(set(found)) > 1]
    note = f"the data's own splits part {len(parted):,} group(s), which flatters the scores: "
    return [note + some(parted, 3)] if parted else []
