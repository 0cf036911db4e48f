"""What a report must be able to say about a cell's noise, classes and corrections, without its data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from search_spaces.paths import MISSING, read
from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run, scored
from trainables.data.noise.config import NoiseConfig
from trainables.data.noise.labels import expected_wrong
from trainables.measures.validation import balanced_note
from trainables.methods.base import TOLD_ASYMMETRIC, warmup_cautions
from trainables.networks.provenance import outside_data_note
from trainables.run_config import RunConfig
from trainables.sources.csv_file import CsvFile
from trainables.training.finetune import ASSUMED_RATE

from ..config.loading import Study, with_settings
from ..config.table import with_measure
from ..jobs.scoring import measure_facts
from ..store import keys
from ..store.facts import CellFacts
from .cell_data import before_noise, data_size

_UNEQUAL = 4  # the largest class over the smallest, from which accuracy misleads
_FALSE_ALARMS = 0.001  # the chance that a small sample of equal classes is taken for unequal ones
_BALANCE = {
    "logit": "adjusts its logits by the given labels' frequencies",
    "weights": "weighs each class by the inverse frequency of its given labels",
    "itself": "draws equal classes itself, so `balance` is not applied",
}

_sizes: dict[object, dict[str, np.ndarray]] = {}


def cell_facts(config: RunConfig, data: Examples | None) -> CellFacts:
    """Returns the part of a cell's entry in the manifest that comes from its settings and its data."""
    noise, info = config.noise, (data or config.data).info
    has_truth = data is None or before_noise(config, data).knows_truth(Side.TRAIN)
    words = _noise_in_words(config)
    if words != "none" and has_truth and data and corrected_rows(config, data)[1].any():
        words += ", after corrections"  # so that the caption gives its rate apart from an uncorrected cell's
    tested_on = "true"
    if data and not before_noise(config, data).knows_truth(Side.TEST):
        tested_on = "given" if data.has_test else "held out"
    rate = noise.rate if noise.changes_labels else 0
    if noise.kind == "matrix":
        rate = round(expected_wrong(noise.model_copy(update={"outliers": None}), info, 1), 6)
    return CellFacts(
        dataset=config.data.shown_name,
        noise=words,
        noise_rate=rate,
        ensemble=config.ensemble,
        footnotes=list(dict.fromkeys(filter(None, _footnotes(config, data, has_truth)))),
        measures=measure_facts(config),
        imbalance=imbalance_warning(config, data),
        validation=data_size(config, data).validated,
        classes=info.classes,
        class_names=list(info.names or map(str, range(info.classes))),
        shape=list(info.shape),
        pixel_range=data.pixel_range if data else None,
        tested_on=tested_on,
        has_truth=has_truth,
        notes=list(data.notes if data else ()),
        chosen_by=config.select.in_words().replace(
            "noisy", "trusted" if config.data.trusted_validation else "noisy"
        ),
        follows_seed=_follows_seed(config, data),
        task=keys.task_key(config, data),
        uncorrected_task=keys.task_key(config, data and data.uncorrected())
        if config.data.corrections
        else "",
    )


def _follows_seed(config: RunConfig, data: Examples | None) -> list[str]:
    parts = ["encoder"] if config.encoder_follows_seed else []
    if config.data.split_seed == "run":
        if data_size(config, data).validated and not (data and data.count(Side.VALIDATION)):
            parts.append("validation")
        if data and not data.has_test:
            parts.append("test")
    return parts


def _footnotes(config: RunConfig, data: Examples | None, has_truth: bool) -> Iterator[str | None]:
    """Yields what the caption says of a cell. Each reads on from the cell's name."""
    method = config.method_class
    if method.needs_noise_rate(config.method):
        assumes = f"assumes that {ASSUMED_RATE:.0%} of labels are wrong"
        yield "is told the true noise rate" if has_truth else assumes
    yield method.footnote(config.method)
    advised = method.for_asymmetric_noise(config) if config.has_asymmetric_noise else {}
    if any(read(config.model_dump(mode="json"), path) == value for path, value in advised.items()):
        yield TOLD_ASYMMETRIC
    if config.select.by == "balanced" and config.data.validation:
        yield balanced_note(config, (data or config.data).info)
    yield outside_data_note(config.network)
    yield from warmup_cautions(method, config.method, config.epochs)
    if data:
        yield from _label_footnotes(config, data)
    if config.balance:
        yield _BALANCE["itself" if "balance" in method.ignores else config.balance]
    if ratio := config.data.long_tail:
        yield f"trains on classes that were thinned to a long tail of {ratio:g} to 1"


def _noise_in_words(config: RunConfig) -> str:
    added, data = config.noise.describe(), config.data
    if config.noise.kind == "file" or not config.has_real_noise:
        return added
    own = f"real, from the column {data.label_column}" if isinstance(data, CsvFile) else "the data's own"
    return own if added == "none" else f"{own}, plus {added}"


