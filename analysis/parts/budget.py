"""What each row cost, and what its search could choose from."""

import math
from collections.abc import Iterator

import pandas as pd

from ..design import Labels
from ..facts import Stage, Status
from ..findings import Findings
from ..grid import Columns, Grid, Heading
from ..phrases import duration, setting, span
from . import Part, labelled

_WORK = {"run": "one final run", "pretraining": "pretraining", "search": "search"}
_UNITS = {"seconds": ("seconds", "encoder_seconds"), "flop": ("cost/flop", "cost/encoder_flop")}
_DEVICES = {"run_device": "environment/device", "pretraining_device": "environment/encoder_device"}
_NO_PART_OF_A_SEARCH = ["final", "audit", "sensitivity"]
_PREFIXES = "kMGTPEZ"


def costs(findings: Findings) -> pd.DataFrame:
    """Returns each row's mean cost of one final run, of one encoder and of one cell's search.

    A search counts its trials, and the encoders that only they use. NaN stands for none, or not recorded.
    """
    design, numbers, lines = findings.design, ["parameters", *_UNITS["seconds"], *_UNITS["flop"]], []
    runs = findings.runs.reindex(columns=["role", "status", "key", "encoder", *numbers, *_DEVICES.values()])
    runs = runs.astype(dict.fromkeys(numbers, float)).assign(
        cell=pd.Series(design.cells_of(findings.runs), runs.index)
    )
    for cells in design.table_rows.values():
        own = runs[runs["cell"].isin(cells)]
        finals = own[(own["role"] == "final") & (own["status"] == Status.DONE)].drop_duplicates("key")
        trials = own[~own["role"].isin(_NO_PART_OF_A_SEARCH) & own["seconds"].notna()]
        encoders = pd.concat([finals, trials]).drop_duplicates("encoder")
        is_spare, searches = encoders["role"] != "final", trials["cell"].nunique() or math.nan
        line = {"parameters": finals["parameters"].max(), "parameters_least": finals["parameters"].min()}
        for unit, (of_run, of_encoder) in _UNITS.items():
            line[f"run_{unit}"] = finals[of_run].mean()
            line[f"pretraining_{unit}"] = encoders.loc[~is_spare, of_encoder].mean()
            spent = trials[of_run].sum(min_count=1) + encoders.loc[is_spare, of_encoder].sum()
            line[f"search_{unit}"] = spent / searches
        devices = {name: ", ".join(sorted({*finals[column].dropna()})) for name, column in _DEVICES.items()}
        lines.append(line | devices)
    return pd.DataFrame(lines).astype({"parameters": "Int64", "parameters_least": "Int64"})


def _flop(count: float) -> str:
    if not count > 0:
        return ""
    count = float(f"{count:.3g}")
    power = min(max(1, int(math.log10(count) // 3)), len(_PREFIXES))
    return f"{count / 1000**power:.3g} {_PREFIXES[power - 1]}"


def _cost_table(findings: Findings) -> Iterator[Grid]:
    design, frame = findings.design, costs(findings)
    ends = frame[["parameters_least", "parameters"]].itertuples(index=False)
    columns: Columns = {"parameters": [span(filter(pd.notna, each)) for each in ends]}
    for name, heading in _WORK.items():
        columns[heading, "time"] = list(map(duration, frame[f"{name}_seconds"]))
        columns[heading, "FLOP"] = list(map(_flop, frame[f"{name}_flop"]))
    devices = [
        f"{run} (pretraining: {other})" if other not in ("", run) else run
        for run, other in frame[list(_DEVICES)].itertuples(index=False)
    ]
    if len(set(devices)) > 1:
        columns["device"] = devices
    where = f", on {devices[0]}" if len(set(devices)) == 1 and devices[0] else ""
    words = (
        f"Each row's mean cost of one final run, of pretraining one encoder and of one cell's search{where}. "
        "Parameters are those of one network. FLOP are estimated for training alone, from the layers of the "
        "encoder, or of a head on vectors. They overstate a method that warms up or trains on a selection. "
        "A blank stands for none, or not recorded."
    )
    yield Grid.of(design.rows, design.table_rows, columns, words)


def _range(kind: str, values: list[object]) -> str:
    if kind == "choice":
        return "{" + ", ".join(map(setting, values)) + "}"
    return " to ".join(map(setting, values)) + {"log": ", log", "int": ", whole"}.get(kind, "")


def _space_of(cell: Labels, findings: Findings) -> dict[str, tuple[str, int, object]]:
    """Returns the range, the trials and the chosen value of each setting that a cell searched or took.

    A cell without any has the reason in place of a setting.
    """
    facts = findings.design.facts[cell]
    trials = {each.stage: len(each.trials) for each in findings.each_search if each.cell == cell}
    ranges = dict.fromkeys(facts.tuning.borrowed, ("taken from another cell", 0))
    ranges |= {path: (_range(*each), trials.get(Stage.of(path), 0)) for path, each in facts.space.items()}
    # A final run has no key until the search has a winner.
    chosen = findings.finals_of[cell].reindex(columns=["key", *ranges]).dropna(subset="key")
    space = {path: (*each, chosen.iloc[0][path] if len(chosen) else "") for path, each in ranges.items()}
    before = facts.tuned_before
    return space or {"tuned earlier" if before else "not tuned": ("", before.trials if before else 0, "")}


def _space_frames(findings: Findings) -> dict[str, pd.DataFrame]:
    design = findings.design
    rows = [(cell, path, *each) for cell in design.facts for path, each in _space_of(cell, findings).items()]
    frame = pd.DataFrame(rows, columns=["cell", "setting", "range", "trials", "chosen"])
    return {"search_space": labelled(frame, frame.pop("cell"), design.axes)} if design.described else {}


def _space_table(findings: Findings) -> Iterator[Grid]:
    """Yields a line for each row and setting, with the value that each of the row's cells chose."""
    design, labels, lines = findings.design, [], []
    for row, cells in design.table_rows.items():
        own = [_space_of(cell, findings) if cell in design.facts else {} for cell in cells]
        for path in dict.fromkeys(path for each in own for path in each):
            ranges, trials, _ = zip(*(each[path] for each in own if path in each), strict=True)
            chosen = (setting(each[path][2]) if path in each else "" for each in own)
            labels.append([*row, path])
            lines.append([span(trials), "; ".join(dict.fromkeys(ranges)), *chosen])
    headings: list[str | Heading] = ["trials", "range", *(("chosen", *each) for each in design.column_titles)]
    columns: Columns = dict(zip(headings, map(list, zip(*lines, strict=True)), strict=False))
    words = "Each row's searched settings, the trials of one cell, their ranges, and the chosen values."
    if design.described:
        yield Grid.of([*design.rows, "setting"], labels, columns, words)


def _cost_frames(findings: Findings) -> dict[str, pd.DataFrame]:
    return {"cost": labelled(costs(findings), findings.design.table_rows, findings.design.rows)}


COST = Part("Budget", frames=_cost_frames, tables=_cost_table, stem="cost")
SEARCH_SPACE = Part("Budget", frames=_space_frames, tables=_space_table, stem="search_space")
