"""Checks, after the merge, that each cell runs what its labels say, and that no two arms run the same."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from search_spaces.axes import Axes, label_of
from search_spaces.paths import MISSING, STAGES, SpaceError, Tree, Values, expand, overlap, read, within
from search_spaces.writers import AblationArm, Arm, ListedArm, spells

from ..store.keys import digest, identity
from .cells import Cell
from .resolve import DEFAULT_METHOD

_UNLESS_TYPED = {"method.name": DEFAULT_METHOD, "pretrain": None, "features": None}  # these make a row plain
_MAX_NAMED = 4
_USE_DOTS = "a mapping replaces its whole section, so edit single fields with dotted keys, as in optim.lr"


def typed_value(settings: Tree, path: str) -> Any:
    """Returns what typed settings say at `path`, or MISSING if they leave it to the defaults."""
    value = read(settings, path)
    return _UNLESS_TYPED.get(path, MISSING) if value is MISSING else value


def listing(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return "; ".join(names[:_MAX_NAMED]) + rest


def check_labels(base: Tree, axes: Axes, cells: list[Cell]) -> list[str]:
    """Refuses a cell whose label spells out a value that it does not run with.

    Returns warnings for the cells that lose any other setting of their arms. An entry of `adjust` that
    names an arm may change that arm's settings, since that is what `adjust` is for.
    """
    claims = {arm: _claims(arm, arms, expand("", base)) for arms in axes.values() for arm in arms}
    doubts: dict[str, list[str]] = defaultdict(list)
    for cell in cells:
        for arm in cell.arms:
            for path, value in claims[arm].items():
                if doubt := _check_claim(cell, arm, path, value):
                    doubts[doubt].append(cell.title)
    return [f"in {listing(titles)}, {doubt}" for doubt, titles in doubts.items()]


def _check_claim(cell: Cell, arm: Arm, path: str, value: Any) -> str | None:
    """Returns a doubt about whether the cell runs with the value that its arm stands for, or refuses it."""
    meaning = f"{arm.name} stands for {path} = {label_of(value)}"
    if path in cell.samples and path not in arm.says:
        return f"{meaning}, but the search draws that setting; set it in the arm to keep it fixed"
    writer = cell.writer_of(path)
    if not writer or cell.runs_with(path, value):
        return None
    is_spelt_out = (isinstance(arm, ListedArm) and path in arm.says) or spells(arm.label, value)
    is_named = writer is not arm and arm.axis in writer.where
    if cell.has_no_place(path):
        # A baseline row may go without what the columns vary, but a noise rate in a heading reads as a fact.
        is_baseline = isinstance(arm, ListedArm) and not within(path, "noise")
        is_meant = is_baseline or (is_named and not is_spelt_out)
        return None if is_meant else f"{meaning}, but {writer.name} switches that off"
    if is_named and writer.sets(path) and not is_spelt_out:
        return None
    remedy = f"list the labels of '{arm.axis}' that it is for under `where`"
    if is_spelt_out:
        remedy = "narrow it, or give the axis labels of its own"
    remedy = remedy if writer.sets(path) else _USE_DOTS
    is_ticked = isinstance(arm, AblationArm) and path in arm.says  # the table shows the component as off
    if is_spelt_out or is_ticked:
        raise SpaceError(
            writer.place, f"{meaning}, but this overwrites it in the cell {cell.title}; {remedy}"
        )
    return f"{meaning}, but {writer.name} overwrites it; {remedy}"


def _claims(arm: Arm, siblings: list[Arm], base: Tree) -> Values:
    """Returns what an arm's label stands for: its own settings, and the base's where its axis varies them."""
    varied = {path for sibling in siblings for path in sibling.says}
    varied |= {section for section in STAGES if any(sibling.touches(section) for sibling in siblings)}
    left_alone = [path for path in sorted(varied) if not any(overlap(path, own) for own in arm.patch)]
    kept = {path: typed_value(base, path) for path in left_alone}
    return {
        path: value
        for path, value in kept.items()
        if spells(arm.label, value) or (path in _UNLESS_TYPED and not isinstance(value, Mapping))
    } | arm.says


def check_every_arm_matters(cells: list[Cell], axes: Axes) -> None:
    """Refuses two arms that give the same runs in all cells. In some they may, as noises do at rate 0."""
    work: dict[Arm, list[str]] = defaultdict(list)
    for cell in cells:
        config = cell.config
        settings = identity(config, used_elsewhere=cell.variation.conditional)
        # A key has the data's fingerprint in place of its files, and of some of the settings that read them.
        key = digest(settings, config.data.model_dump_json(), config.ensemble, sorted(cell.samples))
        key += "".join(each.called + each.version for each in config.measures)
        for arm in cell.arms:
            work[arm].append(key)
    for arms in axes.values():
        first_with: dict[tuple[str, ...], Arm] = {}
        for arm in filter(work.get, arms):  # `exclude` may leave an arm no cell
            twin = first_with.setdefault(tuple(work[arm]), arm)
            if twin is not arm and not (_is_set_alike(arm, twin, cells) or _is_set_alike(twin, arm, cells)):
                raise SpaceError(
                    arm.place,
                    f"'{arm.label}' changes nothing: it gives the same runs as '{twin.label}'. "
                    "Its settings repeat the base or the defaults, or have no effect here",
                )


def _is_set_alike(arm: Arm, twin: Arm, cells: list[Cell]) -> bool:
    """Returns whether `adjust` gives one arm's cells alone a value that only its twin sets for itself.

    The file that `best` prints does so, where a search chose the very value that another arm fixes.
    """
    mine, theirs = (
        {writer for cell in cells if one in cell.arms for _, writer in cell.writes} - {one}
        for one in (arm, twin)
    )
    return any(twin.sets(path) and not arm.sets(path) for each in mine - theirs for path in each.says)
