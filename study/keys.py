"""Content keys: equal work has one key, whichever study asks for it.

Paths and resources are left out, and so is every setting that is at its default or cannot affect the run.
"""

import hashlib
import json
from typing import Any

from search_spaces.paths import leaves, within
from trainables.contrastive import Contrastive
from trainables.data.decoded import Decoded
from trainables.data.label_files import labels_identity
from trainables.methods.registry import method_version
from trainables.networks.weights import weights_identity
from trainables.run_config import RunConfig
from trainables.theory import measure
from trainables.theory.config import TheoryConfig

_OF_ENCODER = ("data", "network", "pretrain", "noise.outliers", "noise.corruption")
_OF_LABELS = ("data.second_test", "data.label", "data.true_label_column")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def identity(config: RunConfig) -> dict[str, Any]:
    """The settings that decide a run's result, by path."""
    ignored = {
        "data.root",
        "data.path",
        "data.skip_unreadable",
        "noise.key",
        "data.second_test.root",
        "ensemble",
        *config.unused_paths(),
    }
    settings = dict(leaves(config.model_dump(mode="json", exclude_defaults=True)))
    settings["method.name"] = method_version(config.method.name)
    if config.pretrain:
        settings["pretrain.objective"] = f"{config.pretrain.objective}@{Contrastive.version}"
    if config.noise.kind == "file" and config.noise.path:
        settings["noise.path"] = labels_identity(config.noise.path, config.noise.key)
    if weights := weights_identity(config.network):
        settings["network.weights"] = weights
    return {
        path: value for path, value in settings.items() if not any(within(path, each) for each in ignored)
    }


def _of_encoder(config: RunConfig) -> dict[str, Any]:
    """Leaves out labels, label noise, method and the run's seed."""
    return {
        path: value
        for path, value in identity(config).items()
        if any(within(path, section) for section in _OF_ENCODER) and not path.startswith(_OF_LABELS)
    }


def encoder_key(config: RunConfig, data: Decoded | None) -> str:
    """Without `data` it is a placeholder."""
    return digest("encoder", _of_encoder(config), data and data.images_fingerprint)


def theory_key(config: RunConfig, data: Decoded | None, theory: TheoryConfig) -> str:
    asked = theory.model_dump(exclude_defaults=True, exclude={"jacobian": {"memory"}})
    return digest("theory", measure.VERSION, _of_encoder(config), data and data.fingerprint, asked)


def run_key(config: RunConfig, data: Decoded | None, seed: int, search: str | None = None) -> str:
    """A trial's key holds its search's, because only that search may take it as pruned."""
    return digest("run", identity(config), data and data.fingerprint, seed, search)


def task_key(config: RunConfig, data: Decoded | None) -> str:
    """Equal for cells that learn from the same images and noise, and so can be ranked."""
    task = {path: value for path, value in identity(config).items() if path.startswith(("data.", "noise."))}
    return digest("task", task, data and data.fingerprint)
