"""Everything that defines one run, apart from its seed."""

from typing import Any

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from .augment.views import ViewConfig
from .balance import BalanceKind
from .config import Config, is_stored, match_name
from .data.config import DataConfig
from .data.noise.config import NoiseConfig
from .head import LINEAR, FeaturesConfig
from .measures.plugins import MeasureConfig
from .methods.base import Method, MethodConfig
from .methods.registry import find_method
from .networks.config import NetworkConfig
from .objectives.base import Objective
from .objectives.config import PretrainConfig
from .objectives.registry import DEFAULT_OBJECTIVE, find_objective
from .optim import OptimConfig
from .plugins.loader import is_plugin
from .plugins.settings import Pluggable
from .runtime.seeding import as_number
from .selection import SelectConfig
from .sources.registry import AnySource

# The settings that name files. A key holds the content of each file, and never its path.
DATA_PATHS = ("data.root", "data.path", "data.corrections", "data.second_test.root", "noise.outliers.root")
FILE_PATHS = (*DATA_PATHS, "noise.path", "network.weights")
PLUGGABLE: dict[str, type[Pluggable]] = {"data": AnySource, "network": NetworkConfig, "noise": NoiseConfig}
"""The sections that a function of the user's can fill."""
_LEAST_SHRUNK_BATCH = 8


