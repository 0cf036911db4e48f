"""What a study file says of its table: the layout, the measure, and what is known of cells from elsewhere."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from search_spaces.axes import ABLATION, Axes
from search_spaces.paths import Place, SpaceError
from search_spaces.writers import applies

from ..errors import StudyError
from ..store.facts import RESERVED_COLUMNS, PublishedNote, TableLayout, TunedBefore, columns_of
from ..store.scores import showing
from .cells import Cell
from .spec import PublishedSpec, StudySpec, with_cells

Figure = tuple[float, float | None]  # the mean, and the deviation if one was published

_NUMBER = r"\s*(\d+\.?\d*)\s*"
# A table is pasted into a paper. So its maths may not read or write files, or change what follows it.
_NOT_MATHS = re.compile(
    r"\^\^|\\(?:input|include\w*|[A-Za-z]*(?:write|read|open(?:in|out)|file|File|lua)[A-Za-z]*|[egx]?def|let"
    r"|(?:re)?newcommand|catcode|csname|begin|end\w*|special|usepackage|makeatletter)(?![A-Za-z])|\\[\\()\[\]]"
)


class Remarks(NamedTuple):
    """What is known of one cell from elsewhere."""

    figure: Figure | None  # a paper's
    notes: list[PublishedNote]  # on that figure
    tuned: TunedBefore | None  # what an earlier search spent


def table_layout(spec: StudySpec, axes: Axes) -> TableLayout:
    """Returns the table's rows, columns, baseline, metric and extras, checked against the axes.

    Every axis becomes part of the rows or the columns, so that no entry ever averages over one.
    """
    table = spec.table
    for name in axes:
        if name in RESERVED_COLUMNS or "/" in name or not name.strip():
            hint = "; list seeds under `seeds`" if name == "seed" else "; choose another"
            raise SpaceError(
                ("axes", name), f"an axis cannot be blank, hold '/' or share a result column's name{hint}"
            )
    rows, columns = table.rows or [], table.columns or []
    for section, names in {"rows": rows, "columns": columns}.items():
        for name in names:
            axes.labels(name, ("table", section))
    if len({*rows, *columns}) < len(rows) + len(columns):
        raise SpaceError(("table",), "an axis is listed twice")
    unplaced = [name for name in axes if name not in rows + columns]
    if table.columns is None:
        rows, columns = (rows, unplaced) if rows else (unplaced[:1], unplaced[1:])
    else:
        rows = rows + unplaced
    baseline = _row(table.baseline, axes, ("table", "baseline"))
    ours = _row(table.ours, axes, ("table", "ours"))
    compare = [_pair(each, axes, ("table", "compare", number)) for number, each in enumerate(table.compare)]
    if spec.ablate:
        compare = [({ABLATION: one}, {ABLATION: other}) for one, other in spec.ablate.pairs] + compare
        if "baseline" not in table.model_fields_set:
            baseline = _row({ABLATION: axes[ABLATION][0].label}, axes, ("ablate",))
    compare = [pair for pair in compare if all(pair)]
    if table.family and not (baseline or compare or ours):
        raise SpaceError(("table", "family"), "it counts the contrasts; set table.baseline, compare or ours")
    if spec.seed_plan and not (compare or any(len(axes.in_use[axis]) > 1 for axis in baseline | ours)):
        raise SpaceError(
            ("seeds",),
            "looks compare cells: name them under table.baseline, compare or ours, on an axis with two or "
            "more labels, or list the seeds, as in [0, 1, 2]",
        )
    if "published" in table.extras and not spec.published:
        raise SpaceError(("table", "extras"), "there are no published figures; add a `published` section")
    return TableLayout(
        family=table.family or bool(spec.seed_plan and spec.seed_plan.family),
        components=axes.components,
        rows=rows,
        columns=columns,
        baseline=baseline,
        compare=compare,
        ours=ours,
        average=table.average,
        metric=table.metric,
        extras=table.extras,
        maths=_checked_maths(table.maths, axes),
    )


def _row(typed: Any, axes: Axes, place: Place) -> dict[str, str]:
    """Returns the labels that name a row, by axis. There are none if --set or `exclude` left it no cell."""
    if not isinstance(typed, dict):
        typed = {} if typed is None else axes.naming(typed, place)
    labels = {axis: axes.label(axis, each, (*place, axis), may_be_lost=True) for axis, each in typed.items()}
    return labels if all(label in axes.in_use[axis] for axis, label in labels.items()) else {}


def _pair(typed: Any, axes: Axes, place: Place) -> tuple[dict[str, str], dict[str, str]]:
    if not isinstance(typed, list) or len(typed) != 2 or None in typed or {} in typed:
        raise SpaceError(place, "each entry is two rows in brackets, as in compare: [[CL+ELR, ELR]]")
    one, other = (_row(each, axes, place) for each in typed)
    if one and other and (one == other or one.keys() != other.keys()):
        raise SpaceError(place, "name two different rows, by their labels on the same axes")
    return one, other


def with_measure(layout: TableLayout, typed: str, cells: Sequence[Cell]) -> TableLayout:
    """Returns the layout with the measure that `table.measure` names. Raises SpaceError."""
    if layout.metric.startswith("second") and not any(cell.config.data.second_test for cell in cells):
        raise SpaceError(("table", "metric"), "there is no second test set; set base.data.second_test")
    for cell in cells:
        _check_names(cell)
    directions = [{each.called: each.lower_is_better for each in cell.config.measures} for cell in cells]
    try:
        return showing(layout, layout.metric, typed, directions)
    except StudyError as error:
        raise SpaceError(("table", "measure"), str(error)) from None


def _check_names(cell: Cell) -> None:
    """Refuses a measure whose columns would be taken for another's, or for an axis."""
    taken = {*RESERVED_COLUMNS, *cell.labels}
    for measure in cell.config.measures:
        columns = columns_of(measure.called)
        if clash := min(columns & taken, key=len, default=None):
            raise SpaceError(
                ("base", "measures"),
                f"{measure.shown_name} would be recorded as {clash}, which is taken. Give it a name of its "
                f'own, as in {{name: "{measure.shown_name}", label: my_{measure.called}}}',
            )
        taken |= columns


