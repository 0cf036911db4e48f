"""The public parts of a method against naive versions and peer libraries, and the example that uses them."""

import ast
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale
from support import ROOT, MemoryJournal, cli, tiny_loop, tiny_study
from torch.fx.experimental.proxy_tensor import make_fx
from torchvision.transforms import v2

import trainables
from study import plan_study
from trainables import Epoch, Phase, Setup, Split, info_nce, mix, neighbours, split_by_loss
from trainables.augment.views import ViewConfig
from trainables.data.split import VectorSplit
from trainables.methods import kit

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # older releases of lightly ask a server at import

EXAMPLE = ROOT / "examples/prototypes.py"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def epoch_of(setup):
    return Epoch(Phase("train", 1), 0, setup, np.random.default_rng(0))


def views_of(train):
    """Returns all of a split's inputs, and two strong views of them, in a run without augmentation."""
    epoch = epoch_of(Setup(train, 2, 1, 8, ViewConfig(), None))
    inputs = train.images(torch.arange(len(train)))
    return inputs, epoch.strong_view(inputs), epoch.strong_view(inputs)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_strong_view_changes_images_as_far_as_torchvision_s_rand_augment(channels):
    image = torch.randint(30, 220, (1, 3, 3, channels), dtype=torch.uint8)
    pixels = image.repeat_interleave(4, 1).repeat_interleave(4, 2)
    rows = torch.zeros(600, dtype=torch.long)
    images, first, second = views_of(Split(pixels, rows, rows))
    assert first.shape == images.shape and 0 <= first.min() <= first.max() <= 1 + 1e-6
    assert (first != second).flatten(1).any(1).float().mean() > 0.9
    assert torch.equal(images[:1], pixels.permute(0, 3, 1, 2) / 255)  # the batch is left as it was
    peer = v2.RandAugment(interpolation=v2.InterpolationMode.BILINEAR)
    theirs = torch.stack([peer(pixels[0].permute(2, 0, 1)) for _ in rows]) / 255
    expected = (theirs - images).abs().mean().item()
    assert (first - images).abs().mean().item() == pytest.approx(expected, rel=0.1)


def test_a_strong_view_of_vectors_takes_some_values_from_their_own_column_of_other_rows():
    rows = torch.arange(500)
    vectors = rows[:, None, None] + 1000.0 * torch.arange(20)
    plain, first, second = views_of(VectorSplit(vectors, rows, rows))
    assert torch.equal(first // 1000, plain // 1000) and not torch.equal(first, second)
    assert (first != plain).float().mean().item() == pytest.approx(0.3, abs=0.02)


def test_a_strong_view_of_frozen_features_is_a_stored_view_of_its_own_row():
    rows = torch.arange(60)
    features = (10.0 * rows[:, None] + torch.arange(3))[..., None].expand(-1, -1, 4).contiguous()
    plain, first, second = views_of(VectorSplit(features, rows, rows))
    assert {tuple(row) for row in (first - plain).tolist()} == {(0,) * 4, (1,) * 4, (2,) * 4}
    assert not torch.equal(first, second)


@pytest.mark.parametrize("subset", [None, torch.tensor([7, 2, 30])])
def test_outputs_are_those_of_each_image_alone_and_leave_the_network_as_it_was(subset):
    method = tiny_loop(**{"data.limit": 48}).method.train()
    network, train = method.network, method.setup.train
    next(each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)).eval()
    modes = [each.training for each in network.modules()]
    features, logits = epoch_of(method.setup).outputs(network, subset)
    assert [each.training for each in network.modules()] == modes
    assert not (features.requires_grad or logits.requires_grad)
    images = train.images(torch.arange(len(train)) if subset is None else subset).split(1)
    network = method.setup.network(0).eval()  # with BatchNorm's first statistics, which must not have moved
    torch.testing.assert_close(features, torch.cat([network.encoder(each) for each in images]))
    torch.testing.assert_close(logits, torch.cat([network(each) for each in images]))


def test_a_projection_fits_the_encoder_and_is_lightly_s_head():
    from lightly.models.modules import BYOLProjectionHead

    method = tiny_loop(**{"data.limit": 48}).method
    features = method.network.encoder(method.setup.train.images(torch.arange(8)))
    ours, theirs = method.setup.projection(5), BYOLProjectionHead(features.shape[1], features.shape[1], 5)
    theirs.layers.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(features), theirs(features))
    [linear] = method.setup.projection(5, hidden=[])
    assert linear.weight.shape == (5, features.shape[1])


def test_the_split_by_loss_is_scikit_learn_s_mixture_at_any_scale():
    losses = torch.cat([0.5 + 0.2 * torch.randn(300), 2 + 0.6 * torch.randn(200)]).double()
    column = minmax_scale(losses.numpy())[:, None]
    peer = GaussianMixture(2, tol=1e-2, reg_covar=5e-4, random_state=0).fit(column)
    expected = peer.predict_proba(column)[:, peer.means_.argmin()]
    for scaled in (losses, 1e-4 * losses + 7, losses.clone().requires_grad_()):
        assert split_by_loss(scaled).tolist() == pytest.approx(expected, abs=1e-6)


