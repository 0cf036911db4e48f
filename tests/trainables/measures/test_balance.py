"""Long tails, logit adjustment and class weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge as TheirRidge
from sklearn.utils.class_weight import compute_class_weight
from support import MemoryJournal, tiny_config, tiny_loop, tiny_study

from study import StudyError, plan_study
from study.config.resolve import resolve
from study.jobs.encoder import encoder_key
from trainables.balance import Balance
from trainables.data.examples import Side
from trainables.data.splitting import by_position, tail_sizes, thinned
from trainables.methods.registry import METHODS
from trainables.methods.ridge import Ridge
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning

LABELS = torch.tensor([0] * 8 + [1] * 3 + [2])
WEIGHTS = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=LABELS.numpy())).float()


def generalised(logits, labels):
    return (1 - logits.softmax(1).gather(1, labels[:, None])[:, 0] ** 0.7) / 0.7


def classifier(kind):
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 3)
    if kind:
        Balance(kind, LABELS, 3).attach(layer)
    return layer, torch.randn(12, 4)


def gradient(layer, loss):
    return torch.autograd.grad(loss, layer.weight)[0]


@pytest.mark.parametrize("losses", [torch.nn.CrossEntropyLoss(reduction="none"), generalised])
def test_weights_give_the_gradient_of_the_weighted_loss(losses):
    (weighted, x), (plain, _) = classifier("weights"), classifier(None)
    expected = gradient(plain, (losses(plain(x), LABELS) * WEIGHTS[LABELS]).mean())
    assert torch.allclose(gradient(weighted, losses(weighted(x), LABELS).mean()), expected, atol=1e-6)


def test_logit_adjustment_is_menon_s_loss_and_leaves_predictions_alone():
    (adjusted, x), (plain, _) = classifier("logit"), classifier(None)
    expected = F.cross_entropy(plain(x) + torch.tensor([8 / 12, 3 / 12, 1 / 12]).log(), LABELS)
    assert F.cross_entropy(adjusted(x), LABELS).item() == pytest.approx(expected.item())
    with torch.no_grad():
        assert torch.equal(adjusted.eval()(x), plain(x))
    assert adjusted.state_dict().keys() == plain.state_dict().keys()


@pytest.mark.parametrize("kind", ["logit", "weights"])
def test_a_balanced_step_compiles_into_one_graph(kind):
    layer, x = classifier(kind)

    def step():
        return F.cross_entropy(layer(x), LABELS)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert torch.allclose(gradient(layer, compiled()), gradient(layer, step()))


def test_weighted_ridge_and_its_left_out_rows_are_scikit_learn_s():
    x, y = torch.randn(12, 3, generator=torch.Generator().manual_seed(0)).double(), F.one_hot(LABELS).double()
    ridge, w = Ridge(lambda: [(x, y)], True, WEIGHTS), WEIGHTS[LABELS].numpy()
    theirs = TheirRidge(alpha=2).fit(x, y, w)
    weights, intercept = ridge.solve(2)
    assert np.allclose(weights.T, theirs.coef_, atol=1e-6) and np.allclose(intercept, theirs.intercept_)
    [residuals] = ridge.left_out_residuals(x, y, torch.tensor([2.0]).double())
    without_last = TheirRidge(alpha=2).fit(x[:-1], y[:-1], w[:-1])
    assert np.allclose(residuals[-1], y[-1].numpy() - without_last.predict(x[-1:])[0], atol=1e-6)


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    """Three classes that overlap, of 600, 60 and 12 training rows. The test classes are equal."""
    random, file = np.random.default_rng(0), tmp_path_factory.mktemp("balance") / "x.npz"
    y, y_test = np.repeat(range(3), [600, 60, 12]), np.arange(600) % 3
    x, x_test = (1.8 * np.eye(4)[each] + random.standard_normal((len(each), 4)) for each in (y, y_test))
    np.savez(file, x=x.astype("f4"), y=y, x_test=x_test.astype("f4"), y_test=y_test)
    return str(file)


def last_epoch(vectors, method, balance):
    settings = {"data": {"dataset": "arrays", "path": vectors, "validation": 0}, "method": {"name": method}}
    config = resolve(settings | {"balance": balance, "epochs": 3, "optim": {"lr": 0.05}}, Path())
    loop = finetuning(config, config.data.fetch_examples(), 0, torch.device("cpu")).loop
    return loop.run(MemoryJournal()).curves[-1]


@pytest.mark.parametrize("method", ["ce", "probe", "mixup"])
def test_both_kinds_bring_the_rare_classes_back(vectors, method):
    plain, *balanced = (last_epoch(vectors, method, kind) for kind in (None, "logit", "weights"))
    for row in balanced:
        assert row["test_worst_class"] > plain["test_worst_class"] + 20
        assert row["test_balanced"] > plain["test_balanced"] + 8


def test_a_method_that_bypasses_its_classifier_is_named_in_the_curves(vectors, tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\nfrom trainables import Method\n"
        "class Bypass(Method):\n"
        "    def loss(self, batch):\n"
        "        logits = self.network.encoder(batch.images) @ self.network.classifier.weight.T\n"
        "        return torch.nn.functional.cross_entropy(logits, batch.labels)\n"
        "class Replaced(Method):\n"
        "    def __init__(self, config, setup):\n"
        "        super().__init__(config, setup)\n"
        "        self.network.classifier = torch.nn.Linear(4, 3)\n"
        "    def loss(self, batch):\n"
        "        return torch.nn.functional.cross_entropy(self.network(batch.images), batch.labels)\n"
    )
    rows = [last_epoch(vectors, f"{tmp_path}/own.py:{name}", "logit") for name in ("Bypass", "Replaced")]
    assert ["fallback/balance_never_reached_the_loss" in row for row in rows] == [True, False]


@pytest.mark.parametrize("method", METHODS)
def test_class_weights_reach_every_method(method):
    brief = {"name": method} | ({"start_steps": 2} if method == "rrl" else {})
    outcome = tiny_loop(method=brief, balance="weights", epochs=1, **{"data.limit": 48}).run(MemoryJournal())
    assert outcome.status == "done" and "fallback/balance_never_reached_the_loss" not in outcome.curves[-1]


def test_the_tail_of_cifar_10_is_the_published_one():
    sizes = tail_sizes(np.full(10, 5000), np.arange(10), 100)
    assert sizes.tolist() == [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert tail_sizes(np.array([9, 7, 8]), np.arange(3), 1).tolist() == [7, 7, 7]


@pytest.mark.parametrize("by_content", [False, True])
def test_a_longer_tail_keeps_a_subset_and_every_test_image(by_content):
    random = np.random.default_rng(0)
    labels, sides = random.integers(5, size=3000), by_position(3000, (2400, 300, 300))
    digests = random.integers(2**63, size=3000).astype(np.uint64) if by_content else None
    short, long = (thinned(sides, labels, ratio, digests) for ratio in (5, 50))
    train, validation, test = (
        [set(np.flatnonzero(each == side)) for each in (long, short, sides)]
        for side in (Side.TRAIN, Side.VALIDATION, Side.TEST)
    )
    assert train[0] < train[1] < train[2] and test[0] == test[2]
    assert validation[0] < validation[2] and len(set(labels[long == Side.VALIDATION])) == 5
    sizes = np.bincount(labels[long == Side.TRAIN])
    assert sizes[0] == np.count_nonzero(labels[sides == Side.TRAIN] == 0) and sizes[-1] == sizes[0] // 50


def test_unequal_classes_keep_their_order():
    labels = np.repeat(range(3), [20, 400, 100])
    kept = thinned(by_position(520, (520, 0, 0)), labels, 100) == Side.TRAIN
    assert np.bincount(labels[kept]).tolist() == [4, 400, 40]


def test_an_encoder_under_a_long_tail_depends_on_the_labels():
    config = tiny_config(pretrain={}, **{"data.long_tail": 5})
    data = examples_for(config.data, config.noise)
    assert encoder_key(config, data) != encoder_key(config, replace(data, fingerprint="relabelled"))


def test_plan_warns_of_unequal_classes_and_refuses_what_cannot_be(tmp_path):
    def warnings(base, **table):
        return " ".join(plan_study(tiny_study(base, table=table), tmp_path).warnings)

    tail = {"data.long_tail": 20, "data.limit": None}
    assert "The training classes are unequal" in warnings(tail, measure="accuracy")
    assert "unequal" not in warnings(tail) + warnings({"data.limit": 40})
    with pytest.raises(StudyError, match="a ratio of 100 needs that many training images"):
        warnings({"data.long_tail": 100})
    with pytest.raises(StudyError, match=r"base\.balance: balanced_batches makes the classes equal"):
        warnings({"balance": "logit", "balanced_batches": 2})
