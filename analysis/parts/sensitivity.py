"""What each setting does, when it alone moves away from its chosen value."""

from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from ..findings import Findings
from ..grid import Grid
from ..outcomes import Outcomes
from ..phrases import setting
from ..statistics import mean_gain
from . import Part, labelled
from .differences import gain_columns

_COLUMNS = ["cell", "setting", "value", "chosen", "mean", "n", "difference", "low", "high"]


def steps(findings: Findings) -> pd.DataFrame:
    """Returns a row for each value that a cell tried, with its gain over the chosen one, paired by seed."""
    design, rows = findings.design, []
    varied = findings.runs[findings.runs["role"] == "sensitivity"]
    for cell, runs in design.by_cell(varied).items() if len(varied) else []:
        for _, step in runs.dropna(subset="key").groupby("trial"):
            own = Outcomes.of((dict(run) for _, run in step.iterrows()), design.shown)
            path = step["varied/setting"].iloc[0]
            is_chosen = step["key"].isin(findings.finals_of[cell]["key"]).all()
            gain = mean_gain([(own, findings.outcomes[cell])], design.level())
            mean = fmean(own.scores.values()) if own.scores else None
            reach = (None, None) if is_chosen else (gain.low, gain.high)
            rows.append([cell, path, step[path].iloc[0], is_chosen, mean, gain.n, gain.difference, *reach])
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(["mean", "low", "high"], float))


def value_in_words(value: object) -> str:
    return "default" if pd.isna([value]).all() else setting(value)


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    frame = steps(findings)
    return {"sensitivity": labelled(frame, frame.pop("cell"), findings.design.axes)}


def _table(findings: Findings) -> Iterator[Grid]:
    design, frame = findings.design, steps(findings)
    if frame.empty:
        return
    labels = [
        [*cell, path, value_in_words(value) + (" (chosen)" if is_chosen else "")]
        for cell, path, value, is_chosen in frame[_COLUMNS[:4]].itertuples(index=False)
    ]
    means = [f"{mean:.{design.shown.digits}f}" if pd.notna(mean) else "" for mean in frame["mean"]]
    words = (
        f"{design.shown.name}{design.shown.unit} when one setting moves and the others keep their chosen "
        "values, and its gain over the chosen value, paired by seed. These runs chose nothing."
    )
    gains = gain_columns(frame, [design.level()] * len(frame), design)
    yield Grid.of([*design.axes, "setting", "value"], labels, {"mean": means} | gains, words)


PART = Part("Searches", frames=_frames, tables=_table, stem="sensitivity", plots=["search_space.sensitivity"])
