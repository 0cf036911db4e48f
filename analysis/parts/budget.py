"""What each row cost, and what its search could choose from."""

import math
from collections.abc import Iterator

import pandas as pd

from ..design import Labels
from ..facts import Stage, Status
from ..findings import Findings
from ..grid import Grid, Heading
from ..phrases import duration, setting, span
from . import Part, layout

_WORK = {"run": "one final run", "pretraining": "pretraining", "search": "search"}
_OWN = {"seconds": "seconds", "cost/flop": "flop"}
_OF_ENCODER = {"encoder_seconds": "seconds", "cost/encoder_flop": "flop"}
_DEVICES = ["environment/device", "environment/encoder_device"]
_NO_PART_OF_A_SEARCH = ["final", "audit", "sensitivity"]
_PREFIXES = "kMGTPEZ"


def costs(findings: Findings) -> pd.DataFrame:
    """Returns each row's mean cost of one final run, of one encoder and of one cell's search.

    A search counts its trials, and the encoders that only they use. NaN stands for none, or not recorded.
    """
    design, rows = findings.design, layout.rows_of(findings.design)
    places = {cell: (row, at) for row, (_, cells) in enumerate(rows) for at, cell in enumerate(cells)}
    numbers = [*_OWN, *_OF_ENCODER, "parameters"]
    runs = findings.runs.reindex(columns=["role", "status", "key", "encoder", *numbers, *_DEVICES])
    runs = runs.astype(dict.fromkeys(numbers, float) | {"encoder": object})
    runs[["row", "column"]] = [
        places[tuple(map(str, each))] for each in findings.runs[list(design.axes)].values
    ]
    finals = runs[(runs["role"] == "final") & (runs["status"] == Status.DONE)]
    trials = runs[~runs["role"].isin(_NO_PART_OF_A_SEARCH)]
    encoders = finals.dropna(subset="encoder").drop_duplicates(["row", "encoder"])
    is_counted = pd.concat([encoders, trials]).duplicated(["row", "encoder"]).to_numpy()
    spare = trials[~is_counted[len(encoders) :]]
    searched = pd.concat([trials[["row", "column", *_OWN]].rename(columns=_OWN), _of_encoders(spare)])
    parts = {
        "run": finals.drop_duplicates(["row", "key"]).rename(columns=_OWN),
        "pretraining": _of_encoders(encoders),
        "search": searched.groupby(["row", "column"]).sum(min_count=1),
    }
    frame, by_row = pd.DataFrame(index=range(len(rows))), finals.groupby("row")
    frame["parameters"] = by_row["parameters"].max()
    frame["parameters_least"] = by_row["parameters"].min()
    for name, each in parts.items():
        frame[[f"{name}_seconds", f"{name}_flop"]] = each.groupby("row")[["seconds", "flop"]].mean()
    for name, column in zip(["run_device", "pretraining_device"], _DEVICES, strict=True):
        frame[name] = by_row[column].unique().map(lambda each: ", ".join(sorted(filter(pd.notna, each))))
    return frame.astype({"parameters": "Int64", "parameters_least": "Int64"})


