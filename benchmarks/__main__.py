"""python -m benchmarks [SECTION ...] writes build/bench.json, and refreshes the table in the docs."""

import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

from .figures import Figure, figures_of

USUAL = [
    "views",
    "training",
    "start",
    "whole_study",
    "dispatch",
    "estimate",
    "gpu",
    "launches",
    "overhead",
    "epochs",
    "report",
    "streaming",
    "embed",
    "heads",
    "copies",
]
BY_NAME = ["jacobian", "suspects"]  # slow, or in need of data

_ROOT = Path(__file__).parent.parent
_HEADER = "| Key | Work; peer | Median (range) | Target | Detail |\n|---|---|---|---|---|\n"


def _amount(value: float, unit: str) -> str:
    return f"{value:.3g}{unit if unit in ('x', '%', '') else ' ' + unit}"


def _row(figure: Figure) -> str:
    value = "not measured" if figure.median is None else _amount(figure.median, figure.unit)
    if len(figure.samples) > 1:
        value += f" ({min(figure.samples):.3g} to {max(figure.samples):.3g})"
    bounds = {"≥": figure.least, "≤": figure.most}
    target = " ".join(f"{sign} {_amount(bound, figure.unit)}" for sign, bound in bounds.items() if bound)
    if figure.misses:
        target += ", **missed**"
    cells = [f"`{figure.key}`", figure.work, value, target, figure.detail]
    return f"| {' | '.join(cells)} |\n"


def refreshed(page: str, figures: list[Figure]) -> str:
    """Rows that were not measured this time stay as they are."""
    before, _, rest = page.partition(_HEADER)
    table, blank, after = rest.partition("\n\n")
    rows = {match[1]: match[0] + "\n" for match in re.finditer(r"^\| `(\w+)`.*", table, re.MULTILINE)}
    rows |= {each.key: _row(each) for each in figures if each.samples or each.key not in rows}
    return before + _HEADER + "".join(rows.values()) + blank[1:] + after


def _record(figures: list[Figure]) -> None:
    file, page = _ROOT / "build/bench.json", _ROOT / "docs/performance.md"
    saved = json.loads(file.read_bytes()) if file.exists() else {"ratios": {}, "figures": {}}
    saved["ratios"] |= {each.key: each.median for each in figures if each.seconds or not each.samples}
    saved["figures"] |= {each.key: asdict(each) for each in figures}
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(saved, indent=1))
    page.write_text(refreshed(page.read_text("utf-8"), figures), "utf-8")


def main(names: list[str]) -> None:
    if unknown := set(names) - {*USUAL, *BY_NAME}:
        sys.exit(f"{', '.join(unknown)}: the sections are {', '.join(USUAL + BY_NAME)}")
    for name in names or USUAL:
        # A process each, so that no section inherits another's cores, threads or peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            figures = pool.submit(figures_of, name).result()
        print(*map(_row, figures), sep="", end="", flush=True)
        _record(figures)


if __name__ == "__main__":
    main(sys.argv[1:])
