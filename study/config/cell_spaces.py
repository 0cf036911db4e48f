"""Decides which settings are searched in each cell, and over which ranges."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from search_spaces.axes import Axes, label_of
from search_spaces.paths import MISSING, STAGES, Place, SpaceError, Values, read, sections_around, within
from search_spaces.ranges import Range, Space, in_words, read_space, space_size
from search_spaces.writers import AblationArm
from trainables.methods.base import Method

from ..store.facts import Stage
from .cells import Cell
from .defaults import optimizer_space
from .label_check import listing
from .resolve import paths_of
from .search_spec import SearchSpec
from .spec import MAX_RUNS
from .start_points import with_starts
from .validation_errors import did_you_mean
from .variation import Variation, sample_values, value_at

_OF_HEAD = ("features.head", "features.hidden", "network.hidden")  # these change no vector
_NOT_SEARCHABLE = {
    "seed": "a seed is not a setting to tune; list seeds under `seeds`",
    "seeds": "a seed is not a setting to tune; list seeds under `seeds`",
    "pretrain.seed": "a seed is not a setting to tune",
    "data": "scores on different data cannot be compared; make this an axis",
    "noise": "scores under different noise cannot be compared; make this an axis",
    "ensemble": "it only picks which prediction of a run is reported; make this an axis",
    "select": "it defines the score that the search compares; make this an axis",
    "measures": "a measure on the test set may choose nothing",
    "features": "every value would embed the images anew; make this an axis",
    "method.name": "each method has settings of its own; make this an axis",
}


def with_spaces(cells: list[Cell], axes: Axes, search: SearchSpec | None) -> list[Cell]:
    """Returns the cells, each with the part of the search space that has an effect on it.

    A cell that `tune_in` leaves out gets no space, but the paths that it takes from another cell's winner.
    """
    if not search:
        return cells
    typed, leader_of = read_space(search.typed_ranges), _leaders(cells, axes, search)
    known = {each for cell in cells for each in paths_of(cell.config, typed)}
    for path in typed:
        check_searchable(path, known, "no cell has this setting")
    searching = {}
    for cell in (cell for cell in cells if cell not in leader_of):
        own = {path: each for path, each in typed.items() if not _keeps_own_value(path, cell, search)}
        default = {path: each for path, each in _default_space(cell, search).items() if path not in own}
        _check_ranges_suit_choices(cell, default, own, search)
        searching[cell] = _with_space(cell, dict(sorted((default | own).items())), cells)
    for path in typed:
        _check_typed_path(path, list(searching.values()), search)
    if search.pretrain and not any(cell.encoder_space for cell in searching.values()):
        raise SpaceError(
            ("search", "pretrain"),
            "no cell pretrains with a setting to search; if the arms set the objective's own settings, such "
            "as pretrain.temperature, remove them there. Otherwise remove this line",
        )
    if not any(cell.samples for cell in searching.values()):
        raise SpaceError(
            ("search",),
            "the study fixes every setting of the default space, so nothing is left to search; "
            "`over_base: true` searches those that `base` sets",
        )
    searching = dict(zip(searching, with_starts(list(searching.values()), search), strict=True))
    for cell in searching.values():
        _check_budget(cell, search)
        if shared := [path for path in cell.samples if path in axes]:
            raise SpaceError(("axes", shared[0]), "a searched setting has this name too; choose another")
    cells = [searching.get(cell) or _following(cell, searching[leader_of[cell]], cells) for cell in cells]
    for cell in cells:
        _check_together(cell, search)
    return cells


def _check_ranges_suit_choices(cell: Cell, default: Space, typed: Space, search: SearchSpec) -> None:
    """Refuses a default range that a drawn name, such as another optimizer's, would need otherwise."""
    names = [(path, name) for path, each in typed.items() for name in each.values if isinstance(name, str)]
    for path, name in names if default else []:
        theirs = _default_space(replace(cell, config=cell.varied(path, name) or cell.config), search)
        for other, each in default.items():
            if theirs.get(other, each) != each:
                example = f"{other}: {{{each.kind}: [{', '.join(map(label_of, each.values))}]}}"
                raise SpaceError(
                    ("search", "space", path),
                    f"{name} needs another default range of {other}. Make {path} an axis, so that each has "
                    f"its own, or give all one range, as in {example}",
                )


def _check_together(cell: Cell, search: SearchSpec) -> None:
    """Refuses values that are valid only apart."""
    for values in _telling_points(cell, search):
        try:
            cell.configure(values)
        except SpaceError as error:
            raise SpaceError(
                ("search", "space"),
                f"the search may draw {in_words(values)}{f' in {cell.title}' if cell.arms else ''}, but "
                f"{error}. Narrow a range, or make one of these settings an axis",
            ) from None


