"""From a plug-in that uses only the method kit to a paper. Its numbers are worked out again from runs.csv."""

import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from scipy import stats

from study import report_study
from study.keeping.bundle import bundle_study
from tests.support import ROOT, run, tiny_study

PAPER = r"""\documentclass[OPTIONS]{article}\usepackage{booktabs,graphicx,amsmath,amssymb}
\begin{document}\section{Set-up}\input{protocol}
See Tables~\ref{tab:tiny}, \ref{tab:tiny-cost} and~\ref{tab:tiny-search_space}.
\input{table}\input{cost}\input{search_space}
\begin{figure}\centering\includegraphics{curves}\caption{Curves.}\end{figure}\end{document}"""
ROWS, RATES = ["CE", "CL", "Mine"], [0.2, 0.5]
SEARCHED = {"CL": "pretrain.temperature", "Mine": "method.temperature"}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    arms = {
        "CE": {},
        "CL": {"pretrain.epochs": 2},
        "Mine": {"method": f"{ROOT}/examples/prototypes.py:Prototypes"},
    }
    study = tiny_study(
        {"epochs": 2, "network": {"name": "mlp", "width": 1}},
        axes={"variant": arms, "noise.rate": RATES},
        seeds=[0, 1],
        search={
            "trials": 2,
            "encoders": 2,
            "space": {path: {"log": [0.1, 0.5]} for path in SEARCHED.values()},
        },
        table={"ours": {"variant": "Mine"}, "average": True, "extras": ["compute"]},
    )
    return run(study, tmp_path_factory.mktemp("paper")).directory / "report"


@pytest.fixture(scope="module")
def runs(report):
    return pd.read_csv(report / "runs.csv")


def roundings(seconds):
    """A mean of milliseconds can lie halfway between two texts."""
    return {f"{seconds + each:.2g} s" if seconds > 0 else "" for each in (-1e-12, 1e-12)}


def entries(file):
    """Returns the entries of each row of a LaTeX table, as plain text. Its blocks are joined again."""
    text = re.sub(r"\\textsuperscript\{.*?\}|\\parbox\[t\]\{.*?\}|\\\\ ", " ", file.read_text("utf-8"))
    text = re.sub(r"\\\w+|[{}$\\]", "", text.replace(r"\pm", "±"))
    found = {name: [] for name in ROWS}
    for name, *texts in ([" ".join(each.split()) for each in line.split("&")] for line in text.splitlines()):
        if name in found:
            found[name] += texts
    return found


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_the_paper_compiles_without_an_overfull_box(report, tmp_path, options):
    shutil.copytree(report, tmp_path, dirs_exist_ok=True)
    (tmp_path / "paper.tex").write_text(PAPER.replace("OPTIONS", options))
    for _ in range(2):
        log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, errors="replace")
    assert not re.findall("Overfull.*|.*Warning.*", log)


@pytest.mark.parametrize("file", ["table.tex", "tabular.tex"])
def test_the_table_s_numbers(report, runs, file):
    finals = runs[runs["role"] == "final"]
    by_seed = finals.pivot_table("test_acc", "seed", "variant")
    saved = pd.read_csv(report / "average.csv", index_col="variant")
    for name, (*cells, compute, average) in entries(report / file).items():
        own = finals[finals["variant"] == name]
        scores = [own.loc[own["noise.rate"] == rate, "test_acc"] for rate in RATES]
        assert cells == [f"{each.mean():.1f} ± {each.std():.1f}" for each in scores]
        assert compute in roundings(own["seconds"].mean())
        assert average.startswith(f"{by_seed[name].mean():.1f} ± {by_seed[name].std():.1f}")
        if name != "Mine":
            gain = (by_seed[name] - by_seed["Mine"]).mean()
            reach = reach_of(own, finals[finals["variant"] == "Mine"], by_seed[name] - by_seed["Mine"])
            expected = [gain, gain - reach, gain + reach]
            assert saved.loc[name, ["difference", "low", "high"]].tolist() == pytest.approx(expected)
            assert list(map(float, re.findall(r"[-+][\d.]+", average))) == pytest.approx(expected, abs=0.051)


def reach_of(ours, theirs, gains):
    """The interval of docs/report.md."""
    step, gain = 100 / ours["test/rows"].iloc[0], abs(gains.mean())
    one, other = (pd.DataFrame(map(json.loads, each["swings/test_acc"])).mean() for each in (ours, theirs))
    by_seeds = stats.t.ppf(0.975, 1) * ((gains.var() + step**2 / 6) / 2) ** 0.5
    by_rows = stats.t.ppf(0.975, len(one) - 1) * ((one - other) ** 2).sum() ** 0.5
    least = stats.norm.ppf(0.975) * (step * gain * (1 - gain / 100) + step**2) ** 0.5
    return (by_seeds**2 + max(by_rows, least) ** 2) ** 0.5


