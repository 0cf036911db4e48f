"""Content keys: equal work has one key, whichever study asks for it.

Paths and resources are left out, and so is every setting that is at its default or cannot affect the run.
"""

import hashlib
import json
from typing import Any

from search_spaces.paths import leaves, within
from trainables.contrastive import Contrastive
from trainables.data.cache import Decoded
from trainables.methods.registry import method_version
from trainables.networks.weights import weights_identity
from trainables.run_config import RunConfig

_OF_ENCODER = ("data", "network", "pretrain", "noise.outliers", "noise.corruption")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def identity(config: RunConfig) -> dict[str, Any]:
    """The settings that decide a run's result, by path."""
    ignored = {"data.root", "ensemble", *config.unused_paths()}
    settings = dict(leaves(config.model_dump(mode="json", exclude_defaults=True)))
    settings["method.name"] = method_version(config.method.name)
    if config.pretrain:
        settings["pretrain.objective"] = f"{config.pretrain.objective}@{Contrastive.version}"
    if weights := weights_identity(config.network):
        settings["network.weights"] = weights
    return {
        path: value for path, value in settings.items() if not any(within(path, each) for each in ignored)
    }


def encoder_key(config: RunConfig, data: Decoded | None) -> str:
    """Leaves out labels, label noise, method and the run's seed. Without `data` it is a placeholder."""
    settings = {
        path: value for path, value in identity(config).items() if any(within(path, s) for s in _OF_ENCODER)
    }
    return digest("encoder", settings, data and data.images_fingerprint)


def run_key(config: RunConfig, data: Decoded | None, seed: int, search: str | None = None) -> str:
    """A trial's key holds its search's, because only that search may take it as pruned."""
    return digest("run", identity(config), data and data.fingerprint, seed, search)