def _telling_points(cell: Cell, search: SearchSpec) -> Iterator[Values]:
    """Yields the corners of each two ranges that may clash, and a finite space's point for each trial."""
    space = cell.variation.space
    for one, other in itertools.combinations(space, 2):
        is_one_section = one.partition(".")[0] == other.partition(".")[0]
        if is_one_section or "choice" in (space[one].kind, space[other].kind):
            for first, second in itertools.product(space[one].values, space[other].values):
                yield {one: first, other: second}
    if len(space) > 2:
        yield {path: each.values[0] for path, each in space.items()}  # the point that stands in its key
    for stage in Stage:
        if space_size(own := cell.space_of(stage)) < math.inf:
            for draw in itertools.islice(cell.variation.grid(own), search.trials_of(stage)):
                yield {path: own[path].value(drawn) for path, drawn in draw.items()}


def _keeps_own_value(path: str, cell: Cell, search: SearchSpec) -> bool:
    """Returns whether an arm's value wins over a typed range. Elsewhere, having both is taken for a slip."""
    setter = cell.setter_of(path)
    return bool(setter and search.tune_in) or isinstance(setter, AblationArm)


def _check_typed_path(path: str, searching: list[Cell], search: SearchSpec) -> None:
    place = ("search", "space", path)
    users = [cell for cell in searching if path in cell.samples]
    if not users:
        elsewhere = "the cells of search.tune_in set this themselves, or it has no effect in them"
        raise SpaceError(place, elsewhere if search.tune_in else "this setting has no effect in any cell")
    if setter := next(filter(None, (cell.setter_of(path) for cell in users)), None):
        raise SpaceError(place, f"{setter.name} sets this too; search it or set it")


def _check_budget(cell: Cell, search: SearchSpec) -> None:
    """Refuses a grid that has no end, and `trials` that leave out a point of the grid or a start point."""
    for stage, starts in cell.starts.items():
        needed, what = len(starts), "start points"
        if search.sampler == "grid":
            for path, each in cell.space_of(stage).items():
                if each.size == math.inf:
                    raise SpaceError(
                        ("search", "space", path) if path in search.typed_ranges else ("search", "sampler"),
                        f"a grid needs listed values, but {path} has a {each.kind} range; "
                        f"write {path}: {{choice: [...]}} under search.space",
                    )
            needed, what = cell.budget(stage, MAX_RUNS), "points in the grid"
        if needed > (trials := search.trials_of(stage)):
            raise SpaceError(
                ("search", "encoders" if stage == Stage.PRETRAIN and search.encoders else "trials"),
                f"there are {needed:,} {what}, and only {trials:,} trials to try them in",
            )


def _leaders(cells: list[Cell], axes: Axes, search: SearchSpec) -> dict[Cell, Cell]:
    """Returns, for each cell that does not search, its leader: the cell whose winner it takes."""
    tuned = {}
    for axis, typed in search.tune_in.items():
        place = ("search", "tune_in", axis)
        is_label = isinstance(typed, list) and any(arm.patch.get(axis) == typed for arm in axes.get(axis, []))
        if isinstance(typed, list) and not is_label:
            if len(typed) != 1:
                raise SpaceError(place, "name one label, whose winner the others on this axis take")
            [typed] = typed
        tuned[axis] = axes.label(axis, typed, place)
    by_labels = {tuple(cell.labels.values()): cell for cell in cells}
    found = {}
    for cell in cells:
        if (leader := by_labels.get(tuple((cell.labels | tuned).values()))) is None:
            raise SpaceError(("search", "tune_in"), f"the cell that would tune {cell.title} is excluded")
        if leader is not cell:
            found[cell] = leader
    return found


def _following(cell: Cell, leader: Cell, cells: list[Cell]) -> Cell:
    """Returns the cell with the paths that it takes from its leader's winner. Its own values win.

    A method's own settings pass only to the same method, or to one that extends it or that it extends.
    """
    mine, theirs = cell.config.method_class, leader.config.method_class
    is_related = issubclass(mine, theirs) or issubclass(theirs, mine)
    offered = {
        path: each
        for path, each in (leader.encoder_space | leader.space).items()
        if (is_related or not within(path, "method")) and not cell.setter_of(path)
    }
    try:
        taking = _with_space(cell, offered, cells)
    except SpaceError as error:
        raise SpaceError(error.place, f"{error} (in {cell.title}, which takes the winner)") from None
    borrowed = taking.encoder_space | taking.space
    return replace(cell, leader=leader, borrowed=borrowed, samples=taking.samples)


