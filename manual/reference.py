"""The study file's reference, from the config models and their fields' docstrings."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo

from search_spaces.ranges import read_space
from study.config.spec import StudySpec
from trainables.data.config import DataConfig
from trainables.methods.base import Method, MethodConfig
from trainables.methods.registry import METHODS
from trainables.objectives.config import PretrainConfig
from trainables.objectives.registry import OBJECTIVES
from trainables.run_config import RunConfig
from trainables.sources.plugin import DataPlugin
from trainables.sources.registry import SOURCES

from .markdown import table

_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_KINDS = {
    bool: "flag",
    int: "integer",
    float: "number",
    str: "text",
    list: "list",
    tuple: "list",
    dict: "mapping",
}


def _meanings(model: type[BaseModel]) -> dict[str, str]:
    """Read here, and not by pydantic, which would parse every model's source at every start."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _section(name: str, field: FieldInfo) -> type[BaseModel] | None:
    if name == "base":  # it is validated cell by cell
        return RunConfig
    options = (field.annotation, *get_args(field.annotation))
    found = (each for each in options if isinstance(each, type) and issubclass(each, BaseModel))
    return None if name == "method" else next(found, None)


def _takes(field: FieldInfo) -> str:
    annotation = field.annotation
    if get_origin(annotation) is Literal:
        return ", ".join(f"`{each}`" for each in get_args(annotation))
    outer = get_origin(annotation) or annotation
    options: Any = [outer] if outer in _KINDS else [get_origin(each) or each for each in get_args(annotation)]
    bounds = [
        f"{sign} {getattr(each, name):,}"
        for each in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(each, name)
    ]
    return ", ".join(filter(None, [" or ".join(_KINDS[each] for each in options if each in _KINDS), *bounds]))


def _typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_typed, value))}]"
    return f"{value:.3g}" if isinstance(value, float) and value < 1000 else str(value).lower()


def _default(field: FieldInfo) -> str:
    value = field.default
    is_unset = field.is_required() or field.default_factory or value in (None, ())
    return "" if is_unset or isinstance(value, BaseModel) else f"`{_typed(value)}`"


def _places(model: type[BaseModel], path: str, found: dict[type[BaseModel], list[str]]) -> None:
    found.setdefault(model, []).append(path)
    for name, field in model.model_fields.items():
        if section := _section(name, field):
            alias = field.validation_alias
            name = str(alias.choices[0]) if isinstance(alias, AliasChoices) else name
            _places(section, name if path in ("", "base") else f"{path}.{name}", found)


def sections() -> str:
    places: dict[type[BaseModel], list[str]] = {}
    _places(StudySpec, "", places)
    parts = []
    for model, paths in places.items():
        title = " and ".join(f"`{path}`" for path in sorted(paths, key=len)) if any(paths) else "The file"
        meanings, rows = _meanings(model), []
        for name, field in model.model_fields.items():
            if not field.validation_alias:  # a second form of another key, which has a section below
                takes = "section" if _section(name, field) else _takes(field)
                rows.append([f"`{name}`", takes, _default(field), meanings[name]])
        parts.append(f"## {title}\n\n{table(['Key', 'Takes', 'Default', 'Meaning'], rows)}")
        if model is DataConfig:
            parts.append(_of_sources())
    return "\n".join(parts)


def _of_sources() -> str:
    """Returns the table of the settings that only some sources take."""
    sources = SOURCES | {"a plug-in": DataPlugin}
    rows = []
    for section in dict.fromkeys(each for source in sources.values() for each in source.__mro__):
        if issubclass(section, DataConfig) and section is not DataConfig:
            takers = ", ".join(name for name, source in sources.items() if issubclass(source, section))
            for name, meaning in _meanings(section).items():
                field = section.model_fields[name]
                rows.append([f"`{name}`", takers, _takes(field), _default(field), meaning])
    return table(["Key", "For", "Takes", "Default", "Meaning"], rows)


def _own_settings(
    kinds: Mapping[str, type[Method]], section: str, shared: type[BaseModel]
) -> Iterator[list[str]]:
    """Yields a row for each setting that a method or an objective adds to `shared`, or that it searches."""
    for name, kind in kinds.items():
        meanings: dict[str, str] = {}
        for config in kind.Config.__mro__[: kind.Config.__mro__.index(BaseModel)]:
            meanings = _meanings(config) | meanings
        space, label = read_space(kind.space), f"`{name}`"
        corrected = kind.defaults.get(section, {})  # an objective's win over the fields' own defaults
        for key, field in kind.Config.model_fields.items():
            searched = space.get(f"{section}.{key}")
            if searched or key not in shared.model_fields:
                default = _typed(corrected[key]) if key in corrected else _default(field)
                drawn_from = f"{searched.kind} {_typed(searched.values)}" if searched else ""
                yield [label, f"`{key}`", _takes(field), default, drawn_from, meanings[key]]
                label = ""


def methods() -> str:
    """Returns the table of the methods' own settings, and below it that of the objectives'."""
    of_methods = _own_settings(METHODS, "method", MethodConfig)
    of_objectives = _own_settings(OBJECTIVES, "pretrain", PretrainConfig)
    return (
        table(["Method", "Key", "Takes", "Default", "`space: default`", "Meaning"], of_methods)
        + "\nAn objective's own settings stand under `pretrain`.\n\n"
        + table(["Objective", "Key", "Takes", "Default", "`search.pretrain: true`", "Meaning"], of_objectives)
    )
