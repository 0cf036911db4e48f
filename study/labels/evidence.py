"""Chooses the features by which a study's labels are judged.

A network that was trained on the labels may have learnt the wrong ones by heart. Its features then hide them
from any classifier, however it is cross-validated. Such a network gives way to features that saw no label.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from trainables.config import InputError
from trainables.data.examples import Examples, Side
from trainables.data.split import as_floats
from trainables.features.embedding import frozen_encoder
from trainables.inference.suspects import Featuriser, features_of, trained_features
from trainables.inspection.labelling import UNCHECKED, Labelling
from trainables.inspection.patches import PatchFeatures
from trainables.inspection.survey import Survey, survey
from trainables.networks.weights import starting_weights
from trainables.runtime.cards import best_device

from ..errors import StudyError
from ..models.best_cell import Chosen
from ..store.features import StoredFeatures, pretrained_weights
from ..store.manifest import RunEntry
from .twins import twin_groups

_MOST_NETWORKS = 3
_PATCH_EXAMPLES = 256
_LEAST_HELD_OUT = 30  # validation images, to tell whether a network has memorised
_CLEAR_LEAD = 1.5  # in standard errors; validation also chose the network's epoch, and so favours it
_MEMORISED = 0.15  # the share of disputed labels that may vanish among trained images without remark
_STILL_FOUND = 2 / 3  # a network that has memorised must flag this share of what other features flag
_ROUGH = (
    "The features keep the classes apart poorly, so the estimated number of wrong labels is rough, and many "
    "flagged labels may be right."
)
_ADVICE = "A study on frozen features of a published encoder finds wrong labels best."


class Evidence(NamedTuple):
    survey: Survey
    source: str  # of the features, in words
    warnings: list[str]


def runs_to_use(chosen: Chosen) -> list[RunEntry]:
    """Returns runs that all had the same labels and the same split."""
    config, runs = chosen.config, sorted(chosen.runs, key=lambda run: run.seed)
    draws_labels = config.noise.changes_labels and config.noise.kind != "file"
    is_single = config.on_vectors or draws_labels or config.data.for_seed(0) != config.data.for_seed(1)
    return runs[: 1 if is_single else _MOST_NETWORKS]


def labelling_of(images: Examples) -> Labelling:
    checked = np.where(images.checked, images.decided, UNCHECKED)
    return Labelling(torch.from_numpy(images.given), torch.from_numpy(checked), images.info.classes)


def is_on(images: Examples, side: Side) -> torch.Tensor:
    return torch.from_numpy(images.side == side)


def inputs_at(images: Examples, positions: np.ndarray) -> np.ndarray:
    """Returns these examples' pixels, or their vectors if the data came as vectors."""
    return np.asarray(images.inputs)[images.row[positions]]


def gather_evidence(chosen: Chosen, runs: list[RunEntry], data: Examples, images: Examples) -> Evidence:
    """Surveys a run's `images` in the best features that can be trusted. No test label sways the others."""
    evidence = _best_evidence(chosen, runs, data, images)
    if evidence.survey.verdicts.is_rough:
        evidence.warnings.append(_ROUGH)
    if evidence.warnings and not chosen.config.on_vectors:
        evidence.warnings[-1] += f" {_ADVICE}"
    return evidence


def _best_evidence(chosen: Chosen, runs: list[RunEntry], data: Examples, images: Examples) -> Evidence:
    config, device, every_row = chosen.config, best_device(), np.arange(len(images))
    labelling, teaches = labelling_of(images), ~is_on(images, Side.TEST)
    is_shared = not data.has_test and config.noise.kind in ("none", "file")
    groups = twin_groups(images)

    def surveyed(vectors: torch.Tensor) -> Survey:
        return survey(vectors, labelling, teaches, is_shared, groups)

    cell = f"the cell {chosen.cell.title}, seed(s) {', '.join(str(run.seed) for run in runs)}"
    if runs[0].features:
        stored = StoredFeatures(chosen.frozen_encoder(runs[0]), data, device).arrays()
        vectors = np.asarray(stored[0])[images.row, 0]
        return Evidence(surveyed(torch.from_numpy(vectors)), f"the frozen features of {cell}", [])
    if images.info.vectors:
        return Evidence(
            surveyed(torch.from_numpy(inputs_at(images, every_row))), f"the vectors of {cell}", []
        )

    trained = surveyed(_network_features(chosen, runs, images, device))
    by_network = Evidence(trained, f"the features of {cell}", [])
    if config.freeze_encoder or "freeze_encoder" in config.method_class.ignores:
        return by_network
    featuriser, name = _untaught_features(chosen, runs[0], images, device)
    untaught = surveyed(features_of(featuriser, partial(inputs_at, images), len(images), device))
    return _sounder(by_network, Evidence(untaught, f"{name}, for {cell}", []), name, images)


