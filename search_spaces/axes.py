"""Reads the axes of a study, and `ablate`, the short form of an axis whose arms go without components."""

import difflib
import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from .paths import Place, SpaceError, Values, leaves, within
from .writers import AblationArm, Arm, ListedArm, Where, Writer, applies

ABLATION = "ablation"  # the axis that `ablate` makes


class Axes(dict[str, list[Arm]]):
    """The arms of each axis. The methods read what other sections say of them, and raise SpaceError."""

    def __init__(
        self,
        typed: Mapping[str, Any],
        ablation: list[Arm],
        dropped: Mapping[str, list[Any]],
        exclude: Sequence[Mapping[str, Any]],
    ) -> None:
        """`dropped` has the labels that --set took off each axis, which other sections may still name."""
        self.dropped = {axis: list(map(label_of, labels)) for axis, labels in dropped.items()}
        if ablation:  # it comes first, so that its arms are the rows
            self[ABLATION] = ablation
        for name, values in typed.items():
            if name in self:
                raise SpaceError(
                    ("axes", name),
                    "`ablate` makes an axis of this name. Edit its components under `ablate`, change its "
                    "cells with `adjust`, or call this axis something else",
                )
            self[name] = _read_axis(name, values)
        for first, second in itertools.combinations(self.values(), 2):
            for one, other in itertools.product(first, second):
                _check_independent(one, other)
        excluded = [self.where(each, ("exclude", number)) for number, each in enumerate(exclude)]
        self.combinations = [  # of arms, one for each cell; the last axis varies fastest
            arms
            for arms in itertools.product(*self.values())
            if not any(applies(where, {arm.axis: arm.label for arm in arms}) for where in excluded)
        ]
        if not self.combinations:
            raise SpaceError(("exclude",), "this leaves no cell; name the labels of the cells to leave out")
        self.adjust: list[Writer] = []  # its entries name cells, so they are added once the axes are known

    @cached_property
    def in_use(self) -> dict[str, list[str]]:
        """Each axis's labels, without those of which `exclude` leaves no cell."""
        used = {arm for arms in self.combinations for arm in arms}
        return {axis: [arm.label for arm in arms if arm in used] for axis, arms in self.items()}

    def labels(self, axis: str, place: Place) -> list[str]:
        if axis not in self:
            raise SpaceError(place, f"there is no axis '{axis}'{_closest(axis, list(self))}")
        return [arm.label for arm in self[axis]]

    def label(self, axis: str, typed: Any, place: Place, may_be_lost: bool = False) -> str:
        """Returns the label that is meant. A number finds its own however it is spelt: 0.2 finds `0.20`."""
        labels, text = self.labels(axis, place), label_of(typed)
        labels += self.dropped.get(axis, []) if may_be_lost else []
        same = [label for label in labels if same_number(label, text)]
        if text in labels:
            return text
        if len(same) != 1:
            raise SpaceError(place, f"the axis '{axis}' has no label '{text}'{_closest(text, labels)}")
        return same[0]

    def naming(self, typed: Any, place: Place) -> dict[str, Any]:
        """Returns a label that was typed alone, with its axis. It may be one that --set has dropped."""
        text = label_of(typed)
        known = {axis: self.labels(axis, place) + self.dropped.get(axis, []) for axis in self}
        found = [axis for axis in self if any(is_same_label(label, text) for label in known[axis])]
        if not found:
            every = list(itertools.chain(*known.values()))
            raise SpaceError(place, f"no axis has the label '{text}'{_closest(text, every)}")
        if len(found) > 1:
            axes = " and ".join(found)
            raise SpaceError(place, f"'{text}' is a label of {axes}; say which, as in {{{found[0]}: {text}}}")
        return {found[0]: typed}

    def where(self, typed: Mapping[str, Any], section: Place) -> Where:
        """Reads a `where`, which has a label or a list of labels for each axis."""
        found = {}
        for axis, labels in typed.items():
            place = (*section, axis)
            if labels == []:
                raise SpaceError(place, "name at least one label, or leave the axis out")
            listed = labels if isinstance(labels, list) else [labels]
            found[axis] = {self.label(axis, label, place, may_be_lost=True) for label in listed}
        return found

    def touching(self, section: str) -> list[str]:
        """Returns the axes of which an arm writes in this section."""
        return [name for name, arms in self.items() if any(arm.touches(section) for arm in arms)]

    @property
    def components(self) -> dict[str, list[str]]:
        """For each component that is ablated, the labels of the arms that have it."""
        arms = [arm for arm in self.get(ABLATION, []) if isinstance(arm, AblationArm)]
        return {name: [arm.label for arm in arms if arm.has[name]] for name in (arms[0].has if arms else [])}


