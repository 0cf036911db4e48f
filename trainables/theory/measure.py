"""Takes every measure of one encoder: of its representation F = UΣVᵀ, and of its network's Jacobian J."""

from collections import defaultdict

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import RandomState
from torch import Tensor, nn

from ..data.examples import Examples
from ..data.load import Features, load
from ..data.noise.config import NoiseConfig
from ..data.split import Split, VectorSplit
from ..head import HeadFactory
from ..measures.scoring import percent
from ..methods.probe import ridge_weights
from ..networks.factory import NetworkFactory
from ..networks.weights import weights_identity
from ..run_config import RunConfig
from ..runtime.seeding import stable_random
from .config import TheoryConfig

VERSION = 1  # part of the key: raise it when a change alters results

_BETAS = [10 ** (step / 4) for step in range(-28, 1)]
_RATES = [step / 50 for step in range(50)]
_CALIBRATION_IMAGES = 1000
_STREAMED_SHARE = 8  # one part in so many of the memory goes to the later rows

Summary = dict[str, float]  # single figures
Curves = dict[str, list[tuple[float, float]]]  # (x, y) points


def measure(
    run: RunConfig,
    config: TheoryConfig,
    examples: Examples,
    device: torch.device,
    encoder: dict[str, Tensor] | None,
    features: Features | None = None,
) -> dict[str, Summary | Curves]:
    """Measures the network that `run` starts from, on training images with their true labels.

    On vectors, the representation is the vectors as they are, and the Jacobian is the head's.
    """
    info, classes = examples.info, examples.info.classes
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
    summary, curves = _of_representation(represent, classes, first(config.images), truth.test, config)
    if asked := config.jacobian:
        sample = first(asked.images)
        gram = gram_matrix(network, torch.cat(list(sample.in_order())), classes, asked.memory * 1e9)
        values, alignment, table = jacobian_spectrum(gram, F.one_hot(sample.labels, classes), asked.top)
        summary |= {f"jacobian_{name}": each for name, each in {"images": len(sample), **table}.items()}
        curves |= {"jacobian_singular_value": _by_rank(values), "jacobian_alignment": _by_rank(alignment)}
    return {"summary": summary, "curves": curves}


def _by_rank(values: Tensor) -> list[tuple[float, float]]:
    return list(enumerate(values.tolist(), 1))


def _of_representation(
    encoder: nn.Module, classes: int, train: Split, test: Split, config: TheoryConfig
) -> tuple[Summary, Curves]:
    features = train.map(encoder).double()
    scale = torch.linalg.matrix_norm(features, 2)  # in the theory the largest singular value is 1
    features = features / scale
    spectrum = Spectrum(features, F.one_hot(train.labels, classes))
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
    sizes = np.unique(labels, return_counts=True)[1].tolist()
    for kind, targets in {"symmetric": classes - 1, "asymmetric": 1}.items():
        summary[f"tolerance_{kind}"] = tolerance(sizes, 1 / targets)
        for rate in _RATES:
            noisy = flipped_evenly(labels, labels, rate, targets, classes, stable_random("flips"))
            given = F.one_hot(torch.from_numpy(noisy), classes).to(features)
            weights = ridge_weights(features, given, config.beta)
            for name, (inputs, true) in scored.items():
                outputs = inputs.double() @ weights
                loss = (outputs - F.one_hot(true, classes)).square().sum(1).mean()
                curves[f"{kind}/{name}_acc"].append((rate, percent(outputs.argmax(1) == true)))
                curves[f"{kind}/{name}_loss"].append((rate, float(loss)))
    return summary, dict(curves)


class Spectrum:
    """The singular values of F, largest first, and how much of the labels lies along each singular vector."""

    def __init__(self, features: Tensor, one_hot: Tensor) -> None:
        vectors, self.values, _ = torch.linalg.svd(features.double(), full_matrices=False)
        # A dead feature's singular vector is arbitrary, and spans nothing of F.
        real = self.values > self.values[0] * 1e-7
        self.energy = (vectors.T @ one_hot.double()).square().sum(1) * real  # Σ_j (u_i·y_j)² for each u_i
        self.count = len(features)

    def alignment(self) -> Tensor:
        """Returns ‖Π_k Y‖ / ‖Y‖ for the span of the first k vectors, for each k (Theorem 4.3)."""
        return (self.energy.cumsum(0) / self.count).sqrt()

    def ridge_error(self, beta: float, sigma: float) -> tuple[float, float]:
        """Returns the probe's bias² and variance against clean labels, under Gaussian noise (eq. 13)."""
        b = self.values.square() / (self.values.square() + beta)
        bias = 1 + ((b.square() - 2 * b) * self.energy).sum() / self.count
        return float(bias), float(sigma**2 * b.square().sum() / self.count)