class RunConfig(Config):
    # Without SerializeAsAny a subclass would be dumped as its base, and its settings lost from the key.
    data: SerializeAsAny[DataConfig]
    """The images and their labels."""
    network: SerializeAsAny[NetworkConfig]
    """The network to train; by default the data set's."""
    noise: SerializeAsAny[NoiseConfig] = NoiseConfig()
    """What is done to the training and validation labels."""
    pretrain: SerializeAsAny[PretrainConfig | None] = None
    """Self-supervised pretraining, with its objective's settings; `{}` takes the defaults."""
    features: FeaturesConfig | None = None
    """Embeds each image once, and trains only a head on the result; `{}` takes the defaults."""
    freeze_encoder: bool = False
    """Trains the classifier alone, with BatchNorm statistics fixed too."""
    method: SerializeAsAny[MethodConfig]
    """A method's name or `file.py:Class`, and its settings; by default `ce`."""
    ensemble: bool = False
    """Reports the joint prediction of two networks. A method with one is trained twice, from different first
    weights. For any other, rows that differ only in this share their runs."""
    optim: OptimConfig = OptimConfig()
    """The optimizer and its schedule."""
    augment: ViewConfig = ViewConfig()
    """The random view of each training image; by default the data set's. `none` switches it off."""
    epochs: int = Field(120, ge=1, le=100_000)
    """The epochs of training on the labels. A method with several phases runs more."""
    batch_size: int = Field(128, ge=2)
    """The images in a batch, over all workers together. A short last batch is dropped."""
    min_steps: int | None = Field(None, ge=1)
    """Shrinks the batch on small data, down to 8, to give an epoch this many steps. Heads take 32, unless
    `batch_size` is set."""
    head_scale: float = Field(0.01, gt=0)
    """Multiplies a linear head's random first weights, which few rows of many columns never unlearn."""
    weigh_columns: bool = True
    """Lets a head damp small columns where the training labels show them to be noise, as after a PCA. Without
    it, every column is scaled to a deviation of 1."""
    balanced_batches: int | None = Field(None, ge=1)
    """Makes each epoch a fresh class-balanced draw of this many batches."""
    max_steps: int | None = Field(None, ge=1)
    """Ends each epoch's shuffled pass after this many batches, as some authors' scripts do."""
    select: SelectConfig = SelectConfig()
    """How noisy validation labels choose the epoch that is reported and kept."""
    balance: BalanceKind | None = None
    """Makes up for unequal classes in any method: by `logit` adjustment, or by class `weights`."""
    measures: tuple[SerializeAsAny[MeasureConfig], ...] = ()
    """Your own measures on the test set, each as `file.py:function`. They change no training and no key."""

    @field_validator("data", "network", "noise", "method", "pretrain", mode="before")
    @classmethod
    def _with_the_settings_of_what_it_names(cls, section: Any, info: ValidationInfo) -> Any:
        if not isinstance(section, dict):
            return section
        if info.field_name == "method":
            return find_method(section["name"]).Config.model_validate(section, context=info.context)
        if info.field_name == "pretrain":
            objective = find_objective(str(section.get("objective", DEFAULT_OBJECTIVE)))
            return objective.Config.model_validate(section, context=info.context)
        return PLUGGABLE[str(info.field_name)].read(section, info.context)

    @field_validator("measures", mode="before")
    @classmethod
    def _with_their_own_settings(cls, measures: Any, info: ValidationInfo) -> Any:
        if is_stored(info):  # a finished model is rebuilt without their files
            return ()
        return tuple(map(MeasureConfig.read, measures)) if isinstance(measures, list | tuple) else measures

    @field_validator("balance", mode="before")
    @classmethod
    def _as_it_is_spelt(cls, typed: Any) -> Any:
        name = "none" if typed is None or typed is False else match_name(typed, ["logit", "weights", "none"])
        return None if name == "none" else name

    @property
    def objective_class(self) -> type[Objective]:
        assert self.pretrain
        return find_objective(self.pretrain.objective)

    @property
    def method_class(self) -> type[Method]:
        return find_method(self.method.name)

    @property
    def trains_twice(self) -> bool:
        """Whether it asks for an ensemble of a method that has only one network."""
        return self.ensemble and self.method_class.network_count(self.method) < 2

    @property
    def plugins(self) -> dict[str, str]:
        """The absolute name of each of the run's plug-ins, by the path of the setting that holds it."""
        names = {
            "data.dataset": self.data.plugin,
            "network.name": self.network.plugin,
            "noise.kind": self.noise.plugin,
            "pretrain.objective": self.pretrain.objective if self.pretrain else "",
            "method.name": self.method.name,
            **{f"measures.{number}": each.name for number, each in enumerate(self.measures)},
        }
        return {path: name for path, name in names.items() if is_plugin(name)}

    @property
    def on_vectors(self) -> bool:
        """Whether a head is trained on vectors, which are frozen features or the data's own."""
        return self.features is not None or self.network.name == LINEAR or self.network.vectors

    @property
    def head_layers(self) -> tuple[int, ...]:
        """The widths of the head's hidden layers. A method without an optimizer could not train any."""
        if "optim" in self.method_class.ignores:
            return ()
        if self.features:
            return () if self.features.head == LINEAR else self.features.hidden
        return self.network.hidden if self.network.vectors else ()

    @property
    def stored_views(self) -> int:
        """The number of stored views of each image that the run trains on."""
        return self.features.views if self.features and "augment" not in self.method_class.ignores else 0

    def for_seed(self, seed: int) -> "RunConfig":
        """Returns the config of the run with this seed, which has that number where a seed says `run`."""
        pretrain = self.pretrain
        if pretrain:
            pretrain = pretrain.model_copy(update={"seed": as_number(pretrain.seed, seed)})
        return self.model_copy(update={"data": self.data.for_seed(seed), "pretrain": pretrain})

    @property
    def encoder_follows_seed(self) -> bool:
        """Whether each seed pretrains its own encoder. It must if it has its own training images."""
        return self.pretrain is not None and "run" in (self.pretrain.seed, self.data.split_seed)

    def batch_size_for(self, rows: int, workers: int = 1) -> int:
        """Returns the batch size on a training split of so many rows."""
        if self.min_steps is None:
            return self.batch_size
        return min(self.batch_size, max(rows // self.min_steps, _LEAST_SHRUNK_BATCH, 2 * workers))

    @property
    def total_epochs(self) -> int:
        return sum(phase.epochs for phase in self.method_class.phases(self.method, self.epochs))

    @property
    def has_real_noise(self) -> bool:
        return self.noise.kind == "file" or self.data.has_real_noise

    @property
    def has_asymmetric_noise(self) -> bool:
        """Whether the study declares noise that moves a class's labels to one other class."""
        return self.noise.kind in ("asymmetric", "pair") and self.noise.rate > 0

    def unused_paths(self) -> set[str]:
        """Returns the settings that cannot affect this run, such as momentum under Adam."""
        channels = self.data.info.shape[0]
        by_section = {
            "network": self.network.unused_fields(),
            "noise": self.noise.unused_fields(),
            "method": self.method.unused_fields(),
            "optim": self.optim.unused_fields(),
            "augment": self.augment.unused_fields(channels),
        }
        if self.pretrain:
            by_section["pretrain"] = self.pretrain.unused_fields()
            by_section["pretrain.optim"] = self.pretrain.optim.unused_fields()
            by_section["pretrain.views"] = self.pretrain.views.unused_fields(channels)
        paths = {f"{section}.{name}" for section, names in by_section.items() for name in names}
        if not self.data.validation:
            paths.add("select")
        if "batch_size" in self.method_class.ignores:
            paths |= {"min_steps", "max_steps"}
        if not self.on_vectors or self.head_layers or "optim" in self.method_class.ignores:
            paths.add("head_scale")
        if self.on_vectors:
            paths |= {"freeze_encoder"} if self.stored_views else {"freeze_encoder", "augment"}
            if "augment" in self.method_class.ignores:
                paths.add("features.views")
            if self.features and not self.head_layers:
                paths |= {"features.head", "features.hidden"}
        else:
            paths.add("weigh_columns")
        return paths | set(self.method_class.ignores)
