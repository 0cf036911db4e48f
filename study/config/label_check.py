"""Checks, after all patches, that each cell's settings are what its labels and the command line say."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from search_spaces.ablations import AblationArm
from search_spaces.adjustments import Adjustment
from search_spaces.axes import Arm, Axes, label_of
from search_spaces.paths import (
    MISSING,
    STAGES,
    VIEW_SECTIONS,
    SpaceError,
    Tree,
    Values,
    expand,
    optional_section,
    overlap,
    read,
    within,
)

from ..errors import StudyError
from .cells import Cell
from .resolve import paths_of
from .variation import value_at

_UNLESS_TYPED = {"method.name": "ce", "pretrain": None, "features": None}  # what makes a row the plain one
_MAX_NAMED = 4
_STOP_SEARCHING = "give search.space without it, or add --set search=null"
_USE_DOTS = "a mapping replaces its whole section, so edit single fields with dotted keys, as in optim.lr"


@dataclass
class Request:
    """What one `--set` says about runs."""

    text: str  # as typed
    path: str  # inside a run
    says: Values  # by path, without what a later --set replaced
    before: Values  # what `base` had at those paths
    arm: tuple[str, str] | None = None  # the axis and the label, if it edits one arm
    opens: tuple[str, ...] = ()  # the axes that switch a section on, which this switches on for all


def typed_value(settings: Tree, path: str) -> Any:
    """Returns what typed settings say at `path`, or MISSING if they leave it to the defaults."""
    value = read(settings, path)
    return _UNLESS_TYPED.get(path, MISSING) if value is MISSING else value


def _holds(cell: Cell, path: str, value: Any) -> bool:
    """Returns whether the cell runs with `value` at `path`, however either of them is spelt."""
    typed = read(cell.settings, path)
    if isinstance(value, Mapping) and not value:  # says only that the section is there
        return isinstance(typed, Mapping) or value_at(cell.config, path) is not None
    if typed == value:
        return True
    try:
        return cell.configure({path: value}).model_dump() == cell.config.model_dump()
    except SpaceError:
        return False


def _last_writer(cell: Cell, path: str, but: Arm | None = None) -> Arm | None:
    """Returns the arm or the entry of `adjust` that had the last word on `path`."""
    for arm in [*reversed(cell.adjustments), *cell.arms]:
        if arm is not but and any(overlap(path, written) for written in arm.patch):
            return arm
    return None


def name_of(arm: Arm) -> str:
    """Returns what a message calls an arm, or an entry of `adjust`."""
    return f"adjust[{arm.place[1]}]" if arm.place[0] == "adjust" else f"'{arm.label}' of '{arm.axis}'"


def _listing(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return "; ".join(names[:_MAX_NAMED]) + rest


def check_labels(base: Tree, axes: Axes, adjustments: list[Adjustment], cells: list[Cell]) -> list[str]:
    """Refuses a cell whose label spells out a value that it does not run with.

    Returns warnings for the cells that lose any other setting of their arms. An entry of `adjust` that
    names an arm may change that arm's settings, since that is what `adjust` is for.
    """
    named_axes = {each.arm: set(each.where) for each in adjustments}
    claims = {arm: _claims(arm, arms, expand("", base)) for arms in axes.values() for arm in arms}
    doubts: dict[str, list[str]] = defaultdict(list)
    for cell in cells:
        for arm in cell.arms:
            for path, value in claims[arm].items():
                if doubt := _check_claim(cell, arm, path, value, named_axes):
                    doubts[doubt].append(cell.title)
    return [f"in {_listing(titles)}, {doubt}" for doubt, titles in doubts.items()]


def _check_claim(cell: Cell, arm: Arm, path: str, value: Any, named_axes: dict[Arm, set[str]]) -> str | None:
    """Returns a doubt about whether the cell runs with the value that its arm stands for, or refuses it."""
    meaning = f"{name_of(arm)} stands for {path} = {label_of(value)}"
    if path in cell.samples and path not in arm.says:
        return f"{meaning}, but the search draws that setting; set it in the arm to keep it fixed"
    if _holds(cell, path, value):
        return None
    writer = _last_writer(cell, path, but=arm) or arm
    is_spelt_out = (arm.is_listed and path in arm.says) or arm.label_names(value)
    if _has_no_place(cell, path):
        # A baseline row may go without what the columns vary, but a noise rate in a heading reads as a fact.
        is_baseline = arm.is_listed and not within(path, "noise")
        is_meant = is_baseline or (not is_spelt_out and arm.axis in named_axes.get(writer, ()))
        return None if is_meant else f"{meaning}, but {name_of(writer)} switches that off"
    sets_it = writer.sets(path)
    is_named = arm.axis in named_axes.get(writer, ())
    if isinstance(arm, AblationArm) and path in arm.says and not (sets_it and is_named):
        # The table's ticks would show a component as off that is on.
        remedy = f"list the labels of '{arm.axis}' that it is for under `where`" if sets_it else _USE_DOTS
        raise SpaceError(
            writer.place, f"{meaning}, but this overwrites it in the cell {cell.title}; {remedy}"
        )
    if is_spelt_out:
        remedy = "narrow it, or give the axis labels of its own" if sets_it else _USE_DOTS
        raise SpaceError(
            writer.place, f"{meaning}, but this overwrites it in the cell {cell.title}; {remedy}"
        )
    if sets_it and is_named:
        return None
    remedy = f"name '{arm.axis}' under `where` if that is meant" if sets_it else _USE_DOTS
    return f"{meaning}, but {name_of(writer)} overwrites it; {remedy}"


def _claims(arm: Arm, siblings: list[Arm], base: Tree) -> Values:
    """Returns what an arm's label stands for: its own settings, and the base's where its axis varies them."""
    varied = {path for sibling in siblings for path in sibling.says}
    varied |= {section for section in STAGES if any(sibling.touches(section) for sibling in siblings)}
    left_alone = [path for path in sorted(varied) if not any(overlap(path, own) for own in arm.patch)]
    kept = {path: typed_value(base, path) for path in left_alone}
    return {
        path: value
        for path, value in kept.items()
        if arm.label_names(value) or (path in _UNLESS_TYPED and not isinstance(value, Mapping))
    } | arm.says


def check_requests(requests: list[Request], cells: list[Cell]) -> list[str]:
    """Refuses a --set that no cell runs with. Returns warnings for one that only some cells run with."""
    warnings = []
    for request in requests:
        in_scope = [cell for cell in cells if request.arm is None or request.arm in cell.labels.items()]
        reached, obstacles, ablated, misnamed = [], [], [], []
        for cell in in_scope:
            for path, value in request.says.items():
                if _has_no_place(cell, path) and read(cell.settings, path) != value:
                    continue
                if any(within(searched, path) for searched in cell.samples) and value != {}:
                    obstacles.append(f"the search draws {path} ({_STOP_SEARCHING})")
                elif _holds(cell, path, value):
                    reached.append(cell.title)
                    misnamed += _misnamed(cell, request, path)
                elif isinstance(_last_writer(cell, path), AblationArm):  # which is what that arm is for
                    ablated.append(_obstacle(cell, path))
                else:
                    obstacles.append(_obstacle(cell, path))
        if request.says and in_scope and not reached:
            reason = _listing(obstacles + ablated) or f"no cell has {request.path}"
            raise StudyError(f"--set {request.text} would change nothing, as {reason}")
        if obstacles:
            warnings.append(f"--set {request.text} holds only in part, as {_listing(obstacles)}")
        if misnamed:
            warnings.append(
                f"--set {request.text} also changes {_listing(misnamed)}, so the label may no longer say "
                "what runs; to change only some rows, set it on their arms, as in axes.AXIS.LABEL.PATH=VALUE"
            )
    return warnings


def is_switched_off(settings: Tree, path: str) -> bool:
    """Returns whether `path` belongs to something that a cell goes without, such as pretraining."""
    section = optional_section(path)
    if section and not isinstance(read(settings, section), Mapping):
        return True
    is_of_label_noise = path in ("noise.rate", "noise.includes_true_class", "noise.map")
    return is_of_label_noise and str(read(settings, "noise.kind")).lower() == "none"


def _has_no_place(cell: Cell, path: str) -> bool:
    """Returns whether `path` is switched off in the cell, or belongs to another method or objective."""
    if within(path, "method") or (within(path, "pretrain") and cell.config.pretrain):
        return ".".join(path.split(".")[:2]) not in paths_of(cell.config)
    return is_switched_off(cell.settings, path)


def _obstacle(cell: Cell, path: str) -> str:
    """Returns what keeps an override of `path` from this cell, with the remedy."""
    writer = _last_writer(cell, path)
    if writer is None:
        return f"{path} is overwritten in {cell.title}"
    if writer.is_listed:
        return f"the axis '{writer.axis}' overwrites {path} (use --set 'axes.{writer.axis}=[...]')"
    if writer.place[0] == "adjust":
        return f"{name_of(writer)} overwrites {path} (edit that entry)"
    place = ".".join(map(str, writer.place_of(path)))
    return f"{name_of(writer)} overwrites {path} (use --set '{place}.{path}=...')"


def _misnamed(cell: Cell, request: Request, path: str) -> list[str]:
    """Returns the cell's arms that left `path` to the base, and whose label stood for its old value."""
    if request.arm or _last_writer(cell, path):
        return []
    old = request.before[path]
    if request.opens:
        return [name_of(arm) for arm in cell.arms if arm.axis in request.opens]
    if old is MISSING or _holds(cell, path, old):
        return []
    return [name_of(arm) for arm in cell.arms if not arm.is_listed and arm.label_names(old)]


def empty_view_warnings(base: Tree, cells: list[Cell]) -> list[str]:
    """Returns a warning for each `augment: {}` and the like, which looks off but takes the defaults."""
    found = {}
    in_base = set(_empty_sections(base))
    for cell in cells:
        patches = [arm.patch for arm in [*cell.arms, *cell.adjustments]]
        for section in in_base.union(*map(_empty_sections, patches)).intersection(VIEW_SECTIONS):
            view = value_at(cell.config, section)
            if read(cell.settings, section) == {} and view.changes_images:
                found[section] = (
                    f"`{section}: {{}}` takes the default views of {cell.config.data.dataset}, which change "
                    f"the images; write `{section}: none` for no augmentation, or `{section}: default`"
                )
    return sorted(found.values())


def _empty_sections(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _empty_sections(value, f"{prefix}{key}.") if value else [f"{prefix}{key}"]
