"""What a report must be able to say about a cell, without its data or its code."""

from search_spaces.paths import read
from trainables.data.catalog import DatasetInfo
from trainables.data.examples import Examples, Side
from trainables.data.noise.labels import expected_wrong
from trainables.measures.validation import balanced_note
from trainables.methods.base import TOLD_ASYMMETRIC, warmup_cautions
from trainables.networks.provenance import outside_data_note
from trainables.run_config import RunConfig
from trainables.sources.csv_file import CsvFile
from trainables.training.finetune import ASSUMED_RATE

from ..store import keys
from ..store.manifest import CellFacts
from .cell_data import split_sizes
from .class_facts import class_footnotes, imbalance_warning, measure_facts
from .corrected_facts import before_noise, count_corrections, label_footnotes


def cell_facts(config: RunConfig, data: Examples | None) -> CellFacts:
    """Returns the part of a cell's entry in the manifest that comes from its settings and its data."""
    noise, info = config.noise, (data or config.data).info
    has_truth = data is None or before_noise(config, data).knows_truth(Side.TRAIN)
    corrected, words = count_corrections(config, data), _noise_in_words(config)
    if words != "none" and has_truth and (corrected.relabelled or corrected.dropped):
        words += ", after corrections"  # so that the caption gives its rate apart from an uncorrected cell's
    uncorrected = data and data.uncorrected()
    rate = noise.rate if noise.changes_labels else 0
    if noise.kind == "matrix":
        rate = round(expected_wrong(noise.model_copy(update={"outliers": None}), info, 1), 6)
    return CellFacts(
        dataset=config.data.shown_name,
        noise=words,
        noise_rate=rate,
        ensemble=config.ensemble,
        footnotes=_footnotes(config, info, has_truth)
        + label_footnotes(config, data)
        + class_footnotes(config),
        measures=measure_facts(config),
        imbalance=imbalance_warning(config, data),
        validation=split_sizes(config, data)[1],
        classes=info.classes,
        class_names=list(info.names or map(str, range(info.classes))),
        shape=list(info.shape),
        pixel_range=data.pixel_range if data else None,
        tested_on=_tested_on(config, data),
        has_truth=has_truth,
        notes=list(data.notes if data else ()),
        chosen_by=config.select.in_words().replace(
            "noisy", "trusted" if config.data.trusted_validation else "noisy"
        ),
        follows_seed=_follows_seed(config, data),
        task=keys.task_key(config, data),
        uncorrected_task=keys.task_key(config, uncorrected) if config.data.corrections else "",
    )


def _tested_on(config: RunConfig, data: Examples | None) -> str:
    if data is None:
        return "true"
    if before_noise(config, data).knows_truth(Side.TEST):
        return "true"
    return "given" if data.has_test else "held out"


def _follows_seed(config: RunConfig, data: Examples | None) -> list[str]:
    parts = ["encoder"] if config.encoder_follows_seed else []
    if config.data.split_seed == "run":
        if split_sizes(config, data)[1] and not (data and data.count(Side.VALIDATION)):
            parts.append("validation")
        if data and not data.has_test:
            parts.append("test")
    return parts


def _footnotes(config: RunConfig, info: DatasetInfo, has_truth: bool) -> list[str]:
    told = (
        "is told the true noise rate" if has_truth else f"assumes that {ASSUMED_RATE:.0%} of labels are wrong"
    )
    method = config.method_class
    notes = []
    if method.needs_noise_rate(config.method):
        notes.append(told)
    if footnote := method.footnote(config.method):
        notes.append(footnote)
    if _has_asymmetric_settings(config) and TOLD_ASYMMETRIC not in notes:
        notes.append(TOLD_ASYMMETRIC)
    if (
        config.select.by == "balanced"
        and config.data.validation
        and (balanced := balanced_note(config, info))
    ):
        notes.append(balanced)
    if outside := outside_data_note(config.network):
        notes.append(outside)
    return [*notes, *warmup_cautions(method, config.method, config.epochs)]


def _has_asymmetric_settings(config: RunConfig) -> bool:
    """Returns whether the run has any of its authors' settings for the asymmetric noise that it declares."""
    advised = config.method_class.for_asymmetric_noise(config) if config.has_asymmetric_noise else {}
    settings = config.model_dump(mode="json")
    return any(read(settings, path) == value for path, value in advised.items())


def _noise_in_words(config: RunConfig) -> str:
    added, data = config.noise.describe(), config.data
    if config.noise.kind == "file" or not config.has_real_noise:
        return added
    own = f"real, from the column {data.label_column}" if isinstance(data, CsvFile) else "the data's own"
    return own if added == "none" else f"{own}, plus {added}"
