"""Applies `--set path=value` to a study's document, and says where a cell does not run with the value."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from search_spaces.axes import ABLATION, Axes, is_same_label, label_of, same_number
from search_spaces.merge import TypedCell, merge
from search_spaces.paths import (
    MISSING,
    VIEW_SECTIONS,
    Place,
    SpaceError,
    Tree,
    Values,
    empty_sections,
    expand,
    letters,
    optional_section,
    overlap,
    patched,
    read,
    stated,
    within,
    write,
)
from search_spaces.writers import AblationArm, Arm, ListedArm, Where, Writer, applies, spells, wheres
from trainables.run_config import FILE_PATHS, RunConfig

from ..errors import StudyError
from .cells import Cell, if_valid, suiting, typed_cells
from .label_check import listing, typed_value
from .spec import AblateSpec, read_sections
from .yaml_file import read_override

_NAMES = ("name", "kind", "dataset", "objective")  # fields that say what a row is, not how it is tuned
# The sections whose keys are paths or axes, and so may hold dots.
_BY_PATH = ("axes", "overrides", "search.space", "search.tune_in", "table.baseline", "table.ours")
# These say only where the paper's data lies on this machine.
_LOCATIONS = [path for path in FILE_PATHS if path not in ("data.corrections", "network.weights")]
_STOP_SEARCHING = "give search.space without it, or add --set search=null"
_REPLACES_DEFAULT_SPACE = (
    "takes the place of the whole default space; add --set search.space.default=true to search both"
)


@dataclass
class _Request:
    """What one `--set` says about runs."""

    text: str  # as typed
    section: str  # of the document: `base`, or the path of an arm
    where: Where  # that arm's cells
    path: str  # inside a run
    value: Any
    says: Values  # by path, without what a later --set replaced
    opens: tuple[str, ...] = ()  # the axes that switch a section on, which this switches on for all


class Overrides:
    """Edits `document` in place: `apply` each override, then `finish`. Later, `check` the cells."""

    def __init__(self, document: Tree) -> None:
        self.places: list[Place] = []  # that were written
        self.original = deepcopy(document)
        self._document = document
        self._requests: list[_Request] = []
        self._warnings: list[str] = []
        self._file_base: Tree = {}

    def apply(self, text: str) -> None:
        """Takes one `path=value`. The path starts at the document's root."""
        path, value = read_override(text, "path=value, such as base.epochs=5")
        parts = path.split(".")
        if parts[0] == "axes" and self._keep_arms(path.removeprefix("axes."), value, text):
            return
        # `base` waits for `finish`, which knows the axes.
        waits = parts[0] == "base" and len(parts) > 1 and isinstance(self._document.get("base"), dict)
        place = tuple(parts) if waits else self._write(parts, value, text)
        self.places += [place] if waits else []
        self._forget(".".join(place))
        if waits or (place[0] == "axes" and len(place) > 3):
            depth, where = (1, {}) if waits else (3, {place[1]: {place[2]}})
            section, inner = ".".join(place[:depth]), ".".join(place[depth:])
            self._requests.append(_Request(text, section, where, inner, value, stated(inner, value)))

    def _keep_arms(self, axis: str, typed: Any, text: str) -> bool:
        """Keeps just the listed arms of an axis with labels. Returns False if `typed` is no list of those."""
        labels, arms = _labels_in(self._document).get(axis), read(self._document, "axes")
        arms = arms.get(axis) if isinstance(arms, dict) else None
        if not (labels and typed and isinstance(typed, list)) or isinstance(arms, list):
            return False
        wanted = list(map(label_of, typed))
        kept = [next((label for label in labels if is_same_label(label, each)), None) for each in wanted]
        if None in kept and axis.partition(".")[0] in RunConfig.model_fields:
            return False
        if None in kept:
            unknown = wanted[kept.index(None)]
            raise StudyError(f"--set {text}: the axis has no arm '{unknown}'; there are {', '.join(labels)}")
        if arms:
            self._write(["axes", axis], {label: arms[label] for label in kept}, text)
        elif others := [label for label in labels if label not in kept]:  # `ablate` makes these arms
            entries = [*(self._document.get("exclude") or []), {ABLATION: others}]
            self._write(["exclude"], entries, text)
        return True

    def _note_dropped_labels(self) -> None:
        """Records the labels that the axes have lost, so that the sections which name them still load."""
        before, stored = _labels_in(self.original), self._document.get("dropped")
        dropped = {}
        for axis, labels in _labels_in(self._document).items():
            earlier = stored.get(axis) if isinstance(stored, dict) else None
            known = [*(map(label_of, earlier) if isinstance(earlier, list) else ()), *before.get(axis, [])]
            if lost := [each for each in known if not any(is_same_label(each, label) for label in labels)]:
                dropped[axis] = lost
        if self.places and (dropped or stored):
            self._document["dropped"] = dropped

    def _forget(self, path: str) -> None:
        """Drops what earlier overrides said at this path of the document, those of a stored study too."""
        self._requests = [each for each in self._requests if not within(f"{each.section}.{each.path}", path)]
        for each in self._requests:
            each.says = _outside(each.says, each.section, path)
        if isinstance(stored := self._document.get("overrides"), dict):
            self._document["overrides"] = _outside(stored, "base", path)

    def _write(self, parts: list[str], value: Any, text: str) -> tuple[str, ...]:
        """Sets one value anywhere in the document, and returns its place."""
        tree: Any = self._document
        place: tuple[str, ...] = ()
        while True:
            key, parts = _next_key(tree, place, parts)
            if place[:1] == ("axes",) and len(place) == 2 and key not in tree:
                key = self._label(tree, place[1], key, parts, value, text)
            if place[:1] == ("ablate",) and len(place) == 2 and key not in tree:
                key = next((name for name in tree if letters(name) == letters(key)), key)
            place = (*place, key)
            if not parts:
                tree[key] = value
                self.places.append(place)
                return place
            if not isinstance(tree.get(key), dict):
                spelt_out = tree.get(key)
                if place[0] in ("axes", "ablate") and len(place) > 3 and key in tree:
                    spelt_out = expand(".".join(place[3:]), spelt_out)
                if isinstance(spelt_out, list):
                    raise StudyError(f"--set {text}: {key} is a list; set the whole of it")
                if place == ("search", "space") and ("search",) not in self.places and tree:
                    self._warnings.append(f"--set {text} {_REPLACES_DEFAULT_SPACE}")
                tree[key] = spelt_out if isinstance(spelt_out, dict) else {}
            tree = tree[key]

    def _label(self, arms: Tree, axis: str, typed: str, rest: list[str], value: Any, text: str) -> str:
        """Returns the arm that an unknown label stands for: one that is spelt alike, or else a new one."""
        alike = [label for label in arms if letters(label) == letters(typed) or same_number(label, typed)]
        if len(alike) == 1 and rest:
            return alike[0]
        if alike or (arms and rest and not spells(typed, value)):
            self._warnings.append(
                f"--set {text} adds '{typed}' to the axis '{axis}', with all its other settings from "
                f"`base`; to edit an arm, use its label: {', '.join(alike or arms)}"
            )
        return typed

    def finish(self, folder: Path) -> None:
        """Writes each `base.PATH=VALUE` into `base`, and wherever else the cells need it.

        It goes into `overrides` if a cell drops it with its section. An arm that sets the field keeps its
        own value, unless all do so and all agree.
        """
        self._note_dropped_labels()
        if read(self._document, "search.space.default") is True:
            self._warnings = [each for each in self._warnings if _REPLACES_DEFAULT_SPACE not in each]
        if not (requests := [each for each in self._requests if not each.where]):
            return
        spec, axes = read_sections(self._document)
        base = self._file_base = expand("", spec.base)
        for each in requests:
            base = _with_request(base, each, axes)
        # `base` is spelt out now, and `{}` in place of the word `default` would be warned of.
        self._document["base"] = deepcopy(base)
        empty = set(empty_sections(spec.base | {each.path: each.value for each in requests}))
        for section in VIEW_SECTIONS:
            if read(base, section) == {} and section not in empty:
                write(self._document["base"], section, "default")
        searched = spec.search.typed_ranges if spec.search else {}
        single = [
            each for each in requests if each.says.get(each.path, {}) != {} and each.path not in searched
        ]
        offered = spec.overrides | {each.path: each.says[each.path] for each in single}
        cells = list(merge(base, axes, offered, suiting(base, folder)))
        for each in single:
            self._keep(each, [cell for cell in cells if not cell.is_switched_off(each.path)])

    def _keep(self, request: _Request, cells: list[TypedCell]) -> None:
        """Puts in the document what makes the merge give these cells a single value again."""
        path, value = request.path, request.says[request.path]
        setters = list(dict.fromkeys(filter(None, (cell.setter_of(path) for cell in cells))))
        if any(each.place == ("overrides",) for each in setters):
            self._write(["overrides", *path.split(".")], value, request.text)
        elif _only_repeat(setters, path) and all(read(cell.settings, path) != value for cell in cells):
            owners = ", ".join(each.name for each in setters)
            self._warnings.append(f"--set {request.text} also replaces the {path} that is set by {owners}")
            for arm in setters:
                self._write([*map(str, arm.place), *path.split(".")], value, request.text)

    def check(self, cells: list[Cell]) -> list[str]:
        """Refuses a --set that no cell runs with. Returns warnings, as for one that only some run with."""
        warnings = list(self._warnings)
        for request in self._requests:
            its_cells = [cell for cell in cells if applies(request.where, cell.labels)]
            if request.says and its_cells:
                warnings += self._doubts(request, its_cells)
        return warnings

    def _doubts(self, request: _Request, cells: list[Cell]) -> Iterator[str]:
        is_reached, obstacles, ablated, misnamed = False, [], [], []
        for cell in cells:
            for path, value in request.says.items():
                if cell.has_no_place(path) and read(cell.settings, path) != value:
                    continue
                writer = cell.writer_of(path)
                if any(within(searched, path) for searched in cell.samples) and value != {}:
                    obstacles.append(f"the search draws {path} ({_STOP_SEARCHING})")
                elif cell.runs_with(path, value):
                    is_reached = True
                    misnamed += [] if writer else self._misnamed(cell, request, path)
                elif isinstance(writer, AblationArm):  # which is what that arm is for
                    ablated.append(_obstacle(cell, path))
                else:
                    obstacles.append(_obstacle(cell, path))
        if not is_reached:
            reason = listing(obstacles + ablated) or f"no cell has {request.path}"
            raise StudyError(f"--set {request.text} would change nothing, as {reason}")
        if obstacles:
            yield f"--set {request.text} holds only in part, as {listing(obstacles)}"
        if misnamed:
            yield (
                f"--set {request.text} also changes {listing(misnamed)}, so the label may no longer say "
                "what runs; to change only some rows, set it on their arms, as in axes.AXIS.LABEL.PATH=VALUE"
            )

    def _misnamed(self, cell: Cell, request: _Request, path: str) -> list[str]:
        """Returns the arms whose label stood for the old value, of a cell that leaves `path` to the base."""
        if request.opens:
            return [arm.name for arm in cell.arms if arm.axis in request.opens]
        old = typed_value(self._file_base, path)
        named = [arm.name for arm in cell.arms if not isinstance(arm, ListedArm) and spells(arm.label, old)]
        return named if named and not cell.runs_with(path, old) else []


