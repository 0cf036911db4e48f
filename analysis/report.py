"""Writes a study's report folder."""

from pathlib import Path

import pandas as pd

from . import tables
from .caption import caption
from .design import Design
from .escaping import spreadsheet
from .plots import plot_curves, plot_noise
from .summary import summarise


def write_report(
    runs: pd.DataFrame, curves: pd.DataFrame, design: Design, folder: Path
) -> tuple[pd.DataFrame, str]:
    """Returns the summary, and the table as plain text."""
    folder.mkdir(parents=True, exist_ok=True)
    summary = summarise(runs, design)
    for name, frame in {"runs": runs, "curves": curves, "table": summary}.items():
        _write_csv(frame, folder / f"{name}.csv")
    grids = [tables.lay_out(summary, design, caption(runs, design))]
    if "published" in summary:
        grids.append(tables.lay_out_published(summary, design))
    (folder / "table.md").write_text("\n".join(map(tables.as_markdown, grids)), encoding="utf-8")
    (folder / "table.tex").write_text("\n".join(map(tables.as_latex, grids)), encoding="utf-8")
    plot_curves(runs, curves, design, folder / "curves")
    plot_noise(runs, design, folder / "accuracy_vs_noise")
    return summary, "\n".join(map(tables.as_text, grids))


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        changed = {value: spreadsheet(value) for value in frame[column].dropna().unique()}
        safe[column] = frame[column].map(changed)
    safe.rename(columns=spreadsheet).to_csv(path, index=False)
