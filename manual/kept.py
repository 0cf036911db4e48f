"""The results under docs/results/RECIPE/."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from analysis import Findings
from analysis.grid import as_markdown
from analysis.report import main_tables
from study import load_study, report_study
from study.planning.plan import Plan
from study.results.report import design_of
from study.store.folders import Store
from study.store.scores import least_rows

from .markdown import table

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "docs/results"

EXTRAS = {  # beside runs.csv and table.md
    "demo": ["curves.png"],
    "jocor-mnist": [],
    "fashion-mnist": [],
    "fashion-network": ["curves.png"],
    "fashion-spectra": ["theory.csv", "spectrum.png", "jacobian.png"],
    "encoder-spectra": ["theory.csv", "spectrum.png"],
    "fashion-rrl": ["differences.png"],
    "cifar10n": [],
    "cifar10n-features": ["curves.png"],
}


def keep(study_dir: str) -> None:
    """Copies a finished recipe's results."""
    result = report_study(study_dir, redraw=False)
    name = result.findings.design.name
    if not result.complete or name not in EXTRAS:
        raise SystemExit(f"{study_dir} is not a finished run of one of {', '.join(EXTRAS)}")
    (RESULTS / name).mkdir(parents=True, exist_ok=True)
    for file in ["runs.csv", "table.md", *EXTRAS[name]]:
        shutil.copyfile(Path(result.report, file), RESULTS / name / file)


@cache
def findings_of(recipe: str) -> Findings:
    """From the packaged recipe and the kept runs.csv alone, whatever data this machine has downloaded."""
    study = load_study(recipe)
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NOISESTUDY_CACHE=empty):
        design = design_of(Plan(study, Store(empty)).manifest())
    texts = dict.fromkeys([*design.axes, "key", "encoder"], "str")
    runs = pd.read_csv(RESULTS / recipe / "runs.csv", dtype=texts)
    if "test/rows" not in runs:
        runs["test/rows"] = least_rows(runs["test_acc"].dropna())
    return Findings(runs, design)


def table_of(recipe: str, beside_published: bool = False) -> str:
    main, *published = main_tables(findings_of(recipe))
    return as_markdown(published[0] if beside_published else main)


def headline(recipe: str) -> str:
    """Returns a row for each method, with the published mean in brackets after ours."""
    findings = findings_of(recipe)
    methods, noises = findings.design.axes.values()

    def entry(cell: tuple[str, str]) -> str:
        published = findings.design.facts[cell].published
        assert published is not None
        return f"{findings.cells[cell].mean:.1f} ({published[0]:.1f})"

    rows = [[method, *(entry((method, noise)) for noise in noises)] for method in methods]
    return table(["Ours (published)", *noises], rows)
