"""Optimizers, and learning-rate schedules that stretch with the number of epochs."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from .config import WithEpochShares
from .runtime.compute import slow_import

_SCHEDULE_FIELDS = {
    "constant": set(),
    "cosine": {"cycles", "floor"},
    "step": {"milestones", "gamma"},
    "linear": {"hold", "late_beta1"},
}

ParameterGroup = dict[str, Any]
"""torch's own form: `params`, and any of the optimizer's settings for them."""


class OptimConfig(WithEpochShares):
    epoch_shares = ("milestones", "hold", "warmup")

    name: Literal["sgd", "adam", "adamw", "lars"] = "sgd"
    """The optimizer."""
    lr: float | None = Field(0.02, gt=0)
    """The highest learning rate. A head's is `null` by default, which suits it to the size of the data."""
    head_lr: float | None = Field(None, gt=0)
    """The rate of all but the encoder, if it is above `lr`. Pretrained weights take a low `lr` by default,
    and this lets their new classifier learn."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """The momentum of `sgd` and `lars`."""
    weight_decay: float = Field(1e-3, ge=0)
    """The weight decay."""
    decay_norms: bool = True
    """Whether the decay also applies to biases and to the scales of normalisation layers."""
    clip: float | None = Field(None, gt=0)
    """Before each step, shrinks the gradient of all that it trains to at most this length."""
    trust: float = Field(0.001, gt=0)
    """For `lars`: a layer's step is about `lr` times this share of the length of its weights."""
    cap_trust: bool = False
    """For `lars`: takes that share itself as the step, but never more than `sgd` would take (LARC)."""
    schedule: Literal["constant", "cosine", "step", "linear"] = "cosine"
    """How the learning rate falls. The schedule stretches with the number of epochs."""
    warmup: float = Field(0.0, ge=0, lt=1)
    """The share of the epochs in which the rate rises from 0. A cosine starts after it."""
    cycles: int = Field(1, ge=1)
    """For `cosine`: the number of cycles."""
    floor: float = Field(0.0, ge=0, le=1)
    """For `cosine`: the last rate, as a share of `lr`."""
    milestones: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5, 0.75)
    """For `step`: the shares of the epochs after which the rate drops."""
    gamma: float = Field(0.1, gt=0, le=1)
    """For `step`: the factor at each milestone."""
    hold: float = Field(0.4, ge=0, lt=1)
    """For `linear`: the share of the epochs before the rate starts to fall to 0."""
    late_beta1: float | None = Field(None, ge=0, lt=1)
    """For `linear`: Adam's β1 while the rate falls, as in Co-teaching."""

    def unused_fields(self) -> set[str]:
        unused = set().union(*_SCHEDULE_FIELDS.values()) - _SCHEDULE_FIELDS[self.schedule]
        if self.name != "lars":
            unused |= {"trust", "cap_trust"}
        return unused | {"momentum" if self.is_adam else "late_beta1"}

    @property
    def is_adam(self) -> bool:
        return self.name in ("adam", "adamw")

    def lr_factor(self, progress: float) -> float:
        """Returns the share of `lr` in force when `progress`, from 0 to below 1, of the phase has passed."""
        rise = min(1.0, progress / self.warmup) if self.warmup else 1.0
        if self.schedule == "step":
            return rise * self.gamma ** sum(progress >= milestone for milestone in self.milestones)
        if self.schedule == "cosine":
            cycle = max(0.0, progress - self.warmup) / (1 - self.warmup) * self.cycles % 1
            return rise * (self.floor + (1 - self.floor) * (1 + math.cos(math.pi * cycle)) / 2)
        return rise * min(1.0, (1 - progress) / (1 - self.hold)) if self.schedule == "linear" else rise

    def follow_schedule(self, optimizer: torch.optim.Optimizer, progress: float) -> None:
        """Sets each group's rate. A group with "steps", pairs of a progress and a factor, follows those."""
        is_late = self.schedule == "linear" and self.is_adam and progress >= self.hold
        for group in optimizer.param_groups:
            peak = group.setdefault("peak_lr", group["lr"])
            if "steps" in group:
                group["lr"] = peak * [factor for start, factor in group["steps"] if progress >= start][-1]
                continue
            group["lr"] = peak * self.lr_factor(progress)
            if is_late and self.late_beta1 is not None:
                group["betas"] = (self.late_beta1, group["betas"][1])

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Clips the gradients, takes the step and clears them. Nothing waits for the device."""
        if self.clip:
            for is_apart in (False, True):  # an ensemble's second member has a length of its own
                groups = (each for each in optimizer.param_groups if each.get("apart", False) == is_apart)
                parameters = [each for group in groups for each in group["params"]]
                clip_gradients([each.grad for each in parameters if each.grad is not None], self.clip)
        optimizer.step()
        optimizer.zero_grad()

    def with_head_rate(self, groups: list[ParameterGroup], encoder: Iterable[Tensor]) -> list[ParameterGroup]:
        """Splits off what is not the encoder's, at `head_lr`. A group with a rate of its own keeps that."""
        pretrained, rate = set(encoder), max(self.head_lr or 0, self.lr or 0)
        parts = _split(groups, lambda each: each not in pretrained, lambda group: {"lr": rate} | group)
        return [part for part in parts if part["params"]]

    def build(self, groups: Iterable[ParameterGroup]) -> torch.optim.Optimizer:
        assert self.lr, "a head's rate is filled in when its run is assembled"
        slow_import("torch._dynamo")  # or torch imports it for the first optimizer
        if not self.decay_norms:
            groups = _split(groups, lambda each: each.dim() <= 1, lambda group: group | {"weight_decay": 0.0})
        if self.name == "lars":
            return LARS(groups, self)
        if self.name == "sgd":
            sgd = torch.optim.SGD(groups, self.lr, self.momentum, weight_decay=self.weight_decay, fused=True)
            # Fused SGD fails when only some parameters have momentum yet, as when networks take turns.
            for group in sgd.param_groups:
                for parameter in group["params"] if group["momentum"] else []:
                    sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            return sgd
        adam = torch.optim.Adam if self.name == "adam" else torch.optim.AdamW
        return adam(groups, self.lr, weight_decay=self.weight_decay, fused=True)


