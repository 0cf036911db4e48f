"""Fills a cell's settings in from the defaults of its method and its data set, and validates them."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from search_spaces.paths import SpaceError, Tree, merged
from trainables.config import InputError, match_name
from trainables.data.catalog import DATASETS
from trainables.methods.registry import find_method, full_name
from trainables.run_config import RunConfig
from trainables.simclr import XUE_OPTIM

from .problems import did_you_mean, field_paths, first_problem

_RUN_PATHS = field_paths(RunConfig)


def known_paths(method: str) -> list[str]:
    return _RUN_PATHS + field_paths(find_method(method).Config, "method.")[1:]


def resolve(settings: Tree, folder: Path) -> RunConfig:
    """Raises SpaceError with a place inside the run, such as ("optim", "lr")."""
    for key in settings:
        if key not in RunConfig.model_fields:
            hint = "; list them under `seeds`, at the top" if key in ("seed", "seeds") else ""
            raise SpaceError((key,), "unknown key" + (hint or did_you_mean(key, _RUN_PATHS)))
    try:
        dataset = match_name(_naming_field(settings, "data", "dataset"), DATASETS)
    except InputError as error:
        raise SpaceError(("data", "dataset"), str(error)) from None
    try:
        method = full_name(_naming_field(settings, "method", "name", "ce"), folder)
        method_defaults = find_method(method).defaults
    except InputError as error:
        raise SpaceError(("method", "name"), str(error)) from None

    defaults = merged({"pretrain": {"optim": XUE_OPTIM}}, method_defaults, DATASETS[dataset].defaults)
    full = merged(defaults, {"pretrain": None}, settings)
    if isinstance(full["pretrain"], dict):
        full["pretrain"] = merged(defaults["pretrain"], full["pretrain"])
    full = merged(full, {"method": {"name": method}})
    if isinstance(root := full["data"].get("root"), str | Path):
        full = merged(full, {"data": {"root": str(folder / Path(root).expanduser())}})
    try:
        config = RunConfig.model_validate(full)
    except ValidationError as error:
        raise first_problem(error, known_paths(method)) from None
    if config.data.dataset == "digits" and config.data.root:
        raise SpaceError(("data", "root"), "digits ships with scikit-learn and takes no root")
    return config


def _naming_field(settings: Tree, section: str, field: str, default: str | None = None) -> Any:
    """The field that decides a section's defaults, which has to be read before the rest can be checked."""
    values = settings.get(section, {})
    if not isinstance(values, dict):
        raise SpaceError((section,), f"should be a name or a mapping, not {values!r}")
    if field not in values:
        for key in values:
            if (hint := did_you_mean(key, [field])).startswith("; did"):
                raise SpaceError((section, key), "unknown key" + hint)
        if default is None:
            raise InputError("this is required, as in `data: {dataset: digits}`")
    return values.get(field, default)
