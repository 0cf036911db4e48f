"""Tables and ablation statistics, from frames alone."""

import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from analysis import CellFacts, Design, Findings, Outcomes, cautions
from analysis.grid import as_markdown
from analysis.latex import as_latex
from analysis.parts import differences
from analysis.parts.budget import COST
from analysis.phrases import bounds
from analysis.report import main_tables
from analysis.statistics import mean_gain, paired

DESIGN = Design.of(pd.DataFrame({"v": ["a", "b"]}), ["v"], [], baseline={"v": "a"})


def main_table(findings):
    return main_tables(findings)[0]


def frame(*rows, axes=("v",)):
    runs = pd.DataFrame(rows, columns=[*axes, "seed", "role", "status", "test_acc"])
    return runs.assign(test_acc_last=runs["test_acc"], noise_realised=np.nan)


def finished(cells, axes=("v",)):
    rows = [
        (*cell, seed, "final", "failed" if value is None else "done", value)
        for cell, values in cells.items()
        for seed, value in enumerate(values)
    ]
    return frame(*rows, axes=axes)


accuracies = st.lists(st.floats(0, 100), min_size=2, max_size=6)


@given(accuracies, accuracies, st.randoms())
def test_the_summary_is_the_mean_and_sample_deviation_of_final_seeds(first, second, random):
    rows = [("a", seed, "final", "done", value) for seed, value in enumerate(first)]
    rows += [("b", seed, "final", "done", value) for seed, value in enumerate(second)]
    rows += [
        ("a", 99, "search", "done", 100.0),
        ("a", 99, "audit", "done", 9.0),
        ("b", 50, "final", "diverged", None),
    ]
    random.shuffle(rows)
    summary = Findings(frame(*rows), DESIGN).summary
    assert summary["n"].tolist() == [len(first), len(second)]
    assert summary["mean"].tolist() == pytest.approx([np.mean(first), np.mean(second)], abs=1e-9)
    assert summary["std"].tolist() == pytest.approx([np.std(first, ddof=1), np.std(second, ddof=1)], abs=1e-9)
    gains = [b - a for a, b in zip(first, second, strict=False)]
    assert summary["difference"][1] == pytest.approx(statistics.mean(gains), abs=1e-9)


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_interval_is_scipy_s_whatever_the_order_of_rows(seeds):
    first, second = np.random.default_rng(seeds).normal(80, 3, (2, seeds))
    runs = finished({"a": first, "b": second}).sample(frac=1, random_state=0)
    [row] = Findings(runs, DESIGN).differences.to_dict("records")
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_rel(second, first).confidence_interval())


def test_intervals_of_three_seeds_cover_at_their_stated_rate():
    random = np.random.default_rng(0)
    hits = []
    for _ in range(2000):
        luck = random.normal(0, 5, 3)  # what a seed's noise draw does to every cell alike
        means = {("a", "x"): 70, ("a", "y"): 75, ("b", "x"): 71, ("b", "y"): 78}
        scores = {cell: dict(enumerate(mean + luck + random.normal(0, 1, 3))) for cell, mean in means.items()}
        gain = paired(scores["b", "x"], scores["a", "x"])
        effect = mean_gain([(Outcomes(scores["b", w]), Outcomes(scores["a", w])) for w in "xy"])
        hits.append([gain.low < 1 < gain.high, effect.low < 2 < effect.high])
    assert np.mean(hits, 0) == pytest.approx([0.95, 0.95], abs=0.015)  # three standard errors


def test_a_main_effect_is_the_mean_of_the_gains_that_the_table_shows():
    cells = {
        ("a", "x"): [10, 20, 30],
        ("a", "y"): [20, 40, 0],
        ("b", "x"): [13, 22, 40],
        ("b", "y"): [21, 46, 5],
    }

    def effects_of(cells):
        runs = finished(cells, axes=("v", "w"))
        return Findings(runs, Design.of(runs, ["v"], ["w"], baseline={"w": "y"})).effects

    assert effects_of(cells)["high"][0] == pytest.approx(
        stats.ttest_1samp([2, 4, 7.5], 0).confidence_interval().high
    )
    with_gap = effects_of(cells | {("b", "y"): [21, 46, None]})
    assert with_gap[["axis", "label", "reference", "n", "difference"]].to_numpy().tolist() == [
        ["v", "b", "a", 2, (5 + 3.5) / 2],
        ["w", "x", "y", 2, (0 - 16) / 2],
    ]


