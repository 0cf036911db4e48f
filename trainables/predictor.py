"""A finished run's networks alone, to predict with and to export."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import InputError
from .data.listed.images import PREPROCESSING
from .methods.registry import METHODS
from .networks.network import Encoder, Network
from .run_config import RunConfig

_ABOUT = "model.json"


class Predictor(nn.Module):
    """Images (N, C, H, W) in [0, 1] to class probabilities, as the run's reported head gives them."""

    def __init__(self, run: RunConfig, weights: Mapping[str, Tensor], shape: list[int]) -> None:
        super().__init__()
        if run.method_class.predict not in {method.predict for method in METHODS.values()}:
            raise InputError(f"{run.method.name} has a predict() of its own, which only it can run")
        self.networks = nn.ModuleList()
        self._averages_probabilities = run.method_class.ensembles_probabilities
        for prefix in ["network.", "peer."][: 1 + run.ensemble]:
            own = {
                name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)
            }
            encoder = Encoder(run.network, shape[1], [0.0] * shape[0], [1.0] * shape[0])
            network = Network(encoder, len(own["classifier.bias"]))
            network.load_state_dict(own)
            self.networks.append(network)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self._combined([network(images) for network in self.networks])

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities, and the first network's features at unit length."""
        networks: Any = self.networks
        features = [network.encoder(images) for network in networks]
        logits = [network.classifier(each) for network, each in zip(networks, features, strict=True)]
        return self._combined(logits), F.normalize(features[0])

    def _combined(self, logits: list[Tensor]) -> Tensor:
        stacked = torch.stack(logits)
        return stacked.softmax(2).mean(0) if self._averages_probabilities else stacked.sum(0).softmax(1)


def export(predictor: Predictor, about: dict[str, Any], file: Path) -> None:
    """Writes a program that `torch.export.load` runs without this package."""
    predictor.to(memory_format=torch.contiguous_format)
    example = torch.zeros(2, *about["shape"])
    program = torch.export.export(predictor, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    notes = json.dumps({"format": 1, **about, "preprocessing": PREPROCESSING})
    with file.open("wb") as stream:
        torch.export.save(program, stream, extra_files={_ABOUT: notes})


@dataclass(frozen=True)
class Exported:
    module: nn.Module
    about: dict[str, Any]

    @classmethod
    def load(cls, file: Path) -> "Exported":
        notes = {_ABOUT: ""}
        with file.open("rb") as stream:
            try:
                module = torch.export.load(stream, extra_files=notes).module()
                return cls(module, json.loads(notes[_ABOUT]))
            except Exception as error:
                raise InputError(f"{file} is not a model from `noisestudy export` ({error!s:.100})") from None