def test_the_split_by_loss_takes_the_small_losses_for_clean_and_weighs_epochs_alike():
    losses = torch.cat([torch.linspace(0, 0.2, 30), torch.linspace(0.7, 1, 70)])
    expected = [True] * 30 + [False] * 70
    assert (split_by_loss(losses, 10) > 0.5).tolist() == expected
    assert (split_by_loss(torch.stack([losses] * 4 + [1000 * torch.rand(100)])) > 0.5).tolist() == expected


@pytest.mark.parametrize("losses", [[2.0], [2.0] * 5, [1, torch.nan, 3], [1, torch.inf, 3]])
def test_losses_that_tell_nothing_leave_every_example_clean(losses):
    assert split_by_loss(torch.tensor(losses)).tolist() == [1] * len(losses)


def test_info_nce_has_lightly_s_loss_and_gradient():
    from lightly.loss import NTXentLoss

    a, b = torch.randn(2, 9, 5, dtype=torch.float64)
    ours, theirs = info_nce(a.requires_grad_(), b, 0.2), NTXentLoss(0.2)(a, b)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, a), torch.autograd.grad(theirs, a))


@pytest.mark.parametrize("shape", [(), (2, 3)], ids=["vectors", "images"])
def test_mix_blends_each_input_and_its_target_with_one_partner(shape):
    """Input i is e_i, so a mixed one shows its partner and its weight."""
    inputs = torch.eye(12).view(12, 12, *[1] * len(shape)).expand(12, 12, *shape)
    labels, logits = torch.arange(12) % 5, torch.randn(12, 5)
    for targets in (labels, F.one_hot(labels).float()):
        mixed = mix(inputs, targets, 0.7)
        shares = mixed.images.view(12, 12, -1)[..., 0]
        partners = (shares - 0.7 * torch.eye(12)).argmax(1)
        assert sorted(partners.tolist()) == list(range(12)) != partners.tolist()
        torch.testing.assert_close(shares, 0.7 * torch.eye(12) + 0.3 * torch.eye(12)[partners])
        expected = shares @ F.one_hot(labels).float()
        torch.testing.assert_close(mixed.losses(logits), -(expected * logits.log_softmax(1)).sum(1))
    torch.testing.assert_close(mixed.blended_targets(), expected)


def test_a_graph_of_mix_never_indexes_by_randperm_itself():
    """Inductor rewrites that pattern, and fails at it on CUDA."""
    graph = make_fx(lambda images, labels: mix(images, labels, 0.7)[:3])(torch.rand(4, 3), torch.arange(4))
    [shuffle] = [node for node in graph.graph.nodes if "randperm" in str(node.target)]
    assert [user.target for user in shuffle.users] == [torch.ops.aten.remainder.Scalar]


def test_members_are_mixed_only_with_members():
    is_member = torch.tensor([False, True, False, True, True, False, False])
    rows = kit.shuffled_members(is_member).tolist()
    assert sorted(rows[:3]) == [1, 3, 4] and set(rows) == {1, 3, 4}


@given(st.integers(0, 2**31), st.integers(2, 30), st.integers(1, 40))
def test_neighbours_are_scikit_learn_s_in_chunks_of_any_size(seed, count, k):
    features = np.random.default_rng(seed).normal(size=(count, 4))
    peer = NearestNeighbors(n_neighbors=min(k, count - 1), metric="cosine").fit(features)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kit, "_CHUNK_ENTRIES", 100)
        assert neighbours(torch.from_numpy(features), k).tolist() == peer.kneighbors()[1].tolist()


def test_the_example_is_short_uses_public_names_and_passes_the_check():
    text = EXAMPLE.read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 60
    nodes = list(ast.walk(ast.parse(text)))
    [ours] = [node for node in nodes if isinstance(node, ast.ImportFrom) and "trainables" in node.module]
    assert ours.module == "trainables" and {each.name for each in ours.names} <= set(trainables.__all__)
    assert {node.attr for node in nodes if getattr(node, "attr", "").startswith("_")} == {"__init__"}
    result = cli("check", f"{EXAMPLE}:Prototypes")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("features", [None, {}, {"views": 2}], ids=str)
def test_a_study_takes_the_example_where_the_run_s_own_views_change_nothing(features, tmp_path):
    study = tiny_study({"method": f"{EXAMPLE}:Prototypes", "features": features})
    assert "Prototypes" not in " ".join(plan_study(study, tmp_path).warnings)


def test_the_example_resists_wrong_labels_that_cross_entropy_learns():
    def last_epoch(method):
        loop = tiny_loop(method=method, epochs=15, **{"data.limit": 400, "network.width": 0.5})
        scored_once = replace(loop, score=lambda done: loop.score(done) if done == 15 else {})
        return scored_once.run(MemoryJournal()).curves[-1]

    example, plain = last_epoch(f"{EXAMPLE}:Prototypes"), last_epoch("ce")
    assert example["test_acc"] > plain["test_acc"] + 5
    assert example["selection/precision"] > 80  # 64% of all labels are right
