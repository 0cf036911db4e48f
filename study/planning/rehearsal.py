"""Tries the plug-ins of the cells that have work left, before any of it starts."""

from collections.abc import Iterator
from contextlib import contextmanager

from search_spaces.paths import expand, read
from trainables.checks.rehearsal import method_warning, takes_equal_views, try_plugins
from trainables.config import InputError
from trainables.data.catalog import DatasetInfo
from trainables.objectives.config import PretrainConfig
from trainables.plugins import loader
from trainables.run_config import RunConfig

from ..config.cells import Cell
from ..errors import StudyError
from .plan import CellPlan, Plan


def check_plugins(plan: Plan) -> None:
    """Raises StudyError if a plug-in network, noise or objective fails, at any end of a searched range."""
    for planned in _with_work_left(plan):
        cell = planned.cell
        with _naming(cell):
            _check_normalisation(cell.config, planned.info.shape[0])
            try_plugins(cell.config, planned.info)
            if _may_try_methods(plan):
                _check_views(cell, planned.info)
        for path, value in _searched_settings(cell):
            with _naming(cell, f" at {path} = {value}, which the search may draw"):
                try_plugins(cell.configure({path: value}), planned.info)


def plugin_warnings(plan: Plan) -> list[str]:
    """Returns a warning for each plug-in method that fails in a trial."""
    if not _may_try_methods(plan):
        return []
    found = (method_warning(planned.cell.config, planned.info) for planned in _with_work_left(plan))
    return list(filter(None, found))


def _may_try_methods(plan: Plan) -> bool:
    return not plan.study.spec.resources.max_minutes  # else one may hang, and only a job can be ended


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


def _with_work_left(plan: Plan) -> list[CellPlan]:
    """Leaves out a data set that is not on this machine, if its classes are unknown without it."""
    with_plugins = [each for each in plan.cells if each.cell.config.plugins and each.info.classes]
    return [
        each
        for each in with_plugins
        if not each.finals or any(job.key not in plan.results for job in each.finals)
    ]


def _searched_settings(cell: Cell) -> Iterator[tuple[str, object]]:
    """Yields sample values of the plug-in network's and the plug-in objective's own settings."""
    sections = {path.partition(".")[0] for path in cell.config.plugins} & {"network", "pretrain"}
    for path, values in cell.samples.items():
        section, name, *_ = *path.split("."), ""
        if section in sections and not (section == "pretrain" and name in PretrainConfig.model_fields):
            yield from ((path, value) for value in values)


def _check_normalisation(config: RunConfig, channels: int) -> None:
    """Only reading a data plug-in shows how many channels its images have."""
    for name, values in {"mean": config.network.mean, "std": config.network.std}.items():
        if config.data.plugin and values is not None and len(values) != channels:
            raise InputError(f"network.{name}: the images have {channels} channel(s), so give {channels}")


@contextmanager
def _naming(cell: Cell, detail: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = f"in the cell {cell.title}{detail}: " if cell.arms or detail else ""
        raise StudyError(f"{where}{error}") from None
