"""JoCoR, SSR, DISC, ELR+ and the robust losses, against hand calculations and naive versions."""

import copy
import math
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from golden_curves import in_float64
from scipy.stats import entropy
from sklearn.neighbors import NearestNeighbors
from support import MemoryJournal, P, Q, Y, on_logits, tiny_loop, total, worked

from trainables import Batch, Epoch, Phase
from trainables.methods import disc, elr_plus, ssr

BATCH = Batch(P.log(), Y, torch.arange(4))
ROWS = [(row, row[label]) for row, label in zip(P.tolist(), Y, strict=True)]
CE = 0.736736
RCE = 9.210340 * (0.3 + 0.4 + 0.5 + 0.75) / 4
NCE = np.mean([math.log(own) / math.log(math.prod(row)) for row, own in ROWS])
NNCE = np.mean([1 - math.log(own / 1e-7) / math.log(math.prod(row) / 1e-21) for row, own in ROWS])


def epoch_of(method, index=0):
    return Epoch(Phase("train", method.setup.epochs), index, method.setup, np.random.default_rng(0))


def test_the_robust_losses():
    assert total(on_logits("sce").loss(BATCH)) == worked(0.1 * CE + RCE)
    assert total(on_logits("nce_rce", alpha=2, beta=0.5).loss(BATCH)) == worked(2 * NCE + 0.5 * RCE)
    anl = on_logits("anl", alpha=2, beta=3, delta=0.1)
    anl.weight = torch.nn.Parameter(torch.tensor([1.5, -2.0]))
    anl.frozen = torch.nn.Parameter(torch.ones(1), requires_grad=False)
    assert total(anl.loss(BATCH)) == worked(2 * NCE + 3 * NNCE + 0.35)


@pytest.mark.parametrize(("name", "constant"), [("nce_rce", 1 + 2 * 9.210340), ("anl", 5 * 1 + 5 * 2)])
def test_a_symmetric_loss_sums_to_a_constant_over_the_labels_even_when_saturated(name, constant):
    logits = torch.randn(20, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    logits = (logits * torch.logspace(-1, 3, 20)[:, None]).requires_grad_()
    losses = [on_logits(name).loss(Batch(logits, torch.full([20], label), Y)) for label in range(3)]
    assert sum(map(total, losses)) == worked(constant)
    assert torch.autograd.grad(sum(losses[0].values()), logits)[0].isfinite().all()


def test_jocor_trains_both_networks_on_the_smallest_joint_losses():
    joint = [
        0.4 * -math.log(p[label] * q[label]) + 0.6 * (entropy(p, q) + entropy(q, p))
        for p, q, label in zip(P.numpy(), Q.numpy(), Y, strict=True)
    ]
    first, second = P.log().requires_grad_(), Q.log().requires_grad_()
    terms, chosen = on_logits("jocor", lam=0.6)._small_losses(first, second, Y, 2)
    assert chosen.tolist() == np.argsort(joint)[:2].tolist() == [0, 2]
    assert total(terms) == worked(np.mean(sorted(joint)[:2]))
    for gradient in torch.autograd.grad(sum(terms.values()), [first, second]):
        assert gradient.any(1).tolist() == [True, False, True, False]


def test_ssr_s_vote_counts_neighbours_and_divides_by_the_classes_sizes():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(60, 4)), random.choice(3, 60, p=[0.6, 0.3, 0.1])
    neighbours = NearestNeighbors(n_neighbors=7, metric="cosine").fit(features).kneighbors(features)[1]
    votes = np.array([np.bincount(labels[rows], minlength=3) for rows in neighbours]) / np.bincount(labels)
    ours = ssr.support(
        torch.from_numpy(features), torch.from_numpy(labels), 4, 7
    )  # the fourth class is empty
    expected = votes[np.arange(60), labels] / votes.max(1)
    assert ours.tolist() == worked(expected.tolist())
    assert (ours >= 1).tolist() == (expected >= 1).tolist()


def test_ssr_oversamples_to_equal_classes():
    labels = np.array([0, 5, 0, 0, 2, 0, 2, 0, 0])
    drawn = Counter(ssr.oversampled(labels, 18, np.random.default_rng(0)).tolist())
    assert [drawn[row] for row in range(9)] == [1, 6, 1, 1, 3, 1, 3, 1, 1]


def test_ssr_relabels_above_its_threshold_and_trusts_only_given_labels():
    method = tiny_loop(method={"name": "ssr", "relabel": 0.6, "select": 0}).method.eval()
    train, classifier = method.setup.train, method.network.classifier
    with torch.no_grad():
        classifier.weight.zero_()
        for confidence, expected in [(0.59, train.labels), (0.61, torch.full_like(train.labels, 3))]:
            classifier.bias.fill_(math.log((1 - confidence) / 9))[3] = math.log(confidence)
            assert torch.equal(method._relabel_and_select(epoch_of(method))[0], expected)
            assert torch.equal(method.trusted(), train.labels == expected)