def _labels_in(document: Tree) -> dict[str, list[str]]:
    """Returns the labels of each axis, as far as a document that is not yet checked shows them."""
    axes = document["axes"] if isinstance(document.get("axes"), dict) else {}
    found = {axis: list(map(label_of, arms)) for axis, arms in axes.items() if isinstance(arms, list | dict)}
    with suppress(ValidationError, SpaceError):
        found[ABLATION] = [arm.label for arm in AblateSpec.model_validate(document.get("ablate")).arms]
    return found


def _outside(values: Values, section: str, path: str) -> Values:
    """Returns those values of a section of the document that a write to `path` leaves alone."""
    return {inner: value for inner, value in values.items() if not overlap(f"{section}.{inner}", path)}


def _with_request(base: Tree, request: _Request, axes: Axes) -> Tree:
    """Returns the edited base. `pretrain.epochs` does not pretrain the rows that stand for no pretraining."""
    section = optional_section(f"{request.path}.field")
    if section and not isinstance(read(base, section), dict):
        writers = chain(*axes.values(), axes.adjust)
        switches = [writer for writer in writers if _switches_on(writer, section)]
        if request.path != section and switches:
            return base
        if request.says.get(section, {}) is not None:
            request.opens = tuple(each.axis for each in switches if isinstance(each, Arm))
    return patched(base, {request.path: request.value})


