"""L_DMI, ProMix, INCV and RRL against the rules in their authors' code."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import MemoryJournal, on_logits, tiny_config, tiny_loop, worked

from trainables import Epoch, Phase
from trainables.augment import policies
from trainables.methods import incv, promix, rrl
from trainables.methods.kit import neighbour_vote
from trainables.methods.l_dmi import dmi_loss
from trainables.methods.rrl import keep_agreeing_labels


def epoch_of(method, index, phase=None):
    phase = phase or Phase("train", method.setup.epochs)
    return Epoch(phase, index, method.setup, np.random.default_rng(0))


@pytest.mark.parametrize("dataset", ["cifar100", "digits"])
def test_l_dmi_has_a_gradient_with_a_hundred_classes(dataset):
    labels = torch.arange(200) % 100
    logits = (0.3 * F.one_hot(labels).double() + 0.007).log().requires_grad_()
    loss = dmi_loss(logits, labels, tiny_config(method="l_dmi", data=dataset).method.offset)
    loss.backward()
    # YᵀP has the eigenvalue 2 once, and 0.6 for the other 99.
    assert loss.item() == pytest.approx(-math.log(2) - 99 * math.log(0.6), abs=1e-5)
    assert 0.1 < logits.grad.abs().max() < 1


def test_l_dmi_s_gradient_is_bounded_where_the_determinant_is_zero():
    torch.manual_seed(0)
    logits = (1e-7 * torch.randn(256, 100)).requires_grad_()
    dmi_loss(logits, torch.arange(256) % 100).backward()
    assert logits.grad.norm() < 1


@pytest.mark.parametrize(("offset", "is_idle"), [(1e9, True), (1e-300, False), (0, False)])
def test_l_dmi_logs_an_offset_that_leaves_it_idle(offset, is_idle):
    curves = tiny_loop(method={"name": "l_dmi", "offset": offset}, epochs=1).run(MemoryJournal()).curves
    assert ("fallback/determinant_below_offset" in curves[-1]) == is_idle


def tiny_promix(**settings):
    return tiny_loop(method={"name": "promix", **settings}, epochs=60, **{"data.limit": 44}).method


@pytest.mark.parametrize(
    ("p", "prior", "is_selected"),
    [([0.992, 0.004, 0.004], [0.5, 0.3, 0.2], True), ([0.985, 0.01, 0.005], [0.2, 0.5, 0.3], False)],
)
def test_promix_selects_by_the_raw_confidence(p, prior, is_selected, monkeypatch):
    method = tiny_promix()
    method.setup.train.labels.zero_()
    method.priors.copy_(F.pad(torch.tensor(prior), (0, 7), value=1e-3))
    logits = F.pad(torch.tensor(p).log(), (0, 7), value=-100)
    method._heads = lambda which, images: logits.expand(2, len(images), 10)
    monkeypatch.setattr(promix, "smallest_per_class", lambda losses, labels, count: labels < 0)
    method.kept.fill_(not is_selected)
    next(method.epoch(epoch_of(method, 20)))
    assert (method.kept == is_selected).sum() == 32  # the batch


def test_promix_guesses_labels_where_both_networks_are_sure_and_agree():
    first = torch.tensor([0.5] * 7 + [0.999, 0.993, 0.995, 0.999, 0.999, 0.98] + [0.5] * 7)
    second = torch.tensor([0.5] * 7 + [0.992, 0.993, 0.999, 0.001, 0.98, 0.999] + [0.5] * 7)
    first, second = (torch.stack([p, 1 - p], 1) for p in (first, second))
    rows = torch.arange(20)

    def added(reliable):
        return promix.agreed_guesses(first, second, reliable, 0.99).nonzero()[:, 0].tolist()

    assert added(rows < 0) == [7, 8, 9]
    assert added(rows == 7) == [8, 9]
    assert added((rows < 7) | (rows > 10)) == [7, 9]  # 16 of 20 leaves room for two, by mean confidence
    assert added(rows != 7) == []


@pytest.mark.parametrize("penalty", [False, True])
def test_promix_warms_up_its_main_heads_alone(penalty):
    method, outputs = tiny_promix(confidence_penalty=penalty), []
    for network in (method.network, method.peer):
        network.register_forward_hook(lambda module, inputs, logits: outputs.append(logits))
    terms = next(method.epoch(epoch_of(method, 0)))
    sum(terms.values()).backward()
    assert all(parameter.grad is None for parameter in method.auxiliary.parameters())
    entropy = sum(torch.distributions.Categorical(logits=each).entropy().mean() for each in outputs)
    assert terms.get("confidence", torch.zeros(())).item() == pytest.approx(-entropy.item() if penalty else 0)


def promix_terms(method, heads, weak, strong, reliable, index):
    method._heads = lambda which, images: heads(images)
    labels = torch.zeros(len(weak), dtype=torch.long)
    return method._terms(0, heads(weak), weak, strong, labels, reliable, epoch_of(method, index))


def test_promix_mixes_reliable_samples_alone_and_anew_for_each_head():
    torch.manual_seed(0)
    reliable, seen = torch.arange(12) % 3 == 0, []
    weak = torch.where(reliable[:, None, None, None], torch.rand(12, 1, 8, 8), 100)

    def heads(images):
        seen.append(images)
        return torch.zeros(2, len(images), 10)

    promix_terms(tiny_promix(w_strong=0), heads, weak, weak, reliable, 20)
    mixed = seen[1:]
    assert len(mixed) == 4 == len({images.numpy().tobytes() for images in mixed})
    assert max(images.max() for images in mixed) <= 1


def test_promix_s_unreliable_loss_takes_both_views():
    def heads(images):  # uniform on the weak view; on the strong one, class 0 has 11/20 and the rest 1/20
        return (images[:, 0, 0, :1] * torch.eye(10)[0] * math.log(11)).expand(2, -1, -1)

    weak = torch.zeros(4, 1, 8, 8)
    terms = promix_terms(tiny_promix(), heads, weak, weak + 1, torch.arange(4) < 2, 2)
    on_strong = math.log(20) - math.log(11) / 10
    # At epoch 20 of 600, the strong view's weight has reached 20/50 and this loss's 20/100 of 0.1.
    assert terms["unreliable"].item() == worked(0.02 * (math.log(10) + 0.4 * on_strong))


def test_promix_s_operations_draw_from_their_whole_ranges(monkeypatch):
    torch.manual_seed(0)
    images, amounts = torch.ones(3000, 1, 20, 20), {}
    for name in ("posterize", "solarize", "rotate", "shear", "translate"):
        monkeypatch.setattr(
            policies, name, lambda x, drawn, axis=0, name=name: amounts.update({name: drawn}) or x
        )
    monkeypatch.setattr(policies, "grey_cutout", lambda x: x)
    policies.whole_range_augment(images, np.random.default_rng(0))
    ranges = {"posterize": (4, 7), "solarize": (0, 1), "rotate": (-30, 30), "shear": (-0.3, 0.3)}
    for name, (low, high) in (ranges | {"translate": (-6, 6)}).items():
        ends = [amounts[name].min().item(), amounts[name].max().item()]
        assert ends == pytest.approx([low, high], abs=0.04 * (high - low))


def test_promix_s_cutout_is_a_grey_square_of_up_to_half_the_side():
    torch.manual_seed(0)
    cut = policies.grey_cutout(torch.ones(2000, 1, 32, 32))
    assert cut.unique().tolist() == pytest.approx([121 / 255, 1])
    areas = (cut < 1).sum((1, 2, 3))
    assert (areas.min(), areas.max()) == (1, 16 * 16)


def test_posterize_takes_a_number_of_bits_for_each_image():
    images = torch.full([2, 1, 1, 1], 0b10111111 / 255)
    assert (255 * policies.posterize(images, torch.tensor([4.0, 7]))).flatten().tolist() == pytest.approx(
        [176, 190]
    )


@pytest.mark.parametrize(("agreement", "dropped"), [(0.45, 0.208), (0.52, 0.138), (0.68, 0.045)])
def test_incv_estimates_asymmetric_noise_as_if_it_were_symmetric(agreement, dropped):
    method = tiny_loop(method={"name": "incv", "asymmetric": True}).method
    method.agrees[: round(100 * agreement)] = True
    method._judge(torch.arange(100), estimates_noise=True)
    assert incv.noise_among_selected(method.epsilon.item(), 1) == pytest.approx(dropped, abs=1.5e-3)


@pytest.mark.parametrize(
    ("epsilon", "asymmetric", "rounds"), [(0.2, False, 4), (0.5, False, 2), (0.7, False, 1), (0.2, True, 1)]
)
def test_incv_s_first_rounds_judge_by_their_best_epoch_and_the_rest_by_their_last(
    epsilon, asymmetric, rounds
):
    for number in range(5):
        method = on_logits("incv", asymmetric=asymmetric)
        method.epsilon.fill_(epsilon)
        method.in_first_half.fill_(True)  # so all four samples, labelled 0, 1, 2 and 1, are held out
        phase = Phase(f"second half {number}", 3, preparatory=True)
        for index, predicted in enumerate([[0, 0, 0, 0], [0, 1, 2, 0], [1, 0, 0, 1]]):
            method.network.forward = lambda images, predicted=predicted: torch.eye(3)[predicted]
            list(method.epoch(epoch_of(method, index, phase)))
        assert method.trusted().nonzero()[:, 0].tolist() == ([0, 1, 2] if number < rounds else [3])


def test_incv_s_rounds_have_a_schedule_of_their_own():
    loop = tiny_loop(method="incv", epochs=200, **{"optim.lr": 1e-3})
    first, *_, last = loop.method.phases(loop.method.config, 200)

    def rates(phase, epochs):
        optimizer = loop.optimizer_for(phase)
        for epoch in epochs:
            loop.optim.follow_schedule(optimizer, epoch / phase.epochs)
            yield optimizer.param_groups[0]["lr"]

    assert list(rates(first, [10, 20, 21, 25, 35, 45])) == pytest.approx(
        [1e-3, 1e-3, 5e-4, 5e-4, 2.5e-4, 1e-4]
    )
    assert list(rates(last, [40, 100, 140, 180])) == pytest.approx([1e-3, 1e-4, 1e-5, 1e-6])


def test_rrl_with_balanced_batches_embeds_cleans_and_trains_on_each_epoch_s_draw_alone(monkeypatch):
    settings = {"name": "rrl", "start_steps": 2, "k": 5, "eta0": 0.1}
    loop, journal = tiny_loop(method=settings, balanced_batches=2, batch_size=20), MemoryJournal()
    method, train, trained, voters = loop.method, loop.method.setup.train, [], []
    loop.run(journal, until=1)
    drawn = method.drawn.clone()
    assert train.labels[drawn].bincount().tolist() == [4] * 10

    step = method._step
    method._step = lambda epoch, rows, *rest: trained.append(rows) or step(epoch, rows, *rest)
    monkeypatch.setattr(
        rrl, "neighbour_vote", lambda *all: voters.append(len(all[1])) or neighbour_vote(*all)
    )
    loop.run(journal, until=2)
    assert torch.equal(torch.cat(trained).sort().values, drawn)
    assert not torch.equal(method.drawn, drawn)
    assert set(voters) == {40}

    # The soft labels start afresh from the predictions, with nothing left of the epoch before.
    bank = train.subset(method.drawn)
    p, z = (
        bank.map(method.network).softmax(1),
        method.learners[0].autoencoder(bank.map(method.network.encoder)),
    )
    smoothed = (p + neighbour_vote(None, z, keep_agreeing_labels(p, bank.labels, 0.1), 5, 0.3)) / 2
    torch.testing.assert_close(
        method.soft_labels[method.drawn], keep_agreeing_labels(smoothed, bank.labels, 0.1)
    )


def test_rrl_with_balanced_batches_resumes_exactly():
    def fresh():
        return tiny_loop(method={"name": "rrl", "start_steps": 2}, balanced_batches=2, epochs=3)

    journal = MemoryJournal()
    fresh().run(journal, until=2)
    assert (
        fresh().run(journal).curves[-1]["train_loss"] == fresh().run(MemoryJournal()).curves[-1]["train_loss"]
    )


def test_the_released_augmix_gives_two_chains_weight_to_the_mean_colour():
    """With an operation that does nothing, a pixel keeps 1 − m(1 − w) of its distance from the mean."""
    torch.manual_seed(0)
    images, mean = torch.ones(40_000, 1, 1, 1), torch.full([1, 1, 1], 0.4)
    mixed = policies.one_chain_augmix(images, np.random.default_rng(0), mean, [lambda x: x])
    assert mixed.mean().item() == pytest.approx(0.4 + 0.6 * (1 - 1 / 2 * 2 / 3), abs=0.005)