def _checked_maths(maths: Mapping[str, str], axes: Axes) -> dict[str, str]:
    """Returns each entry as text with its maths between dollars. One without dollars is all maths."""
    names = [*axes, *axes.components, *(arm.label for arms in axes.values() for arm in arms)]
    names += [label for labels in axes.dropped.values() for label in labels]
    checked = {}
    for word, typed in maths.items():
        place, is_word = ("table", "maths", word), re.compile(rf"(?<![\w.]){re.escape(word)}(?![\w.])")
        if not word.strip() or not any(map(is_word.search, names)):
            raise SpaceError(place, f"no label or axis is or holds this word; there are {', '.join(names)}")
        text = typed.rstrip("\n").strip(" ")  # a tab or a line break in front was meant as \tau or \nu
        checked[word] = text if "$" in text else f"${text}$"
        if flaw := _flaw_in(checked[word]):
            raise SpaceError(place, flaw)
    return checked


def _flaw_in(text: str) -> str | None:
    if re.search(r"[\x00-\x1f]", text):
        return r"""it holds a control character. Put it in single quotes: in double ones, "\t" is a tab"""
    pieces = text.split("$")
    if len(pieces) % 2 == 0 or not all(piece.strip() for piece in pieces[1::2]):
        return "put each formula between one $ and another"
    for formula in pieces[1::2]:
        if found := _NOT_MATHS.search(formula):
            return f"{found[0]} cannot stand in a label's maths"
        bare = re.sub(r"\\.", "x", formula)
        if found := re.search(r"[%#&]", bare):
            return f"write \\{found[0]} for {found[0]}"
        while bare != (shorter := re.sub(r"\{[^{}]*\}", "", bare)):
            bare = shorter
        if re.search(r"[{}\\]", bare):
            return "its braces do not match, or a formula ends with a backslash"
    return None


def remarks_on(cells: Sequence[Cell], spec: StudySpec, axes: Axes) -> dict[str, Remarks]:
    """Returns each cell's remarks, by its title. Of two entries of `tuned`, the later wins."""
    figures = _figures(spec.published, axes) if spec.published else {}
    notes = with_cells(spec.published.notes if spec.published else [], axes, "published", "notes")
    tuned, remarks = with_cells(spec.tuned, axes, "tuned"), {}
    for cell in cells:
        labels = cell.labels
        noted = [PublishedNote(**each.model_dump()) for where, each in notes if applies(where, labels)]
        spent = (TunedBefore(**each.model_dump()) for where, each in tuned[::-1] if applies(where, labels))
        remarks[cell.title] = Remarks(figures.get(tuple(labels.values())), noted, next(spent, None))
    return remarks


def _figures(spec: PublishedSpec, axes: Axes) -> dict[tuple[str, ...], Figure]:
    """Returns the figure of each cell that has one, by its labels in the order of the study's axes."""
    order = spec.axes or list(axes)
    if sorted(order) != sorted(axes):
        raise SpaceError(("published", "axes"), f"list each of the study's axes once: {', '.join(axes)}")

    def walk(values: Any, place: Place, labels: dict[str, str]) -> Iterator[tuple[tuple[str, ...], Figure]]:
        if values is None:
            return
        if len(labels) == len(order):
            yield tuple(labels[axis] for axis in axes), _figure(values, place)
            return
        axis = order[len(labels)]
        if not isinstance(values, dict):
            raise SpaceError(place, f"expected a mapping from the labels of the axis '{axis}'")
        for typed, inner in values.items():
            label = axes.label(axis, typed, (*place, typed), may_be_lost=True)
            yield from walk(inner, (*place, typed), labels | {axis: label})

    return dict(walk(spec.values, ("published", "values"), {}))


def _figure(typed: Any, place: Place) -> Figure:
    match = re.fullmatch(rf"{_NUMBER}(?:(?:±|\+/?-){_NUMBER})?", str(typed))
    if not match or float(match[1]) > 100:
        raise SpaceError(place, f"expected a percentage, such as 91.3 or 91.3 ± 0.2, not {typed!r}")
    return float(match[1]), float(match[2]) if match[2] else None
