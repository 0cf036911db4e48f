"""Labels are judged out of sample, and the scores are honest probabilities."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from trainables.inspection import noise_model, opinions
from trainables.inspection.opinions import Labelling
from trainables.inspection.panel import Features
from trainables.inspection.space import Space, _cells, nearest
from trainables.inspection.wrong_labels import judge_labels

PIXELS, DIGITS = (each[:900] for each in load_digits(return_X_y=True))


def judged(vectors, given, twins=None, **changes):
    labelling = Labelling.unchecked(torch.tensor(given), int(max(given)) + 1)._replace(**changes)
    return judge_labels(Features(torch.tensor(vectors).float()), labelling, twins)


def flipped(true, rate):
    random, classes = np.random.default_rng(0), true.max() + 1
    others = (true + random.integers(1, classes, len(true))) % classes
    return np.where(random.random(len(true)) < rate, others, true)


@pytest.mark.parametrize("rate", [0, 0.1, 0.6])
def test_the_scores_add_up_to_the_number_of_wrong_labels(rate):
    given = flipped(DIGITS, rate)
    verdicts, wrong = judged(PIXELS, given), given != DIGITS
    assert float(verdicts.wrong.mean()) == pytest.approx(wrong.mean(), abs=0.005 + rate / 20)
    if rate:
        assert roc_auc_score(wrong, verdicts.wrong) > 0.98 and f1_score(wrong, verdicts.flagged) > 0.9
        assert (verdicts.suggested.numpy() == DIGITS)[wrong].mean() > 0.85


def test_one_sided_noise_is_found_in_its_own_pair_of_classes():
    given = DIGITS.copy()
    given[np.flatnonzero(DIGITS == 7)[::3]] = 1
    confusions = judged(PIXELS, given).confusions(torch.tensor(given), torch.ones(len(given)))
    assert float(confusions[1, 7]) == pytest.approx((given != DIGITS).sum(), abs=3)
    assert float(confusions.sum() - confusions[1, 7]) < 5


def test_classes_that_no_line_separates_are_judged_too():
    points, true = make_moons(600, noise=0.12, random_state=0)
    given = flipped(true, 0.2)
    assert f1_score(given != true, judged(points * [1e6, 1e-3], given).flagged) > 0.9


def test_rare_classes_are_not_flagged_wholesale():
    """Class 8 has twelve images and class 9 two. Class 10 is made up of threes, so nothing can tell it."""
    rows = np.concatenate([np.flatnonzero(k == DIGITS)[:most] for k, most in enumerate([99] * 8 + [12, 2])])
    true = DIGITS[rows]
    given = np.where(true < 8, flipped(true.clip(max=7), 0.2), true)
    given[np.flatnonzero(true == 3)[:6]] = 10
    verdicts = judged(PIXELS[rows], given)
    assert verdicts.unjudged.nonzero().flatten().tolist() == [9, 10]
    assert verdicts.flagged[given == 8].sum() <= 2 and not verdicts.flagged[given > 8].any()
    assert f1_score((given != true)[given < 8], verdicts.flagged[given < 8]) > 0.9


def blobs(classes, members, columns, deviation):
    random, true = np.random.default_rng(0), np.arange(classes).repeat(members)
    return random.normal(random.normal(size=(classes, columns))[true], deviation), true


def test_twins_do_not_vouch_for_each_other():
    points, true = blobs(4, 100, 64, 1.5)
    given = flipped(true, 0.16)
    verdicts = judged(points.repeat(5, 0), given.repeat(5), twins=np.arange(400).repeat(5))
    assert float(verdicts.wrong.mean()) == pytest.approx((given != true).mean(), abs=0.01)
    assert f1_score((given != true).repeat(5), verdicts.flagged) > 0.97


@pytest.mark.parametrize(("columns", "deviation"), [(384, 0.05), (16, 1e6)])
def test_columns_of_noise_do_not_drown_the_others(columns, deviation):
    points, true = blobs(10, 100, 16, 0.9)
    points = np.c_[points, np.random.default_rng(1).normal(0, deviation, (1000, columns))]
    given = flipped(true, 0.2)
    assert f1_score(given != true, judged(points, given).flagged) > 0.88


@pytest.mark.parametrize("deviation", [0.3, 0.8])
def test_many_classes_are_judged_without_a_table_of_them_all(deviation):
    points, true = blobs(600, 8, 32, deviation)
    given = flipped(true, 0.1)
    verdicts, wrong = judged(points, given), given != true
    assert len(verdicts.alternatives) < 100 and f1_score(wrong, verdicts.flagged) > 0.9
    assert float(verdicts.wrong.mean()) == pytest.approx(wrong.mean(), abs=0.015)
    assert (verdicts.suggested.numpy() == true)[wrong].mean() > 0.95
    confusions = verdicts.confusions(torch.tensor(given), torch.ones(len(given)))
    assert confusions.reindex(zip(given[wrong], true[wrong], strict=True), fill_value=0).mean() > 0.85


@pytest.mark.parametrize("scale", [0, 1], ids=["constant", "random"])
def test_features_that_tell_nothing_flag_nothing(scale):
    random = np.random.default_rng(0)
    verdicts = judged(scale * random.normal(size=(300, 40)), random.integers(0, 4, 300))
    assert verdicts.unjudged.all() and not verdicts.flagged.any() and verdicts.wrong.isfinite().all()


@pytest.mark.parametrize(("count", "columns"), [(2, 1), (3, 2000), (9, 40)])
def test_the_smallest_sets_get_finite_scores(count, columns):
    verdicts = judged(np.random.default_rng(0).normal(size=(count, columns)), np.arange(count) % 2)
    assert ((verdicts.wrong >= 0) & (verdicts.wrong <= 0.5)).all()


def test_labels_that_do_not_teach_sway_no_other_verdict_and_have_their_own_noise():
    teaches, given = torch.arange(len(DIGITS)) % 3 > 0, flipped(DIGITS, 0.3)
    clean, scrambled = (
        judged(PIXELS, np.where(teaches, given, rest), teaches=teaches) for rest in (DIGITS, DIGITS[::-1])
    )
    assert torch.equal(clean.wrong[teaches], scrambled.wrong[teaches])
    assert clean.wrong[~teaches].mean() < 0.02 < 0.8 < scrambled.wrong[~teaches].mean()


def test_checked_labels_are_right_and_the_rest_keep_their_estimate():
    given = flipped(DIGITS, 0.3)
    first = judged(PIXELS, given).wrong
    is_checked = first >= first.quantile(0.75)
    labels = torch.tensor(np.where(is_checked, DIGITS, given))
    second = judged(PIXELS, given, labels=labels, is_checked=is_checked)
    assert not second.wrong[is_checked].any()
    assert torch.equal(second.suggested[is_checked], labels[is_checked])
    assert float(second.wrong.sum()) == pytest.approx((given != DIGITS)[~is_checked].sum(), rel=0.2)


def test_the_ridge_s_scores_are_those_of_a_fit_without_the_image(monkeypatch):
    space, labels = Space.of(torch.tensor(PIXELS[:60]).float()), torch.tensor(DIGITS[:60])
    monkeypatch.setattr(opinions, "_BETAS", [0.5])
    scores, _ = opinions.ridge_opinion(space, Labelling.unchecked(labels, 10))
    targets = np.eye(10)[labels] - np.eye(10)[labels].mean(0)
    for row in (0, 31):
        model = Ridge(0.5 * float(space.energies.mean()), fit_intercept=False)
        model.fit(np.delete(space.points.numpy(), row, 0), np.delete(targets, row, 0))
        np.testing.assert_allclose(
            scores(torch.tensor([row]))[:, 0], model.predict(space.points[[row]])[0], atol=1e-3
        )


def test_without_noise_the_logistic_scores_are_scikit_learn_s_cross_validated_ones():
    space, labels = Space.of(torch.tensor(PIXELS[:300]).float()), torch.tensor(DIGITS[:300])
    logits = opinions.logistic_opinion(space, Labelling.unchecked(labels, 10), torch.eye(10), 3.0)
    held = Labelling.unchecked(labels, 10).folds(10) == 4
    model = LogisticRegression(C=3.0, tol=1e-6).fit(space.points[~held], labels[~held])
    np.testing.assert_allclose(logits.softmax(0).T[held], model.predict_proba(space.points[held]), atol=0.01)


def test_the_noise_model_s_gradient_is_the_slope_of_its_cost():
    generator = torch.Generator().manual_seed(0)
    given = torch.tensor([0] * 30 + [1] * 8 + [2] * 12)
    scores = torch.randn(3, 3, 50, generator=generator)
    fit = noise_model._Fit(scores[:2], given, 0, scores[2], None)
    values = fit.start + torch.randn(len(fit.start), generator=generator) / 3
    slopes = [
        (fit.cost_and_gradient(values + step)[0] - fit.cost_and_gradient(values - step)[0]) / 0.02
        for step in 0.01 * torch.eye(len(values))
    ]
    np.testing.assert_allclose(fit.cost_and_gradient(values)[1], slopes, atol=0.01)


@pytest.mark.parametrize(("exact_up_to", "least_found"), [(900, 0.999), (100, 0.9)])
def test_neighbours_are_scikit_learn_s(monkeypatch, exact_up_to, least_found):
    monkeypatch.setattr("trainables.inspection.space._EXACT_UP_TO", exact_up_to)
    monkeypatch.setattr("trainables.inspection.space._CELL", 20)
    points = Space.of(torch.tensor(PIXELS).float()).points
    found = nearest(points, 5)
    distances, _ = NearestNeighbors(n_neighbors=5).fit(points).kneighbors()
    assert np.isclose(found.distances, distances, atol=1e-3).mean() >= least_found
    torch.testing.assert_close(
        found.distances, (points[:, None] - points[found.rows]).norm(dim=2), atol=1e-3, rtol=0
    )


def test_identical_points_do_not_make_the_search_quadratic(monkeypatch):
    monkeypatch.setattr("trainables.inspection.space._MOST_OFFERS", 200)
    points = torch.cat([torch.zeros(4500, 3), torch.randn(40, 3, generator=torch.Generator().manual_seed(0))])
    groups = _cells(points, 8)
    assert torch.equal(torch.cat([members for members, _ in groups]).sort()[0], torch.arange(len(points)))
    assert all(8 < len(bank) == len(bank.unique()) <= 200 for _, bank in groups)


def test_errors_that_gather_on_doubtful_images_are_counted(monkeypatch):
    """The labeller errs on clear points too, but more often the closer another class is."""
    random, true = np.random.default_rng(0), np.arange(6000) % 4
    points = 3.6 * np.eye(4)[true] + random.normal(size=(6000, 4))
    given = (1.2 * np.eye(4)[true] + 0.45 * points + random.gumbel(size=points.shape)).argmax(1)
    missed = [(given != true).mean() - float(judged(points, given).wrong.mean())]
    monkeypatch.setattr(noise_model, "_LARGEST_PULL", 0)
    missed.append((given != true).mean() - float(judged(points, given).wrong.mean()))
    assert abs(missed[0]) < 0.03 < missed[1]


def test_the_errors_of_weak_features_are_not_taken_for_wrong_labels():
    random, true = np.random.default_rng(0), np.arange(1500) % 5
    points = 0.25 * random.normal(size=(5, 40))[true] + random.standard_t(4, (1500, 40))
    verdicts = judged(points, true)
    assert verdicts.is_rough and (verdicts.predicted.numpy() != true).mean() > 0.3
    assert verdicts.flagged.float().mean() < 0.05
