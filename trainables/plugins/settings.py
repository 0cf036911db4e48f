"""Reads a plug-in function's settings from its signature, so that they are checked like built-in ones."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, cast

from pydantic import AfterValidator, Field, PydanticUserError, TypeAdapter, create_model

from ..config import Config, InputError
from . import loader

_Field = tuple[Any, Any]  # a setting's type and default, for `create_model`
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def _any_number(value: Any) -> float:
    """Keeps a whole number whole. A whole default does not forbid fractions, since people write `scale=1`."""
    if type(value) not in (int, float) or not _is_plain(value):
        raise InputError(f"should be a number, not {value!r:.60}")
    return value


def _with_whole_keys(value: Any) -> Any:
    """Gives `{9: 1}` its numbers back, which became text in a dotted path or in JSON."""
    if not isinstance(value, dict):
        return value
    return {
        int(key) if re.fullmatch(r"0|-?[1-9][0-9]*", str(key)) else key: _with_whole_keys(inner)
        for key, inner in value.items()
    }


_ANY = Annotated[Any, AfterValidator(_with_whole_keys)]
_NUMBER = Annotated[Any, AfterValidator(_any_number)]
_TYPE_OF_DEFAULT: dict[type, Any] = {bool: bool, int: _NUMBER, float: float, str: str}


class Interface(NamedTuple):
    """How one kind of function is named in its section, and how it is called."""

    field: str  # the setting that holds `file.py:name`
    example: str  # a name for such a function, for messages
    given: tuple[str, ...]  # the arguments that it gets first, by position
    built_in_only: tuple[str, ...] = ()  # fields that mean nothing to a plug-in, which may reuse their names


class Pluggable(Config):
    """A section in which a user's function can stand for a built-in name.

    `class_for` makes a subclass with a field for each of the function's settings. Keys, axes, searches and
    messages then treat them as they treat any other.
    """

    interface: ClassVar[Interface]
    own_settings: ClassVar[tuple[str, ...] | None] = None  # the function's; None without a plug-in
    takes_any_setting: ClassVar[bool] = False  # whether the function has `**settings`

    @classmethod
    def names_a_plugin(cls, name: object) -> bool:
        return isinstance(name, str) and loader.is_plugin(name)

    @classmethod
    def located(cls, section: Any, folder: Path) -> Any:
        """Returns the typed section with a plug-in's name made absolute. `folder` holds the study file."""
        name = section.get(cls.interface.field) if isinstance(section, dict) else None
        if cls.names_a_plugin(name):
            return section | {cls.interface.field: loader.absolute_name(str(name), folder)}
        if str(name).endswith(".py"):
            raise InputError(f"name the function too, as in {name}:{cls.interface.example}")
        return section

    @classmethod
    def class_for(cls, section: Mapping[str, Any]) -> type[Self]:
        """Returns the class that validates this section. A plug-in's name must be absolute by now."""
        name = section.get(cls.interface.field)
        if not cls.names_a_plugin(name):
            return cls
        function, idle = loader.find_function(str(name)), cls.interface.built_in_only
        fields, takes_any = _signature(function, str(name), cls.interface.given)
        taken = {*cls.model_fields, *dir(cls)} - set(idle)  # the names that the section keeps for itself
        typed = sorted(map(str, section))
        free = [key for key in typed if takes_any and key not in {*fields, *taken} and key.isidentifier()]
        own, shown = (*fields, *free), loader.shown(str(name))
        if clashes := [key for key in own if key in taken or key.startswith("_") or hasattr(Pluggable, key)]:
            raise InputError(
                f"{shown} cannot have a setting called {clashes[0]}, which has a meaning of its own here; "
                "rename it"
            )
        if strays := [key for key in typed if key in idle and key not in own]:
            has = f"its settings are {', '.join(own)}" if own else "it has no settings"
            raise InputError(f"{shown} takes no {strays[0]}; {has}")
        return cast(type[Self], _with_settings(cls, function, str(name), own))

    @classmethod
    def read(cls, section: Any, context: Any = None) -> Any:
        """Validates a mapping with the class that suits it. Anything else is left to the caller."""
        if not isinstance(section, dict):
            return section
        return cls.class_for(section).model_validate(section, context=context)

    @property
    def plugin(self) -> str:
        """The plug-in's name as `loader` takes it, or "" for a built-in name."""
        return "" if self.own_settings is None else getattr(self, self.interface.field)

    @property
    def shown_name(self) -> str:
        """The name for a report, which should hold no path of this machine."""
        return loader.shown(self.plugin) if self.plugin else getattr(self, self.interface.field)

    @property
    def plugin_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.own_settings or ()}

    def plugin_identity(self) -> dict[str, str]:
        """Returns, by field, what stands for the plug-in in a key. It is empty for a built-in name."""
        return {self.interface.field: loader.version(self.plugin)} if self.plugin else {}

    def call_plugin(self, *given: Any) -> Any:
        """Calls the function on a copy of its settings, which it may therefore change."""
        return loader.find_function(self.plugin)(*given, **self.model_copy(deep=True).plugin_settings)


