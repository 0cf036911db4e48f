"""RRL (Li, Xiong and Hoi, 2021): shape a low-dimensional embedding, and clean labels by its neighbours."""

import itertools
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from .. import distributed
from ..augment.policies import augmix, one_chain_augmix
from ..networks.network import Network
from .base import Epoch, Losses, MethodConfig, Setup, Steps, WarmsUp, needs_views
from .kit import at_labels, info_nce, mix, neighbour_vote, one_hot, sample_losses, summed


class Autoencoder(nn.Module):
    """z = W_e v + b_e and v̂ = ReLU(W_d z + b_d). Calling it gives the embedding ẑ = z / ‖z‖."""

    def __init__(self, features: int, dimension: int) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(features, dimension), nn.Linear(dimension, features)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(self.encode(features))

    def reconstruction_loss(self, features: Tensor) -> Tensor:
        return F.mse_loss(self.decode(self.encode(features)).relu(), features)


def prototypes_of(embeddings: Tensor, labels: Tensor, old: Tensor) -> Tensor:
    """Returns each class's normalised mean embedding. A class with no member keeps its old one."""
    members = (labels == torch.arange(len(old), device=old.device)[:, None]).to(old.dtype)
    return torch.where(members.any(1, keepdim=True), F.normalize(members @ embeddings), old)


def keep_agreeing_labels(q: Tensor, given: Tensor, eta0: float) -> Tensor:
    """Returns the soft labels q, with the given label y in their place wherever q(y) > η0."""
    return torch.where(at_labels(q, given)[:, None] > eta0, one_hot(given, q), q)


class _Learner(nn.Module):
    """One network's autoencoder, with its latest embeddings of the bank and its class prototypes."""

    def __init__(self, network: Network, setup: Setup, dimension: int, bank_size: int) -> None:
        super().__init__()
        self.autoencoder = Autoencoder(network.encoder.features, dimension)
        self.embeddings = nn.Buffer(torch.zeros(bank_size, dimension))
        self.prototypes = nn.Buffer(torch.zeros(setup.classes, dimension))


