"""Makes the features by which labels are judged, and inspects a stored study's examples in them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from trainables.config import InputError
from trainables.data.cache import cached_array, entry
from trainables.data.config import DataConfig
from trainables.data.examples import SPLIT_NAMES, Examples, digest_of
from trainables.data.labelling import for_run
from trainables.data.split import as_floats, evaluation_batch
from trainables.features.embedding import frozen_encoder
from trainables.inspection.findings import Inspection, inspect_examples
from trainables.inspection.panel import Features
from trainables.inspection.patches import PatchFeatures
from trainables.networks.config import NetworkConfig
from trainables.networks.weights import starting_weights
from trainables.runtime.cards import best_device

from ..errors import StudyError
from ..jobs.features import StoredFeatures, pretrained_weights
from ..models.best_cell import Chosen
from ..store.folders import Folder
from ..store.manifest import RunEntry
from .study_data import cell_and_data

_MOST_NETWORKS = 3
_PATCH_EXAMPLES = 256
_ADVICE = "A study on frozen features of a published encoder finds wrong labels best."


class Inspected(NamedTuple):
    """A data set's inspection. In a study it has the examples, sides and labels of one seed's run."""

    name: str  # of the study or the data
    section: DataConfig  # by which the data was read
    report: Folder  # where the findings go
    data: Examples
    positions: np.ndarray  # of those examples in `data`
    found: Inspection
    source: str  # of the features, in words
    chosen: Chosen | None = None  # None without a study
    runs: Sequence[RunEntry] = ()  # that gave the features
    cells: Sequence[str] = ()  # of each row of a table, to show in the place of a picture


def inspect_study(study_dir: str | Path, cell: str | None = None, test: bool = False) -> Inspected:
    """Inspects the best cell that `cell` fits. It writes nothing."""
    chosen, data = cell_and_data(study_dir, cell)
    config, runs = chosen.config, _runs_to_use(chosen)
    run = for_run(data, config.data, config.noise, runs[0].seed)
    positions = np.flatnonzero(np.isin(run.side, list(SPLIT_NAMES)) & ~run.dropped)
    examples, untaught = run.where(positions), None
    if config.noise.changes_labels:  # the votes would give the data's own labels away
        examples = replace(examples, votes=examples.votes[:0])
    if runs[0].features:
        stored = StoredFeatures(chosen.frozen_encoder(runs[0]), data, best_device()).arrays()
        features = Features(torch.from_numpy(np.asarray(stored[0])[examples.row, 0]), "the frozen features")
    elif data.info.vectors:
        features = features_without_training(examples, None)
    else:
        features = Features(_network_features(chosen, runs, examples), "the features")
        if not (config.freeze_encoder or "freeze_encoder" in config.method_class.ignores):
            untaught = _untaught_features(chosen, runs[0], examples)
    noise_is_shared = not data.has_test and config.noise.kind in ("none", "file")
    found = inspect_examples(examples, features, untaught, test, noise_is_shared)
    if found.doubts and not config.on_vectors:
        found.doubts[-1] += f" {_ADVICE}"
    source = f"{features.name} of" if found.judged_by == features.name else f"{found.judged_by}, for"
    source += f" the cell {chosen.cell.title}, seed(s) {', '.join(str(run.seed) for run in runs)}"
    report = chosen.folder / "report"
    return Inspected(chosen.manifest.name, config.data, report, data, positions, found, source, chosen, runs)


def _runs_to_use(chosen: Chosen) -> list[RunEntry]:
    """Returns runs that all had the same labels and the same split."""
    config, runs = chosen.config, sorted(chosen.runs, key=lambda run: run.seed)
    is_single = config.on_vectors or config.noise.is_synthetic or config.data.split_seed == "run"
    return runs[: 1 if is_single else _MOST_NETWORKS]


def _network_features(chosen: Chosen, runs: list[RunEntry], examples: Examples) -> Tensor:
    """Sets the runs' features side by side. Where training flips images, the flipped one counts for half."""
    predictors = [chosen.predictor(run).to(best_device()) for run in runs]

    def features(images: Tensor) -> Tensor:
        views = [images, images.flip(3)] if chosen.config.augment.flip else [images]
        of_each = [torch.stack([each.with_features(view)[1] for view in views]) for each in predictors]
        return torch.cat([each.mean(0).flatten(1) for each in of_each], 1)

    return _passed_through(features, examples)


def _untaught_features(chosen: Chosen, run: RunEntry, examples: Examples) -> Features:
    """Returns those of the encoder that the run started from, or else features of patches."""
    network, shape, encoder = chosen.config.network, examples.info.shape, None
    # If its weights are gone, the warning names what stands in for them.
    with suppress(InputError, StudyError):
        state = pretrained_weights(chosen.store, run.encoder) if run.encoder else None
        if state or starting_weights(network, shape):
            encoder = frozen_encoder(network, shape, state).to(best_device())
    if encoder is not None:
        return Features(_passed_through(encoder, examples), "the encoder before fine-tuning")
    return features_without_training(examples, None)


def features_without_training(examples: Examples, network: NetworkConfig | None) -> Features:
    """Returns vectors as they are. Images pass through a published encoder, or else `PatchFeatures`."""
    if examples.info.vectors:
        return Features(torch.from_numpy(examples.inputs_at(slice(None))))
    if network:
        encoder = frozen_encoder(network, examples.info.shape)
        weights = [digest_of(each.numpy().tobytes()) for each in encoder.state_dict().values()]
        # Each round of a review asks for them again.
        kept = entry("vectors", (network.model_dump_json(), weights, digest_of(examples.digest.tobytes())))
        vectors = cached_array(
            kept / "vectors.npy",
            lambda file: np.save(file, _passed_through(encoder.to(best_device()), examples)),
        )
        return Features(torch.from_numpy(vectors), f"the features of {network.name} at {network.size} pixels")
    some = examples.inputs_at(slice(None, None, max(1, len(examples) // _PATCH_EXAMPLES)))
    patches = PatchFeatures(as_floats(torch.from_numpy(some))).to(best_device())
    return Features(_passed_through(patches, examples), "features of small patches")


@torch.no_grad()
def _passed_through(network: Callable[[Tensor], Tensor], examples: Examples) -> Tensor:
    """Returns the vectors that `network` makes of the images, on the host."""
    device, (_, height, width, _) = best_device(), examples.inputs.shape
    size = evaluation_batch(height, width, device)
    console, starts = Console(stderr=True), range(0, len(examples), size)
    shown = track(starts, "Embedding", console=console, transient=True, disable=not console.is_terminal)
    batches = (torch.from_numpy(examples.inputs_at(slice(first, first + size))) for first in shown)
    vectors = [network(as_floats(pixels.to(device))).float().cpu() for pixels in batches]
    return torch.cat(vectors).nan_to_num_(0, 0, 0)
