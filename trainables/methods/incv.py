"""INCV (Chen et al., 2019): select samples by repeated cross-validation, then run Co-teaching on them."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from ..optim import ParameterGroup
from .base import TOLD_ASYMMETRIC, Epoch, MethodConfig, Phase, Setup, Steps, TwoNetworks, share_of
from .co_teaching import exchange
from .kit import plain_steps, sample_losses

CANDIDATE, SELECTED, DISCARDED = range(3)
# The rounds' learning rate, as (progress, factor): it falls after 21, 31 and 41 of the authors' 50 epochs.
_ROUND_STEPS = ((0.0, 1.0), (0.42, 0.5), (0.62, 0.25), (0.82, 0.1))


def noise_from_agreement(agreement: float, others: int) -> float:
    """Returns the ε that solves agreement = (1 − ε)² + ε²/c, where a wrong label is one of c `others`."""
    spread = 1 + 1 / others
    return (1 - math.sqrt(max(0.0, 1 - spread * (1 - agreement)))) / spread


def noise_among_selected(epsilon: float, others: int) -> float:
    return epsilon**2 / (epsilon**2 + others * (1 - epsilon) ** 2)


def rounds_judged_at_best(epsilon: float, asymmetric: bool) -> int:
    """Returns how many of the first rounds judge by their best epoch. The later ones take their last."""
    if asymmetric or epsilon > 0.6:
        return 1
    return 2 if epsilon > 0.3 else 4


class INCV(TwoNetworks):
    """Each round trains on half of the candidates, and selects those of the other half that it predicts."""

    class Config(MethodConfig):
        epoch_shares = ("round_epochs",)

        rounds: int = Field(4, ge=1, le=20)
        """The number of rounds of cross-validation."""
        round_epochs: float = Field(0.25, gt=0, le=10)
        """How long each half of a round trains, as a share of the epochs."""
        asymmetric: bool = False
        """Tells the method that the noise is asymmetric, so that it discards no sample."""

    version = 2
    space = {"method.round_epochs": {"uniform": [0.1, 0.5]}}
    defaults = {
        "epochs": 200,
        "optim": {"name": "adam", "lr": 1e-3, "weight_decay": 1e-4, "schedule": "step"}
        | {"milestones": [0.4, 0.6, 0.8]},
    }
    dataset_defaults = {
        "small": {"optim": {"lr": 3e-3}}  # on digits a first half-round is 72 steps, not 9,000
    }
    asymmetric_defaults = {"any": {"method.asymmetric": True}}
    extremes = [{"asymmetric": True, "rounds": 1}]

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.status = nn.Buffer(torch.full([len(setup.train)], CANDIDATE))
        self.next_status = nn.Buffer(self.status.clone())  # both halves train on the old selection
        self.in_first_half = nn.Buffer(torch.zeros(len(setup.train), dtype=torch.bool))
        # For each held-out sample, at the epoch that judges it: whether its label is predicted, and its loss.
        self.agrees = nn.Buffer(torch.zeros(len(setup.train), dtype=torch.bool))
        self.losses = nn.Buffer(torch.zeros(len(setup.train)))
        self.epsilon = nn.Buffer(torch.zeros(()))  # the estimated share of wrong labels

    @classmethod
    def phases(cls, config: Config, epochs: int) -> list[Phase]:
        halves = [f"{half} half {number}" for number in range(config.rounds) for half in ("first", "second")]
        length = share_of(epochs, config.round_epochs)
        return [*(Phase(name, length, preparatory=True) for name in halves), Phase("co-teach", epochs)]

    @classmethod
    def footnote(cls, config: Config) -> str | None:
        return TOLD_ASYMMETRIC if config.asymmetric else None

    def parameter_groups(self, phase: Phase) -> list[ParameterGroup]:
        own_schedule = {"steps": _ROUND_STEPS} if phase.preparatory else {}
        return [group | own_schedule for group in super().parameter_groups(phase)]

    def enter(self, phase: Phase) -> None:
        self.network.load_state_dict(self.setup.network(0).state_dict())
        if not phase.name.startswith("second"):
            self.status.copy_(self.next_status)
            candidates = (self.status == CANDIDATE).nonzero()[:, 0]
            shuffled = candidates[torch.randperm(len(candidates), device=candidates.device)]
            self.in_first_half.fill_(False).index_fill_(0, shuffled[::2], True)

    def epoch(self, epoch: Epoch) -> Steps:
        if not epoch.phase.preparatory:
            yield from self._co_teach(epoch)
            return
        held_out = (self.status == CANDIDATE) & (self.in_first_half != epoch.phase.name.startswith("first"))
        trained = ~held_out & (self.status != DISCARDED)
        yield from plain_steps(self.network, epoch.batches(trained.nonzero()[:, 0]))
        rows, number = held_out.nonzero()[:, 0], int(epoch.phase.name.split()[-1])
        if not len(rows):
            return
        takes_best = number < rounds_judged_at_best(float(self.epsilon), self.config.asymmetric)
        if takes_best or epoch.is_last:
            self._predict_held_out(rows, only_if_better=takes_best and epoch.index > 0)
        if epoch.is_last:
            self._judge(rows, estimates_noise=epoch.phase.name == "first half 0")

    def _predict_held_out(self, rows: Tensor, only_if_better: bool) -> None:
        """Records this epoch's predictions. The best epoch's are taken before it memorises wrong labels."""
        logits, labels = self.logits_on_train(self.network, rows), self.setup.train.labels[rows]
        agrees = logits.argmax(1) == labels
        if not only_if_better or agrees.sum() > self.agrees[rows].sum():
            self.agrees[rows] = agrees
            self.losses[rows] = sample_losses(logits, labels).to(self.losses.dtype)

    def _judge(self, rows: Tensor, estimates_noise: bool) -> None:
        """Selects the held-out samples whose labels were predicted, and discards those of largest loss."""
        agrees = self.agrees[rows]
        if estimates_noise:
            # As in the authors' code, this estimate takes any noise to be symmetric.
            self.epsilon.fill_(noise_from_agreement(float(agrees.float().mean()), self.setup.classes - 1))
        if not self.config.asymmetric:
            count = int(min(2, float(self.epsilon / (1 - self.epsilon))) * int(agrees.sum()))
            worst = self.losses[rows].argsort(descending=True, stable=True)[:count]
            self.next_status[rows[worst]] = DISCARDED
        self.next_status[rows[agrees]] = SELECTED

    def _co_teach(self, epoch: Epoch) -> Steps:
        selected = epoch.usable(self.status == SELECTED).nonzero()[:, 0]
        candidates = (self.status == CANDIDATE).nonzero()[:, 0]
        epsilon, progress = float(self.epsilon), epoch.index / epoch.phase.epochs
        epoch.notes["method/noise_estimate"] = epsilon
        others = 1 if self.config.asymmetric else self.setup.classes - 1
        forget = noise_among_selected(epsilon, others) * min(progress / 0.05, 1)
        takes_candidates = progress >= (0.4 if self.config.asymmetric or epsilon > 0.6 else 0.2)
        for rows in epoch.order(selected):
            keep = max(1, round(len(rows) * (1 - forget)))
            extra = min(len(rows) // 2, len(rows) * len(candidates) // len(selected))
            if takes_candidates and extra:
                drawn = torch.randint(len(candidates), [extra], device=rows.device)
                rows = torch.cat([rows, candidates[drawn]])
            images, labels, _ = epoch.batch(rows)
            yield exchange(self.network(images), self.peer(images), labels, keep)[0]

    def trusted(self) -> Tensor:
        return self.next_status == SELECTED