def test_ssr_plus_pulls_the_strong_view_towards_the_weak_one():
    method = tiny_loop(method={"name": "ssr", "w_consistency": 1}).method.eval()
    weak, strong = (torch.rand(4, 1, 8, 8, requires_grad=True) for _ in range(2))
    z, other = (method.projector(method.network.encoder(view)) for view in (weak, strong))
    loss = method.consistency(weak, strong)
    assert loss.item() == worked(-(F.normalize(method.predictor(other)) * F.normalize(z)).sum().item() / 4)
    loss.backward()
    assert weak.grad is None and strong.grad.any()


def test_disc_s_sets_and_thresholds_by_hand():
    method = on_logits("disc", momentum=0.8, margin=0.05)
    method.p.copy_(torch.stack([P, Q]))
    # p_y is (0.7, 0.6, 0.5, 0.25) in one view and (0.5, 0.2, 0.8, 0.6) in the other.
    method.thresholds.copy_(torch.tensor([[0.6, 0.5, 0.6, 0.3], [0.4, 0.5, 0.9, 0.7]]))
    method._update_sets()
    assert method.chosen.int().tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    assert method.thresholds.flatten().tolist() == worked([0.62, 0.52, 0.58, 0.34, 0.42, 0.5, 0.88, 0.68])

    # The mean prediction of the third sample is (0.15, 0.2, 0.65), and its label is now 0.
    for threshold, label in [(0.14, 2), (0.16, 0)]:
        thresholds = torch.tensor([[0.2], [0.1]]) + threshold - 0.14 + 0.001
        sets = disc.divide(torch.stack([P, Q])[:, 2:3], thresholds, Y[:1], margin=0.49)
        assert (sets.corrected.item(), sets.labels.item()) == (label == 2, label)


def test_disc_s_loss_equals_one_on_the_sets_alone(monkeypatch):
    monkeypatch.setattr(Epoch, "beta", lambda self, alpha: 1.0)
    with in_float64():
        method = tiny_loop(method={"name": "disc", "strong_operations": 0, "w_hard": 0.2}).method.eval()
        method.chosen.copy_(torch.arange(len(method.labels)) % 4 == torch.arange(3)[:, None])
        method.labels[2::4] = 7
        images, labels, rows = next(epoch_of(method, 3).batches())
        terms, logits = next(method.epoch(epoch_of(method, 3))), method.network(images)
    clean, hard, used = rows % 4 == 0, rows % 4 == 1, rows % 4 < 3
    gce = (1 - logits.softmax(1)[hard, labels[hard]] ** 0.7) / 0.7
    assert {name: term.item() for name, term in terms.items()} == {
        "ce": worked(2 * F.cross_entropy(logits[clean], labels[clean]).item() * clean.sum().item() / 32),
        "gce": worked(0.2 * 2 * gce.sum().item() / 32),
        "mixup": worked(2 * F.cross_entropy(logits[used], method.labels[rows][used]).item()),
    }


def test_elr_plus_by_hand():
    labels = torch.tensor([[0.75, 0.25, 0]], dtype=torch.float64)
    targets, regulariser = Q[:1], math.log(1 - (0.35 + 0.06 + 0.02))
    plain = on_logits("elr_plus").terms(P[:1].log(), labels, targets, 0.0)
    assert total(plain) == worked(-0.75 * math.log(0.7) - 0.25 * math.log(0.2) + 3 * regulariser)
    refined = on_logits("elr_plus", refine_labels=True, lam_ramp=0.4).terms(P[:1].log(), labels, targets, 0.2)
    assert total(refined) == worked(-(5 * math.log(0.7) + math.log(0.2)) / 6 + 3 * 0.286505 * regulariser)
    assert elr_plus.ramp_up(0, 0) == elr_plus.ramp_up(0.5, 0.4) == 1


def test_elr_plus_takes_each_network_s_targets_from_the_other_s_average():
    settings = {"name": "elr_plus", "beta": 0.7, "average": 0.9, "average_ramp": 0}
    with in_float64():
        loop = tiny_loop(method=settings, epochs=1, batch_size=120)
        method, images = loop.method, loop.method.setup.train.images(torch.arange(120))
        first, second = copy.deepcopy(method.network), copy.deepcopy(method.peer)
        loop.run(MemoryJournal())
    with torch.no_grad():
        for average, trained in zip(first.parameters(), method.network.parameters(), strict=True):
            average.copy_(0.9 * average + 0.1 * trained)
        expected = torch.stack([0.3 * network(images).softmax(1) for network in (second, first)])
    torch.testing.assert_close(method.targets, expected)
