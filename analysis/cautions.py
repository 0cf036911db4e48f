"""Reasons to doubt a table, as sentences."""

from collections.abc import Iterable

from .design import by_cell
from .findings import Findings
from .searches import each_search, winner
from .statistics import resolution

_NAMED = 4


def cautions(findings: Findings) -> list[str]:
    doubts = {
        "The validation set is too small to tell the best trial from the next": _close_searches(findings),
        "Under this noise even a perfect classifier scores too near chance on validation to be told from "
        "it, so the choices made by validation are blind": _without_signal(findings),
        "A class's most common label is a wrong one, so validation rewards that mistake": _misled(findings),
        "An audited trial, which ASHA had stopped, ended above the winner": _beaten(findings),
    }
    notes = dict.fromkeys(f"{note}." for cell in findings.design.cells for note in cell.notes)
    return [
        *notes,
        *(f"{doubt}: {_listed(places)}." for doubt, each in doubts.items() if (places := list(each))),
    ]


def _listed(places: list[str]) -> str:
    places = list(dict.fromkeys(places))
    return "; ".join(places[:_NAMED]) + (f"; and {len(places) - _NAMED} more" if places[_NAMED:] else "")


def _close_searches(findings: Findings) -> Iterable[str]:
    design = findings.design
    for cell, _, trials, _ in each_search(findings.runs, design):
        best = winner(trials)
        if best is not None and cell in design.facts:
            gap = best["val_acc"] - trials.loc[trials["key"] != best["key"], "val_acc"].max()
            if gap < resolution(best["val_acc"], design.facts[cell].validation):
                yield design.title(cell)


def _without_signal(findings: Findings) -> Iterable[str]:
    design = findings.design
    for cell, runs in by_cell(findings.runs, design).items():
        if (facts := design.facts.get(cell)) and facts.validation and facts.classes and facts.noise != "none":
            chance, ceiling = 100 / facts.classes, 100 - runs["noise_realised"].mean()
            if ceiling - chance < resolution((ceiling + chance) / 2, facts.validation):
                yield design.title(cell)


def _misled(findings: Findings) -> Iterable[str]:
    for setting, counts in findings.noise.groupby("setting", sort=False) if len(findings.noise) else []:
        matrix = counts.pivot_table("count", "true", "given").to_numpy()
        if (matrix[: matrix.shape[1]].max(1) > matrix.diagonal()).any():
            yield str(setting)


def _beaten(findings: Findings) -> Iterable[str]:
    searches = findings.searches
    return searches.loc[searches["audited_better"] > 0, "cell"] if "audited_better" in searches else []