def tolerance(sizes: list[int], c_max: float) -> float:
    """Returns the share of flips below which the probe recovers every label (Theorem 4.5 at δ = 0).

    Symmetric noise has c_max = 1 / (K − 1), which gives Corollary 4.6.
    """
    return 1 / (1 + max(sizes) / min(sizes) * c_max)


def flipped_evenly(
    labels: np.ndarray, groups: np.ndarray, rate: float, targets: int, classes: int, random: RandomState
) -> np.ndarray:
    """Flips the share `rate` of every group, in equal parts to each of the next `targets` classes.

    The theorem counts flips exactly. Random ones would blur its threshold.
    """
    noisy = labels.copy()
    for group in np.unique(groups):
        members = random.permutation(np.flatnonzero(groups == group))
        chosen = members[: round(rate * len(members))]
        noisy[chosen] = (labels[chosen] + 1 + np.arange(len(chosen)) % targets) % classes
    return noisy


def _fill_rows(network: nn.Module, images: Tensor, rows: Tensor) -> Tensor:
    """Writes these images' part of J into `rows`, which is (images, classes, parameters) or longer."""
    parameters = [each for each in network.parameters() if each.requires_grad]  # a plug-in may freeze some
    identity = torch.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)
    for image, own in zip(images, rows, strict=False):
        gradients = torch.autograd.grad(
            network(image[None])[0], parameters, identity, is_grads_batched=True, allow_unused=True
        )
        for gradient, part in zip(gradients, own.split([p.numel() for p in parameters], 1), strict=True):
            part[:] = 0 if gradient is None else gradient.flatten(1)
    return rows[: len(images)].flatten(0, 1)


def gram_matrix(network: nn.Module, images: Tensor, classes: int, memory: float) -> Tensor:
    """Returns JJᵀ, using about `memory` bytes besides the result (Xue et al., appendix C).

    J has a row for each image and class, and a column for each parameter. It is never held whole.
    One block of J's rows is held in memory while the later rows are computed a few at a time.
    """
    width = sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
    room = int(memory // (classes * width * images.element_size()))
    streamed = max(1, room // _STREAMED_SHARE)
    held = len(images) if room >= len(images) else max(1, room - streamed)
    held_rows = images.new_empty(held, classes, width)
    streamed_rows = images.new_empty(streamed if held < len(images) else 0, classes, width)
    gram = images.new_empty(len(images) * classes, len(images) * classes)
    for first in range(0, len(images), held):
        block = _fill_rows(network, images[first : first + held], held_rows)
        own = slice(first * classes, first * classes + len(block))
        gram[own, own] = block @ block.T
        for later in range(first + held, len(images), streamed):
            other = _fill_rows(network, images[later : later + streamed], streamed_rows)
            theirs = slice(later * classes, later * classes + len(other))
            gram[own, theirs] = product = block @ other.T
            gram[theirs, own] = product.T
    return gram


def jacobian_spectrum(gram: Tensor, one_hot: Tensor, top: int) -> tuple[Tensor, Tensor, dict[str, float]]:
    """Returns J's singular values, ‖Π_k y‖ / ‖y‖ for each k, and the three alignments of Table 4."""
    gram, y = gram.double(), one_hot.flatten().double()
    eigenvalues, vectors = torch.linalg.eigh(gram)
    energy = (vectors.T @ y).square().flip(0)
    alignments = {
        "information": energy[:top].sum().sqrt(),
        "nuisance": energy[top:].sum().sqrt(),
        "kernel": (gram @ y).norm() / gram.norm(),
    }
    values = eigenvalues.flip(0).clamp(min=0).sqrt()
    return values, energy.cumsum(0).sqrt() / y.norm(), {name: float(v) for name, v in alignments.items()}
