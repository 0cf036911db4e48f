"""The edges of a search's space, the curve of a random search, and their plots, from frames alone."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from analysis import CellFacts, Design, Findings, cautions
from analysis.plots import search_space
from analysis.searches import expected_maxima

LOG = ("log", [0.001, 1])


def searched(values, scores, space=LOG, rungs=None, **tuning):
    """One cell's trials of the setting x. A score of None is a trial that diverged."""
    runs = pd.DataFrame({"x": values, "val_acc": np.array(scores, float), "trial": range(len(values))})
    runs = runs.assign(
        v="a", role="search", stage="finetune", seed=0, key=runs["trial"].astype(str), rungs=rungs
    )
    runs = runs.assign(
        epochs_run=1, epochs_planned=1, test_acc=np.nan, test_acc_last=np.nan, noise_realised=np.nan
    )
    runs["status"] = np.where(runs["val_acc"].isna(), "diverged", "done")
    facts = CellFacts(
        labels={"v": "a"},
        dataset="digits",
        noise="none",
        validation=10**6,
        classes=10,
        space={"x": space},
        tuning=tuning,
    )
    return Findings(runs, Design.of(runs, ["v"], [], cells=[facts]))


@given(st.lists(st.integers(0, 100), min_size=1, max_size=7))
def test_the_expected_best_is_the_mean_over_all_subsets(scores):
    naive = [
        np.mean([max(each) for each in itertools.combinations(scores, n + 1)]) for n in range(len(scores))
    ]
    assert expected_maxima(scores) == pytest.approx(naive)


def test_the_curve_takes_only_independent_trials_that_nothing_could_stop():
    def curve(**options):
        findings = searched([0.1, 0.2, 0.3, 0.4], [99, 40, None, 70], **options)
        return findings.expected_best["expected_best"].tolist(), cautions(findings)

    # Without the start point, and with 10% for the diverged trial: the pairs' best are 40, 70 and 70.
    assert curve(sampler="random", origins={"finetune": ["start"]}) == (pytest.approx([40, 60, 70]), [])
    assert curve(sampler="tpe") == curve(sampler="grid") == ([], [])
    found, [caution] = curve(sampler="random", rungs="1 3")
    assert found == [] and "Set search.asha to null" in caution


MIDDLE, RISING = [0.01, 0.02, 0.04, 0.06, 0.1], [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("space", "values", "scores", "limits", "expected"),
    [
        (LOG, [*MIDDLE, 0.95, 0.9], RISING, [], "x = 0.9 is at the high end of 0.001 to 1"),
        (LOG, [*MIDDLE, 0.95, 0.9], [6, 5, 4, 3, 2, 1, 7], [], None),  # the scores do not rise towards it
        (LOG, [0.003, *MIDDLE, 0.9], RISING[::-1], [], "x = 0.003 is at the low end"),  # none lies lower
        (LOG, [0.003, 0.002, *MIDDLE], RISING[::-1], [], None),
        (LOG, [*MIDDLE, 0.5, 0.9], RISING[::-1], [], None),  # it is near 0.001 only on a linear scale
        (LOG, [0, *MIDDLE, 0.9], RISING[::-1], [], "x = 0 is beyond the low end"),
        (LOG, [*MIDDLE, 0.2, 0.99], [1, 2, 3, 4, 5, 7, 7], [], None),
        (LOG, [*MIDDLE, 0.2, 0.99], RISING, [1], None),
        (("choice", [8, 1, 2, 4, 3]), [1, 2, 3, 4, 8], RISING[:5], [], "x = 8 is at the high end of 1 to 8"),
        (("choice", [4, 1, 2]), [1, 2, 4], RISING[:3], [], None),  # one order in three would do as well
        (("choice", list("abcdefg")), list("abcdefg"), RISING, [], None),
        (("int", [1, 7]), RISING, [7, 6, 5, 4, 3, 2, None], [], "x = 1 is at the low end"),
    ],
)
def test_a_winner_at_an_edge_that_could_move_is_named(space, values, scores, limits, expected):
    findings = searched(values, scores, space, limits={"x": limits})
    found = findings.each_search[0].edges_reached()
    assert [expected in each for each in found] == ([True] if expected else [])
    assert any("edge of its range" in each for each in cautions(findings)) == bool(expected)


@pytest.mark.parametrize("trials", [10, 20])
def test_scores_that_are_pure_noise_seldom_give_a_warning_and_a_rise_mostly_does(trials):
    random, findings = np.random.default_rng(0), searched([0.5] * trials, [1] * trials)
    paths, [search] = list("wxyz"), findings.each_search
    findings.design.cells[0].space.update(dict.fromkeys(paths, ("uniform", [0, 1])))

    def warned(slope, searches):
        count = 0
        for _ in range(searches):
            drawn = dict(zip(paths, random.random((trials, 4)).T, strict=True))
            scores = random.normal(50 + slope * drawn["x"], 1)
            runs = pd.DataFrame(drawn | {"val_acc": scores, "key": range(trials), "status": "done"})
            count += any(replace(search, trials=runs).edges_reached())
        return count

    assert warned(0, 200) <= stats.binom.isf(0.01, 200, 0.05)
    assert warned(50, 20) >= 12


def test_a_close_search_is_judged_by_the_rows_on_which_its_two_best_trials_differ():
    def is_close(*swings):
        findings = searched([0.01, 0.1], [61, 60])
        facts = findings.design.cells[0].model_copy(update={"validation": 1000})
        runs = findings.runs.assign(**{"swings/val_score": list(swings)})
        return any(
            "too small" in each for each in cautions(Findings(runs, replace(findings.design, cells=[facts])))
        )

    own, alike, unlike = (str([size, -size] * 10) for size in (0.35, 0.3, -0.35))
    assert (is_close(own, alike), is_close(own, unlike), is_close(own, None)) == (False, True, True)


def test_the_plots_place_each_trial_by_its_value_and_score():
    findings = searched([0.001, 0.1, 1], [10, 30, 20])
    [axes] = search_space.search_settings(findings).axes
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[0, 10], [2 / 3, 30], [1, 20]]))
    assert [each.get_text() for each in axes.get_xticklabels()] == ["0.001", "0.01", "0.1", "1"]
    assert search_space.parallel_coordinates(findings) is None

    findings.runs["y"] = ["[1, 2]", "step", "step"]
    findings.design.cells[0].space["y"] = ("choice", [[1, 2], "step"])
    [axes] = search_space.parallel_coordinates(replace(findings)).axes
    heights = [line.get_ydata() for line in axes.lines]  # from the worst to the best
    assert np.array(heights) == pytest.approx(np.array([[0, 0.25, 0], [1, 0.75, 0.5], [2 / 3, 0.75, 1]]))