def _sounder(trained: Evidence, untaught: Evidence, name: str, images: Examples) -> Evidence:
    """Returns the network's evidence only if it leads on held-out labels, and still finds enough."""
    held_out, labels = is_on(images, Side.VALIDATION), labelling_of(images).current
    verdicts = trained.survey.verdicts, untaught.survey.verdicts
    own_hits, other_hits = ((each.predicted == labels)[held_out].float() for each in verdicts)
    leads = own_hits - other_hits
    if len(leads) >= _LEAST_HELD_OUT and leads.sum() <= _CLEAR_LEAD * leads.norm():
        return untaught
    if not (doubt := _sign_of_memorising(trained.survey, images)):
        return trained
    found, expected = (int(each.flagged[is_on(images, Side.TRAIN)].sum()) for each in verdicts)
    if found and found >= _STILL_FOUND * expected:
        warning = f"{doubt} Wrong labels that it has learnt by heart are missed, and not counted."
        return trained._replace(warnings=[warning])
    return untaught._replace(
        warnings=[f"{doubt} So the labels were judged by {name}, which saw none of them."]
    )


def _network_features(
    chosen: Chosen, runs: list[RunEntry], images: Examples, device: torch.device
) -> torch.Tensor:
    predictors = [chosen.predictor(run).to(device) for run in runs]
    return features_of(
        trained_features(predictors, chosen.config.augment.flip),
        partial(inputs_at, images),
        len(images),
        device,
    )


def _sign_of_memorising(trained: Survey, images: Examples) -> str:
    """Returns a sentence if the features may agree more with trained labels than with held-out ones."""
    from scipy.stats import hypergeom

    disputed = trained.verdicts.predicted != labelling_of(images).given
    seen, unseen = disputed[is_on(images, Side.TRAIN)], disputed[is_on(images, Side.VALIDATION)]
    if len(unseen) < _LEAST_HELD_OUT:
        return (
            "Too few images are held out for validation to tell whether the network has memorised its labels."
        )
    among_seen, among_unseen = float(seen.float().mean()), float(unseen.float().mean())
    total = int(seen.sum() + unseen.sum())
    by_chance = hypergeom.cdf(int(seen.sum()), len(seen) + len(unseen), total, len(seen))
    if among_seen >= (1 - _MEMORISED) * among_unseen or by_chance > 0.05:
        return ""
    return (
        f"The network has memorised labels: its features dispute {among_seen:.0%} of those that it was "
        f"trained on, but {among_unseen:.0%} of the held-out ones."
    )


def _untaught_features(
    chosen: Chosen, run: RunEntry, images: Examples, device: torch.device
) -> tuple[Featuriser, str]:
    """Returns the encoder that the run started from, or else features of patches, with a name for them."""
    network, shape = chosen.config.network, images.info.shape
    try:
        state = pretrained_weights(chosen.store, run.encoder) if run.encoder else None
        if state or starting_weights(network, shape):
            return frozen_encoder(network, shape, state).to(device), "the encoder before fine-tuning"
    except (InputError, StudyError):
        pass  # its weights are gone, and the warning names what stands in for them
    examples = inputs_at(images, np.arange(0, len(images), max(1, len(images) // _PATCH_EXAMPLES)))
    return PatchFeatures(as_floats(torch.from_numpy(examples))).to(device), "features of small patches"
