"""Refuses a study whose plug-ins fail, before any work starts, and warns of what can run but looks wrong."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from search_spaces.paths import expand, read
from trainables.checks.rehearsal import method_warning, takes_equal_views, try_plugins
from trainables.config import InputError
from trainables.data.catalog import DatasetInfo
from trainables.data.examples import Side
from trainables.data.splitting import untested_warning
from trainables.methods.base import warmup_cautions
from trainables.networks.weights import download_notice, normalisation_warning
from trainables.objectives.config import PretrainConfig
from trainables.plugins import loader
from trainables.run_config import RunConfig
from trainables.sources.registry import other_sources

from ..config.cells import Cell
from ..config.loading import Study
from ..errors import StudyError
from ..jobs.run import RunJob
from ..store.folders import Store
from .cell_data import study_data
from .cell_facts import imbalance_warning
from .cell_plan import CellPlan
from .plan import Plan


def check_study(study: Study, store: Store) -> None:
    """Downloads and checks the study's data, so that a bad study is refused before the store is made."""
    data_of = study_data(study, download=True)
    if study.plugins and not (store.root / RunJob.kind).files():  # else only a plan knows what work is left
        for cell, data in zip(study.cells, data_of, strict=True):
            _try_plugins(study, cell, (data or cell.config.data).info)


def check_plugins(plan: Plan) -> None:
    """Tries the plug-ins of the cells that have work left."""
    for planned in _with_work_left(plan):
        _try_plugins(plan.study, planned.cell, planned.info)


def _try_plugins(study: Study, cell: Cell, info: DatasetInfo) -> None:
    """Raises StudyError if a plug-in network, noise or objective fails, at any end of a searched range."""
    detail = ""
    try:
        try_plugins(cell.config, info)
        if cell.config.plugins and _may_try_methods(study):
            _check_views(cell, info)
        for path in filter(partial(_is_of_plugin, cell.config), cell.samples):
            for value in cell.samples[path]:
                detail = f" at {path} = {value}, which the search may draw"
                try_plugins(cell.configure({path: value}), info)
    except InputError as error:
        where = f"in the cell {cell.title}{detail}: " if cell.arms or detail else ""
        raise StudyError(f"{where}{error}") from None


def _is_of_plugin(config: RunConfig, path: str) -> bool:
    """Returns whether a setting is a plug-in network's, or one that a plug-in objective adds."""
    section, name, *_ = *path.split("."), ""
    if section == "pretrain":
        return "pretrain.objective" in config.plugins and name not in PretrainConfig.model_fields
    return section == "network" and "network.name" in config.plugins


def _may_try_methods(study: Study) -> bool:
    return not study.spec.resources.max_minutes  # else one may hang, and only a job can be ended


def _check_views(cell: Cell, info: DatasetInfo) -> None:
    """Refuses a method that compares views where there are none, unless the user switched them off."""
    config = cell.config
    is_switched_off = read(cell.settings, "augment") == expand("augment", "none")
    if not is_switched_off and takes_equal_views(config, info):
        stored = ", and store some with `features: {views: 4}`" if config.on_vectors else ""
        raise InputError(
            f"the method {loader.shown(config.method.name)} draws two views of each batch, but they would "
            f"be equal. For images, set `augment`, as in `augment: {{pad: 1}}`{stored}. If equal views are "
            "meant, write `augment: none`"
        )


def _with_work_left(plan: Plan) -> Iterator[CellPlan]:
    """Leaves out a data set that is not on this machine, if its classes are unknown without it."""
    for each in plan.cells:
        is_done = each.finals and all(job.key in plan.results for job in each.finals)
        if each.cell.config.plugins and each.info.classes and not is_done:
            yield each


def plan_warnings(plan: Plan) -> list[str]:
    """Returns the warnings about the study file, its data and its methods, each once."""
    found: list[str | None] = list(plan.study.warnings)
    if _may_try_methods(plan.study):
        found += (method_warning(planned.cell.config, planned.info) for planned in _with_work_left(plan))
    for planned in plan.cells:
        found += _doubts(planned)
    found += map(download_notice, dict.fromkeys(cell.config.network for cell in plan.study.cells))
    return list(dict.fromkeys(filter(None, found)))


def absent_data(plan: Plan) -> list[str]:
    """Returns the data sets that `run` would download."""
    configs = [planned.cell.config for planned in plan.cells if planned.data is None]
    sources = {
        each for config in configs for each in (config.data, *other_sources(config.data, config.noise))
    }
    return sorted({each.dataset for each in sources if each.can_be_downloaded and not each.input_stamp()})


def _doubts(planned: CellPlan) -> Iterator[str | None]:
    """Yields the warnings about one cell's data, method and network."""
    config, data, noise = planned.cell.config, planned.data, planned.cell.config.noise
    if data:
        if config.data.limit and config.data.limit > (count := data.count(Side.TRAIN)):
            yield f"data.limit is {config.data.limit}, but {config.data.shown_name} has {count} images"
        yield from data.notes
        yield untested_warning(data, config.data, planned.study.spec.seeds)
    elif not config.data.input_stamp() and not config.data.can_be_downloaded:
        yield f"{config.data.dataset} was not found; `run` needs data.root to point at it"
    if noise.kind == "file" and noise.path and not Path(noise.path).exists():
        yield f"{noise.path} was not found; `run` needs it"
    if config.data.validation and not planned.size.validated:
        yield "data.validation is too small to hold out an image, so the last epoch is reported"
    for caution in warmup_cautions(config.method_class, config.method, config.epochs):
        yield f"{config.method.name} {caution}"
    is_noisy = noise.changes_labels or noise.added_images or config.has_real_noise
    if config.method_class.needs_noise_rate(config.method) and not is_noisy:
        yield f"{config.method.name} is told a noise rate of 0 where the study adds no noise"
    if planned.study.layout.measure == "accuracy":
        yield imbalance_warning(config, data)
    yield normalisation_warning(config.network)
