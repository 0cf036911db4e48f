"""DivideMix (Li et al., 2020): two networks split the data for each other, then learn semi-supervised.

Started from a SimCLR encoder, this is C2D (Zheltonozhskii et al., 2022).
"""

import itertools
import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..config import Settings
from .base import Epoch, MethodConfig, Run, Setup, Steps, TwoNetworks, WarmsUp
from .kit import in_unit_range, mix, negative_entropy, one_hot, sample_losses, sharpen, split_by_loss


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
    extremes = [
        {"threshold": 0, "loss_window": 3, "confidence_penalty": True},
        {"threshold": 1},
    ]
    passes = 4

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.history = nn.Buffer(torch.zeros(2, config.loss_window, len(setup.train)))
        self.clean = nn.Buffer(torch.ones(2, len(setup.train)))

    @classmethod
    def for_asymmetric_noise(cls, run: Run) -> Settings:
        return {"method.lambda_u": 0, "method.confidence_penalty": True}

    def epoch(self, epoch: Epoch) -> Steps:
        networks = [self.network, self.peer]
        since_warmup = self.since_warmup(epoch)
        if since_warmup < 0:
            for network in networks:
                yield from self._warm_up(network, epoch)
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
            yield from self._mix_match(networks[which], networks[1 - which], self.clean[1 - which], epoch)

    def _warm_up(self, network: nn.Module, epoch: Epoch) -> Steps:
        for images, labels, _ in epoch.batches(size=2 * self.setup.batch_size):
            logits = network(images)
            terms = {"ce": F.cross_entropy(logits, labels)}
            if self.config.confidence_penalty:
                terms["confidence"] = negative_entropy(logits)
            yield terms

    def _mix_match(self, network: nn.Module, other: nn.Module, w: Tensor, epoch: Epoch) -> Steps:
        config, is_labelled = self.config, epoch.usable(w > self.config.threshold)
        labelled, unlabelled = is_labelled.nonzero()[:, 0], (~is_labelled).nonzero()[:, 0]
        if len(unlabelled) < 2:
            epoch.fall_back("everything_selected")
            unlabelled = labelled
        network.train()
        other.eval()
        steps = epoch.order(labelled)
        for step, (rows, guessed) in enumerate(zip(steps, itertools.cycle(epoch.order(unlabelled)))):
            x, u = ([epoch.batch(each).images for _ in range(2)] for each in (rows, guessed))
            with torch.no_grad():
                own_p = torch.stack([network(view).softmax(1) for view in x]).mean(0)
                guess = torch.stack([net(view).softmax(1) for net in (network, other) for view in u]).mean(0)
                refined = refine(self.setup.train.labels[rows], w[rows], own_p)
                targets = sharpen(torch.cat([refined, refined, guess, guess]), config.temperature)
            lam, split = epoch.beta(config.alpha), 2 * len(rows)
            mixed = mix(torch.cat(x + u), targets, max(lam, 1 - lam))
            logits, targets = network(mixed.images), mixed.blended_targets()
            ramp = min(1, (self.since_warmup(epoch) + step / len(steps)) / (config.ramp * self.setup.epochs))
            yield {
                "labelled": F.cross_entropy(logits[:split], targets[:split]),
                "unlabelled": config.lambda_u * ramp * unlabelled_loss(logits[split:], targets[split:]),
                "prior": config.w_prior * prior_penalty(logits),
            }

    def trusted(self) -> Tensor:
        return self.clean[1] > self.config.threshold
