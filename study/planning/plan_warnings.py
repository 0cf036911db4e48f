"""Finds what a user should hear about a plan, although it can run."""

from pathlib import Path

from trainables.data.examples import Side
from trainables.methods.base import warmup_cautions
from trainables.networks.weights import download_notice, normalisation_warning
from trainables.run_config import RunConfig
from trainables.sources.registry import other_sources

from .cell_data import split_sizes
from .class_facts import imbalance_warning
from .plan import CellPlan, Plan
from .rehearsal import plugin_warnings


def plan_warnings(plan: Plan) -> list[str]:
    """Returns the warnings about the study file, its data and its methods, each once."""
    found = [*plan.study.warnings, *plan.search_warnings(), *plugin_warnings(plan)]
    for planned in plan.cells:
        found += _about_data(planned) + _about_method(planned.cell.config)
        if plan.study.layout.measure == "accuracy":
            found += filter(None, [imbalance_warning(planned.cell.config, planned.data)])
        if warning := _about_normalisation(planned.cell.config):
            found.append(warning)
    found += filter(
        None, map(download_notice, dict.fromkeys(cell.config.network for cell in plan.study.cells))
    )
    return list(dict.fromkeys(found))


def absent_data(plan: Plan) -> list[str]:
    """Returns the data sets that `run` would download."""
    configs = [planned.cell.config for planned in plan.cells if planned.data is None]
    sources = {
        each for config in configs for each in (config.data, *other_sources(config.data, config.noise))
    }
    return sorted({each.dataset for each in sources if each.can_be_downloaded and not each.input_stamp()})


def _about_data(planned: CellPlan) -> list[str]:
    config, data, found = planned.cell.config, planned.data, []
    if config.data.limit and data and config.data.limit > (count := data.count(Side.TRAIN)):
        found.append(f"data.limit is {config.data.limit}, but {config.data.shown_name} has {count} images")
    if data is None and not config.data.input_stamp() and not config.data.can_be_downloaded:
        found.append(f"{config.data.dataset} was not found; `run` needs data.root to point at it")
    if data:
        found += data.notes
    if config.noise.kind == "file" and config.noise.path and not Path(config.noise.path).exists():
        found.append(f"{config.noise.path} was not found; `run` needs it")
    if config.data.validation and not split_sizes(config, data)[1]:
        found.append("data.validation is too small to hold out an image, so the last epoch is reported")
    return found


def _about_normalisation(config: RunConfig) -> str | None:
    warning = normalisation_warning(config.network)
    if warning and config.features and not (config.pretrain or config.network.hub_name):
        return (
            f"{config.network.weights} does not say how its images were normalised, so its features are made "
            "with ImageNet's mean and deviation. If it was trained with others, set network.mean and "
            "network.std"
        )
    return warning


def _about_method(config: RunConfig) -> list[str]:
    method, noise = config.method, config.noise
    found = warmup_cautions(config.method_class, method, config.epochs)
    is_noisy = noise.changes_labels or noise.added_images or config.has_real_noise
    if config.method_class.needs_noise_rate(method) and not is_noisy:
        found = [*found, "is told a noise rate of 0 where the study adds no noise"]
    return [f"{method.name} {text}" for text in found]
