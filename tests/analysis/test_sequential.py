"""The stopping rule, against its promised error rates, hand calculations and scipy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import Design, Findings, Outcomes, decide
from analysis.outcomes import Evidence
from analysis.sequential import judge, seeds_for_power

LOOKS = [3, 6, 12]
ZERO = Outcomes(dict.fromkeys(range(12), 0.0))


def of(*gains):
    return Outcomes(dict(enumerate(gains)))


def simulated(gain, margin=None, studies=4000):
    """Each verdict's share, and the mean count of seeds. The difference has a deviation of 1."""
    draws = np.random.default_rng(0).normal(gain, 1, (studies, 12)).tolist()
    ends = [decide(of(*each), ZERO, LOOKS, margin) for each in draws]
    shares = pd.Series([str(each.verdict) for each in ends]).value_counts(normalize=True)
    return shares, np.mean([each.seeds for each in ends])


def test_without_a_true_difference_at_most_one_study_in_twenty_finds_one():
    shares, _ = simulated(0)
    assert 0.03 < shares["better"] + shares["worse"] <= 0.05


def test_a_gain_of_two_deviations_is_found_on_few_seeds():
    shares, seeds = simulated(2)
    assert shares["better"] >= 0.99 and seeds <= 6.5


def test_equal_cells_end_as_equivalent():
    assert simulated(0, margin=2)[0]["equivalent"] >= 0.95


@pytest.mark.parametrize(("contrasts", "level"), [(1, 1 - 0.05 / 3), (4, 1 - 0.05 / 12)])
def test_a_closed_verdict_has_scipy_s_interval_on_its_own_look_s_seeds(contrasts, level):
    gains = [4, 9, 5, 6, 7, 5, -90, -90, -90, -90, -90, -90]
    contrast = decide(of(*gains), ZERO, LOOKS, contrasts=contrasts)
    assert (contrast.verdict, contrast.n, contrast.seeds, contrast.seeds_needed) == ("better", 6, 6, None)
    assert (contrast.low, contrast.high) == pytest.approx(
        stats.ttest_1samp(gains[:6], 0).confidence_interval(level)
    )


@pytest.mark.parametrize(
    ("cell", "options", "verdict", "seeds"),
    [
        (of(0.30, 0.31, 0.32), {"margin": 1}, "better", 3),  # although it lies within the margin too
        (of(0.30, 0.31, 0.32), {"lower_is_better": True}, "worse", 3),
        (of(-0.30, -0.31, -0.32), {"lower_is_better": True}, "better", 3),
        (of(-0.1, 0, 0.1), {"margin": 1}, "equivalent", 3),
        (of(-0.1, 0, 0.1), {}, "open", 6),
        (of(*[1e-14] * 12), {}, "undecided", 12),
        (Outcomes({0: 9, 1: 9.01, 3: 9, 4: 9, 5: 9}), {}, "open", 3),  # seed 2 failed, and no other stands in
        (Outcomes({}, diverged={0, 1, 2}), {}, "undecided", 3),
        (Outcomes({}, unmeasured={0, 1, 2}), {}, "undecided", 3),
        (Outcomes({0: 9}, diverged={1, 2}), {}, "open", 6),
        (Outcomes({0: 9, 1: 9.01}, diverged={2}), {}, "undecided", 3),
        (Outcomes({0: 0, 1: 0.01}, diverged={2}), {"margin": 1}, "undecided", 3),
        (Outcomes({0: -9, 1: -9.01}, diverged={2}), {}, "worse", 3),
        (Outcomes({0: 9, 1: 9.01, 2: 9}, diverged={3}), {}, "better", 3),  # seed 3 is past its look
    ],
)
def test_verdicts(cell, options, verdict, seeds):
    contrast = decide(cell, ZERO, LOOKS, **options)
    assert (contrast.verdict, contrast.seeds) == (verdict, seeds)


def test_swapping_the_cells_swaps_better_and_worse_and_changes_nothing_else():
    random, opposite = np.random.default_rng(1), {"better": "worse", "worse": "better"}
    for _ in range(300):
        cells = []
        for mean in (0, random.normal(0, 3)):
            lost = {seed for seed in range(12) if random.random() < 0.05}
            cells.append(
                Outcomes({seed: random.normal(mean) for seed in range(12) if seed not in lost}, lost)
            )
        forth, back = decide(*cells, LOOKS, 2), decide(*cells[::-1], LOOKS, 2)
        assert (opposite.get(forth.verdict, forth.verdict), forth.seeds) == (back.verdict, back.seeds)


def test_the_interval_adds_the_seeds_and_the_test_rows_in_squares():
    def tested(scores, swings=()):
        return Outcomes(scores.scores, evidence=dict.fromkeys(range(3), Evidence(0.1, 0.1, swings)))

    by_seeds = stats.t.ppf(0.975, 2) * ((1 + 0.1**2 / 6) / 3) ** 0.5
    least = 1.959964 * (5 * 95 / 1000 + 0.1**2) ** 0.5  # 50 of 1,000 rows differ, and one more could
    by_size = judge(tested(of(4, 5, 6)), tested(of(0, 0, 0)), range(3))
    assert by_size.high - 5 == pytest.approx(np.hypot(by_seeds, least))
    measured = judge(tested(of(4, 5, 6), [2, -2, 1, -1]), tested(of(0, 0, 0), [1, -1, 0, 0]), range(3))
    assert measured.high - 5 == pytest.approx(np.hypot(by_seeds, stats.t.ppf(0.975, 3) * 2))
    assert (by_size.verdict, measured.verdict) == ("better", "undecided")
    assert measured.is_too_fine and measured.seeds_needed is None


def test_seeds_needed_are_those_of_the_power_tables():
    assert [seeds_for_power(effect) for effect in (2, 1, 0.5, 0.2)] == [5, 10, 34, 199]
    contrast = judge(of(0, 1, 2), ZERO, range(3))  # a gain of one deviation
    assert (contrast.verdict, contrast.seeds_needed) == ("undecided", 10)
    assert judge(of(-1, 0, 1), ZERO, range(3)).seeds_needed is None
    assert judge(of(-1, 0, 1), ZERO, range(3), margin=1).seeds_needed == 10
    assert judge(of(5), ZERO, range(1)).seeds_needed is None


@pytest.mark.parametrize(("axis", "column"), [("v", "verdict"), ("verdict", "contrast/verdict")])
def test_a_plain_list_of_seeds_gets_verdicts_too(axis, column):
    scores = {"base": [50, 60, 70], "up": [55, 66, 75], "unsure": [50, 61, 72], "unfinished": [90, 99, None]}
    runs = pd.DataFrame(
        {
            axis: label,
            "seed": seed,
            "role": "final",
            "status": "done" if score else "missing",
            "test_acc": score,
        }
        for label, each in scores.items()
        for seed, score in zip([7, 3, 11], each, strict=True)
    )
    frame = Findings(runs, Design.of(runs, [axis], [], baseline={axis: "base"})).differences
    assert frame[axis].tolist() == ["up", "unsure", "unfinished"]
    assert frame[column].tolist() == ["better", "undecided", "open"]
    assert frame["seeds_needed"].fillna(0).tolist() == [0, 10, 0]
