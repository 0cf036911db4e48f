"""The ridge probe of Xue et al. (2022, eq. 3): a linear classifier on fixed features, in closed form."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..optim import ParameterGroup
from .base import Epoch, Method, MethodConfig, Phase, Steps
from .calibration import calibrated_scale
from .ridge import Chunks, Ridge

_ROWS_AT_ONCE = 4096  # bounds the memory that the fit takes
_CALIBRATION_ROWS, _CALIBRATION_SCORES = 50_000, 2_000_000  # at most; enough to fit one scale


def ridge_weights(features: Tensor, targets: Tensor, beta: float) -> Tensor:
    """Returns W = (FᵀF + βI)⁻¹FᵀY, in float64."""
    return Ridge(lambda: [(features, targets)]).solve(beta)[0]


class Probe(Method):
    class Config(MethodConfig):
        # No fixed default: an untrained encoder's features are so small that a β of 1 drowns them.
        beta: float | None = Field(None, gt=0)
        """The ridge penalty β. Without it, `beta_rule` chooses one."""
        beta_rule: Literal["mean_square", "leave_one_out"] = "leave_one_out"
        """β is the one of least leave-one-out error on the given labels, or the features' mean square."""
        calibrate: bool | None = None
        """Scales the scores so that their softmax is the probability of the true class. By default it does on
        features, and wherever the leave-one-out error chooses β."""

        def unused_fields(self) -> set[str]:
            return {"beta_rule"} if self.beta else set()

    space = {"method.beta": {"log": [1e-4, 1000]}}
    ignores = ("epochs", "batch_size", "balanced_batches", "optim", "augment", "freeze_encoder")
    takes_soft_labels = True
    passes = 1 / 3  # forward only
    data_parallel = True  # every worker solves the same system

    @classmethod
    def phases(cls, config: Any, epochs: int) -> list[Phase]:
        return [Phase("solve", 1)]

    def parameter_groups(self, phase: Phase) -> list[ParameterGroup]:
        return []

    def epoch(self, epoch: Epoch) -> Steps:
        self.eval()
        config, train, classifier = self.config, self.setup.train, self.network.classifier
        # Vectors are standardised, so without an intercept no class could be likelier than another.
        on_vectors = train.images(train.labels.new_zeros(1)).ndim == 2
        by_left_out = not config.beta and config.beta_rule == "leave_one_out"
        balance = self.setup.balance
        class_weights = balance.weights() if balance and balance.kind == "weights" else None
        offsets = balance.offsets() if balance and balance.kind == "logit" else None
        with torch.no_grad():
            ridge = Ridge(self._chunks(on_vectors), on_vectors, class_weights)
            beta = config.beta or (ridge.best_beta() if by_left_out else ridge.mean_square or 1.0)
            weights, intercept = ridge.solve(beta)
            error = ridge.squared_error(weights, intercept).to(classifier.weight.dtype)
            calibrates = (on_vectors or by_left_out) if config.calibrate is None else config.calibrate
            calibrates = calibrates or offsets is not None  # a log prior can only be taken from true logits
            scale = self._scale(ridge, beta, epoch) if calibrates and not ridge.is_degenerate else 1.0
            classifier.weight.copy_(scale * weights.T)
            classifier.bias.copy_(
                scale * (intercept - intercept.mean()) - (0 if offsets is None else offsets)
            )
        epoch.notes["method/beta"] = beta
        yield {"squared_error": error}

    def _chunks(self, on_vectors: bool) -> Chunks:
        """Images are encoded once. Vectors are read again for each pass, so that no copy of all is held."""
        train, encoder = self.setup.train, self.network.encoder
        encoded = None if on_vectors else train.map(encoder)

        def chunks() -> Iterator[tuple[Tensor, Tensor]]:
            for rows in torch.arange(len(train), device=train.labels.device).split(_ROWS_AT_ONCE):
                features = encoder(train.images(rows)) if encoded is None else encoded[rows]
                if train.soft_labels is None:
                    yield features, F.one_hot(train.labels[rows], self.setup.classes)
                else:
                    yield features, train.soft_labels[rows]

        return chunks

    def _scale(self, ridge: Ridge, beta: float, epoch: Epoch) -> float:
        most = min(_CALIBRATION_ROWS, _CALIBRATION_SCORES // self.setup.classes)
        scores, targets = ridge.left_out_scores(beta, most)
        scale = epoch.notes["method/scale"] = calibrated_scale(scores, targets.argmax(1))
        return scale