def test_a_main_effect_over_unequal_counts_of_seeds_covers_at_its_stated_rate_or_more():
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(1000):
        luck = random.normal(0, 2, 12)  # what a seed does to b's gain in both columns
        outcomes = {("a", w): Outcomes(dict.fromkeys(range(12), 0.0)) for w in "xy"}
        for w, seeds in {"x": 3, "y": 12}.items():
            outcomes["b", w] = Outcomes(dict(enumerate(luck[:seeds] + random.normal(0, 1, seeds))))
        effect = mean_gain([(outcomes["b", w], outcomes["a", w]) for w in "xy"])
        covered += effect.low < 0 < effect.high
    assert covered >= 950


def test_an_axis_that_is_left_out_is_never_averaged_over():
    runs = finished({("a", "x"): [1], ("a", "y"): [2]}, axes=("v", "w"))
    with pytest.raises(ValueError, match="name every axis"):
        Findings(runs, Design.of(runs, ["v"], [])).summary  # noqa: B018


def test_a_mean_over_fewer_seeds_says_so():
    grid = main_table(Findings(finished({"a": [70, 74], "b": [80, None]}), DESIGN))
    assert grid.body == [["a", "72.0 ± 2.8"], ["b", "80.0 (+10.0) [n=1; 1 failed]"]]


def test_bold_is_the_best_and_what_cannot_be_told_from_it():
    cells = {
        "a": [90, 80, 70],
        "b": [88, 81, 69.5],
        "c": [63, 53.1, 43],  # behind on every seed by about the same margin
        "d": [99, 99, None],
    }
    p = {pair: stats.ttest_rel(cells[pair[0]], cells[pair[1]]).pvalue for pair in ("ab", "ac", "bc")}
    assert max(p["ac"], p["bc"]) < 0.05 < p["ab"]
    runs = finished(cells)
    grid = main_table(Findings(runs, Design.of(runs, ["v"], [])))
    assert grid.bold == {(0, 1), (1, 1)}
    assert "**80.0 ± 10.0**" in as_markdown(grid)
    assert as_latex(grid).count(r"\textbf") == 2


def bold_labels(cells, **layout):
    runs = finished(cells).assign(test_ece=lambda runs: runs["test_acc"], test_ece_last=0.0)
    grid = main_table(Findings(runs, Design.of(runs, ["v"], [], **layout)))
    assert grid.bold_means.startswith("Bold: the best" if grid.bold else "Nothing is bold")
    return {grid.body[row][0] for row, _ in grid.bold}


def test_nothing_is_bold_where_most_cells_cannot_be_told_apart():
    alike = {label: np.random.default_rng(seed).normal(80, 1, 3) for seed, label in enumerate("abcdefghijk")}
    assert bold_labels(alike | {"z": [10, 11, 12]}) == set()
    assert bold_labels({"A": [90, 90.1, 89.9], "B": [89, 89.2, 88.8], "C": [88, 10, 87]}) == set()


