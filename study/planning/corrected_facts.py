"""What a reader must be told of a cell's corrections, and of true labels that only some images have."""

from typing import NamedTuple

import numpy as np

from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run, validating
from trainables.run_config import RunConfig


class Counts(NamedTuple):
    """How many images a person has checked, and what came of it."""

    checked: int = 0
    relabelled: int = 0
    dropped: int = 0
    ranked_in_validation: int = 0  # relabelled or dropped, after a model had singled them out
    ranked_in_test: int = 0
    changes_test: bool = False


def before_noise(config: RunConfig, data: Examples) -> Examples:
    """Returns the examples with seed 0's sides and no synthetic noise. Many jobs ask for the same."""
    if (case := (config.data, config.noise)) not in data.memo:
        data.memo[case] = for_run(data, config.data, config.noise, seed=None)
    found: Examples = data.memo[case]
    return found


def count_corrections(config: RunConfig, data: Examples | None) -> Counts:
    """Under synthetic noise every checked label counts as relabelled, since each seed's noise differs."""
    if data is None or not data.checked.any():
        return Counts()
    run = before_noise(config, data)
    run = run.where(run.checked & (run.side != Side.UNUSED))
    is_test = run.side == Side.TEST
    changed = run.dropped | (run.labels != run.given) | (config.noise.is_synthetic & ~is_test)
    ranked = run.side[changed & ~run.sampled]
    return Counts(
        checked=len(run),
        relabelled=int((changed & ~run.dropped).sum()),
        dropped=int(run.dropped.sum()),
        ranked_in_validation=0 if config.data.trusted_validation else int((ranked == Side.VALIDATION).sum()),
        ranked_in_test=int((ranked == Side.TEST).sum()),
        changes_test=bool(changed[is_test].any()),
    )


def label_footnotes(config: RunConfig, data: Examples | None) -> list[str]:
    """Returns what the caption says of the cell's labels. Each reads on from the cell's name."""
    if data is None:
        return []
    counts, run, notes = count_corrections(config, data), before_noise(config, data), []
    if counts.relabelled or counts.dropped:
        note = f"has corrections: {counts.relabelled:,} label(s) set and {counts.dropped:,} image(s) dropped"
        if counts.ranked_in_validation or counts.ranked_in_test:
            note += (
                f". Of these, {counts.ranked_in_validation:,} in validation and {counts.ranked_in_test:,} in "
                "the test set came up by a model's ranking, which favours that model"
            )
        if config.data.split_seed == "run":
            note += " (counted in the split of seed 0; with another seed, corrected images change sides)"
        if counts.changes_test:
            note += (
                ". The test set itself has changed, so part of any gain over uncorrected labels is only that"
            )
        notes.append(note)
    if config.data.trusted_validation:
        trusted = len(validating(run, config.data))
        notes.append(
            f"has trusted validation: {trusted:,} randomly checked label(s) choose its epoch and settings, "
            "in place of noisy ones"
        )
    kinds = {Side.TEST: ("is scored on", "test"), Side.TRAIN: ("has its noise measured on", "training")}
    for side, (measured, name) in kinds.items():
        true = run.true[(run.side == side) & ~run.dropped]
        if 0 < (known := np.count_nonzero(true >= 0)) < len(true):
            notes.append(f"{measured} the {known:,} of {len(true):,} {name} images with a true label")
    return notes
