"""Which axes are the table's rows and columns."""

from typing import Any

from search_spaces.axes import Axes, label_of
from search_spaces.paths import SpaceError

from .manifest import RESERVED_COLUMNS
from .problems import did_you_mean
from .spec import TableSpec


def table_layout(table: TableSpec, axes: Axes) -> dict[str, Any]:
    """Every axis gets a place, so that no table entry ever averages over one."""
    for name in axes:
        if name in RESERVED_COLUMNS or "/" in name or not name.strip():
            hint = "; list seeds under `seeds`" if name == "seed" else "; choose another"
            raise SpaceError(
                ("axes", name), f"an axis cannot be blank, hold '/' or share a result column's name{hint}"
            )
    rows, columns = table.rows or [], table.columns or []
    for section, names in {"rows": rows, "columns": columns, "baseline": list(table.baseline)}.items():
        for name in names:
            if name not in axes:
                raise SpaceError(
                    ("table", section), f"there is no axis '{name}'" + _closest(name, list(axes))
                )
    if len({*rows, *columns}) < len(rows) + len(columns):
        raise SpaceError(("table",), "an axis is listed twice")
    unplaced = [name for name in axes if name not in rows + columns]
    if table.columns is None:
        rows, columns = (rows, unplaced) if rows else (unplaced[:1], unplaced[1:])
    else:
        rows = rows + unplaced
    baseline = {axis: _baseline_label(axis, typed, axes) for axis, typed in table.baseline.items()}
    return {"rows": rows, "columns": columns, "baseline": baseline}


def _baseline_label(axis: str, typed: Any, axes: Axes) -> str:
    labels = [arm.label for arm in axes[axis]]
    if label_of(typed) not in labels:
        hint = _closest(label_of(typed), labels)
        raise SpaceError(("table", "baseline", axis), f"the axis has no label '{label_of(typed)}'{hint}")
    return label_of(typed)


def _closest(typed: str, names: list[str]) -> str:
    same = [name for name in names if name.lower() == typed.lower()]
    hint = f"; did you mean '{same[0]}'?" if same else did_you_mean(typed, names)
    return hint if hint.startswith("; did") or not names else f"; there are {', '.join(names)}"