def test_the_lowest_calibration_error_is_bold():
    cells = {"A": [9, 9.1, 8.9], "B": [2, 2.2, 1.8], "C": [5, 5.3, 4.9]}
    assert (bold_labels(cells), bold_labels(cells, measure="ece")) == ({"A"}, {"B"})


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 30, 60]), st.integers(0, 99)), min_size=2, max_size=5))
def test_bold_agrees_with_scipy_whatever_the_order_of_rows(levels):
    cells = {
        label: np.random.default_rng([place, seed]).normal(level, 1, 3)
        for place, (label, (level, seed)) in enumerate(zip("abcde", levels, strict=False))
    }

    def beats(one, other):
        return stats.ttest_rel(cells[one], cells[other]).confidence_interval().low > 0

    ranked = sorted(cells, key=lambda label: -cells[label].mean())
    sizes = range(1, (len(cells) + 1) // 2 + 1)
    clear = (set(ranked[:size]) for size in sizes if all(beats(ranked[0], other) for other in ranked[size:]))
    unbeaten = {label for label in next(clear, set()) if not beats(ranked[0], label)}
    assert bold_labels(cells) == unbeaten == bold_labels(dict(reversed(cells.items())))


def test_the_caption_says_that_a_cell_with_a_diverged_seed_is_not_ranked_and_may_be_flattered():
    runs = finished({"A": [95, 95.2, None], "B": [80, 80.1, 80.2], "C": [70, 70.1, 70.3]})
    design = Design.of(runs, ["v"], [])
    assert "surviving" not in main_table(Findings(runs, design)).caption
    grid = main_table(Findings(runs.replace("failed", "diverged"), design))
    assert grid.bold == {(1, 1)}
    assert "among cells with all their seeds" in grid.bold_means
    assert "over the surviving seeds" in grid.caption


@pytest.mark.parametrize(("gain", "shown"), [(-0.04, "0.0"), (0.04, "0.0"), (0, "0.0"), (-0.06, "-0.1")])
def test_a_gain_never_gets_the_wrong_sign(gain, shown):
    runs = finished({"a": [50, 60], "b": [49 + gain, 61 + gain]})
    cells = [CellFacts(labels={"v": "a"}), CellFacts(labels={"v": "b"}, published=(55, None))]
    findings = Findings(runs, Design.of(runs, ["v"], [], baseline={"v": "a"}, cells=cells))
    assert main_table(findings).body[1][1].endswith(f"({shown})")
    assert next(differences.PART.tables(findings)).body[0][1] == shown
    assert main_tables(findings)[1].body[-1][-1] == shown


def test_a_bound_near_zero_keeps_its_sign():
    shown = [bounds(*ends) for ends in [(-0.04, 2.04), (0.004, 2.0), (-0.0, 0.0)]]
    assert shown == [("-0.04", "+2.0"), ("+0.004", "+2.0"), ("0.0", "0.0")]


def test_a_method_that_ends_in_a_fallback_is_warned_of():
    runs = finished({"a": [50], "b": [60]}).assign(key=["k", "l"])
    curves = pd.DataFrame({"key": list("kkll"), "role": "final", "epoch": [1, 2, 1, 2], "val_acc": 1})
    curves["fallback/no_clean_samples"] = [1, None, None, 1]
    [caution] = cautions(Findings(runs, DESIGN, curves))
    assert caution.endswith(": v = b (no_clean_samples).")


def cautions_for(matrix, images, validation=5000, seed=0):
    random = np.random.default_rng(seed)
    counts = [random.multinomial(images, row) for row in matrix]
    noise = pd.DataFrame(
        [("x", true, given, count) for (true, given), count in np.ndenumerate(counts)],
        columns=["setting", "true", "given", "count"],
    )
    runs = finished({"a": [50]})
    design = Design.of(
        runs,
        ["v"],
        [],
        cells=[CellFacts(labels={"v": "a"}, noise="some", noise_rate=0.4, validation=validation)],
    )
    return " ".join(cautions(Findings(runs, design, noise=noise)))


def moved(rate, classes):
    matrix = np.eye(10)
    for each in range(classes):
        matrix[each, [each, (each + 1) % 10]] = 1 - rate, rate
    return matrix


def test_asymmetric_noise_below_a_half_is_warned_of_where_validation_chooses():
    assert "is asymmetric" in cautions_for(moved(0.4, classes=5), 4500)
    assert "is asymmetric" in cautions_for(moved(0.3, classes=10), 130)
    assert cautions_for(moved(0.02, classes=5), 4500) == ""
    assert cautions_for(moved(0.4, classes=5), 4500, validation=0) == ""


@pytest.mark.parametrize(("rate", "images"), [(0, 10), (0.2, 12), (0.5, 40), (0.8, 130), (0.8, 4500)])
def test_a_sample_of_symmetric_noise_is_not_taken_for_asymmetric(rate, images):
    matrix = (1 - rate) * np.eye(10) + rate / 10
    assert not any("asymmetric" in cautions_for(matrix, images, seed=seed) for seed in range(5))


def test_cells_under_different_noise_are_not_ranked_together():
    runs = finished(
        {("a", "x"): [90, 91], ("a", "y"): [95, 96.1], ("b", "x"): [50, 51], ("b", "y"): [40, 41.1]}, "vw"
    )
    cells = [
        CellFacts(
            labels={"v": v, "w": w},
            dataset="digits",
            noise="pair",
            noise_rate={"a": 0.1, "b": 0.4}[v],
            validation=9,
        )
        for v in "ab"
        for w in "xy"
    ]
    grid = main_table(Findings(runs, Design.of(runs, ["v"], ["w"], cells=cells)))
    assert (grid.bold, "best of a row" in grid.bold_means) == ({(0, 2), (1, 1)}, True)


def test_columns_nest_and_each_entry_stands_under_its_own_labels():
    cells = {
        (v, d, r): [100 * (v == "b") + 10 * (d == "C100") + int(r)]
        for v in "ab"
        for d in ("C10", "C100")
        for r in "28"
    }
    runs = finished(cells, axes=("v", "data", "rate"))
    grid = main_table(Findings(runs, Design.of(runs, ["v"], ["data", "rate"])))
    assert grid.tiers() == [[("C10", 2), ("C100", 2)], [("rate = 2", 1), ("rate = 8", 1)] * 2]
    assert grid.body[1] == ["b", "102.0", "108.0", "112.0", "118.0"]
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in as_latex(grid)


def test_compute_is_one_run_s_time_apart_from_pretraining_and_search_and_published_figures_get_a_column():
    trials = frame(*[("b", 9, "search", "done", 1)] * 2)
    runs = pd.concat([finished({"a": [1, 2, 3], "b": [4]}), trials], ignore_index=True).assign(
        key=list("klmnop"),
        stage="finetune",
        val_acc=1,
        seconds=[0.4, 0.5, 0.6, 0.5, 40, 30],
        encoder=["e"] * 3 + [None, None, "f"],
        encoder_seconds=[20] * 3 + [np.nan, np.nan, 20],
    )
    cells = [
        CellFacts(labels={"v": "a"}, noise="none", published=(9.5, 0.1)),
        CellFacts(labels={"v": "b"}, noise="none"),
    ]
    findings = Findings(runs, Design.of(runs, ["v"], [], cells=cells, extras=["compute", "published"]))
    grid, [cost] = main_table(findings), COST.tables(findings)
    assert grid.headings[-1] == ("compute",)
    assert [row[2:] for row in grid.body] == [["9.5 ± 0.1", "0.5 s"], ["n/a", "0.5 s"]]
    assert [row[2:] for row in cost.body] == [["0.5 s", "20 s", ""], ["0.5 s", "", "1.5 min"]]
    assert "in 2 trials a cell" in grid.caption and "The cell with v = a was not tuned" in grid.caption


@pytest.mark.parametrize(
    ("wrong", "images", "warned"), [(81, 100, True), (81, 5000, False), (45, 100, False)]
)
def test_noise_that_leaves_validation_no_signal_is_warned_of(wrong, images, warned):
    runs = finished({"a": [50]}).assign(noise_realised=wrong)
    cells = [
        CellFacts(
            labels={"v": "a"},
            dataset="digits",
            noise="symmetric",
            noise_rate=0.9,
            validation=images,
            classes=10,
        )
    ]
    assert (
        any("blind" in each for each in cautions(Findings(runs, Design.of(runs, ["v"], [], cells=cells))))
        == warned
    )


def test_a_baseline_that_is_a_number_is_named_with_its_axis():
    axes = {"width": ["0.5", "2"], "start": ["scratch", "SimCLR"]}
    design = Design.of(
        pd.DataFrame(axes), ["width"], ["start"], baseline={"width": "0.5", "start": "scratch"}
    )
    assert design.baseline_name == "width = 0.5, scratch"
