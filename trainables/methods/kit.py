"""The parts that methods and objectives share. `trainables` exports the usual ones, for plug-ins."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.split import Batch
from ..runtime.compute import slow_import

Terms = dict[str, Tensor]

_CHUNK_ENTRIES = 2**24  # of the similarities that a search for neighbours holds at once


def sample_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def at_labels(values: Tensor, labels: Tensor) -> Tensor:
    """Returns each row's entry for its own label, such as p_y."""
    return values.gather(1, labels[:, None])[:, 0]


def one_hot(labels: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(1, labels[:, None], 1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Returns the mean of the values under the mask, or 0 if none is. Indexing would wait for the device."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def generalised_losses(log_p_y: Tensor, q: float) -> Tensor:
    """Returns each row's (1 − p_y^q) / q. It takes logarithms, as the gradient of p^q is infinite at 0."""
    return (1 - (q * log_p_y).exp()) / q


def plain_terms(logits: Tensor, labels: Tensor, confidence_penalty: bool = False) -> Terms:
    """Returns a warm-up's cross-entropy. The penalty for confident predictions is the mean of Σ p ln p."""
    terms = {"ce": F.cross_entropy(logits, labels)}
    if confidence_penalty:
        terms["confidence"] = (logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
    return terms


def plain_steps(network: nn.Module, batches: Iterable[Batch], penalty: bool = False) -> Iterator[Terms]:
    return (plain_terms(network(images), labels, penalty) for images, labels, _ in batches)


def summed(first: Terms, second: Terms) -> Terms:
    """Returns the terms of two networks, with those of one name added up."""
    return first | second | {name: first[name] + second[name] for name in first if name in second}


def sharpen(p: Tensor, temperature: float) -> Tensor:
    return (p.log() / temperature).softmax(1)


def info_nce(a: Tensor, b: Tensor, temperature: float, both_ways: bool = True) -> Tensor:
    """Returns the contrastive loss of two views' embeddings (B, d), in which row i of each is one image.

    It is the mean over all 2B views z of −ln [exp(cos(z, z⁺)/τ) / Σ_{z′≠z} exp(cos(z, z′)/τ)], as in SimCLR.
    Without `both_ways`, the mean is over the views in `a` alone.
    """
    z = F.normalize(torch.cat([a, b]))
    anchors = z if both_ways else z[: len(a)]
    logits = (anchors @ z.T / temperature).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(z), device=z.device).roll(len(a))
    return F.cross_entropy(logits, partners[: len(anchors)])


class Mixed(NamedTuple):
    """A batch after Mixup. Each image has the share `weight`, λ, of one image and the rest of a partner."""

    images: Tensor
    targets: Tensor
    partner_targets: Tensor
    weight: float | Tensor

    def losses(self, logits: Tensor) -> Tensor:
        """Returns each mixed image's cross-entropy, λ·CE(its target) + (1 − λ)·CE(its partner's)."""
        first, second = sample_losses(logits, self.targets), sample_losses(logits, self.partner_targets)
        return self.weight * first + (1 - self.weight) * second

    def blended_targets(self) -> Tensor:
        """Returns the targets, mixed as the images were. They must be rows of floats, not class numbers."""
        return torch.lerp(self.partner_targets, self.targets, self.weight)


def mix(images: Tensor, targets: Tensor, weight: float | Tensor, partners: Tensor | None = None) -> Mixed:
    """Blends each image or vector with a partner from its batch, and keeps the share `weight` of it.

    `targets` are class numbers or rows of probabilities. `partners` are rows, by default a random shuffle.
    """
    if partners is None:
        # The remainder changes no value. It hides the shuffle from a rewrite in Inductor that fails on CUDA.
        partners = torch.randperm(len(images), device=images.device) % len(images)
    return Mixed(torch.lerp(images[partners], images, weight), targets, targets[partners], weight)


def shuffled_members(is_member: Tensor) -> Tensor:
    """Returns the members' rows in random order, repeated to fill the batch.

    BatchNorm then sees members alone. A batch of just their number would wait for the device.
    """
    places = torch.arange(len(is_member), device=is_member.device)
    members_first = (torch.rand(len(places), device=places.device) + ~is_member).argsort()
    return members_first[places % is_member.sum().clamp(min=1)]


def members_mixup_loss(
    classify: Callable[[Tensor], Tensor],
    images: Tensor,
    labels: Tensor,
    is_member: Tensor,
    weight: float,
    blend: Callable[[Tensor, Tensor, float], Tensor] = torch.lerp,
) -> Tensor:
    """Returns the mean loss of a batch's members, each mixed with another member. Repeats carry no loss."""
    rows, partners = shuffled_members(is_member), shuffled_members(is_member)
    mixed = Mixed(blend(images[partners], images[rows], weight), labels[rows], labels[partners], weight)
    is_first = torch.arange(len(rows), device=rows.device) < is_member.sum()
    return masked_mean(mixed.losses(classify(mixed.images)), is_first)


def in_unit_range(values: Tensor) -> Tensor:
    """Scales each row to run from 0 to 1. One whose values are all equal, or not finite, becomes 0."""
    low, high = values.aminmax(dim=-1, keepdim=True)
    return ((values - low) / (high - low)).nan_to_num()


def split_by_loss(losses: Tensor, iterations: int = 100) -> Tensor:
    """Returns each example's probability of being clean: its posterior for the lower of two Gaussians.

    `losses` has one loss for each example, or a row of them for each of several epochs, which are scaled
    alike and averaged. If they tell no examples apart, all are clean. The fit takes at most `iterations`, on
    the CPU, so call this between passes and not in a step.
    """
    mixtures = slow_import("sklearn.mixture")
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    scaled = in_unit_range(torch.atleast_2d(losses.detach())).mean(0)
    if scaled.min() == scaled.max():
        return torch.ones_like(scaled)
    column = scaled.double().cpu().numpy()[:, None]
    mixture = mixtures.GaussianMixture(2, max_iter=iterations, tol=1e-2, reg_covar=5e-4, random_state=0)
    # The number of threads would change the order of sums.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        posterior = mixture.fit(column).predict_proba(column)[:, mixture.means_.argmin()]
    return torch.from_numpy(posterior).to(losses)


def neighbours(features: Tensor, k: int) -> Tensor:
    """Returns the rows (N, k) of each example's nearest others by cosine, the nearest first.

    There are at most N − 1 of them. It never holds all N × N similarities.
    """
    found = _nearest(None, F.normalize(features.detach()), k)
    return torch.cat([rows.gather(1, closest.argsort(1, descending=True)) for closest, rows in found])


def neighbour_vote(
    queries: Tensor | None, bank: Tensor, labels: Tensor, k: int, temperature: float
) -> Tensor:
    """Returns Σ_j w_j q_j over the k most similar rows of `bank`, with w the softmax of similarity / τ.

    Embeddings have unit length, and `labels` are the soft labels q. Without `queries`, the bank votes on each
    of its own rows, and no row votes on itself.
    """
    votes, labels = [], labels.to(bank.dtype)
    for closest, rows in _nearest(queries, bank, k):
        weights = (closest / temperature).softmax(1)
        votes.append(F.embedding_bag(rows, labels, per_sample_weights=weights, mode="sum"))
    return torch.cat(votes)


def _nearest(queries: Tensor | None, bank: Tensor, k: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, for each chunk of queries, their k largest products with the bank's rows, and those rows."""
    leaves_self_out = queries is None
    k, size = min(k, len(bank) - leaves_self_out), max(1, _CHUNK_ENTRIES // len(bank))
    for number, chunk in enumerate((bank if queries is None else queries).split(size)):
        similarity = chunk @ bank.T
        if leaves_self_out:
            similarity.diagonal(number * size).fill_(-torch.inf)
        yield similarity.topk(k, sorted=False)


def projector(*widths: int) -> nn.Sequential:
    """Returns linear layers from each width to the next, with BatchNorm and ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def average_of(module: nn.Module) -> nn.Module:
    """Returns a copy that no optimizer trains, for `follow` to move."""
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def follow(average: nn.Module, module: nn.Module, momentum: float) -> None:
    """Sets each parameter of `average` to m·its own + (1 − m)·the module's. Buffers stay its own."""
    torch._foreach_lerp_(list(average.parameters()), list(module.parameters()), 1 - momentum)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switches a module to evaluation mode without gradients, and afterwards back."""
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        module.train(modes[module])
        for each, was_training in modes.items():  # a method may hold some layers in evaluation mode
            each.training = was_training