def clip_gradients(gradients: list[Tensor], length: float) -> None:
    """As torch's `clip_grad_norm_`, for gradients that are all on one device."""
    if gradients:
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_mul_(gradients, (length / (norm + 1e-6)).clamp(max=1))


def _split(
    groups: Iterable[ParameterGroup],
    is_apart: Callable[[Tensor], bool],
    changed: Callable[[ParameterGroup], ParameterGroup],
) -> list[ParameterGroup]:
    """Moves some parameters of each group into one of their own, with changed settings."""
    parts = []
    for group in groups:
        parameters = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        rest = group | {"params": [each for each in parameters if not is_apart(each)]}
        apart = changed(group) | {"params": list(filter(is_apart, parameters))}
        parts += [part for part in (rest, apart) if part["params"]] or [rest]
    return parts


class LARS(torch.optim.Optimizer):
    """SGD with momentum, where each layer's gradient g is scaled by η‖w‖ / (‖g‖ + λ‖w‖) (You et al., 2017).

    η is the trust and λ the weight decay. Biases and norms take plain SGD steps.
    """

    def __init__(self, groups: Iterable[ParameterGroup], config: OptimConfig) -> None:
        settings = config.model_dump(include={"lr", "momentum", "weight_decay", "trust", "cap_trust"})
        super().__init__(groups, settings)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [each for each in group["params"] if each.grad is not None]
            if not parameters:
                continue
            updates = torch._foreach_add(
                [each.grad for each in parameters], parameters, alpha=group["weight_decay"]
            )
            if layers := [place for place, each in enumerate(parameters) if each.dim() > 1]:
                ratios = self._ratios([parameters[place] for place in layers], group)
                torch._foreach_mul_([updates[place] for place in layers], ratios.unbind())
            velocities = [self._velocity(each) for each in parameters]
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, updates)
            torch._foreach_add_(parameters, velocities, alpha=-group["lr"])

    def _velocity(self, parameter: Tensor) -> Tensor:
        if not self.state[parameter]:
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return self.state[parameter]["momentum_buffer"]

    @staticmethod
    def _ratios(layers: list[Any], group: ParameterGroup) -> Tensor:
        """Returns each layer's factor. It is 1 where the weights or their gradient are all zero."""
        weights = torch.stack(torch._foreach_norm(layers))
        gradients = torch.stack(torch._foreach_norm([each.grad for each in layers]))
        ratios = group["trust"] * weights / (gradients + group["weight_decay"] * weights + 1e-8)
        if group["cap_trust"]:
            ratios = (ratios / group["lr"]).clamp(max=1)
        return torch.where((weights > 0) & (gradients > 0), ratios, 1)
