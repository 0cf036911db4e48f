import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import VIEW_A, VIEW_B, MemoryJournal, P, Y, tiny_loop, worked

from trainables import Epoch, Mixed, Phase, info_nce
from trainables.methods import kit
from trainables.methods.kit import neighbour_vote
from trainables.methods.rrl import Autoencoder, keep_agreeing_labels, prototypes_of


def test_only_weak_views_anchor_the_consistency_loss():
    assert info_nce(VIEW_A, VIEW_B, 0.3, both_ways=False).item() == worked(0.193266)
    assert info_nce(VIEW_A, VIEW_B, 0.3).item() == worked(0.269285)


def test_the_prototype_loss():
    assert Mixed(None, Y[:1], Y[1:2], 0.7).losses(VIEW_B[:1] @ VIEW_A.T / 0.3).item() == worked(0.614370)


def test_the_autoencoder():
    autoencoder = Autoencoder(2, 1)
    weights = {
        "encode.weight": [[1, 1]],
        "decode.weight": [[0.5], [-1]],
        "encode.bias": [0],
        "decode.bias": [0, 0],
    }
    autoencoder.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    assert autoencoder.reconstruction_loss(torch.tensor([[1.0, 2]])).item() == worked(2.125)
    assert sum(parameter.numel() for parameter in Autoencoder(512, 50).parameters()) == 51_762


def test_labels_are_smoothed_by_neighbours_and_then_thresholded():
    query, bank = torch.ones(1, 1, dtype=P.dtype), torch.tensor([[0.9], [0.6], [0.1]], dtype=P.dtype)
    assert neighbour_vote(query, bank, torch.eye(3).double(), 2, 0.3)[0].tolist() == worked(
        [0.731059, 0.268941, 0]
    )
    labels = torch.tensor([[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]], dtype=P.dtype)
    q = (P[:1] + neighbour_vote(query, bank, labels, 2, 0.3)) / 2
    assert q[0].tolist() == worked([0.715529, 0.167235, 0.117235])
    assert keep_agreeing_labels(q, Y[1:2], 0.1).tolist() == [[0, 1, 0]]
    assert keep_agreeing_labels(q, Y[1:2], 0.4).max() < 0.9


def test_an_empty_class_keeps_its_prototype():
    old = torch.tensor([[0.0, 1], [1, 0]], dtype=P.dtype)
    new = prototypes_of(VIEW_A, torch.tensor([1, 1]), old)
    assert new.flatten().tolist() == worked([0, 1, 0.5**0.5, 0.5**0.5])


def naive_votes(z, q, k):
    votes = []
    for i in range(len(z)):
        nearest = sorted((j for j in range(len(z)) if j != i), key=lambda j: -(z[i] @ z[j]))[:k]
        votes.append((z[nearest] @ z[i] / 0.3).softmax(0) @ q[nearest])
    return torch.stack(votes)


def test_the_neighbour_search_is_the_same_in_small_chunks(monkeypatch):
    torch.manual_seed(0)
    z, q = F.normalize(torch.randn(40, 5)), torch.rand(40, 3)
    monkeypatch.setattr(kit, "_CHUNK_ENTRIES", 7 * 40)
    searched, topk = [], torch.Tensor.topk
    monkeypatch.setattr(torch.Tensor, "topk", lambda s, *a, **k: searched.append(len(s)) or topk(s, *a, **k))
    torch.testing.assert_close(neighbour_vote(None, z, q, 6, 0.3), naive_votes(z, q, 6))
    assert searched == [7] * 5 + [5]


@pytest.mark.parametrize("networks", [1, 2])
def test_cleaning_averages_each_network_s_smoothed_labels(networks):
    settings = {"name": "rrl", "networks": networks, "start_steps": 20, "k": 5, "eta0": 0.2, "eta1": 0.5}
    loop, journal = tiny_loop(method=settings, data={"limit": 80}), MemoryJournal()
    loop.run(journal, until=1)
    rrl, train = loop.method, loop.method.setup.train
    old = rrl.soft_labels.clone()
    loop.run(journal, until=2)
    smoothed = [
        (train.map(network).softmax(1) + naive_votes(learner.autoencoder(train.map(network.encoder)), old, 5))
        / 2
        for network, learner in zip([rrl.network, rrl.peer], rrl.learners, strict=False)
    ]
    q = sum(smoothed) / networks
    agrees = q[range(len(q)), train.labels] > 0.2
    q[agrees] = torch.eye(10)[train.labels[agrees]]
    assert 0 < agrees.sum() < len(q)
    torch.testing.assert_close(rrl.soft_labels, q)
    assert torch.equal(rrl.supervised, q.amax(1) > 0.5)


@pytest.mark.parametrize(
    ("off", "terms", "images"),
    [
        ([], {"ce", "recon", "cc", "pc_mix"}, 4 * 32),
        (["w_pc"], {"ce", "recon", "cc"}, 2 * 32),
        (["w_cc"], {"ce", "recon", "pc_mix"}, 4 * 32),
        (["w_cc", "w_recon"], {"ce", "pc_mix"}, 3 * 32),
        (["w_cc", "w_recon", "w_pc"], {"ce"}, 32),
    ],
)
def test_a_weight_of_zero_skips_its_forward_pass(off, terms, images):
    rrl, seen = tiny_loop(method={"name": "rrl", **dict.fromkeys(off, 0)}).method, []
    rrl.network.encoder.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    assert set(next(rrl.epoch(Epoch(Phase("train", 4), 1, rrl.setup, np.random.default_rng(0))))) == terms
    assert sum(seen) == images


@pytest.mark.parametrize(("w_pc", "weights"), [(5, [3, 5, 5]), (0.5, [0.5] * 3), (0, [0] * 3)])
def test_the_ramp_ends_at_the_prototypical_loss_s_weight(w_pc, weights):
    rrl = tiny_loop(method={"name": "rrl", "w_pc": w_pc, "ramp": 0.5}).method
    rrl._step = lambda *arguments: arguments[-1]
    epochs = (Epoch(Phase("train", 4), index, rrl.setup, np.random.default_rng(0)) for index in (1, 2, 3))
    assert [next(rrl.epoch(epoch)) for epoch in epochs] == weights
