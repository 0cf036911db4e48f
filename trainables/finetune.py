"""Assembles a run on noisy labels, from scratch or from an encoder."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import distributed
from .audit import Auditor
from .data.catalog import DatasetInfo
from .data.decoded import Decoded
from .data.load import Given, Truth, load
from .data.noise import expected_wrong
from .loop import Loop, Row
from .methods.base import Method, Setup
from .networks.factory import NetworkFactory
from .run_config import RunConfig
from .scoring import accuracies
from .seeding import seeded

ASSUMED_RATE = 0.2  # for a method that needs the share of wrong labels, where no one knows it


@dataclass(frozen=True)
class Assembly:
    loop: Loop
    facts: dict[str, Any]  # known before it trains
    noise_matrix: list[list[int]] | None = None


def finetuning(
    run: RunConfig,
    decoded: Decoded,
    seed: int,
    device: torch.device,
    encoder: dict[str, Tensor] | None = None,
) -> Assembly:
    given, truth = load(decoded, run.data, run.noise, seed, device)
    info, normalisation = decoded.info, (decoded.mean, decoded.std)
    networks = NetworkFactory(run.network, info, normalisation, seed, device, encoder, run.freeze_encoder)
    return assemble(run.method_class, run, given, truth, networks)


def assemble(
    method_class: type[Method], run: RunConfig, given: Given, truth: Truth, networks: NetworkFactory
) -> Assembly:
    info, seed, device = networks.info, networks.seed, networks.device
    auditor = Auditor(given.train, truth)
    noise_rate = _told_rate(run, info, auditor, given) if method_class.needs_noise_rate(run.method) else None
    setup = Setup(
        given.train,
        info.classes,
        run.epochs,
        run.batch_size,
        run.augment,
        networks,
        noise_rate,
        run.balanced_batches,
    )
    with seeded(device, seed, "method"):
        method = method_class(run.method, setup).to(device)

    def score(epochs_done: int) -> Row:
        # Every worker scores validation, because a phase may start from the best epoch of the last.
        measures = accuracies(method, given.validation, "val")
        return measures if distributed.rank() else measures | auditor.score(method)

    facts = {
        "noise_realised": auditor.noise_realised(),
        "parameters": sum(parameter.numel() for parameter in method.network.parameters()),
    }
    return Assembly(Loop(method, run.optim, seed, device, score), facts, auditor.noise_matrix(info.classes))


def _told_rate(run: RunConfig, info: DatasetInfo, auditor: Auditor, given: Given) -> float:
    if not run.has_real_noise:
        return expected_wrong(run.noise, info, len(given.train) - run.noise.added_images)
    realised = auditor.noise_realised()
    return ASSUMED_RATE if realised is None else realised / 100
