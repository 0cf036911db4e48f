"""Assembles a run on noisy labels, from scratch or from an encoder."""

from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor

from .. import distributed
from ..balance import Balance
from ..data.catalog import DatasetInfo
from ..data.examples import Examples
from ..data.labelling import Fold
from ..data.load import Features, Given, Truth, load
from ..data.noise.labels import expected_wrong
from ..data.split import VectorSplit
from ..head import HeadFactory
from ..measures.examiner import Examiner
from ..measures.truth import Auditor
from ..measures.validation import Validator
from ..methods.base import Method, Setup
from ..methods.registry import METHODS, method_version
from ..networks.factory import NetworkFactory
from ..run_config import RunConfig
from ..runtime.seeding import seeded
from ..selection import EpochChooser
from .ensemble import built
from .loop import Loop, Row

ASSUMED_RATE = 0.2  # for a method that needs the share of wrong labels, where no one knows it


class Facts(TypedDict, total=False):
    """What is known of a run before it trains."""

    noise_realised: float | None  # wrong labels in per cent, if the true ones are known
    parameters: int
    plugin: str  # the version of a plug-in's text


@dataclass(frozen=True)
class Assembly:
    """A run that is ready to train."""

    loop: Loop
    facts: Facts
    noise_matrix: list[list[int]] | None
    examiner: Examiner
    validator: Validator

    def bytes_in_a_stack(self) -> int:
        """Estimates what a head holds: copies of its state, each row's labels and places, and its logits."""
        setup, state = self.loop.method.setup, self.loop.method.state_dict()
        rows = len(setup.train) + self.loop.select.images + self.examiner.sizes()["test/rows"]
        logits = 4 * setup.classes * (rows - len(setup.train))
        return 5 * sum(each.nbytes for each in state.values()) + 64 * rows + logits


def finetuning(
    run: RunConfig,
    examples: Examples,
    seed: int,
    device: torch.device,
    encoder: dict[str, Tensor] | None = None,
    features: Features | None = None,
    fold: Fold | None = None,
) -> Assembly:
    """Loads the data and builds the run's method.

    `encoder` is the pretrained state to start from. A run with `run.features` takes `features` instead.
    """
    if (features is None) != (run.features is None):
        raise ValueError("a run is given features if, and only if, its config has `features`")
    given, truth = load(examples, run.data, run.noise, seed, device, features, fold)
    info, normalisation = examples.info, (examples.mean, examples.std)
    networks: NetworkFactory | HeadFactory
    if isinstance(given.train, VectorSplit):
        moments = given.train.remembered("moments", given.train.moments)
        networks = HeadFactory(info, moments, seed, device, run.head_layers, run.head_scale)
        if run.weigh_columns:
            networks = networks.weighing_columns(given.train)
    else:
        networks = NetworkFactory(run.network, info, normalisation, seed, device, encoder, run.freeze_encoder)
    assembly = assemble(run.method_class, run, given, truth, networks)
    if run.method.name not in METHODS:
        assembly.facts["plugin"] = method_version(run.method.name)
    return assembly


def assemble(
    method_class: type[Method],
    run: RunConfig,
    given: Given,
    truth: Truth,
    networks: NetworkFactory | HeadFactory,
) -> Assembly:
    """Builds the method and its loop. The method gets the given labels, and only the measures the truth."""
    info, seed, device = networks.info, networks.seed, networks.device
    auditor, examiner = Auditor(given.train, truth), Examiner(truth.test, truth.second_test, run.measures)
    validator = Validator(given.validation, run.data, run.noise, info, run.select.by)
    kind = None if "balance" in method_class.ignores else run.balance
    balance = Balance(kind, given.train.labels, info.classes) if kind else None
    noise_rate = _told_rate(run, info, given, truth) if method_class.needs_noise_rate(run.method) else None
    setup = Setup(
        given.train,
        info.classes,
        run.epochs,
        run.batch_size_for(len(given.train), distributed.world_size()),
        run.augment,
        balance.attaching(networks) if balance else networks,
        noise_rate,
        run.balanced_batches,
        balance=balance,
        max_steps=run.max_steps,
    )
    with seeded(device, seed, "method"):
        method = built(method_class, run, setup).to(device)
    if balance:  # a plug-in may have put in a classifier or a network of its own
        for network in (method.network, getattr(method, "peer", None)):
            if isinstance(network, torch.nn.Module):
                balance.attach(network)

    def score(epochs_done: int) -> Row:
        # Every worker scores validation, because a phase may start from the best epoch of the last.
        measures = validator.score(method)
        if balance and not balance.was_applied:
            measures["fallback/balance_never_reached_the_loss"] = 1
        if distributed.rank():
            return measures
        # A fault in a user's measure ends the run at once, but never costs it more than one epoch.
        return measures | examiner.measures(method, forgiving=epochs_done > 1) | auditor.fit(method)

    facts: Facts = {
        "noise_realised": auditor.noise_realised(),
        "parameters": sum(parameter.numel() for parameter in method.network.parameters()),
    }
    optim = networks.with_rate(run.optim, setup.steps) if isinstance(networks, HeadFactory) else run.optim
    loop = Loop(method, optim, seed, device, score, select=EpochChooser(run.select, len(given.validation)))
    return Assembly(loop, facts, auditor.noise_matrix(info.classes), examiner, validator)


def _told_rate(run: RunConfig, info: DatasetInfo, given: Given, truth: Truth) -> float:
    """Returns the share of wrong labels for a method that must be told it. The caption says that it was."""
    if not (run.has_real_noise or truth.is_mended or run.data.long_tail):  # this takes classes to be equal
        return expected_wrong(run.noise, info, len(given.train) - run.noise.added_images)
    realised = Auditor(given.train, truth).noise_realised()
    return ASSUMED_RATE if realised is None else realised / 100
