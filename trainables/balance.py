"""Makes up for unequal classes, in any method: by logit adjustment, or by class weights.

Both act where the logits leave the classifier, so no method needs to know of them, and the trained network
is a plain one. Both count the given labels.
"""

from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from .networks.network import Network

BalanceKind = Literal["logit", "weights"]


class _Weighted(torch.autograd.Function):
    """Scales each row's gradient by the weight of the class that the loss pulls that row towards.

    Cross-entropy's gradient p − y is negative at the label alone, so this is exactly its weighted form. The
    same holds for any loss that falls as the label's probability rises. Mixed or corrected targets get a mean
    of their classes' weights. The loss's value is unchanged, and with it any selection of small losses.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, weights: Tensor) -> Tensor:
        return logits.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        [weights], pull = ctx.saved_tensors, gradient.detach().neg().clamp(min=0)
        total = pull.sum(-1, keepdim=True)
        # Where p rounds to y, nothing pulls, and what is left of the gradient is rounding.
        return gradient * torch.where(total > 0, (pull * weights).sum(-1, keepdim=True) / total, 1), None


class Balance:
    """A run's correction for its classes' sizes."""

    def __init__(self, kind: BalanceKind, labels: Tensor, classes: int) -> None:
        self.kind = kind
        self.was_applied = False
        counts = labels.bincount(minlength=classes).float()
        # Each class's size over the mean size. A class without labels is left as it is.
        self._sizes = torch.where(counts > 0, counts * (counts > 0).sum() / len(labels), 1)
        self._weights, self._offsets = self._sizes.reciprocal(), self._sizes.log()

    def weights(self) -> Tensor:
        """Returns each class's weight, n / (K·n_k). Their mean over the training images is 1."""
        self.was_applied = True
        return self._weights

    def offsets(self) -> Tensor:
        """Returns each class's log prior, up to a constant (Menon et al., 2021, with τ = 1)."""
        self.was_applied = True
        return self._offsets

    def __call__(self, classifier: nn.Module, inputs: object, logits: Tensor) -> Tensor:
        """Alters the logits of training, as a forward hook. Those of evaluation pass unchanged."""
        is_training = classifier.training or torch.is_grad_enabled()
        if not (is_training and isinstance(logits, Tensor) and logits.shape[-1] == len(self._sizes)):
            return logits
        if self.kind == "logit":
            return logits + self.offsets()
        return _Weighted.apply(logits, self.weights())

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of a network keeps the run's one balance

    def attach(self, model: nn.Module) -> None:
        """Hooks the classifier of each `Network` in `model`. If it holds none, it is the classifier."""
        networks = (each for each in model.modules() if isinstance(each, Network))
        classifiers: list[nn.Module] = [network.classifier for network in networks]
        for classifier in classifiers or [model]:
            if not any(self in each._forward_hooks.values() for each in classifier.modules()):
                classifier.register_forward_hook(self)

    def attaching(self, build: Callable[[int], Network]) -> Callable[[int], Network]:
        """Returns a `Setup.network` whose networks are balanced."""

        def balanced_network(index: int = 0) -> Network:
            self.attach(network := build(index))
            return network

        return balanced_network