def label_of(value: Any) -> str:
    """Returns the text that stands for a value in the table."""
    if isinstance(value, Mapping):
        return ", ".join(f"{path}={label_of(inner)}" for path, inner in leaves(value)) or "default"
    if isinstance(value, list):
        return "/".join(map(label_of, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def same_number(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return False


def is_same_label(first: str, second: str) -> bool:
    return first == second or same_number(first, second)


def _closest(typed: str, names: list[str]) -> str:
    by_lower = {name.lower(): name for name in names}
    if close := difflib.get_close_matches(typed.lower(), by_lower, n=1):
        return f"; did you mean '{by_lower[close[0]]}'?"
    return f"; there are {', '.join(names)}" if names else ""


def _read_axis(name: str, values: Any) -> list[Arm]:
    place = ("axes", name)
    if not isinstance(values, list | Mapping) or not values:
        raise SpaceError(
            place, "an axis is a list of values, such as [0.2, 0.8], or a mapping of labels to patches"
        )
    if isinstance(values, Mapping):  # the file's reader has refused a repeated label
        for label, patch in values.items():
            if not (label.strip() and isinstance(patch, dict | None)):
                raise SpaceError((*place, label), "expected a label and a patch, as in ELR: {method: elr}")
        return [Arm.of(name, label, patch or {}, (*place, label)) for label, patch in values.items()]
    arms: dict[str, Arm] = {}
    for index, value in enumerate(values):
        label, own = label_of(value), (*place, index)
        if label in arms:
            raise SpaceError(own, f"{label} is listed twice")
        arms[label] = ListedArm.of(name, label, {name: value}, own, places={name: own})
    return list(arms.values())


def _check_independent(one: Arm, other: Arm) -> None:
    """Refuses arms of two axes that write the same setting.

    One may still replace a section while the other edits a field that the replacement leaves unset.
    """
    for mine, theirs in [(other, one), (one, other)]:
        for path in [*mine.patch, *mine.fields]:
            if path in theirs.patch or any(within(path, value) for value in theirs.fields):
                raise SpaceError(
                    other.place, f"the axes '{one.axis}' and '{other.axis}' both write {path}; only one may"
                )


def read_ablation(form: str, patches: Mapping[str, Any], full: str) -> list[Arm]:
    """Returns the arms that `ablate` makes. The first is the one that the others are compared with.

    `form` is `without`, for one component off at a time, or `adding`, for all off and then one more on in
    each arm. `patches` has the patch that switches each off, and `full` labels the arm with all of them.
    """
    names = list(patches)
    for position, name in enumerate(names):
        earlier = {each: patches[each] for each in names[:position]} if form == "adding" else {}
        _check_component(("ablate", form, name), patches[name], earlier)
    if form == "without":
        off = [(full, []), *((f"without {name}", [name]) for name in names)]
    else:
        between = [(f"with {' + '.join(names[:on])}", names[on:]) for on in range(1, len(names))]
        off = [("none", names), *between, (full, [])]
    if [label for label, _ in off].count(full) > 1:
        raise SpaceError(("ablate", "full"), f"another arm is called '{full}' too")
    return [_arm_without(switched_off, label, form, patches) for label, switched_off in off]


def _check_component(place: Place, patch: Any, earlier: Mapping[str, Values]) -> None:
    """`earlier` has the components that are added before this one, of which none may be a part of it."""
    name = str(place[-1])
    if not (name.strip() and isinstance(patch, Mapping) and patch):
        raise SpaceError(
            place, "a component takes a name and the patch that switches it off, as in L_cc: {method.w_cc: 0}"
        )
    for section, part in itertools.product(patch, earlier):
        if any(path != section and within(path, section) for path in earlier[part]):
            raise SpaceError(
                place, f"this replaces {section}, of which '{part}' is a part; list '{name}' first"
            )


def _arm_without(off: list[str], label: str, form: str, patches: Mapping[str, Values]) -> Arm:
    """Returns the arm without these components. What an earlier one sets, a later one leaves alone."""
    patch: Values = {}
    places: dict[str, Place] = {}
    for name in off:
        own = [path for path in patches[name] if not any(within(path, earlier) for earlier in patch)]
        patch |= {path: patches[name][path] for path in own}
        places |= {path: ("ablate", form, name, path) for path in own}
    has = {name: name not in off for name in patches}
    return AblationArm.of(ABLATION, label, patch, ("ablate", form, *off[:1]), has=has, places=places)