class RRL(WarmsUp):
    """L = L_ce + ω_cc·L_cc + ω_pc·L_pc_mix + ω_recon·L_recon. L_ce and L_pc_mix use the supervised subset.

    The bank is the images that are embedded and that vote on each other's labels. It is the whole training
    set. With `balanced_batches` it is the next epoch's draw, as in the authors' code for Clothing1M.
    """

    class Config(MethodConfig):
        epoch_shares = ("ramp", "warmup")

        w_cc: float = Field(1.0, ge=0)
        """The weight of the consistency contrastive loss."""
        w_pc: float = Field(5.0, ge=0)
        """The weight of the mixup prototypical loss."""
        w_recon: float = Field(1.0, ge=0)
        """The weight of the reconstruction loss."""
        networks: int = Field(1, ge=1, le=2)
        """The number of networks. Two train together by averaging their soft labels (co-training)."""
        dimension: int = Field(50, ge=2, le=4096)
        """The size of the embedding."""
        temperature: float = Field(0.3, gt=0)
        """The temperature of both contrastive losses and of the neighbours' vote."""
        alpha: float = Field(8.0, ge=0)
        """Mixing weights are drawn from Beta(α, α)."""
        mix_strong: bool = True
        """Whether the prototypical loss mixes the AugMix views as well as the weak ones."""
        augmix: Literal["paper", "released"] = "paper"
        """`paper` mixes three chains. `released` keeps one and loses contrast, as the authors' code does."""
        ramp: float = Field(0.0, ge=0, le=1)
        """The share of the epochs over which the prototypical loss's weight grows from 1 up to `w_pc`."""
        start_steps: int = Field(100, ge=0, le=100_000)
        """The number of extra steps at the start, which leave out both contrastive losses."""
        warmup: float = Field(0.025, ge=0, le=1)
        """The share of the epochs before labels are cleaned."""
        eta0: float = Field(0.1, ge=0, le=1)
        """A given label is kept if the soft label gives it more than this probability."""
        eta1: float = Field(0.9, ge=0, le=1)
        """A sample is trained on with its label if the soft label's confidence is above this."""
        k: int = Field(200, ge=1)
        """The number of neighbours that vote on a label."""

        def unused_fields(self) -> set[str]:
            return set() if self.w_pc else {"alpha", "mix_strong", "ramp"}

    space = {
        "method.w_pc": {"log": [1, 10]},
        "method.eta0": {"log": [0.01, 0.5]},
        "method.eta1": {"uniform": [0.7, 0.95]},
    }
    defaults = {"epochs": 200, "optim": {"weight_decay": 5e-4, "floor": 0.01}}
    dataset_defaults = {
        "cifar100": {"method": {"ramp": 0.2, "warmup": 0.075, "eta0": 0.02}},
        "digits": {"method": {"k": 20}},  # 200 would be more than a whole class
    }
    asymmetric_defaults = {"cifar100": {}, "any": {"method.ramp": 0.2, "method.eta0": 0.4}}
    extremes = [
        {"eta0": 1, "eta1": 1, "start_steps": 0},
        {"eta0": 0, "eta1": 0, "start_steps": 2, "networks": 2, "augmix": "released"},
    ]
    data_parallel = True
    ensembles_probabilities = True
    passes = 4

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.peer = setup.network(1) if config.networks == 2 else None
        self._networks = [self.network, self.peer] if self.peer else [self.network]
        bank_size = len(setup.train)
        if setup.balanced_batches:
            bank_size = min(bank_size, setup.balanced_batches * setup.batch_size)
        # The bank's positions. They change, and so belong in a checkpoint, only with `balanced_batches`.
        self.drawn = nn.Buffer(torch.arange(bank_size), persistent=bool(setup.balanced_batches))
        self._learners = [_Learner(network, setup, config.dimension, bank_size) for network in self._networks]
        self.learners = nn.ModuleList(self._learners)
        given = F.one_hot(setup.train.labels, setup.classes)
        self.soft_labels = nn.Buffer(given.to(torch.get_default_dtype()))
        self.supervised = nn.Buffer(torch.ones(len(setup.train), dtype=torch.bool))

    @classmethod
    def network_count(cls, config: Config) -> int:
        return config.networks

    @classmethod
    def vector_refusal(cls, config: Config, views: int) -> str | None:
        if (config.w_cc or config.w_recon or (config.w_pc and config.mix_strong)) and not views:
            return needs_views("its embedding's losses", "method.w_cc, w_pc and w_recon")
        return None

    @classmethod
    def extra_steps(cls, config: Config) -> int:
        return config.start_steps // 2  # each makes half of a usual step's passes

    def epoch(self, epoch: Epoch) -> Steps:
        config = self.config
        if epoch.index == 0:
            passes = (rows for _ in itertools.count() for rows in epoch.order())
            for rows in itertools.islice(passes, config.start_steps):
                yield self._step(epoch, rows, len(rows), len(rows), w_cc=0, w_pc=0)
            self._review(epoch, upcoming=0)
        ramp, w_pc = config.ramp * self.setup.epochs, config.w_pc
        if ramp and w_pc > 1:  # the weight grows from 1, so a smaller one has no ramp
            w_pc = min(w_pc, 1 + epoch.index * (w_pc - 1) / ramp)
        # Each batch's supervised samples go first and are counted now, so that no step waits for the device.
        order = epoch.order(self.drawn)
        order = order.gather(1, self.supervised[order].byte().argsort(dim=1, descending=True, stable=True))
        counts = self.supervised[order].sum(1).double()
        for rows, own, mean in zip(order, counts.tolist(), distributed.average(counts).tolist(), strict=True):
            yield self._step(epoch, rows, int(own), mean, config.w_cc, w_pc)
        self._review(epoch, upcoming=epoch.index + 1)

    def _step(self, epoch: Epoch, rows: Tensor, own: int, mean: float, w_cc: float, w_pc: float) -> Losses:
        """Returns one step's losses.

        The first `own` of this worker's rows are supervised. `mean` is that number averaged over the workers.
        """
        config, images = self.config, self.setup.train.images(rows)
        weak, needs_strong = epoch.view(images), w_cc or config.w_recon or (w_pc and config.mix_strong)
        strong = self._strong_view(images, epoch) if needs_strong else weak
        mixing = [w_pc, *(epoch.beta(config.alpha) for _ in self._networks)] if w_pc and mean else []
        numbers = [rows.new_full([], each, dtype=torch.float64) for each in mixing]
        return epoch.compiled(self._losses)(weak, strong, rows, own, mean, w_cc, *numbers)

    def _losses(
        self, weak: Tensor, strong: Tensor, rows: Tensor, own: int, mean: float, w_cc: float, *mixing: Tensor
    ) -> Losses:
        """`mixing` is the prototypical loss's weight and then each network's λ, if that loss is on."""
        config, labels = self.config, self.soft_labels[rows].argmax(1)
        encodes_strong = w_cc or config.w_recon
        total: dict[str, Tensor] = {}
        for number, (network, learner) in enumerate(zip(self._networks, self._learners, strict=True), 1):
            autoencoder = learner.autoencoder
            features = [network.encoder(view) for view in ([weak, strong] if encodes_strong else [weak])]
            logits = network.classifier(features[0][:own])
            terms = {"ce": sample_losses(logits, labels[:own]).sum() / (mean or 1)}
            if config.w_recon:
                terms["recon"] = config.w_recon * sum(map(autoencoder.reconstruction_loss, features))
            if w_cc:  # each weak view's embedding must pick out its strong view from the other 2B − 1
                a, b = (distributed.gather_with_gradient(autoencoder.encode(each)) for each in features)
                terms["cc"] = w_cc * info_nce(a, b, config.temperature, both_ways=False)
            if mixing:
                # BatchNorm needs two images, and every worker must take part. Extra ones carry no loss.
                size, views = max(own, 2), [weak, strong] if config.mix_strong else [weak]
                x, y = torch.stack([view[:size] for view in views], 1).flatten(0, 1), labels[:size]
                y, real = y.repeat_interleave(len(views)), own * len(views)
                w_pc, lam = mixing[0].to(x.dtype), mixing[number]
                partners = torch.arange(len(x), device=x.device)
                partners[:real] = torch.randperm(real, device=x.device)
                mixed = mix(x, y, lam, partners)  # its embedding must lie near both its classes' prototypes
                z = autoencoder(network.encoder(mixed.images))
                losses = mixed.losses(z @ learner.prototypes.T / config.temperature)
                terms["pc_mix"] = w_pc * losses[:real].sum() / (mean * len(views))
            total = summed(total, terms)
        return total

    def _strong_view(self, images: Tensor, epoch: Epoch) -> Tensor:
        if self.config.augmix == "released":
            return epoch.strong_view(images, partial(one_chain_augmix, mean=self.network.encoder.mean))
        return epoch.strong_view(images, augmix)

    def _review(self, epoch: Epoch, upcoming: int) -> None:
        """Embeds the bank, cleans its labels once the warm-up is over, and renews the prototypes.

        Done as an epoch ends and not as the next begins, so that the k-NN vote is scored on fresh embeddings.
        """
        distributed.share_buffers(self)
        config, is_redrawn = self.config, bool(self.setup.balanced_batches)
        if is_redrawn:
            self.drawn.copy_(epoch.balanced_draw(len(self.drawn)))
        rows, given, predictions = self.drawn, self.setup.train.labels[self.drawn], []
        for network, learner in zip(self._networks, self._learners, strict=True):
            features, logits = epoch.outputs(network, rows)
            learner.embeddings.copy_(learner.autoencoder(features).detach())
            predictions.append(logits.softmax(1))
        q = self.soft_labels[rows]
        since_warmup = upcoming - self.warmup_epochs(config, self.setup.epochs)
        if since_warmup >= 0 and config.warmup < 1:
            if since_warmup == 0 or is_redrawn:
                q = keep_agreeing_labels(torch.stack(predictions).mean(0), given, config.eta0)
            smoothed = [
                (p + neighbour_vote(None, learner.embeddings, q, config.k, config.temperature)) / 2
                for p, learner in zip(predictions, self._learners, strict=True)
            ]
            q = keep_agreeing_labels(torch.stack(smoothed).mean(0), given, config.eta0)
            self.soft_labels[rows] = q
            self.supervised.fill_(False)
            self.supervised[rows] = q.amax(1) > config.eta1
            epoch.notes["method/supervised"] = 100 * float(self.supervised[rows].float().mean())
        supervised = self.supervised[rows]
        labels = q.argmax(1)[supervised]
        if len(labels.unique()) < self.setup.classes:
            epoch.fall_back("empty_class")
        for learner in self._learners:
            learner.prototypes.copy_(
                prototypes_of(learner.embeddings[supervised], labels, learner.prototypes)
            )

    def predict(self, images: Tensor) -> dict[str, Tensor]:
        config, features, learner = self.config, self.network.encoder(images), self._learners[0]
        logits, z = self.network.classifier(features), learner.autoencoder(features)
        bank_labels = self.soft_labels[self.drawn] if self.setup.balanced_batches else self.soft_labels
        found = {
            "single": logits,
            "knn": neighbour_vote(z, learner.embeddings, bank_labels, config.k, config.temperature),
        }
        return found | {"ensemble": logits.softmax(1) + self.peer(images).softmax(1)} if self.peer else found

    def trusted(self) -> Tensor:
        return self.supervised & (self.soft_labels.argmax(1) == self.setup.train.labels)
