"""Which axes are the table's rows and columns."""

from search_spaces.ablations import AXIS as ABLATION
from search_spaces.ablations import labels_by_component
from search_spaces.axes import Axes, check_axis, checked_label
from search_spaces.paths import SpaceError

from ..store.columns import RESERVED_COLUMNS
from ..store.manifest import TableLayout
from .label_maths import checked_maths
from .spec import TableSpec


def table_layout(table: TableSpec, axes: Axes) -> TableLayout:
    """Returns the table's rows, columns, baseline, metric and extras, checked against the axes.

    Every axis becomes part of the rows or the columns, so that no entry ever averages over one.
    """
    for name in axes:
        if name in RESERVED_COLUMNS or "/" in name or not name.strip():
            hint = "; list seeds under `seeds`" if name == "seed" else "; choose another"
            raise SpaceError(
                ("axes", name), f"an axis cannot be blank, hold '/' or share a result column's name{hint}"
            )
    rows, columns = table.rows or [], table.columns or []
    for section, names in {"rows": rows, "columns": columns}.items():
        for name in names:
            check_axis(axes, name, ("table", section))
    if len({*rows, *columns}) < len(rows) + len(columns):
        raise SpaceError(("table",), "an axis is listed twice")
    unplaced = [name for name in axes if name not in rows + columns]
    if table.columns is None:
        rows, columns = (rows, unplaced) if rows else (unplaced[:1], unplaced[1:])
    else:
        rows = rows + unplaced
    baseline = {
        axis: checked_label(axes, axis, typed, ("table", "baseline", axis))
        for axis, typed in table.baseline.items()
    }
    components = labels_by_component(axes)
    if components and "baseline" not in table.model_fields_set:
        baseline = {ABLATION: axes[ABLATION][0].label}
    if table.family and not baseline:
        raise SpaceError(("table", "family"), "it counts the contrasts with a baseline; set table.baseline")
    return TableLayout(
        family=table.family,
        components=components,
        rows=rows,
        columns=columns,
        baseline=baseline,
        metric=table.metric,
        extras=table.extras,
        maths=checked_maths(table.maths, axes),
    )
