"""Which network a run uses, and which weights it starts from, and what images it takes."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ..config import InputError, is_stored, match_name, refusing, user_path
from ..plugins.settings import Interface, Pluggable
from . import builders, hub_files, hub_models, timm_models

MLP = "mlp"
_NAMES = [*builders.BY_NAME, "linear", "resnet32", "cifar_resnet50"]
_MAX_DEPTH = 1202


def built_in_name(name: Any) -> str:
    """Returns the built-in network that `name` spells. Raises InputError if there is none."""
    numbered = re.fullmatch(r"(cifar)?resnet(\d{1,6})", re.sub(r"[\s_-]", "", str(name)).lower())
    if numbered is None:
        return match_name(name, _NAMES)
    depth = int(numbered[2])
    if depth in (18, 34, 50) and not numbered[1]:
        return f"resnet{depth}"
    if depth % 6 != 2 or not 8 <= depth <= _MAX_DEPTH:
        raise InputError(
            f"there is no {name}: take 18, 34, 50, or a CIFAR depth of 6n + 2 from 8 to {_MAX_DEPTH}"
        )
    return "cifar_resnet50" if depth == 50 else f"resnet{depth}"


class NetworkConfig(Pluggable):
    interface: ClassVar[Interface] = Interface(
        "name", "build", ("channels", "size"), built_in_only=("width", "hidden", "pretrained", "pooling")
    )

    name: str
    """A built-in network, `"timm:NAME"`, a Hub id such as `facebook/dinov2-small`, a model's folder, or a
    plug-in as `"file.py:function"`."""
    width: float = Field(1.0, ge=1 / 16, le=16)
    """Scales a built-in network's channels."""
    hidden: tuple[Annotated[int, Field(ge=1, le=65_536)], ...] = Field((256,), min_length=1, max_length=32)
    """For `mlp`: the width of each hidden layer."""
    vectors: bool = False
    """For `mlp`: says that the data is vectors, and not images. It is set for you."""
    pretrained: bool = False
    """Fetches a timm model's weights and normalisation from the Hugging Face Hub."""
    weights: str | None = None
    """Starts the encoder from a PyTorch or safetensors file, such as an encoder's `weights.pt`."""
    weights_prefix: str | None = None
    """The start of the entries' names, which picks one network from a `weights` file that holds several."""
    size: int | None = Field(None, ge=8, le=1024)
    """Resizes the images, and builds a vision transformer for that size. Without it, a Hub model works at
    its own size. For other networks images keep theirs, unless a timm model cannot take it."""
    mean: tuple[float, ...] | None = None
    """Each channel's mean, for pixels from 0 to 1. By default the starting weights', or else the data's."""
    std: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    """Each channel's standard deviation, on the same scale and with the same default."""
    pooling: Literal["classifier", "tower"] = "classifier"
    """For a Hub model that was saved with a classifier: the vector that this reads, or the tower's own."""

    @classmethod
    def names_a_plugin(cls, name: object) -> bool:
        """A colon also stands in `timm:NAME`, in a Hub page's address, and perhaps in a folder's path."""
        source, colon, function = str(name).rpartition(":")
        is_published = source.strip().lower() in ("timm", "hf_hub") or Path(str(name)).is_dir()
        return bool(colon) and (source.endswith(".py") or (function.isidentifier() and not is_published))

    @classmethod
    def located(cls, section: Any, folder: Path) -> Any:
        """Returns the typed section with a model's folder or a plug-in made absolute against `folder`.

        A built-in name wins over a folder, and a model's folder over a Hub id.
        """
        if not isinstance(section, dict):
            return section
        name = str(section.get("name"))
        if not (folder / name).is_dir() and (cls.names_a_plugin(name) or name.endswith(".py")):
            return super().located(section, folder)
        if not isinstance(section.get("name"), str | Path) or _is_built_in(name):
            return section
        path = user_path(name, folder)
        is_path = name.startswith((".", "/", "~", "$")) or (path / hub_files.CONFIG).is_file()
        if is_path or (not hub_files.hub_id(name) and ("/" in name or (name and path.exists()))):
            name = str(path.absolute())
        elif not hub_files.hub_id(name):
            return section
        if section.get("pretrained") is False:
            raise InputError(
                f"{name} always brings its weights; for random ones take a name like 'timm:resnet50'"
            )
        return {key: value for key, value in section.items() if key != "pretrained"} | {"name": name}

    @field_validator("name", mode="before")
    @classmethod
    def _is_known(cls, name: Any) -> str:
        if cls.own_settings is not None:
            return str(name)
        source, colon, model = str(name).partition(":")
        if colon and source.lower() == "timm":
            timm_models.published(model := model.strip().lower())
            return f"timm:{model}"
        if hub_files.is_folder(str(name)):
            return str(name)
        return hub_files.hub_id(str(name)) or built_in_name(name)

    @field_validator("mean", "std")
    @classmethod
    def _is_on_the_unit_scale(
        cls, values: tuple[float, ...] | None, info: ValidationInfo
    ) -> tuple[float, ...] | None:
        if values and max(values) > 1 and not is_stored(info):
            raise InputError(
                "pixels run from 0 to 1 here, not from 0 to 255. Divide both mean and std by 255, "
                f"which makes this {[round(value / 255, 4) for value in values]}"
            )
        return values

    @model_validator(mode="after")
    def _settings_suit_the_network(self) -> Self:
        if self.weights_prefix is not None and not self.weights:
            raise InputError("weights_prefix needs `weights`")
        if self.name != MLP and self.vectors:
            raise InputError("only an mlp has `vectors`")
        if self.plugin:
            return self
        if self.width != 1 and self.name == MLP:
            raise InputError("an mlp has no width to set; give its layers, as in `hidden: [512]`")
        if self.width != 1 and (self.timm_name or self.hub_name):
            raise InputError(f"{self.name} has no width to set")
        if self.name != MLP and self.is_given("hidden"):
            raise InputError("only an mlp has `hidden`")
        if self.pretrained and not self.timm_name:
            raise InputError(
                "only timm models take `pretrained`, as in {name: 'timm:resnet50', pretrained: true}. "
                "A Hub id, such as facebook/dinov2-small, brings its weights without it"
            )
        if self.pretrained and self.weights:
            raise InputError("take either `pretrained` or `weights`")
        if self.pretrained and not timm_models.published(self.timm_name).has_weights:
            raise InputError(f"timm has no pretrained weights for {self.timm_name}")
        return self

    def unused_fields(self) -> set[str]:
        if self.plugin:
            return set()
        unused = set() if self.name == MLP else {"hidden"}
        has_two_vectors = self.hub_name and _pools_in_classifier(self.hub_name)
        return unused if has_two_vectors else unused | {"pooling"}

    @property
    def hub_name(self) -> str:
        """The Hub id or the folder's absolute path, if the network is named by either."""
        is_published = "/" in self.name or hub_files.is_folder(self.name)
        return self.name if is_published and not self.plugin else ""

    @property
    def timm_name(self) -> str:
        return self.name.removeprefix("timm:") if self.name.startswith("timm:") else ""