def _of_encoders(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[["row", "column", *_OF_ENCODER]].rename(columns=_OF_ENCODER)


def _flop(count: float) -> str:
    if not count > 0:
        return ""
    count = float(f"{count:.3g}")
    power = min(max(1, int(math.log10(count) // 3)), len(_PREFIXES))
    return f"{count / 1000**power:.3g} {_PREFIXES[power - 1]}"


def _cost_table(findings: Findings) -> Iterator[Grid]:
    design, frame = findings.design, costs(findings)
    ends = frame[["parameters_least", "parameters"]].itertuples(index=False)
    columns: dict[Heading, list[str]] = {("parameters",): [span(filter(pd.notna, each)) for each in ends]}
    for name, heading in _WORK.items():
        if name == "run" or frame[f"{name}_seconds"].notna().any():
            columns[heading, "time"] = list(map(duration, frame[f"{name}_seconds"]))
            columns[heading, "FLOP"] = list(map(_flop, frame[f"{name}_flop"]))
    devices = [
        f"{run} (pretraining: {other})" if other not in ("", run) else run
        for run, other in frame[["run_device", "pretraining_device"]].fillna("").itertuples(index=False)
    ]
    if len(set(devices)) > 1:
        columns["device",] = devices
    where = f", on {devices[0]}" if len(set(devices)) == 1 and devices[0] else ""
    body = [
        [*row, *texts] for (row, _), *texts in zip(layout.rows_of(design), *columns.values(), strict=True)
    ]
    words = (
        f"Each row's mean cost of one final run, of pretraining one encoder and of one cell's search{where}. "
        "Parameters are those of one network. FLOP are estimated for training alone, from the layers of the "
        "encoder, or of a head on vectors. A blank stands for none, or not recorded."
    )
    yield Grid(design.rows, list(columns), body, words)


def _range(kind: str, values: list[object]) -> str:
    if kind == "choice":
        return "{" + ", ".join(map(setting, values)) + "}"
    return " to ".join(map(setting, values)) + {"log": ", log", "int": ", whole"}.get(kind, "")


def _spaces(findings: Findings) -> dict[Labels, dict[str, tuple[str, int, object]]]:
    """Returns the range, the trials and the chosen value of each setting that a cell searched or took."""
    design, found, trials = findings.design, {}, layout.trials(findings)
    for cell, facts in design.facts.items():
        ranges = dict.fromkeys(facts.tuning.borrowed, "") | {
            path: _range(*r) for path, r in facts.space.items()
        }
        chosen = findings.finals_of[cell].iloc[0] if ranges else pd.Series()
        found[cell] = {
            path: (words, trials[cell, Stage.of(path)] if words else 0, chosen.get(path))
            for path, words in ranges.items()
        }
    return found


def _space_frames(findings: Findings) -> dict[str, pd.DataFrame]:
    rows = [
        (cell, path, *each)
        for cell, space in _spaces(findings).items()
        for path, each in (space or {_untuned(findings, cell): ("", 0, None)}).items()
    ]
    frame = pd.DataFrame(rows, columns=["cell", "setting", "range", "trials", "chosen"])
    labelled = layout.labelled(frame, list(frame.pop("cell")), list(findings.design.axes))
    return {"search_space": labelled} if findings.design.described else {}


def _untuned(findings: Findings, cell: Labels) -> str:
    before = findings.design.facts[cell].tuned_before
    return f"tuned earlier, in {before.trials} trials" if before else "not tuned"


def _space_table(findings: Findings) -> Iterator[Grid]:
    """Yields a line for each row and setting, with the value that each of the row's cells chose."""
    design, spaces, body = findings.design, _spaces(findings), []
    headings = [("chosen", *each) for each in layout.column_labels(design)] if any(spaces.values()) else []
    for labels, cells in layout.rows_of(design):
        own = [spaces.get(cell, {}) for cell in cells]
        untuned = [_untuned(findings, cell) if cell in spaces and not spaces[cell] else "" for cell in cells]
        for path in dict.fromkeys(path for each in own for path in each):
            ranges, trials, _ = zip(*(each[path] for each in own if path in each), strict=True)
            words = "; ".join(dict.fromkeys(filter(None, ranges))) or "taken from another cell"
            chosen = [
                setting(e[path][2]) if path in e else text for e, text in zip(own, untuned, strict=True)
            ]
            body.append([*labels, path, words, span(filter(None, trials)) or "0", *chosen])
        if not any(own):
            body.append(
                [*labels, "; ".join(dict.fromkeys(filter(None, untuned))), "", "0", *[""] * len(headings)]
            )
    words = "Each row's searched settings, their ranges, the trials of one cell, and the chosen values."
    if design.described:
        yield Grid([*design.rows, "setting"], [("range",), ("trials",), *headings], body, words)


def _cost_frames(findings: Findings) -> dict[str, pd.DataFrame]:
    design = findings.design
    return {"cost": layout.labelled(costs(findings), design.combinations(design.rows), design.rows)}


COST = Part("Budget", frames=_cost_frames, tables=_cost_table, stem="cost")
SEARCH_SPACE = Part("Budget", frames=_space_frames, tables=_space_table, stem="search_space")
