"""Predicts with a plug-in method's own `predict`, which may use anything that the method holds."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..config import InputError
from ..data.split import Split
from ..measures.scoring import as_probabilities
from ..methods.base import Method
from ..plugins import loader
from ..plugins.tracebacks import blaming
from ..run_config import RunConfig
from ..runtime.seeding import seeded

# Accuracy may differ by this much between devices, in points, and always by one image.
_TOLERANCE = 1.0


class OwnPredictor(nn.Module):
    """Maps images in [0, 1], or vectors, to the probabilities of the head that the run was scored on."""

    def __init__(self, method: Method, run: RunConfig, weights: Mapping[str, Tensor]) -> None:
        """`method` is built as the run's was, on the same training data."""
        super().__init__()
        self._name, self._is_ensemble = loader.shown(run.method.name), run.ensemble
        with blaming(f"the stored state does not fit {self._name}"):
            method.load_state_dict(weights)
        self.method = method
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        heads = self.method.predict(images)
        head = "ensemble" if self._is_ensemble else next(iter(heads))
        return as_probabilities(type(self.method), head, heads[head])

    def require_accuracy(self, split: Split, stored: float) -> None:
        """Raises InputError unless it has the accuracy on `split` that the run recorded, in per cent."""
        with seeded(torch.device("cpu"), "score"), blaming(f"the predict() of {self._name} failed"):
            chosen = torch.cat([self(images).argmax(1) for images in split.in_order()])
        found = 100 * int((chosen == split.labels).sum()) / len(split)
        if abs(found - stored) > max(_TOLERANCE, 100 / len(split)) + 1e-6:
            raise InputError(
                f"rebuilt from its stored state, {self._name} scores {found:.1f}% where its run had "
                f"{stored:.1f}%. Its predict() depends on values that are not in its state_dict(); keep them "
                "in buffers or parameters"
            )