def corrected_rows(config: RunConfig, data: Examples) -> tuple[Examples, np.ndarray]:
    """Returns the examples that a person has checked, and which of them were relabelled or dropped.

    Under synthetic noise every checked label counts as relabelled, since each seed's noise differs.
    """
    run = before_noise(config, data)
    run = run.where(run.checked & (run.side != Side.UNUSED))
    return run, run.dropped | (run.labels != run.given) | (
        config.noise.is_synthetic & (run.side != Side.TEST)
    )


def _label_footnotes(config: RunConfig, data: Examples) -> Iterator[str]:
    run, (checked, changed) = before_noise(config, data), corrected_rows(config, data)
    if changed.any():
        dropped, ranked = checked.dropped.sum(), checked.side[changed & ~checked.sampled]
        note = f"has corrections: {changed.sum() - dropped:,} label(s) set and {dropped:,} image(s) dropped"
        in_validation = 0 if config.data.trusted_validation else (ranked == Side.VALIDATION).sum()
        if in_validation or Side.TEST in ranked:
            note += (
                f". Of these, {in_validation:,} in validation and {(ranked == Side.TEST).sum():,} in the "
                "test set came up by a model's ranking, which favours that model"
            )
        if config.data.split_seed == "run":
            note += " (counted in the split of seed 0; with another seed, corrected images change sides)"
        if Side.TEST in checked.side[changed]:
            note += (
                ". The test set itself has changed, so part of any gain over uncorrected labels is only that"
            )
        yield note
    if config.data.trusted_validation:
        trusted = data_size(config, data).validated
        yield (
            f"has trusted validation: {trusted:,} randomly checked label(s) choose its epoch and settings, "
            "in place of noisy ones"
        )
    kinds = {Side.TEST: ("is scored on", "test"), Side.TRAIN: ("has its noise measured on", "training")}
    for side, (measured, name) in kinds.items():
        true = run.true[(run.side == side) & ~run.dropped]
        if 0 < (known := np.count_nonzero(true >= 0)) < len(true):
            yield f"{measured} the {known:,} of {len(true):,} {name} images with a true label"


def suited_to_classes(study: Study, data_of: Sequence[Examples | None]) -> Study:
    """Returns the study with the defaults for unequal classes, on which plain accuracy misleads.

    Balanced accuracy then fills the table, and chooses epochs and trials. `data_of` has each cell's data.
    """
    cells = list(zip(study.cells, data_of, strict=True))
    # Published figures are plain accuracies.
    is_left_open = "measure" not in study.spec.table.model_fields_set and not study.spec.published
    if is_left_open and any(imbalance_warning(cell.config, data) for cell, data in cells):
        study = replace(study, layout=with_measure(study.layout, "balanced", study.cells))
    # Only the training labels decide this, since no test label may reach a choice.
    by_class = {
        cell: {"select.by": "balanced"}
        for cell, data in cells
        if data
        and read(cell.settings, "select.by") is MISSING
        and _are_unequal(_class_sizes(cell.config, data.uncorrected())["training"])
    }
    return with_settings(study, by_class) if by_class else study


def imbalance_warning(config: RunConfig, data: Examples | None) -> str:
    """Returns a sentence if the classes are so unequal that plain accuracy misleads, or else nothing."""
    for side, sizes in _class_sizes(config, data).items() if data else ():
        if _are_unequal(sizes):
            return (
                f"The {side} classes are unequal ({sizes.max():,} to {sizes.min():,} in size), so plain "
                f"accuracy misleads: always naming the largest class gets {sizes.max() / sizes.sum():.0%} of "
                "these labels right. Set table.measure to balanced, macro_f1 or worst_class"
            )
    return ""


def _class_sizes(config: RunConfig, data: Examples) -> dict[str, np.ndarray]:
    """Returns the size of each class that has images, in training and in the test set."""
    # Remembered, because every cell is asked at each save of the manifest, and many share their data.
    if (key := (data.fingerprint, config.data)) not in _sizes:
        run = for_run(data, config.data, NoiseConfig(), seed=None)
        labels = {"test": scored(run).labels, "training": run.on(Side.TRAIN).labels}
        _sizes[key] = {name: np.unique(each, return_counts=True)[1] for name, each in labels.items()}
    return _sizes[key]


def _are_unequal(sizes: np.ndarray) -> bool:
    if len(sizes) < 2 or sizes.max() < _UNEQUAL * sizes.min():
        return False
    from scipy.special import chdtrc  # here, as it takes a tenth of the time of `plan` to import

    return bool(chdtrc(len(sizes) - 1, ((sizes - sizes.mean()) ** 2).sum() / sizes.mean()) < _FALSE_ALARMS)