@cache
def _signature(
    function: Callable[..., Any], name: str, given: Sequence[str]
) -> tuple[dict[str, _Field], bool]:
    """Returns the settings of the plug-in `name`, and whether it takes any other too.

    Raises InputError if it cannot take `given` by position.
    A parameter that YAML cannot spell, such as `activation=nn.ReLU`, is no setting and keeps its default.
    """
    called = name.rpartition(":")[2]
    wanted = f"{loader.shown(name)} must start as {called}({', '.join(given)}, ...)"
    try:
        signature = inspect.signature(function)
        signature.bind_partial(*given)
    except (TypeError, ValueError):
        raise InputError(wanted) from None
    parameters = list(signature.parameters.values())
    first = [each.name for each in parameters if each.kind in _BY_POSITION][: len(given)]
    if any(typed in given and typed != meant for typed, meant in zip(first, given, strict=False)):
        raise InputError(f"{wanted}, in that order")
    fields = {}
    for each in parameters:
        if each.name in first or each.kind not in _BY_NAME:
            continue
        if field := _field(each, function):
            fields[each.name] = field
        elif each.default is each.empty:
            raise InputError(
                f"a study file cannot spell the parameter {each.name} of {called}; give it a default"
            )
    return fields, any(each.kind is each.VAR_KEYWORD for each in parameters)


def _field(parameter: inspect.Parameter, function: Callable[..., Any]) -> _Field | None:
    default, annotation = parameter.default, parameter.annotation
    is_required = default is parameter.empty
    if parameter.name.startswith("_") or not (is_required or _is_plain(default)):
        return None
    if isinstance(annotation, str):  # as under `from __future__ import annotations`
        owner = function.__init__ if isinstance(function, type) else inspect.unwrap(function)  # type: ignore[misc]
        try:
            annotation = eval(annotation, getattr(owner, "__globals__", {}))
        except Exception:
            annotation = parameter.empty
    if annotation is parameter.empty or annotation in (Any, dict):
        annotation = _TYPE_OF_DEFAULT.get(type(default), _ANY)
        if isinstance(default, list | tuple):
            annotation = list[Any] if isinstance(default, list) else tuple[Any, ...]
    elif default is None:
        annotation = annotation | None
    try:
        TypeAdapter(annotation).json_schema()
    except PydanticUserError:
        return None
    return annotation, ... if is_required else default


def _is_plain(value: object) -> bool:
    """Whether the value comes through JSON, in which jobs are sent and settings are stored."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(inner) for key, inner in value.items())
    if isinstance(value, float):
        return abs(value) < float("inf")
    return value is None or type(value) in (bool, int, str)


@cache
def _with_settings(
    base: type[Pluggable], function: Callable[..., Any], name: str, own: tuple[str, ...]
) -> type[Pluggable]:
    """Equal sections must get one class, or pydantic would not take them for equal."""
    declared, takes_any = _signature(function, name, base.interface.given)
    fields: Any = {base.interface.field: (str, ...)}
    for key in base.interface.built_in_only:  # a stored or sent section holds just what may be typed
        fields[key] = Any, Field(base.model_fields[key].default, exclude=True)
    fields |= {key: declared.get(key, (_ANY, ...)) for key in own}
    subclass = cast(type[Pluggable], create_model(base.__name__, __base__=base, **fields))
    subclass.own_settings, subclass.takes_any_setting = own, takes_any
    subclass.__hash__ = lambda self: hash(self.model_dump_json())  # type: ignore  # a setting may be a list
    return subclass