def _is_built_in(name: str) -> bool:
    try:
        return name.lower().startswith("timm:") or bool(built_in_name(name))
    except InputError:
        return False


def hub_model(network: NetworkConfig) -> hub_models.HubModel:
    """Returns the model that `hub_name` names, as its settings now stand. It downloads no weights."""
    folder = hub_files.model_folder(network.hub_name)
    settings = tuple(file.read_bytes() for file in hub_files.settings_files(folder))
    return _opened(network.hub_name, folder, network.pooling, settings)


@cache
def _opened(name: str, folder: Path, pooling: str, settings: tuple[bytes, ...]) -> hub_models.HubModel:
    if hub_files.is_timm(folder):
        with refusing(f"the {hub_files.CONFIG} of {name} is not as timm writes it"):
            return timm_models.TimmModel(name, folder)
    from .hub_transformers import TransformersModel  # here, because the library takes seconds to import

    return TransformersModel(name, folder, follows_classifier=pooling == "classifier")


def _pools_in_classifier(name: str) -> bool:
    """Whether `network.pooling` makes a difference. A model without a classifier is not even opened."""
    with suppress(InputError):  # the settings of an earlier run may name a folder that is gone
        if hub_files.classifier_class(hub_files.model_folder(name)):
            return hub_model(NetworkConfig(name=name)).pools_in_classifier
    return False


def encoder_size(network: NetworkConfig) -> int:
    """Returns the side of the images that the encoder works on, or 0 if it has no size of its own."""
    if network.size:
        return network.size
    if network.hub_name:
        return hub_model(network).preprocessing.size
    if network.timm_name and (network.pretrained or network.weights):
        return int(timm_models.published(network.timm_name).input_size[1])
    return 0


def image_file_defaults(network: NetworkConfig) -> dict[str, int | str]:
    """Returns the `data` settings that read image files as this encoder expects them."""
    defaults: dict[str, int | str] = {"size": size} if (size := encoder_size(network)) else {}
    if network.hub_name:
        defaults["resample"] = hub_model(network).preprocessing.resample
    return defaults


def check_network(network: NetworkConfig, shape: tuple[int, int, int]) -> None:
    """Raises InputError unless the network can take images of this shape. It downloads no weights."""
    channels, size, _ = shape
    if network.hub_name:
        if not (network.size or hub_model(network).preprocessing.is_square):
            raise InputError(
                f"{network.name} takes images that are not square, and all are square here. To use it on "
                "squares, which gives other features than its own, set network.size"
            )
        hub_models.feature_count(hub_model(network), encoder_size(network))
        if hub_files.is_folder(network.hub_name) and not network.weights:
            hub_files.fetch_weights(network.hub_name)
    elif network.timm_name:
        timm_models.NamedModel(network.timm_name, channels, size, network.size)
