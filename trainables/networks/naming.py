"""What a study file's `network` section decides beyond itself: its folder, and how image files are read."""

from pathlib import Path
from typing import Any

from ..config import InputError, user_path
from . import hub_files, hub_models, timm_models
from .config import NetworkConfig, built_in_name


def located_network(section: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the typed section with a model's folder or a plug-in made absolute against `folder`.

    A built-in name wins over a folder, and a model's folder over a Hub id.
    """
    name = str(section.get("name"))
    if not (folder / name).is_dir() and (NetworkConfig.names_a_plugin(name) or name.endswith(".py")):
        return dict(NetworkConfig.located(section, folder))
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


def _is_built_in(name: str) -> bool:
    try:
        return name.lower().startswith("timm:") or bool(built_in_name(name))
    except InputError:
        return False


def encoder_size(network: NetworkConfig) -> int:
    """Returns the side of the images that the encoder works on, or 0 if it has no size of its own."""
    if network.size:
        return network.size
    if network.hub_name:
        return hub_models.preprocessing(network.hub_name).size
    if network.timm_name and (network.pretrained or network.weights):
        return timm_models.published_size(network.timm_name)
    return 0


def image_file_defaults(network: NetworkConfig) -> dict[str, Any]:
    """Returns the `data` settings that read image files as this encoder expects them."""
    defaults: dict[str, Any] = {"size": size} if (size := encoder_size(network)) else {}
    if network.hub_name:
        defaults["resample"] = hub_models.preprocessing(network.hub_name).resample
    return defaults


def check_network(network: NetworkConfig, shape: tuple[int, int, int]) -> None:
    """Raises InputError unless the network can take images of this shape. It downloads no weights."""
    channels, size, _ = shape
    if network.hub_name:
        if not (network.size or hub_models.preprocessing(network.hub_name).is_square):
            raise InputError(
                f"{network.name} takes images that are not square, and all are square here. To use it on "
                "squares, which gives other features than its own, set network.size"
            )
        hub_models.check_size(network.hub_name, network.pooling, encoder_size(network))
        if hub_files.is_folder(network.hub_name) and not network.weights:
            hub_files.fetch_weights(network.hub_name)
    elif network.timm_name:
        timm_models.sizes(network.timm_name, channels, network.size or size, may_resize=not network.size)
