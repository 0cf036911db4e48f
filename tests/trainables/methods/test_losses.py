"""Each loss against values worked out by hand."""

import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from support import VIEW_A, VIEW_B, MemoryJournal, P, Y, on_logits, tiny_loop, total, worked

from trainables import Mixed, info_nce
from trainables.data.split import Batch
from trainables.measures.truth import knn_classify
from trainables.methods.probe import ridge_weights
from trainables.objectives.contrastive import spectral_loss

BATCH = Batch(P.log(), Y, torch.arange(4))


def test_cross_entropy():
    assert total(on_logits("ce").loss(BATCH)) == worked(0.736736)


def test_mixup():
    assert Mixed(None, Y[:1], Y[1:2], 0.7).losses(P[:1].log()).item() == worked(0.732504)


def test_elr_updates_its_targets_before_the_loss():
    elr = on_logits("elr")
    assert [total(elr.loss(BATCH)) for _ in range(2)] == [worked(0.312519), worked(-0.026150)]


def test_elr_is_finite_on_saturated_half_precision_logits():
    elr = on_logits("elr", beta=0).float()
    logits = torch.tensor([[30.0, 0, 0]], dtype=torch.bfloat16, requires_grad=True)
    loss = sum(elr.loss(Batch(logits, Y[:1], Y[:1])).values())
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_info_nce():
    assert info_nce(VIEW_A, VIEW_B, 0.5).item() == worked(0.455004)


def test_info_nce_matches_a_naive_version():
    views = torch.randn(10, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    def pull(i, j):
        return (torch.cosine_similarity(views[i], views[j], 0) / 0.3).exp()

    losses = [
        -(pull(i, (i + 5) % 10) / sum(pull(i, j) for j in range(10) if j != i)).log() for i in range(10)
    ]
    assert info_nce(views[:5], views[5:], 0.3).item() == pytest.approx(sum(losses).item() / 10)


def test_the_spectral_loss_shrinks_only_long_vectors():
    assert spectral_loss(VIEW_A, VIEW_B, 1).item() == worked(-1.5408)
    assert spectral_loss(3 * VIEW_A, VIEW_B, 1).item() == worked(-1.5408)
    assert spectral_loss(VIEW_A / 2, VIEW_B, 1).item() == worked(-0.88 + (0.14**2 + 0.3**2) / 2)


def test_ridge_weights():
    weights = ridge_weights(torch.tensor([[1.0, 0], [1, 1], [0, 2]]), torch.eye(2)[[0, 0, 1]], 1)
    torch.testing.assert_close(weights, torch.tensor([[11, -2], [1, 6]], dtype=torch.float64) / 17)


def test_the_probe_is_scikit_learn_s_ridge_on_the_encoder_s_features():
    loop = tiny_loop(method={"name": "probe", "beta": 0.3})
    loop.run(MemoryJournal())
    network, train = loop.method.network, loop.method.setup.train
    peer = Ridge(0.3, fit_intercept=False).fit(
        train.map(network.encoder).double(), torch.eye(10)[train.labels]
    )
    torch.testing.assert_close(network.classifier.weight, torch.tensor(peer.coef_).float())


def test_the_knn_monitor_matches_scikit_learn():
    torch.manual_seed(0)
    bank, labels, queries = torch.randn(200, 8), torch.randint(4, (200,)), torch.randn(50, 8)
    peer = KNeighborsClassifier(
        20, metric="cosine", weights=lambda distance: 2.718281828 ** (-distance / 0.1)
    )
    assert knn_classify(queries, bank, labels).tolist() == peer.fit(bank, labels).predict(queries).tolist()
