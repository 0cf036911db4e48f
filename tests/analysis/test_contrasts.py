"""A contrast is any pair of cells. All from made-up frames, set against SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from analysis import CellFacts, Design, Findings
from analysis.parts import Place, differences
from analysis.report import sentences


def findings_of(cells, axes=("v", "noise"), **layout):
    """`cells` has each cell's scores by seed. A combination that it lacks is excluded."""
    rows = [(*cell, seed, score) for cell, scores in cells.items() for seed, score in enumerate(scores)]
    runs = pd.DataFrame(rows, columns=[*axes, "seed", "test_acc"]).assign(role="final", status="done")
    facts = [CellFacts(labels=dict(zip(axes, cell, strict=True))) for cell in cells]
    return Findings(runs, Design.of(runs, list(axes[:1]), list(axes[1:]), cells=facts, **layout))


def drawn(means, seed=0):
    random = np.random.default_rng(seed)
    return {cell: random.normal(mean, 0.5, 4) for cell, mean in means.items()}


CELLS = drawn(
    {("CE", "low"): 70, ("ELR", "low"): 80, ("GCE", "low"): 75, ("Mine", "low"): 90}
    | {("CE", "high"): 50, ("ELR", "high"): 70, ("GCE", "high"): 60, ("Mine", "high"): 60}
)


def interval(gains, level=0.95):
    return stats.ttest_1samp(gains, 0).confidence_interval(level)


def test_every_named_pair_is_judged_once_and_ours_shares_the_error_in_each_column():
    compare = [({"v": "ELR"}, {"v": "GCE"}), ({"v": "CE"}, {"v": "Mine"})]
    findings = findings_of(CELLS, baseline={"v": "CE"}, compare=compare, ours={"v": "Mine"})
    frame = findings.differences
    pairs = {("ELR", "CE"), ("GCE", "CE"), ("ELR", "GCE"), ("Mine", "CE"), ("Mine", "ELR"), ("Mine", "GCE")}
    assert sorted(zip(frame["v"], frame["against"], strict=True)) == sorted([*pairs] * 2)
    for row in frame.itertuples():
        gains = CELLS[row.v, row.noise] - CELLS[row.against, row.noise]
        level = 1 - 0.05 / (3 if row.v == "Mine" else 1)
        assert (row.low, row.high, row.interval_level) == pytest.approx((*interval(gains, level), level))
    assert sentences(findings, Place.FINDINGS)[1:3] == [
        "Mine beats all other rows at low.",
        "At high: Mine is not shown to beat all other rows. It is worse than ELR; undecided against GCE.",
    ]
    table = next(differences.PART.tables(findings))
    assert table.stubs == ["v", "noise", "against"] and "share 5% in each column" in table.caption
    family = findings_of(CELLS, baseline={"v": "CE"}, compare=compare, ours={"v": "Mine"}, family=True)
    assert family.differences["interval_level"].tolist() == pytest.approx([1 - 0.05 / 12] * 12)


def test_an_interaction_is_the_paired_difference_of_two_gains():
    frame = findings_of(CELLS).interactions
    assert frame["label"].tolist() == ["ELR", "GCE", "Mine"]
    for row in frame.itertuples():
        assert (row.reference, row.other_label, row.other_reference, row.n) == ("CE", "high", "low", 4)
        high, low = (CELLS[row.label, noise] - CELLS["CE", noise] for noise in ("high", "low"))
        assert (row.difference, row.low, row.high) == pytest.approx(
            (np.mean(high - low), *interval(high - low))
        )


def test_means_leave_out_what_an_excluded_cell_would_pair_with():
    cells = drawn({(v, noise, width): 50 for v in "ab" for noise in "xy" for width in "pq"})
    del cells["a", "y", "q"]
    findings = findings_of(cells, ("v", "noise", "width"), baseline={"v": "a"})
    gains = {cell[1:]: cells["b", *cell[1:]] - cells[cell] for cell in cells if cell[0] == "a"}
    assert len(findings.differences) == 3 and np.isnan(findings.cells["b", "y", "q"].difference)
    assert findings.effects.loc[0, ["low", "high"]].tolist() == pytest.approx(
        interval(sum(gains.values()) / 3)
    )
    by_noise = findings.interactions.loc[0, ["low", "high"]].tolist()
    assert by_noise == pytest.approx(interval(gains["y", "p"] - gains["x", "p"]))


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(["baseline", "ours", None]))
def test_no_cell_is_bold_that_the_findings_call_worse(seed, key):
    random = np.random.default_rng(seed)
    cells = {
        (label,): random.normal(random.choice([20, 79, 80, 81]), random.choice([0.05, 2]), 3)
        for label in "abcdefg"
    }
    findings = findings_of(cells, ("v",), **({key: {"v": "a"}} if key else {}))
    first, second = sorted(cells, key=findings.merit, reverse=True)[:2]
    told = findings.contrasts or {(first, second): findings.compare(first, second)}
    for (cell, other), contrast in told.items():
        assert {"worse": cell, "better": other}.get(contrast.verdict) not in findings.best


def test_a_cell_that_has_no_runs_shares_no_chance_of_a_false_verdict():
    cells = {cell: scores for cell, scores in CELLS.items() if cell != ("GCE", "high")}
    runs = findings_of(cells).runs
    findings = Findings(runs, Design.of(runs, ["v"], ["noise"], ours={"v": "Mine"}))
    high = findings.differences.query("noise == 'high'")
    assert high["against"].tolist() == ["CE", "ELR"]
    gains = cells["Mine", "high"] - cells["CE", "high"]
    assert high.iloc[0][["low", "high"]].tolist() == pytest.approx(interval(gains, 1 - 0.05 / 2))
    assert findings.effects["difference"].notna().all()


def test_a_label_that_has_no_cell_is_no_reference():
    whole = findings_of(CELLS)
    axes = whole.design.axes | {"noise": ["excluded", "low", "high"]}
    findings = Findings(whole.runs, replace(whole.design, axes=axes))
    gains = [CELLS[v, "high"] - CELLS[v, "low"] for v in axes["v"]]
    [effect] = findings.effects.query("axis == 'noise'").itertuples()
    assert (effect.reference, effect.difference) == ("low", pytest.approx(np.mean(gains)))
    assert len(findings.interactions) == 3


def test_a_vote_of_neighbours_is_not_called_the_ensemble_s():
    runs = findings_of({("a",): [1, 2]}, ("v",)).runs.assign(test_acc_knn=3)
    cells = [CellFacts(labels={"v": "a"}, ensemble=True)]
    findings = Findings(runs, Design.of(runs, ["v"], [], cells=cells, metric="knn"))
    assert "Every cell reports its first network's neighbours, at the epoch of its ensemble." in sentences(
        findings, Place.PROTOCOL
    )


def test_the_last_epochs_mean_is_blank_unless_every_scored_seed_has_one():
    scores = {"test_acc": [70, 80, 60, 64], "test_acc_last": [70, np.nan, 50, 56]}
    runs = pd.DataFrame({"v": list("aabb"), "seed": [0, 1, 0, 1], "role": "final", "status": "done"} | scores)
    summary = Findings(runs, Design.of(runs, ["v"], [])).summary.set_index("v")
    assert summary.loc["a", ["mean_last", "std_last"]].isna().all()
    assert summary.loc["b", "mean_last"] == 53
