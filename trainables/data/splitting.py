"""Decides on which side each example falls: training, validation or test."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..config import InputError
from ..runtime.seeding import as_number, derive_seed, stable_random
from .config import TEST_SHARE, DataConfig
from .examples import SPLIT_NAMES, Examples, Side, hash_of, some

_UNEQUAL = 2  # from this ratio of largest to smallest, a long tail keeps a data set's own order of sizes


def split(examples: Examples, config: DataConfig) -> Examples:
    """Returns the examples with their sides. With `split_seed: run` they are seed 0's; see `for_seed`."""
    sides = examples.split.copy()
    if not config.validation:
        sides[sides == Side.VALIDATION] = Side.UNUSED
    sides[examples.split == Side.TRAIN] = _drawn(examples, config)[0]
    return replace(examples, side=sides)


def keyed(examples: Examples, config: DataConfig, fingerprint: str) -> str:
    """Returns one of the data's fingerprints as a key holds it: with the sides, if groups have moved any."""
    moved = _drawn(examples, config)[1] if config.may_be_mislabelled else ""
    return hash_of(fingerprint, moved) if moved else fingerprint


def untested_warning(examples: Examples, config: DataConfig, seeds: Iterable[int]) -> str:
    """Returns a sentence if a held-out test side lacks a class under one of these seeds, or else nothing."""
    if examples.has_test:
        return ""
    untested: set[int] = set()
    for each in {config.for_seed(seed) for seed in seeds}:
        run = split(examples, each)
        untested.update(np.setdiff1d(run.given[run.side == Side.TRAIN], run.given[run.side == Side.TEST]))
    names = some(repr(name) for label, name in enumerate(examples.class_names) if label in untested)
    return names and (
        f"the held-out test side{' of some seeds' if config.split_seed == 'run' else ''} has no example of "
        f"the class {names}, so the scores say nothing of it. Give the data a test split of its own, or "
        "that class more examples"
    )


def _drawn(examples: Examples, config: DataConfig) -> tuple[np.ndarray, str]:
    """Returns the side of each training example, and a hash of them unless each has the side that it drew."""
    seed = as_number(config.split_seed)
    case = config.split_by, config.validation, config.limit, config.long_tail, seed
    if case not in examples.memo:
        if config.validation:
            _check_test_is_apart(examples)
        pool = examples.where(examples.split == Side.TRAIN)
        shares = {
            Side.VALIDATION: 0 if examples.count(Side.VALIDATION) else config.validation,
            Side.TEST: 0 if examples.count(Side.TEST) else TEST_SHARE,
        }
        turns = redrawn(pool.content, seed) if config.split_by == "content" else None
        if turns is None:
            sizes = config.split_sizes(len(pool), shares[Side.VALIDATION] > 0, shares[Side.TEST] > 0)
            alone = by_position(len(pool), sizes, seed)
        else:
            alone = by_content(turns, shares, config.limit)
        sides = _with_groups(pool, alone, shares, config) if config.may_be_mislabelled else alone
        moved = "" if np.array_equal(sides, alone) else hash_of(sides.tobytes())
        if config.long_tail:
            sides = thinned(sides, pool.given, config.long_tail, None if turns is None else pool.content)
        examples.memo[case] = sides, moved
    return examples.memo[case]


def _check_test_is_apart(examples: Examples) -> None:
    train, validation, test = (examples.digest[examples.split == side] for side in SPLIT_NAMES)
    # In a table of few distinct rows, the same ones stand in every split by chance.
    held_out_twice = np.isin(test, validation) & ~np.isin(test, train)
    if (shared := max(int(held_out_twice.sum()), len(np.intersect1d(validation, test)))) > len(test) / 2:
        raise InputError(
            f"{shared:,} of the {len(test):,} test examples are the validation split's too, so the epoch "
            "would be chosen on the test set. Remove the validation split, and one is held out of training"
        )


def by_position(available: int, sizes: tuple[int, int, int], seed: int = 0) -> np.ndarray:
    """Cuts a fixed permutation into parts of exactly these sizes. One more image changes all three."""
    trained, validated, tested = sizes
    order = (stable_random("split", seed) if seed else stable_random("split")).permutation(available)
    sides = np.full(available, Side.UNUSED, np.int8)
    sides[order[: sum(sizes)]] = np.repeat(
        [Side.VALIDATION, Side.TRAIN, Side.TEST], [validated, trained, tested]
    )
    return sides


def by_content(digests: np.ndarray, shares: dict[Side, float], limit: int | None) -> np.ndarray:
    """Places each example by a digest of its own, so the sizes are only close to their shares."""
    # The digest's high half is a point in [0, 1). Test and validation take opposite ends, so that
    # changing one of them moves no image of the other. The low half decides what `limit` keeps.
    points = (digests >> 32) / 2**32
    held_out = [points < shares[Side.TEST], points >= 1 - shares[Side.VALIDATION]]
    sides = np.select(held_out, [Side.TEST, Side.VALIDATION], Side.TRAIN).astype(np.int8)
    if limit:
        sides[np.argsort(digests % 2**32, kind="stable")[limit:]] = Side.UNUSED
    return sides