def tune_in_warnings(cells: list[Cell]) -> list[str]:
    """Returns a warning for the cells that take a learning rate which was tuned for another optimizer."""
    titles = defaultdict(list)
    for cell in cells:
        if cell.leader and "optim.lr" in cell.borrowed and "optim.name" not in cell.borrowed:
            titles[cell.config.optim.name, cell.leader.config.optim.name].append(cell.title)
    return [
        f"{listing(each)} would run {mine} at the optim.lr that is tuned for {theirs}; set optim.lr in the "
        "arm, whose own value wins over search.tune_in"
        for (mine, theirs), each in titles.items()
        if mine != theirs
    ]


def check_searchable(path: str, known: set[str], if_unknown: str, place: Place = ()) -> None:
    place = place or ("search", "space", path)
    for section, reason in _NOT_SEARCHABLE.items():
        if within(path, section) and path not in _OF_HEAD:
            raise SpaceError(place, reason)
    if path not in known:
        raise SpaceError(place, if_unknown + did_you_mean(path, sorted(known)))
    if inner := sorted(each for each in known if each.startswith(f"{path}.")):
        raise SpaceError(place, f"this is a section; search a field of it, such as {inner[0]}")


def _default_space(cell: Cell, search: SearchSpec) -> Space:
    """Returns the ranges that the file asks for without spelling them out.

    What is set stays set: an ablation that zeroes a weight must not have it searched back.
    """
    config, space = cell.config, {}
    if search.has_default_space:
        for path, each in usual_space(cell).items():
            if search.over_base or read(cell.settings, path) is MISSING:
                space[path] = each
    if search.pretrain and config.pretrain:
        space |= _declared_space(cell, config.objective_class)
    paths = space.keys() - {f"method.{name}" for name in config.method.unsearched_fields()}
    return {path: space[path] for path in sorted(paths) if not cell.setter_of(path)}


def usual_space(cell: Cell) -> Space:
    """Returns the ranges of the cell's optimizer and method."""
    return optimizer_space(cell.config) | _declared_space(cell, cell.config.method_class)


def _declared_space(cell: Cell, kind: type[Method]) -> Space:
    """Returns the ranges of a method or an objective, and of those that it extends.

    Its own are checked as a study file's are. A plug-in may have dropped or narrowed a parent's setting.
    """
    known, space = set(paths_of(cell.config)), Space()
    for parent in reversed(kind.__mro__[1:]):
        for path, each in read_space(vars(parent).get("space", {})).items():
            space.pop(path, None)
            with suppress(SpaceError):
                check_searchable(path, known, "")
                _samples(cell, path, each)
                space[path] = each
    try:
        if not isinstance(own := vars(kind).get("space", {}), dict):
            raise SpaceError(("search", "space"), "expected a mapping from paths to ranges")
        for path, each in read_space(own).items():
            check_searchable(path, known, f"it has no setting {path}")
            space[path] = each
    except SpaceError as error:
        raise SpaceError(error.place, f"in the `space` of {kind.__name__}: {error}") from None
    return space


def _with_space(cell: Cell, space: Space, cells: list[Cell]) -> Cell:
    """Returns the cell with each path of `space` that has an effect on it at some point of the space."""
    known = paths_of(cell.config, space)
    samples, errors = {}, {}
    for path, each in space.items():
        if path in known and not _is_switched_off(path, cell, cells):
            try:
                samples[path] = _samples(cell, path, each)
            except SpaceError as error:
                errors[path] = error
    never_used = Variation(cell.config, space, samples).never_used
    used = [path for path in [*errors, *samples] if not any(within(path, each) for each in never_used)]
    if used and used[0] in errors:
        raise errors[used[0]]
    return replace(
        cell,
        encoder_space={path: space[path] for path in used if Stage.of(path) == Stage.PRETRAIN},
        space={path: space[path] for path in used if Stage.of(path) == Stage.FINETUNE},
        samples={path: samples[path] for path in used},
    )


def _is_switched_off(path: str, cell: Cell, cells: list[Cell]) -> bool:
    """Returns whether `path` lies in a section that this cell goes without, which a search must not add."""
    for section in sections_around(path):
        if value_at(cell.config, section) is None:
            return section in STAGES or any(value_at(other.config, section) for other in cells)
    return False


def _samples(cell: Cell, path: str, each: Range) -> list[Any]:
    """Returns the sample values of a range, as the cell's config holds them. Refuses one that is invalid."""
    place = ("search", "space", path)
    try:
        configs = [cell.configure({path: value}) for value in sample_values(each)]
    except SpaceError as error:
        hint = "; use an int range" if "integer" in str(error) else ""
        raise SpaceError(place, f"{error}{hint}") from None
    if each.kind == "choice" and len({config.model_dump_json() for config in configs}) < len(configs):
        raise SpaceError(place, "a choice is listed twice, in two spellings; remove one")
    if cell.config.on_vectors and path.startswith(("network.", "augment.")) and path not in _OF_HEAD:
        raise SpaceError(place, "a head cannot change the vectors that it is given; make this an axis")
    return [value_at(config, path) for config in configs]