def test_the_costs(report, runs):
    for name, (parameters, *texts) in entries(report / "cost.tex").items():
        own = runs[runs["variant"] == name]
        finals, trials = own[own["role"] == "final"], own[own["role"] == "search"]
        assert parameters == f"{int(finals['parameters'].iloc[0]):,}"
        chosen = finals.drop_duplicates("encoder")
        spare = trials[~trials["encoder"].isin(finals["encoder"])].drop_duplicates("encoder")
        seconds, flop = (
            [
                finals[of_run].mean(),
                chosen[of_encoder].mean(),
                (trials[of_run].sum() + spare[of_encoder].sum()) / 2,
            ]
            for of_run, of_encoder in [("seconds", "encoder_seconds"), ("cost/flop", "cost/encoder_flop")]
        )
        assert all(text in roundings(each) for text, each in zip(texts[::2], seconds, strict=True))
        shown = [float(each[:-2]) * 1000 ** " kMGT".index(each[-1]) if each else 0 for each in texts[1::2]]
        assert shown == pytest.approx([float(f"{each:.3g}") if each > 0 else 0 for each in flop])
    assert f"on {finals['environment/device'].iloc[0]}." in (report / "cost.tex").read_text("utf-8").replace(
        "\\", ""
    )


def test_a_run_s_arithmetic_is_six_operations_for_each_weight_and_image(runs):
    plain, mine = (runs[(runs["variant"] == name) & (runs["role"] == "final")].iloc[0] for name in ROWS[::2])
    assert plain["cost/flop"] == 6 * (64 * 256) * 120 * 2  # weights, images and epochs
    assert mine["cost/flop"] == pytest.approx(plain["cost/flop"] * 10 / 3)


def test_the_encoder_s_epochs_are_in_a_file(report, runs):
    epochs = pd.read_csv(report / "pretraining.csv")[["encoder", "objective", "epoch"]].to_numpy().tolist()
    assert epochs == [[key, "simclr", epoch] for key in runs["encoder"].dropna().unique() for epoch in (1, 2)]


def test_the_search_spaces(report, runs):
    found = entries(report / "search_space.tex")
    assert found.pop("CE") == ["not tuned", "0", "", "", ""]
    for name, texts in found.items():
        trials = runs[(runs["variant"] == name) & (runs["role"] == "search")]
        winners = trials.loc[trials.groupby("noise.rate")["val_score"].idxmax(), SEARCHED[name]]
        assert texts == [
            SEARCHED[name],
            str(len(trials) // 2),
            "0.1 to 0.5, log",
            *map("{:.4g}".format, winners),
        ]


def test_the_protocol_s_numbers(report, runs):
    finals, trials = runs[runs["role"] == "final"], runs[runs["role"] == "search"]
    wrong = finals.groupby("noise.rate")["noise_realised"].mean()
    text = (report / "protocol.tex").read_text("utf-8").replace("\\%", "%")
    assert ", ".join(f"{rate:.0%} ({wrong[rate]:.1f}% of labels wrong)" for rate in RATES) in text
    assert f"n = {finals['seed'].nunique()} seeds" in text
    assert f"{len(trials) // 4} trials a cell; ASHA stopped {(trials['status'] == 'pruned').sum()} " in text


def test_a_bundle_has_the_same_files_and_one_without_arithmetic_has_only_times(report, tmp_path, monkeypatch):
    monkeypatch.setattr("analysis.report.figures", lambda findings: [])
    study = tmp_path / "studies/tiny"
    bundle_study(report.parent, tmp_path)
    for name in ("table.tex", "tabular.tex", "protocol.tex", "cost.tex", "search_space.tex"):
        assert (study / "report" / name).read_bytes() == (report / name).read_bytes()
    assert not [each for each in tmp_path.rglob("*.*") if each.is_file() and bytes(ROOT) in each.read_bytes()]

    manifest = study / "manifest.json"
    manifest.write_text(re.sub(r', *"(passes|pass_flop|encoder_flop)": *[^,}]+', "", manifest.read_text()))
    report_study(study)
    for name, texts in entries(study / "report/cost.tex").items():
        assert texts[1:] == entries(report / "cost.tex")[name][1::2]


@pytest.mark.usefixtures("no_plots")
def test_a_search_without_a_winner_shows_no_chosen_value(tmp_path):
    study = tiny_study({"epochs": 2}, search={"trials": 1, "space": {"optim.lr": {"choice": [1e30, 1e31]}}})
    result = run(study, tmp_path)
    assert list(result.runs["status"])[:2] == ["diverged", "missing"]
    assert "none" not in (result.directory / "report/search_space.md").read_text("utf-8")


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("method", ["ce", "probe"])
def test_a_frozen_encoder_takes_two_operations_for_each_weight_and_image(tmp_path, method):
    base = {"method": method, "epochs": 1, "network": {"name": "mlp", "width": 1}, "freeze_encoder": True}
    runs = run(tiny_study(base | {"pretrain": {"epochs": 1}}), tmp_path).runs
    assert runs["cost/flop"][0] == pytest.approx(2 * (64 * 256) * 120)