def _switches_on(writer: Writer, section: str) -> bool:
    return any(within(path, section) for path, said in writer.says.items() if (path, said) != (section, None))


def _only_repeat(setters: list[Writer], path: str) -> bool:
    """Returns whether these are arms that merely repeat one value, which none of their labels is about."""
    if not setters or path.rpartition(".")[2] in _NAMES:
        return False
    value = setters[0].says.get(path, MISSING)
    return value is not MISSING and all(
        type(each) is Arm and each.says.get(path, MISSING) == value and not spells(each.label, value)
        for each in setters
    )


def _obstacle(cell: Cell, path: str) -> str:
    """Returns what keeps an override of `path` from this cell, with the remedy."""
    match writer := cell.writer_of(path):
        case ListedArm():
            return f"the axis '{writer.axis}' overwrites {path} (use --set 'axes.{writer.axis}=[...]')"
        case Arm():
            place = ".".join(map(str, writer.place_of(path)))
            return f"{writer.name} overwrites {path} (use --set '{place}=...')"
        case Writer():
            return f"{writer.name} overwrites {path} (edit that entry)"
    return f"{path} is overwritten in {cell.title}"


def _next_key(tree: Tree, place: Place, parts: list[str]) -> tuple[str, list[str]]:
    """Splits the next key off `parts`. A key may hold dots itself, as `noise.rate` does under `axes`."""
    for length in range(len(parts), 0, -1):
        if (key := ".".join(parts[:length])) in tree:
            return key, parts[length:]
    if ".".join(map(str, place)) in _BY_PATH or (len(place) == 3 and place[0] in ("axes", "ablate")):
        return ".".join(parts), []
    return parts[0], parts[1:]


