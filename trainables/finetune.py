"""Assembles a run on noisy labels, from scratch or from an encoder."""

import torch
from torch import Tensor

from . import distributed
from .audit import Auditor
from .data.cache import Decoded
from .data.catalog import DATASETS
from .data.load import load
from .loop import Loop, Row
from .methods.base import Setup
from .networks.factory import NetworkFactory
from .run_config import RunConfig
from .scoring import accuracies
from .seeding import seeded


def finetuning(
    run: RunConfig,
    decoded: Decoded,
    seed: int,
    device: torch.device,
    encoder: dict[str, Tensor] | None = None,
) -> tuple[Loop, dict[str, float]]:
    """The run's loop, and the facts about the run that are known before it trains."""
    info = DATASETS[run.data.dataset]
    given, truth = load(decoded, run.data, run.noise, seed, device)
    networks = NetworkFactory(run.network, info, decoded, seed, device, encoder, run.freeze_encoder)
    setup = Setup(given.train, info.classes, run.epochs, run.batch_size, run.augment, networks)
    with seeded(device, seed, "method"):
        method = run.method_class(run.method, setup).to(device)
    auditor = Auditor(given.train, truth)

    def score(epochs_done: int) -> Row:
        if distributed.rank():
            return {}
        return accuracies(method, given.validation, "val_acc") | auditor.score(method)

    facts = {
        "noise_realised": auditor.noise_realised(),
        "parameters": sum(parameter.numel() for parameter in method.parameters()),
    }
    return Loop(method, run.optim, seed, device, score), facts
