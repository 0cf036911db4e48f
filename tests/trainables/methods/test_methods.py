"""The robust methods against values worked out by hand, through their own epochs where those allow it."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import MemoryJournal, P, Q, T, Y, on_logits, tiny_config, tiny_loop, total, worked

from trainables import Batch, Epoch, Phase
from trainables.methods import d2l, dividemix, incv, mentornet, promix
from trainables.methods.crust import central_points, greedy_medoids
from trainables.methods.f_correction import estimate_transitions
from trainables.methods.kit import sample_losses, sharpen
from trainables.methods.l_dmi import dmi_loss
from trainables.methods.sop import sop_terms
from trainables.methods.t_revision import importance

BATCH = Batch(P.log(), Y, torch.arange(4))


class Says(torch.nn.Module):
    def __init__(self, p):
        super().__init__()
        self.logits = p.log().requires_grad_()

    def forward(self, images):
        return self.logits


class OneBatch(Epoch):
    def batches(self, *arguments, **keywords):
        yield BATCH


def epoch_of(method, index=50, phase="train"):
    return OneBatch(Phase(phase, 100), index, method.setup, np.random.default_rng(0))


def step(method, **when):
    return next(method.epoch(epoch_of(method, **when)))


def test_gce():
    assert total(step(on_logits("gce"))) == worked(0.545384)


def test_truncated_gce_holds_the_samples_last_seen_below_k():
    gce = on_logits("gce", k=0.5, warmup=0)
    gce.network = Says(P)
    assert total(step(gce, index=0)) == worked(0.460868)
    assert gce.trusted()[[0, 1, 3]].tolist() == [True, True, False]


def test_forward_correction():
    method = on_logits("f_correction")
    method.transitions.copy_(T)
    assert total(step(method, phase="corrected")) == worked(0.780256)


@pytest.mark.parametrize("percentile", [50, 90, 97, 100])
def test_the_transition_estimate_matches_a_naive_version(percentile):
    p = torch.randn(201, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64).softmax(1)
    for label, row in enumerate(estimate_transitions(p, percentile)):
        limit = math.inf if percentile == 100 else np.percentile(p[:, label], percentile)
        anchor = max((sample for sample in p if sample[label] < limit), key=lambda sample: sample[label])
        torch.testing.assert_close(row, anchor)


def test_decoupling_learns_only_where_the_networks_disagree():
    method = on_logits("decoupling")
    method.network, method.peer = Says(P), Says(Q)
    terms = step(method)
    assert [terms["first"].item(), terms["second"].item()] == [worked(0.948560), worked(1.060132)]
    terms["first"].backward()
    assert method.network.logits.grad.any(1).tolist() == [False, True, False, True]


def test_co_teaching_trains_each_network_on_the_other_s_choice():
    method = on_logits("co_teaching", forget_rate=0.5)
    method.peer = Says(Q)
    terms = step(method)
    assert [terms["first"].item(), terms["second"].item()] == [worked(1.039721), worked(1.151293)]
    assert method.trusted().tolist() == [False, False, True, True]
    assert step(method, index=0)["first"].item() == worked(0.736736)


@pytest.mark.parametrize(("progress", "expected"), [(0.5, 0.216875), (0.95, 0.448085)])
def test_mentornet_s_curriculum(progress, expected):
    losses = sample_losses(P.log(), Y)
    assert (mentornet.curriculum(losses - 0.6, progress) * losses).mean().item() == worked(expected)


def test_mentornet_s_threshold_follows_the_seventieth_percentile():
    method, losses = on_logits("mentornet"), -np.log([0.7, 0.6, 0.5, 0.25])
    for share in (0.5, 0.75):
        step(method)
        assert method.threshold.item() == worked(share * np.percentile(losses, 70))


def test_d2l():
    assert d2l.local_dimension(torch.tensor([1.0, 2, 4])).item() == worked(1.442695)
    alpha = d2l.label_weight(0.5, 12, 10)
    assert alpha == worked(0.548812)
    assert d2l.adaptive_loss(P[3:].log(), Y[3:], alpha).item() == worked(1.073554)


def test_d2l_rolls_back_at_the_turn_and_then_trusts_labels_less():
    loop = tiny_loop(method={"name": "d2l", "warmup": 0, "window": 2}, epochs=5)
    lids = iter([10.0, 11, 10, 12, 12])
    loop.method._measure = lambda epoch: next(lids)
    curves = loop.run(MemoryJournal()).curves
    assert [row["method/alpha"] for row in curves] == [1, 1, 1, 1, worked(math.exp(-0.8 * 1.2))]
    assert curves[3]["fit/correct_labels"] == curves[2]["fit/correct_labels"]


def test_incv_s_noise_estimates():
    assert incv.noise_from_agreement(5 / 18, 9) == worked(0.5)
    assert incv.noise_among_selected(0.5, 9) == worked(0.1)


def test_t_revision_detaches_its_weights_until_it_revises():
    assert importance(P.log(), Y, T).tolist() == worked([1.206897, 1.132075, 1.219512, 0.714286])
    method = on_logits("t_revision")
    method.network = Says(P)
    method.transitions.copy_(T)
    for phase, revises in {"reweight": False, "revise": True}.items():
        [loss] = step(method, phase=phase).values()
        assert loss.item() == worked(0.711069)
        loss.backward()
        assert (method.correction.grad is not None) == revises


def test_l_dmi():
    assert total(step(on_logits("l_dmi", offset=1e-3), phase="dmi")) == worked(1.924149)
    # The paper has no offset, and divides the 3x3 matrix by the batch's 4.
    assert dmi_loss(P.log(), Y).item() + 3 * math.log(4) == worked(6.089905)


def test_l_dmi_still_learns_when_a_class_is_absent():
    logits = P[:2].log().requires_grad_()
    loss = dmi_loss(logits, Y[:2], offset=1e-3)
    loss.backward()
    assert loss.item() == worked(-math.log(0.7 * 0.6 - 0.2 * 0.1 + 0.001))
    assert logits.grad.abs().max() > 0.1


def test_crust_s_medoids_are_the_true_greedy_ones():
    points = torch.tensor([0.0, 1, 3, 7, 8, 9, 20])
    medoids, owners = greedy_medoids(points[:, None], 2)
    assert points[medoids].tolist() == [7, 1]
    assert np.bincount(owners)[medoids].tolist() == [4, 3]
    assert points[central_points(points[:, None], 2)].tolist() == [7, 8]


def test_crust_by_default_drops_the_outlying_gradients_that_greedy_medoids_keep():
    gradients = torch.tensor([0, 0.01, 0.02, 0.03, 0.04, 0.05, 3, 5, 8, 12], dtype=torch.float64)[:, None]
    config = tiny_config(method="crust").method
    assert (config.select, config.group_by) == ("central", "given")
    assert sorted(central_points(gradients, 5).tolist()) == [1, 2, 3, 4, 5]
    medoids, owners = greedy_medoids(gradients, 5)
    assert sorted(medoids)[1:] == [6, 7, 8, 9]
    assert np.bincount(owners)[sorted(medoids)].tolist() == [6, 1, 1, 1, 1]


def test_crust_s_central_points_are_mostly_labelled_rightly():
    method = {"name": "crust", "warmup": 0.5}
    loop = tiny_loop(method=method, epochs=6, **{"network.width": 1, "data.limit": 600, "optim.lr": 0.02})
    precision = [row["selection/precision"] for row in loop.run(MemoryJournal()).curves]
    assert precision[0] < 70 < 90 < precision[-1]  # 64% of all labels are right


@given(st.integers(0, 2**31), st.integers(1, 30), st.floats(0, 1))
def test_each_medoid_lowers_the_cost_as_far_as_any_point_could(seed, count, ratio):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    medoids, owners = greedy_medoids(torch.from_numpy(points), max(1, int(ratio * count)))
    assert len(set(medoids)) == max(1, int(ratio * count))
    for chosen, medoid in enumerate(medoids):
        costs = [distances[:, [*medoids[:chosen], point]].min(1).sum() for point in range(count)]
        assert costs[medoid] == pytest.approx(min(costs), abs=1e-6)
    np.testing.assert_array_equal(owners, medoids[distances[:, medoids].argmin(1)])


def test_xue_s_crust_relabels_at_most_half_and_the_original_none():
    for variant, (least, most) in {"xue": (1, 60), "original": (0, 0)}.items():
        loop = tiny_loop(method={"name": "crust", "variant": variant, "select": "greedy"})
        loop.run(MemoryJournal())
        assert least <= (loop.method.labels != loop.method.setup.train.labels).sum() <= most
        assert loop.method.weights.sum() == 120


def test_dividemix():
    refined = dividemix.refine(Y[3:], torch.tensor([0.8], dtype=torch.float64), (P[3:] + Q[3:]) / 2)
    assert refined[0].tolist() == worked([0.08, 0.885, 0.035])
    assert sharpen(refined, 0.5)[0].tolist() == worked([0.008093, 0.990358, 0.001549])
    assert dividemix.prior_penalty(P.log()).item() == worked(0.005905)
    assert dividemix.unlabelled_loss(P.log(), Q).item() == worked(0.058750)


def test_sop():
    terms, _ = sop_terms(P[3:].log(), Y[3:], torch.tensor([[0.5]]), torch.full([1, 3], 0.4, dtype=P.dtype))
    assert [terms["ce"].item(), terms["mse"].item()] == [worked(0.620576), worked(1.293700)]
    assert total(terms) == worked(1.914276)


def test_promix_debiases_losses_and_pseudo_labels_in_opposite_directions():
    prior = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64)
    assert sample_losses(promix.adjusted(P[:1].log(), prior, 0.8), Y[:1]).item() == worked(0.229924)
    assert promix.adjusted(P[0].log(), prior, -0.8).softmax(0).tolist() == worked(
        [0.578944, 0.248913, 0.172143]
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1), st.integers(1, 5))
def test_promix_keeps_the_smallest_losses_of_each_class(samples, count):
    labels, losses = torch.tensor(samples).T.contiguous()
    ranked = sorted(range(len(samples)), key=lambda row: samples[row][1])
    expected = {row for label in range(4) for row in [r for r in ranked if labels[r] == label][:count]}
    assert set(promix.smallest_per_class(losses, labels, count).nonzero()[:, 0].tolist()) == expected


@pytest.mark.parametrize(
    ("method", "fallback"),
    [
        ({"name": "dividemix", "threshold": 1}, "nothing_selected"),
        ({"name": "gce", "k": 1}, "nothing_selected"),
        ({"name": "co_teaching", "forget_rate": 1}, "nothing_selected"),
        ({"name": "rrl", "eta0": 1, "eta1": 1, "start_steps": 0}, "empty_class"),
    ],
)
def test_a_degenerate_selection_is_logged(method, fallback):
    outcome = tiny_loop(method=method, epochs=3).run(MemoryJournal())
    assert outcome.status == "done"
    assert any(f"fallback/{fallback}" in row for row in outcome.curves)