def note_departures(document: Tree, original: Tree, folder: Path) -> None:
    """Adds a note that withholds the difference to each published figure whose cell has left the file's.

    It is written into `document`, so that the stored study says so too. Raises SpaceError.
    """
    if not (original.get("published") and document.get("published")):
        return
    spec, axes = read_sections(document)
    try:
        old_spec, old_axes = read_sections(original)
        old = {frozenset(each.labels.items()): each for each in typed_cells(old_spec, old_axes, folder)}
    except SpaceError:  # the file is whole only with these overrides
        return
    published = document["published"]
    if axes.keys() != old_axes.keys() and spec.published == old_spec.published:
        published |= {"axes": None, "values": None}  # no cell is one of the paper's
        return
    of_study = {
        "search": spec.search != old_spec.search,
        "metric": spec.table.metric != old_spec.table.metric,
    }
    cells, departed, names = list(typed_cells(spec, axes, folder)), [], set()
    for cell in cells:
        if before := old.get(frozenset(cell.labels.items())):
            changed = _changed(before.settings, cell.settings, folder) | set(filter(of_study.get, of_study))
            departed += [cell.labels] if changed else []
            names |= changed
    text = f"These runs do not follow the paper's protocol: --set changed their {', '.join(sorted(names))}."
    for where in wheres(departed, [cell.labels for cell in cells]):
        published.setdefault("notes", []).append({"where": where, "text": text, "comparable": False})


def _changed(old: Tree, new: Tree, folder: Path) -> set[str]:
    """Returns the sections of a run that were typed otherwise, unless that only spells out a default."""
    old = patched(old, {path: value for path in _LOCATIONS if (value := read(new, path)) is not MISSING})
    typed = {name for name in {*old, *new} - {"measures"} if old.get(name) != new.get(name)}
    if typed and (one := if_valid(old, folder)) and (other := if_valid(new, folder)):
        return {name for name in typed if one.model_dump()[name] != other.model_dump()[name]}
    return typed