def _with_groups(
    pool: Examples, alone: np.ndarray, shares: dict[Side, float], config: DataConfig
) -> np.ndarray:
    """Returns sides on which each group is whole, each class is trained on, and nothing due is empty."""
    points = redrawn(pool.group, as_number(config.split_seed))
    sides = alone.copy()
    if config.split_by == "content":
        sides = by_content(points, shares, config.limit)
    elif pool.has_named_groups:  # a group follows its first example
        used = np.flatnonzero(sides != Side.UNUSED)
        _, firsts, groups = np.unique(pool.group[used], return_index=True, return_inverse=True)
        sides[used] = sides[used][firsts][groups]
    is_used = sides != Side.UNUSED

    untrained = np.setdiff1d(pool.given[is_used], pool.given[sides == Side.TRAIN])
    if len(untrained) and pool.has_named_groups:
        names = some(repr(pool.class_names[each]) for each in untrained)
        raise _too_few_groups(pool, config, f"the class {names} without a training example")
    for label in untrained:
        sides[is_used & (points == points[is_used & (pool.given == label)].max())] = Side.TRAIN

    for side, pick in ((Side.TEST, np.min), (Side.VALIDATION, np.max)):
        is_due = shares[side] and (side == Side.TEST or round(shares[side] * is_used.sum()))
        if not is_due or side in sides or (config.split_by == "position" and side not in alone):
            continue
        if pool.has_named_groups:
            raise _too_few_groups(pool, config, f"the {side.name.lower()} side empty")
        if len(spare := _spare(points[sides == Side.TRAIN], pool.given[sides == Side.TRAIN])):
            sides[is_used & (points == pick(spare))] = side
    return sides


def _spare(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the groups that are not the only one of any class."""
    pairs = np.unique(np.column_stack([labels.astype(np.uint64), groups]), axis=0)
    _, classes, counts = np.unique(pairs[:, 0], return_inverse=True, return_counts=True)
    return np.setdiff1d(pairs[:, 1], pairs[counts[classes] == 1, 1])


def _too_few_groups(pool: Examples, config: DataConfig, outcome: str) -> InputError:
    return InputError(
        f"keeping each of the data's {len(np.unique(pool.group)):,} group(s) on one side leaves {outcome}, "
        f"at split_seed {as_number(config.split_seed)}. Try another data.split_seed, take finer groups, or "
        "give the data splits of its own"
    )


def redrawn(digests: np.ndarray, seed: int) -> np.ndarray:
    """Returns each digest mixed with the seed, by SplitMix64's finaliser. Equal digests stay equal."""
    if not seed:
        return digests
    mixed = digests.astype(np.uint64) ^ np.uint64(derive_seed("split", seed))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def thinned(
    sides: np.ndarray, labels: np.ndarray, ratio: float, digests: np.ndarray | None = None
) -> np.ndarray:
    """Returns the sides with the long tail of Cui et al. (2019) in training and validation, but not in test.

    `labels` are the data's own, before any noise. With `digests`, each image's content decides its turn to
    be dropped. A longer tail keeps a subset of what a shorter one keeps.
    """
    totals = np.bincount(labels)
    is_unequal = totals.max() >= _UNEQUAL * totals[totals > 0].min()
    order = np.argsort(-totals, kind="stable") if is_unequal else np.arange(len(totals))
    turns = stable_random("long tail").permutation(len(labels)) if digests is None else digests % 2**16
    train, validation = (np.flatnonzero(sides == side) for side in (Side.TRAIN, Side.VALIDATION))
    trained, validated = (np.bincount(labels[each], minlength=len(totals)) for each in (train, validation))
    if not trained.any():
        return sides
    kept = tail_sizes(trained, order, ratio)
    shares = np.where(trained > 0, kept / trained.clip(min=1), 1)

    sides = sides.copy()
    # Rounded up, so that validation loses no class.
    for positions, counts in ((train, kept), (validation, np.ceil(shares * validated))):
        by_class = positions[np.lexsort((turns[positions], labels[positions]))]
        own = labels[by_class]
        sides[by_class[np.arange(len(own)) - own.searchsorted(own) >= counts[own]]] = Side.UNUSED
    return sides


def tail_sizes(sizes: np.ndarray, order: np.ndarray, ratio: float) -> np.ndarray:
    """Returns how many images each class keeps. They fall geometrically along `order`, by `ratio` in all.

    No class is given more than it has, and the first is thinned too if another is too small for the ratio.
    """
    order = order[sizes[order] > 0]
    largest = min(sizes[order[0]], sizes[order].min() * ratio)
    if largest < ratio:
        raise InputError(
            f"data.long_tail: a ratio of {ratio:g} needs that many training images of the first class, "
            f"which has {largest:g}"
        )
    kept = np.zeros_like(sizes)
    kept[order] = np.floor(largest / ratio ** np.linspace(0, 1, len(order)) + 1e-6)
    return np.minimum(kept, sizes)
