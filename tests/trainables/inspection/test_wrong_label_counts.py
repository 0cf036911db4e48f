"""The estimate allows for errors that no fit can see, learns from a review, and has an honest interval."""

import itertools

import numpy as np
import pytest
import torch

from trainables.inspection import estimate
from trainables.inspection.opinions import Labelling
from trainables.inspection.panel import Features
from trainables.inspection.wrong_labels import judge_labels

RATES = (0.005, 0.01, 0.03, 0.1, 0.25, 0.4)
KINDS = ("random", "doubtful", "most doubtful", "labeller")


def made_up(seed, rate, kind, count=1000, classes=5, apart=4.5, columns=140):
    """Returns points, their labels and the true ones. A doubtful point gets its nearest rival's label."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes, columns)) * apart / np.sqrt(2 * columns)
    true = random.integers(classes, size=count)
    points = centres[true] + random.normal(size=(count, columns))
    logits = points @ centres.T - np.square(centres).sum(1) / 2
    is_own = np.eye(classes, dtype=bool)[true]
    rivals = np.where(is_own, -np.inf, logits)
    margins = logits[is_own] - rivals.max(1)
    chances = {
        "random": np.ones(count),
        "doubtful": 1 / (1 + np.exp(margins / 2)),
        "most doubtful": (margins.argsort().argsort() < max(2 * rate, 0.2) * count).astype(float),
    }[kind]
    rows = random.choice(count, round(rate * count), replace=False, p=chances / chances.sum())
    others = (true + random.integers(1, classes, count)) % classes if kind == "random" else rivals.argmax(1)
    given = true.copy()
    given[rows] = others[rows]
    return points, given, true


def judged(points, given, **changes):
    labelling = Labelling.unchecked(torch.tensor(given), int(given.max()) + 1)._replace(**changes)
    return judge_labels(Features(torch.tensor(points).float()), labelling)


def by_a_labeller(seed, rate, *shape):
    """The labeller sees the true logits through Gumbel noise, which is scaled to give the rate."""
    points, _, true = made_up(seed, 0.01, "random", *shape)
    centres = np.stack([points[true == each].mean(0) for each in range(true.max() + 1)])
    logits = points @ centres.T - np.square(centres).sum(1) / 2
    logits[np.arange(len(true)), true] = logits.max(1) + 0.01
    noise = np.random.default_rng(seed + 1).gumbel(size=logits.shape)
    tries = ((logits + scale * noise).argmax(1) for scale in np.geomspace(1e-3, 1e3, 400))
    return points, next(given for given in tries if (given != true).mean() >= rate), true


def holds(points, given, true):
    _, low, high = judged(points, given).estimates[0]
    return low <= (given != true).sum() <= high


@pytest.mark.parametrize("kind", ["random", "doubtful"])
def test_the_interval_holds_the_true_count(kind):
    assert all(holds(*made_up(seed, rate, kind, 600)) for seed, rate in enumerate(RATES))


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_the_interval_holds_the_true_count_in_nine_sets_of_ten(kind):
    """The priors were chosen on other seeds and shapes, and without the labeller."""
    cases = itertools.product(RATES, [(1000, 3, 56), (2000, 6, 140), (1500, 12, 200)], [4, 6, 8])
    held = []
    for seed, (rate, (count, classes, columns), apart) in enumerate(cases, 5000 + 54 * KINDS.index(kind)):
        shape = count, classes, apart, columns
        made = by_a_labeller(seed, rate, *shape) if kind == "labeller" else made_up(seed, rate, kind, *shape)
        held.append(holds(*made))
    print(f"{kind}: {sum(held)} of {len(held)}")
    assert np.mean(held) >= 0.9


def test_classes_that_lie_far_apart_hide_nothing():
    points, given, true = made_up(0, 0.01, "random", apart=14)
    verdicts = judged(points, given)
    assert verdicts.estimates[0] == pytest.approx((10, 10, 10), abs=1)
    assert np.array_equal(verdicts.flagged, given != true)
    assert not judged(points, true).flagged.any()


@pytest.mark.parametrize("rate", [0, 0.05])
def test_a_review_moves_the_estimate_towards_what_remains(rate):
    points, given, true = made_up(0, rate, "doubtful", count=2000)
    before = judged(points, given)
    is_checked = (before.wrong >= before.wrong.topk(100)[0][-1]).numpy()
    labels = torch.tensor(np.where(is_checked, true, given))
    after = judged(points, given, labels=labels, is_checked=torch.tensor(is_checked))
    (value, low, high), left = after.estimates[0], (given != true)[~is_checked].sum()
    assert before.flagged.sum() == round(before.estimates[0].value) >= 10
    assert low <= left <= high and not after.flagged[is_checked].any()
    assert left / 2 <= value <= 2 * left if rate else value < 3 and high < before.estimates[0].high / 5


def test_a_review_that_finds_errors_only_at_the_top_does_not_expect_them_all_the_way_down():
    points, given, true = made_up(0, 0.2, "doubtful", count=2000)
    first = judged(points, given).wrong
    is_checked = first >= first.topk(300)[0][-1]
    labels = torch.tensor(np.where(is_checked, true, given))
    left = (labels.numpy() != true).sum()
    assert (
        left / 2 <= judged(points, given, labels=labels, is_checked=is_checked).estimates[0].value <= 2 * left
    )


def test_the_grid_s_moments_are_those_of_the_scores_one_by_one():
    fitted, support = torch.rand(2, 1500, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    doubts = estimate.Doubts(fitted, support, support, fitted > 0.9, support > 0.5)
    shifted = (fitted.logit() + estimate._SHIFTS[3]).sigmoid()
    odds = estimate._LOG_SCALES[30].exp() * ((1 - support) / support) ** 0.7
    scores = shifted + (1 - shifted) * 0.8 * odds / (1 + odds)
    found = [float(each[1, 3, 30]) for each in (*doubts.moments(), doubts.evidence())]
    evidence = scores.where(support > 0.5, 1 - scores)[fitted > 0.9].log().sum()
    assert found == pytest.approx(
        [float(scores.sum()), float((scores * (1 - scores)).sum()), float(evidence)], rel=1e-4
    )
