"""Assembles a pretraining run."""

import torch

from .. import distributed
from ..data.examples import Examples
from ..data.load import load
from ..data.noise.config import NoiseConfig
from ..measures.truth import Auditor
from ..methods.base import Setup
from ..networks.factory import NetworkFactory
from ..networks.weight_files import State, below
from ..objectives.registry import find_objective
from ..run_config import RunConfig
from ..runtime.seeding import as_number, seeded
from .loop import Loop, Row

_KNN_CHECKS = 10  # how often in a run the encoder is scored by its nearest neighbours


def pretraining(run: RunConfig, examples: Examples, device: torch.device) -> Loop:
    """Returns the loop that trains `run`'s encoder on its training images, without their labels."""
    config, info = run.pretrain, examples.info
    assert config is not None
    seed = as_number(config.seed)
    given, truth = load(examples.uncorrected(), run.data, NoiseConfig(), seed, device)
    unlabelled = given.train.relabelled(torch.zeros_like(given.train.labels))
    networks = NetworkFactory(run.network, info, (examples.mean, examples.std), seed, device)
    setup = Setup(unlabelled, info.classes, config.epochs, config.batch_size, config.views, networks)
    with seeded(device, seed, "method"):
        method = find_objective(config.objective)(config, setup).to(device)
    auditor = Auditor(given.train, truth)
    interval = max(1, config.epochs // _KNN_CHECKS)

    def score(epochs_done: int) -> Row:
        is_due = epochs_done % interval == 0 or epochs_done in (1, config.epochs)
        if distributed.rank() or not is_due:
            return {}
        return {"knn_acc": auditor.knn_accuracy(method.network.encoder)}

    return Loop(method, config.optim, seed, device, score)


def encoder_weights(weights: State) -> State:
    """Returns the encoder's part of a pretraining run's weights."""
    return below(weights, "network.encoder.")
