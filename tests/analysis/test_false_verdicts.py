"""The promised 5% of false verdicts, in seeded simulations whose scores are whole test rows, with ties."""

import itertools

import numpy as np
import pytest
from scipy import stats

from analysis import Outcomes, decide, shown
from trainables.measures.scoring import swings

PLANS = [[2], [3], [10], [2, 3], [2, 4], [3, 6], [2, 4, 8], [3, 6, 12], [4, 12, 24], list(range(2, 22))]
DEVIATIONS = [0.3, 0.7, 1.5, 3, 8, 30]  # of a seed's gain, in rows
# A measure, the test set, and the points that a row is worth. The rows that vary are of the rarest class.
TESTS = {
    "small": ("accuracy", {"test/rows": 400}, 100 / 400),
    "large": ("accuracy", {"test/rows": 10_000}, 100 / 10_000),
    "balanced": ("balanced", {"test/rows": 5000, "test/classes": 4, "test/rarest": 200}, 100 / 4 / 200),
    "worst class": ("worst_class", {"test/rows": 5000, "test/classes": 4, "test/rarest": 400}, 100 / 400),
}


def outcomes(scores, measure="accuracy", sizes=None):
    what = shown("selected", measure)
    one = Outcomes.of([{"seed": 0, "status": "done", what.column: 0.0, **(sizes or {})}], what)
    return Outcomes(dict(enumerate(scores)), evidence=dict.fromkeys(range(len(scores)), one.evidence[0]))


def verdicts(looks, test, gain, deviation, margin, studies, seed=0):
    """The verdicts of many studies. `gain`, `deviation` and `margin` are in rows."""
    measure, sizes, worth = TESTS[test]
    baseline = outcomes([50.0] * looks[-1], measure, sizes)
    rows = np.random.default_rng(seed).normal(gain, deviation, (studies, looks[-1])).round()
    cells = (baseline._replace(scores=dict(enumerate(each))) for each in (50 + worth * rows).tolist())
    return [str(decide(cell, baseline, looks, margin and margin * worth).verdict) for cell in cells]


def false_share(looks, test, deviation, margin, studies, seed=0):
    """Without a margin the cells are equal. With one, the gain is just as large as the margin."""
    found = verdicts(looks, test, margin or 0, deviation, margin, studies, seed)
    return sum(map(found.count, ["worse", "equivalent" if margin else "better"])) / studies


CASES = list(itertools.product(PLANS, TESTS, DEVIATIONS, [None, 4, 20]))


def test_no_plan_gives_more_false_verdicts_than_promised():
    """Each case is small. None may exceed 5% beyond its own sampling error, and their mean not at all."""
    studies, chosen = 150, np.random.default_rng(0).permutation(len(CASES))[:100]
    shares = [false_share(*CASES[number], studies, number) for number in chosen]
    assert np.mean(shares) <= 0.05 and max(shares) * studies <= stats.binom.isf(0.05 / 100, studies, 0.05)


@pytest.mark.parametrize(("looks", "deviation"), [([2, 4], 1.5), ([2, 4, 8], 1.5), ([2, 4, 8], 3), ([2], 8)])
def test_ties_at_an_early_look_give_no_more_than_promised(looks, deviation):
    assert false_share(looks, "large", deviation, None, 2000) <= 0.05


@pytest.mark.long
@pytest.mark.parametrize("looks", PLANS, ids=str)
def test_every_case_keeps_the_promise(looks):
    studies = 1000
    shares = [false_share(*case, studies, number) for number, case in enumerate(CASES) if case[0] == looks]
    assert np.mean(shares) <= 0.05
    assert max(shares) * studies <= stats.binom.isf(0.05 / len(CASES), studies, 0.05)


def test_gains_that_the_test_set_can_show_are_still_found():
    assert verdicts([4, 8], "small", 32, 10, None, 500).count("better") >= 0.99 * 500
    assert verdicts([3, 6, 12], "large", 0, 20, 100, 500).count("equivalent") >= 0.95 * 500


@pytest.mark.parametrize(("gains", "verdict"), [([1, 1, 1], "undecided"), ([150, 140, 160], "better")])
@pytest.mark.parametrize("sizes", [{"test/rows": 1000}, {}])
def test_one_row_is_no_gain(gains, verdict, sizes):
    cell, baseline = (outcomes([50 + each / 10 for each in rows], sizes=sizes) for rows in (gains, [0] * 3))
    assert decide(cell, baseline, [3]).verdict == verdict


def test_a_gain_that_is_only_the_luck_of_the_test_set_is_found_no_more_than_promised():
    """Two methods are equally good, but each has rows that it always fails. Seeds change a few others."""
    random, rows, studies, false = np.random.default_rng(0), 400, 300, {True: 0, False: 0}
    for _ in range(studies):
        hits = (random.random((2, 1, rows)) < 0.85) ^ (random.random((2, 4, rows)) < 0.01)
        runs = {str(place): 100.0 * hits[place] for place in np.ndindex(2, 4)}
        found = swings(rows, lambda kept, runs=runs: {name: each[kept].mean() for name, each in runs.items()})
        for is_recorded in false:
            cells = [outcomes(100 * each.mean(1), sizes={"test/rows": rows}) for each in hits]
            for side, seed in np.ndindex(2, 4) if is_recorded else ():
                evidence = cells[side].evidence
                evidence[seed] = evidence[seed]._replace(swings=found[str((side, seed))])
            false[is_recorded] += decide(*cells, [4]).verdict != "undecided"
    assert false[True] <= 0.05 * studies < false[False]


def test_swings_give_the_standard_error_of_a_paired_difference():
    """With b and c rows right for only one of two runs, that is about √(b + c) / n."""
    random, squares = np.random.default_rng(0), []
    for _ in range(100):
        gap = 100.0 * random.permutation([1] * 30 + [-1] * 20 + [0] * 950)
        squares.append(np.square(swings(1000, lambda kept, gap=gap: {"gap": gap[kept].mean()})["gap"]).sum())
    assert np.mean(squares) ** 0.5 == pytest.approx(100 * 50**0.5 / 1000, rel=0.05)
