"""DivideMix (Li et al., 2020): two networks split the data for each other, then learn semi-supervised.

Started from a SimCLR encoder, this is C2D (Zheltonozhskii et al., 2022).
"""

import itertools
import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..augment.views import random_view
from .base import Epoch, Losses, MethodConfig, Setup, Steps, TwoNetworks, WarmsUp
from .kit import in_unit_range, mix, one_hot, plain_steps, sample_losses, sharpen, split_by_loss


def refine(labels: Tensor, w: Tensor, mean_p: Tensor) -> Tensor:
    return w[:, None] * one_hot(labels, mean_p) + (1 - w[:, None]) * mean_p


def unlabelled_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the squared error of the probabilities, averaged over samples and over classes."""
    return F.mse_loss(logits.softmax(1), targets)


def prior_penalty(logits: Tensor) -> Tensor:
    """Returns Σ_k (1/K) ln((1/K) / p̄_k), where p̄ is the batch's mean prediction."""
    log_mean = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
    return -math.log(logits.shape[1]) - log_mean.mean()


class DivideMix(WarmsUp, TwoNetworks):
    """`batch_size` counts the labelled images of a step. As many unlabelled ones join them."""

    class Config(MethodConfig):
        epoch_shares = ("warmup", "ramp")

        lambda_u: float = Field(25.0, ge=0)
        """The weight of the unlabelled loss."""
        threshold: float = Field(0.5, ge=0, le=1)
        """A label is kept if its probability of being clean is above this."""
        alpha: float = Field(4.0, ge=0)
        """Mixing weights are drawn from Beta(α, α)."""
        temperature: float = Field(0.5, gt=0)
        """The temperature that sharpens the targets."""
        w_prior: float = Field(1.0, ge=0)
        """The weight of the penalty for predicting some classes more than others."""
        warmup: float = Field(1 / 30, ge=0, le=1)
        """The share of the epochs that trains with plain cross-entropy."""
        ramp: float = Field(16 / 300, gt=0, le=1)
        """The share of the epochs over which `lambda_u` grows from 0."""
        confidence_penalty: bool = False
        """Penalises confident predictions in the warm-up, as the authors do under asymmetric noise."""
        loss_window: int = Field(1, ge=1, le=100)
        """Each sample's loss is averaged over this many epochs before the Gaussians are fitted."""
        gmm_iterations: int = Field(10, ge=1)
        """The most iterations that fitting the two Gaussians may take."""

    space = {
        "method.lambda_u": {"choice": [0, 25, 50, 150]},
        "method.threshold": {"uniform": [0.3, 0.7]},
    }
    defaults = {
        "epochs": 300,
        "batch_size": 64,
        "ensemble": True,
        "optim": {"weight_decay": 5e-4, "schedule": "step", "milestones": [0.5]},
    }
    dataset_defaults = {
        "cifar100": {"method": {"warmup": 0.1, "lambda_u": 150}},
        # On digits a thirtieth of the epochs is 9 steps, not 3,900. The paper's drop would follow too soon.
        "small": {"method": {"warmup": 0.4}, "optim": {"schedule": "cosine"}},
        "vectors": {"method": {"warmup": 0.2}},
    }
    asymmetric_defaults = {"any": {"method.lambda_u": 0, "method.confidence_penalty": True}}
    extremes = [
        {"threshold": 0, "loss_window": 3, "confidence_penalty": True},
        {"threshold": 1},
    ]
    passes = 4

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.history = nn.Buffer(torch.zeros(2, config.loss_window, len(setup.train)))
        self.clean = nn.Buffer(torch.ones(2, len(setup.train)))

    def epoch(self, epoch: Epoch) -> Steps:
        networks = [self.network, self.peer]
        since_warmup = self.since_warmup(epoch)
        if since_warmup < 0:
            for network in networks:
                batches = epoch.batches(size=2 * self.setup.batch_size)
                yield from plain_steps(network, batches, self.config.confidence_penalty)
            return
        for which, network in enumerate(networks):
            losses = sample_losses(self.logits_on_train(network), self.setup.train.labels)
            self.history[which, since_warmup % self.config.loss_window] = in_unit_range(losses)
            recent = self.history[which, : since_warmup + 1]
            if recent.any():
                self.clean[which] = split_by_loss(recent, self.config.gmm_iterations)
            else:
                epoch.fall_back("identical_losses")
        for which in (0, 1):
            networks[which].train()
            networks[1 - which].eval()
            yield from self._mix_match(which, epoch)

    def _mix_match(self, which: int, epoch: Epoch) -> Steps:
        config, train, step = self.config, self.setup.train, epoch.compiled(self._step)
        is_labelled = epoch.usable(self.clean[1 - which] > config.threshold)
        labelled, unlabelled = is_labelled.nonzero()[:, 0], (~is_labelled).nonzero()[:, 0]
        if len(unlabelled) < 2:
            epoch.fall_back("everything_selected")
            unlabelled = labelled
        order = epoch.order(labelled)
        for done, (rows, guessed) in enumerate(zip(order, itertools.cycle(epoch.order(unlabelled)))):
            ramp = min(1, (self.since_warmup(epoch) + done / len(order)) / (config.ramp * self.setup.epochs))
            x, u, lam = train.images(rows), train.images(guessed), epoch.beta(config.alpha)
            numbers = (x.new_full([], each) for each in (max(lam, 1 - lam), config.lambda_u * ramp))
            yield step(x, u, rows, train.labels[rows], which, *numbers)

    def _step(
        self, x: Tensor, u: Tensor, rows: Tensor, labels: Tensor, which: int, lam: Tensor, lambda_u: Tensor
    ) -> Losses:
        """Returns one network's losses on the labelled images x and the unlabelled ones u."""
        network, other = (self.peer, self.network) if which else (self.network, self.peer)
        xs, us = ([random_view(images, self.setup.augment) for _ in range(2)] for images in (x, u))
        with torch.no_grad():
            own_p = torch.stack([network(view).softmax(1) for view in xs]).mean(0)
            guess = torch.stack([net(view).softmax(1) for net in (network, other) for view in us]).mean(0)
            refined = refine(labels, self.clean[1 - which][rows], own_p)
            targets = sharpen(torch.cat([refined, refined, guess, guess]), self.config.temperature)
        mixed, split = mix(torch.cat(xs + us), targets, lam), 2 * len(x)
        logits, targets = network(mixed.images), mixed.blended_targets()
        return {
            "labelled": F.cross_entropy(logits[:split], targets[:split]),
            "unlabelled": lambda_u * unlabelled_loss(logits[split:], targets[split:]),
            "prior": self.config.w_prior * prior_penalty(logits),
        }

    def trusted(self) -> Tensor:
        return self.clean[1] > self.config.threshold
