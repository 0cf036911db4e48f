"""The interface between a method and the loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .. import distributed
from ..augment.policies import rand_augment, strengthened
from ..augment.views import ViewConfig, random_view
from ..balance import Balance
from ..config import Settings, WithEpochShares
from ..data.split import Batch, Split
from ..networks.network import Network
from ..optim import OptimConfig, ParameterGroup
from ..runtime.replay import Step, replayed
from .kit import evaluating, projector

Losses = Tensor | dict[str, Tensor]
"""One step's loss, or its named terms. The loop logs each term and minimises their sum."""
Steps = Iterator[Losses]
"""The losses of an epoch's steps, in turn."""
Space = dict[str, Any]
"""A range for each of some settings, by path, as a study's `search.space` spells them."""
Run = Any
"""A `RunConfig`, which cannot be named here because it imports the methods."""

TOLD_ASYMMETRIC = "is told that the noise is asymmetric, and takes its authors' settings for that"


class MethodConfig(WithEpochShares):
    name: str

    def unused_fields(self) -> set[str]:
        """Returns the settings that have no effect, given the others. Keys and searches leave them out."""
        return set()

    def unsearched_fields(self) -> set[str]:
        """Returns the settings that `space: default` leaves alone, because any value switches a part off."""
        return set()


@dataclass(frozen=True)
class Setup:
    """Everything that a method is given. No true label can be reached from here."""

    train: Split
    classes: int
    epochs: int
    batch_size: int
    augment: ViewConfig
    network: Callable[[int], Network]  # builds the run's n-th network, from the encoder if there is one
    noise_rate: float | None = None  # the expected share of wrong labels, if `needs_noise_rate`
    balanced_batches: int | None = None  # if set, an epoch is a fresh class-balanced draw of so many batches
    balance: Balance | None = None  # already at work in each network; only a fit without gradients reads it
    max_steps: int | None = None  # if set, each shuffled pass ends after so many batches

    @property
    def steps(self) -> int:
        """The number of steps in an epoch over the whole training split."""
        whole = max(1, len(self.train) // self.batch_size)
        return min(whole, self.balanced_batches or whole, self.max_steps or whole)

    def projection(self, dimensions: int, hidden: Sequence[int] | None = None) -> nn.Module:
        """Returns a new projection head, from the features of the run's encoder to so many dimensions.

        Its `hidden` layers have BatchNorm and ReLU. By default there is one, as wide as the wider end.
        """
        features = self.network(0).encoder.features
        return projector(features, *([max(features, dimensions)] if hidden is None else hidden), dimensions)


@dataclass(frozen=True)
class Phase:
    """A stretch of epochs with an optimizer of its own."""

    name: str
    epochs: int
    optim: OptimConfig | None = None  # None is the run's own
    preparatory: bool = False  # none of its epochs is reported as the result, and ASHA waits for its end
    from_best: bool = False  # starts from the epoch of the phase before that noisy validation prefers


class Outputs(NamedTuple):
    """What a network makes of some examples, with a row for each."""

    features: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Epoch:
    """What a method needs during one epoch: its batches, its random numbers and a place for notes."""

    phase: Phase
    index: int  # within the phase, from 0
    setup: Setup
    random: np.random.Generator  # on the host, so a draw never waits for the device; equal on every worker
    notes: dict[str, float] = field(default_factory=dict)  # the method's own measures, for the curves

    @property
    def is_last(self) -> bool:
        return self.index == self.phase.epochs - 1

    def compiled(self, step: Step) -> Step:
        """Lets a card replay a built-in method's step as one graph. Its first argument is the images.

        Any number that changes must be passed as a tensor. A plug-in's step may read one that is not, so only
        its views and encoder passes are replayed.
        """
        method = getattr(step, "__self__", None)
        is_built_in = type(method).__module__.startswith("trainables.")
        return partial(replayed, step, module=method) if is_built_in else step

    def fall_back(self, reason: str) -> None:
        """Records that a selection was degenerate, and that the method did something simpler."""
        self.notes[f"fallback/{reason}"] = 1

    def usable(self, is_selected: Tensor, least: int = 2) -> Tensor:
        """Returns a selection. If it holds fewer than `least` examples, this falls back to all of them."""
        if is_selected.sum() >= least:
            return is_selected
        self.fall_back("nothing_selected")
        return torch.ones_like(is_selected)

    def order(self, subset: Tensor | None = None, size: int | None = None) -> Tensor:
        """Returns this worker's positions in one shuffled pass over the split or `subset`, a row a step.

        The short last batch is dropped, unless it is the only one. There are no steps if a worker would get
        fewer than two images, which BatchNorm needs.
        """
        device, workers = self.setup.train.labels.device, distributed.world_size()
        count = len(self.setup.train if subset is None else subset)
        size = min(count, size or self.setup.batch_size)
        if size < 2 * workers:
            return torch.empty(0, 0, dtype=torch.long, device=device)
        order = self.random.permutation(count)
        if self.setup.balanced_batches:
            labels = self.setup.train.labels if subset is None else self.setup.train.labels[subset]
            order = self._balanced(order, labels.cpu().numpy(), self.setup.balanced_batches * size)
        steps = min(len(order) // size, self.setup.max_steps or len(order))
        positions = torch.from_numpy(order[: steps * size]).to(device)
        own = distributed.worker_share((positions if subset is None else subset[positions]).view(-1, size))
        self.setup.train.expect(own)
        return own

    def balanced_draw(self, count: int) -> Tensor:
        """Returns `count` positions in ascending order, as equal in their labels as the split allows."""
        labels = self.setup.train.labels
        drawn = self._balanced(self.random.permutation(len(labels)), labels.cpu().numpy(), count)
        return torch.from_numpy(np.sort(drawn)).to(labels.device)

    def _balanced(self, shuffled: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
        """Returns `count` of `shuffled`, taken from each class in turn. A class that runs out is skipped."""
        by_class = shuffled[labels[shuffled].argsort(kind="stable")]
        turns = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
        return self.random.permutation(by_class[turns.argsort(kind="stable")[:count]])

    def batch(self, indices: Tensor, augmented: bool = True) -> Batch:
        images = self.setup.train.images(indices)
        return Batch(self.view(images) if augmented else images, self.setup.train.labels[indices], indices)

    def batches(
        self, subset: Tensor | None = None, augmented: bool = True, size: int | None = None
    ) -> Iterator[Batch]:
        return (self.batch(indices, augmented) for indices in self.order(subset, size))

    def view(self, images: Tensor) -> Tensor:
        """Returns a fresh draw of the run's own augmentation of these images."""
        return random_view(images, self.setup.augment)

    def strong_view(self, images: Tensor, policy: Callable[..., Tensor] = rand_augment) -> Tensor:
        """Returns a fresh strong view of each image: the run's own view, and then two steps of RandAugment.

        `policy(images, random)` may take RandAugment's place. Frozen features get one of their stored views.
        In vectors without any, 30% of the values come from other rows of the batch.
        """
        return strengthened(random_view(images, self.setup.augment), policy, self.random)

    def outputs(self, network: Network, subset: Tensor | None = None, augmented: bool = False) -> Outputs:
        """Returns the features and logits of all training examples in order, or of the positions `subset`.

        The network is in evaluation mode meanwhile, and there are no gradients.
        """
        examples = self.setup.train if subset is None else self.setup.train.subset(subset)
        with evaluating(network):
            features = examples.map(lambda each: network.encoder(self.view(each) if augmented else each))
            return Outputs(features, network.classifier(features))

    def beta(self, alpha: float) -> float:
        """Draws a mixing weight from Beta(α, α). An α of 0 gives 1, which switches mixing off."""
        return float(self.random.beta(alpha, alpha)) if alpha else 1.0


class Method(nn.Module):
    """A way to train on noisy labels. A simple one writes only `loss`.

    Whatever outlives an epoch must be a submodule, a parameter or a buffer of fixed shape, because a
    checkpoint holds only `state_dict()`. Draw random numbers from torch or from `epoch.random`: the loop
    seeds both.
    """

    Config: ClassVar[type[MethodConfig]] = MethodConfig
    version: ClassVar[int] = 1  # part of a run's key: raise it when a change alters results
    defaults: ClassVar[Settings] = {}  # the paper's settings for the rest of the run
    dataset_defaults: ClassVar[dict[str, Settings]] = {}  # the same, by data set, "small" or "vectors"
    # The authors' settings for asymmetric noise, by path. The first entry that fits counts, or "any".
    asymmetric_defaults: ClassVar[dict[str, Settings]] = {}
    space: ClassVar[Space] = {}  # ranges that it adds to `space: default`
    rate_ranges: ClassVar[dict[str, tuple[float, float]]] = {}  # of `optim.lr` by optimizer, if unusual
    extremes: ClassVar[list[Settings]] = []  # settings that select nothing or all, for `check_method`
    ignores: ClassVar[tuple[str, ...]] = ()  # fields of the run that have no effect on this method
    needs_views_for: ClassVar[dict[str, str]] = {}  # by setting, what compares views unless that is 0
    data_parallel: ClassVar[bool] = False  # whether its state stays in step on several workers
    # Whether heads can train as one stack, by `vmap` over `loss`; see `training/stack.py`. Not inherited.
    stackable: ClassVar[bool] = False
    expects_pretrained: ClassVar[bool] = False  # whether its own rates are meant for a published encoder
    adapts_encoder: ClassVar[bool] = False  # whether it is about the encoder, and so refuses vectors
    takes_soft_labels: ClassVar[bool] = False  # whether it reads `setup.train.soft_labels`
    ensembles_probabilities: ClassVar[bool] = False  # whether its ensemble sums those, and not logits
    passes: ClassVar[float] = 1  # training passes an image takes through each network, to estimate cost

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.config = config
        self.setup = setup
        self.network = setup.network(0)

    @classmethod
    def defaults_for(cls, run: Run) -> Settings:
        """Returns the defaults that follow from the rest of the run, such as its epochs or its noise.

        They win over `defaults` and `dataset_defaults`, with which `run` was resolved.
        """
        return cls.for_asymmetric_noise(run) if run.has_asymmetric_noise else {}

    @classmethod
    def for_asymmetric_noise(cls, run: Run) -> Settings:
        """Returns the authors' settings for that noise, by path. The caption says where a run has them."""
        fitting = "any", run.data.dataset, run.data.info.family, "vectors" if run.on_vectors else None
        return next((each for name, each in cls.asymmetric_defaults.items() if name in fitting), {})

    @classmethod
    def phases(cls, config: Any, epochs: int) -> list[Phase]:
        return [Phase("train", epochs)]

    @classmethod
    def warmup_epochs(cls, config: Any, epochs: int) -> int:
        """Returns how many first epochs say nothing of the method's merit. ASHA stops no trial in them."""
        return sum(phase.epochs for phase in cls.phases(config, epochs) if phase.preparatory)

    @classmethod
    def network_count(cls, config: Any) -> int:
        """Returns how many networks it trains. With more than one, `predict` must give an "ensemble"."""
        return 1

    @classmethod
    def needs_noise_rate(cls, config: Any) -> bool:
        """Returns whether the method is told the true noise rate. If so, the table's caption says it."""
        return False

    @classmethod
    def footnote(cls, config: Any) -> str | None:
        """Returns a remark for the table's caption, as the end of a sentence that the row's name begins."""
        return None

    @classmethod
    def vector_refusal(cls, config: Any, views: int) -> str | None:
        """Returns why it cannot train on vectors with so many stored views, as words that follow "it"."""
        if cls.adapts_encoder:
            return "adapts the encoder itself. Give it images without `features`, or take another method"
        for name, purpose in cls.needs_views_for.items():
            if getattr(config, name) and not views:
                return needs_views(purpose, f"method.{name}")
        return None

    @classmethod
    def extra_steps(cls, config: Any) -> int:
        """Returns the steps taken on top of the epochs' own, to estimate cost."""
        return 0

    def since_warmup(self, epoch: Epoch) -> int:
        """Returns the epoch's index counted from the end of the warm-up, in which it is negative."""
        return epoch.index - self.warmup_epochs(self.config, self.setup.epochs)

    def enter(self, phase: Phase) -> None:
        """Runs before a phase's first epoch, and may reset weights."""

    def parameter_groups(self, phase: Phase) -> list[ParameterGroup]:
        """Returns what the phase's optimizer trains. A parameter that a step's loss misses is unchanged."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def epoch(self, epoch: Epoch) -> Steps:
        """Yields each step's loss. The optimizer has stepped when the generator resumes."""
        yield from starmap(epoch.compiled(self._loss_of_view), epoch.batches(augmented=False))

    def _loss_of_view(self, images: Tensor, labels: Tensor, indices: Tensor) -> Losses:
        return self.loss(Batch(random_view(images, self.setup.augment), labels, indices))

    def loss(self, batch: Batch) -> Losses:
        raise NotImplementedError(f"{type(self).__name__} must define loss() or epoch()")

    def predict(self, images: Tensor) -> dict[str, Tensor]:
        """Returns the class scores of each named prediction. All are scored, and the first is reported."""
        return {"single": self.network(images)}

    def trusted(self) -> Tensor | None:
        """Returns which given labels a selecting method takes to be right. Only the audit reads this."""
        return None

    def logits_on_train(self, network: nn.Module, subset: Tensor | None = None) -> Tensor:
        """Returns the logits of `Epoch.outputs` alone, without the memory that all the features take."""
        with evaluating(self):
            return (self.setup.train if subset is None else self.setup.train.subset(subset)).map(network)


class TwoNetworks(Method):
    """A method with a second network, `peer`, whose first weights differ."""

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.peer = setup.network(1)

    @classmethod
    def network_count(cls, config: Any) -> int:
        return 2

    def predict(self, images: Tensor) -> dict[str, Tensor]:
        logits = self.network(images)
        return {"single": logits, "ensemble": logits + self.peer(images)}


class WarmsUp(Method):
    """A method whose warm-up takes the share `config.warmup` of the epochs."""

    @classmethod
    def warmup_epochs(cls, config: Any, epochs: int) -> int:
        return share_of(epochs, config.warmup)


class Selects(Method):
    """A method that marks in `kept` the given labels that it takes to be right."""

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.kept = nn.Buffer(torch.ones(len(setup.train), dtype=torch.bool))

    def trusted(self) -> Tensor | None:
        return self.kept


def warmup_cautions(method: type[Method], config: MethodConfig, epochs: int) -> list[str]:
    """Returns what a user must be told of a run's shares of the epochs. The method's name begins each.

    Neither case is refused, because a quick run of one epoch or an ablation may mean it.
    """
    shares = {name: getattr(config, name) for name in config.epoch_shares}
    cautions = [
        f"has method.{name} = {share:g}, which is a share of the epochs and so lasts {share * epochs:g} of "
        f"them (for {share:g} of {epochs} epochs, write {share / epochs:.3g})"
        for name, share in shares.items()
        if isinstance(share, float) and share >= 1 and share.is_integer()  # perhaps meant as a count
        if config.is_given(name) and name not in config.unused_fields() and epochs > 1
    ]
    total = sum(phase.epochs for phase in method.phases(config, epochs))
    if method.warmup_epochs(config, epochs) >= total:
        cautions.append(
            "never gets past its warm-up, which takes the whole run, so its result does not show what the "
            "method does (shorten the warm-up or raise the epochs)"
        )
    return cautions


def needs_views(purpose: str, switches: str) -> str:
    """Returns the `vector_refusal` of a method that compares views, unless `switches` are 0."""
    return (
        f"needs augmented views for {purpose}. For images, store some with `features: {{views: 4}}`; "
        f"or set {switches} to 0"
    )


def share_of(epochs: int, share: float) -> int:
    """Returns that share of the epochs as a whole number. It is at least 1, unless the share is 0."""
    return max(1, round(share * epochs)) if share else 0
