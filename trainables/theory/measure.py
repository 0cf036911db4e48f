"""Takes every measure of one encoder."""

from collections import defaultdict
from typing import TypedDict

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.examples import Examples
from ..data.load import Features, load
from ..data.noise.config import NoiseConfig
from ..data.split import Split
from ..data.vector_split import VectorSplit
from ..head import HeadFactory
from ..measures.scoring import percent
from ..methods.probe import ridge_weights
from ..networks.factory import NetworkFactory
from ..networks.network import Network
from ..networks.weights import weights_identity
from ..run_config import RunConfig
from ..runtime.seeding import stable_random
from .config import JacobianConfig, TheoryConfig
from .jacobian import gram_matrix, jacobian_spectrum
from .representation import Spectrum, flipped_evenly, tolerance

VERSION = 1  # part of the key: raise it when a change alters results

_BETAS = [10 ** (step / 4) for step in range(-28, 1)]
_RATES = [step / 50 for step in range(50)]
_CALIBRATION_IMAGES = 1000

Summary = dict[str, float]
Curves = dict[str, list[tuple[float, float]]]


class Measures(TypedDict):
    """What is stored for one encoder."""

    summary: Summary  # single figures
    curves: Curves  # (x, y) points


def measure(
    run: RunConfig,
    config: TheoryConfig,
    examples: Examples,
    device: torch.device,
    encoder: dict[str, Tensor] | None,
    features: Features | None = None,
) -> Measures:
    """Measures the network that `run` starts from, on training images with their true labels.

    On vectors, the representation is the vectors as they are, and the Jacobian is the head's.
    """
    info = examples.info
    given, truth = load(examples, run.data, NoiseConfig(), 0, device, features)
    assert truth.train_labels is not None
    order = torch.from_numpy(stable_random("theory").permutation(len(given.train))).to(device)
    train = given.train.relabelled(truth.train_labels).subset(order[truth.train_labels[order] >= 0])

    def first(count: int) -> Split:
        return train.subset(torch.arange(min(count, len(train)), device=device))

    represent: nn.Module
    if isinstance(given.train, VectorSplit):
        network, represent = HeadFactory(info, given.train.moments(), 0, device)(0), nn.Identity()
    else:
        network = NetworkFactory(run.network, info, (examples.mean, examples.std), 0, device, encoder)(0)
        represent = network.encoder
        network.encoder.autocast = False  # bfloat16 would bury the small singular values
        if not (encoder or weights_identity(run.network)):
            # Training's first step sees batch statistics. With BatchNorm's initial ones the signal dies away.
            torch.optim.swa_utils.update_bn(first(_CALIBRATION_IMAGES).in_order(), network)
    network.eval()
    summary, curves = _of_representation(represent, info.classes, first(config.images), truth.test, config)
    if config.jacobian:
        more_summary, more_curves = _of_jacobian(network, first(config.jacobian.images), config.jacobian)
        summary, curves = summary | more_summary, curves | more_curves
    return {"summary": summary, "curves": curves}


def _by_rank(values: Tensor) -> list[tuple[float, float]]:
    return list(enumerate(values.tolist(), 1))


def _of_representation(
    encoder: nn.Module, classes: int, train: Split, test: Split, config: TheoryConfig
) -> tuple[Summary, Curves]:
    features = train.map(encoder).double()
    scale = torch.linalg.matrix_norm(features, 2)  # in the theory the largest singular value is 1
    features = features / scale
    spectrum = Spectrum.of(features, F.one_hot(train.labels, classes))
    values, k = spectrum.values, min(config.subclasses or classes, len(spectrum.values))
    bias, variance = spectrum.ridge_error(config.beta, config.sigma)
    summary = {"images": len(train), "subclasses": k, "beta": config.beta, "sigma": config.sigma}
    summary |= {"alignment": float(spectrum.alignment()[k - 1]), "tail": float(values[k:].sum())}
    if k < len(values) and values[k] > 0:
        summary["gap"] = float(values[k - 1] / values[k])
    summary |= {"bias": bias, "variance": variance}
    errors = {beta: spectrum.ridge_error(beta, config.sigma) for beta in _BETAS}
    curves: Curves = defaultdict(list)
    curves["singular_value"], curves["alignment"] = _by_rank(values), _by_rank(spectrum.alignment())
    curves["bias"] = [(beta, bias) for beta, (bias, _) in errors.items()]
    curves["variance"] = [(beta, variance) for beta, (_, variance) in errors.items()]

    scored = {"train": (features, train.labels), "test": (test.map(encoder) / scale, test.labels)}
    labels = train.labels.cpu().numpy()
    for kind, targets in {"symmetric": classes - 1, "asymmetric": 1}.items():
        summary[f"tolerance_{kind}"] = tolerance(
            np.unique(labels, return_counts=True)[1].tolist(), 1 / targets
        )
        flips = [flipped_evenly(labels, labels, r, targets, classes, stable_random("flips")) for r in _RATES]
        for rate, noisy in zip(_RATES, flips, strict=True):
            given = F.one_hot(torch.from_numpy(noisy), classes).to(features)
            weights = ridge_weights(features, given, config.beta)
            for name, (inputs, true) in scored.items():
                outputs = inputs.double() @ weights
                loss = (outputs - F.one_hot(true, classes)).square().sum(1).mean()
                curves[f"{kind}/{name}_acc"].append((rate, percent(outputs.argmax(1) == true)))
                curves[f"{kind}/{name}_loss"].append((rate, float(loss)))
    return summary, dict(curves)


def _of_jacobian(network: Network, sample: Split, config: JacobianConfig) -> tuple[Summary, Curves]:
    classes = network.classifier.out_features
    gram = gram_matrix(network, torch.cat(list(sample.in_order())), classes, config.memory * 1e9)
    values, alignment, table = jacobian_spectrum(gram, F.one_hot(sample.labels, classes), config.top)
    summary = {"jacobian_images": len(sample), **{f"jacobian_{name}": each for name, each in table.items()}}
    return summary, {"jacobian_singular_value": _by_rank(values), "jacobian_alignment": _by_rank(alignment)}
