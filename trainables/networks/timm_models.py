"""Encoders from timm, by name or from a published model's files. Only a study with one imports timm."""

import difflib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from ..config import InputError, refusing
from ..runtime.kernels import StandIns
from . import hub_files
from .hub_models import HubModel, Preprocessing
from .stored_names import converting
from .weight_files import State


def published(name: str) -> Any:
    """Returns what timm knows of a named model and its weights. Raises InputError if it has no such model."""
    import timm

    if ":" in name or not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=1)
        raise InputError(
            f"timm has no model '{name}'" + (f"; did you mean 'timm:{close[0]}'?" if close else "")
        )
    with refusing(f"timm has no model '{name}'"):  # under this tag
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def weights_name(name: str) -> str:
    """Returns the model's name with the tag of its weights, as a later timm may default to another tag."""
    return f"{name.partition('.')[0]}.{published(name).tag}"


def published_statistics(name: str) -> dict[str, list[float]]:
    """Returns the `mean` and `std` that the published model's images were normalised with."""
    return {statistic: list(getattr(published(name), statistic)) for statistic in ("mean", "std")}


class NamedModel:
    """`timm:NAME`, which timm builds for the data's channels and without its classifier."""

    def __init__(self, name: str, channels: int, image_size: int, asked_size: int | None) -> None:
        """Images keep their size if the published model takes it, or else are resized to the model's own.

        For a size that was asked for, the model is built anew if need be, as a vision transformer can be.
        """
        self.name, self.channels, self.size = name, channels, asked_size or image_size
        self.options: dict[str, int] = {}  # most models take any size untold
        features = _tried(name, channels, self.size)
        if isinstance(features, str) and not asked_size:
            self.size = published(name).input_size[1]
            features = _tried(name, channels, self.size)
        elif isinstance(features, str):
            self.options = {"img_size": self.size}
            when_told = _tried(name, channels, self.size, **self.options)
            if "unexpected keyword" not in str(when_told):
                features = when_told
        if isinstance(features, str):
            shown = f"{self.size}x{self.size}"
            raise InputError(f"{name} cannot take images of {shown} ({features}); change network.size")
        self.features = features

    def build(self) -> nn.Module:
        """Returns the layers, with random weights."""
        return converting(self._created(pretrained=False), "timm", _converted)

    def _created(self, **options: Any) -> nn.Module:
        return _create(self.name, num_classes=0, in_chans=self.channels, **self.options, **options)

    def pretrained_layers(self) -> State:
        """Returns the published weights as an `Encoder` holds them, adapted to the channels and the size."""
        remedy = "Without a connection, give a downloaded file as network.weights"
        with refusing(f"could not fetch the pretrained {self.name} from the Hugging Face Hub", remedy):
            return self._created(pretrained=True).state_dict(prefix="layers.")

    def load(self, saved: State) -> State:
        """Returns a file's entries without the classifier. timm adapts them to a size that it was told."""
        known = published(self.name)
        layers = {name: value for name, value in saved.items() if not name.startswith(known.classifier or ())}
        if not self.options:
            return layers
        source = {"state_dict": dict(layers), "input_size": (self.channels, *known.input_size[1:])}
        with refusing(f"timm cannot adapt it to {self.size} pixels"):
            adapted = self._created(pretrained=True, pretrained_cfg_overlay=source).state_dict()
        return {name: adapted.get(name, value) for name, value in layers.items()}

    def normalisation(self) -> State:
        """Returns the published statistics as an `Encoder` holds them. Grey images get their average."""
        state = {}
        for statistic, listed in published_statistics(self.name).items():
            values = torch.tensor(listed, dtype=torch.float32)
            state[statistic] = (values if len(values) == self.channels else values.mean()).view(-1, 1, 1)
        return state


@cache
def _tried(name: str, channels: int, size: int, **options: int) -> int | str:
    """Returns the number of features that the model gives for an image of this size, or why it gives none."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        try:
            model = _create(name, pretrained=False, num_classes=0, in_chans=channels, **options).eval()
            if options and (patch := _patch_size(model)) and size % patch:  # timm would drop the margin
                return f"its patches have {patch} pixels, so take a multiple of that"
            return int(model(torch.zeros(1, channels, size, size)).shape[1])
        except (RuntimeError, AssertionError, ValueError, TypeError, ZeroDivisionError) as error:
            return str(error)


def _zeroed(tensor: Tensor, *arguments: Any, **options: Any) -> Tensor:
    tensor.detach().zero_()
    return tensor


_DRAWS = Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_
# Skips the drawing of initial weights, which takes seconds for a large model.
_ZEROS_FOR_RANDOM = StandIns(dict.fromkeys(_DRAWS, _zeroed))


class TimmModel(HubModel):
    """A model on the Hub or in a folder, in timm's format."""

    def __init__(self, name: str, folder: Path) -> None:
        import timm

        self.name, self._source = name, f"local-dir:{folder}"
        config = hub_files.read_json(folder / hub_files.CONFIG)
        if not timm.is_model(str(config["architecture"])):
            raise InputError(
                f"{name} is a {config['architecture']}, which timm {timm.__version__} lacks; upgrade timm"
            )
        published = config.get("pretrained_cfg", config)  # early files have no section for it
        channels, size, width = published.get("input_size", (3, 224, 224))
        self._has_fixed_size = published.get("fixed_input_size", False)
        self.preprocessing = Preprocessing(size, is_assumed=True, is_square=size == width)
        if "mean" in published and "std" in published:
            mean, std = (tuple(published[each])[:channels] for each in ("mean", "std"))
            named = str(published.get("interpolation"))
            resample = named if named.upper() in Image.Resampling.__members__ else "bicubic"
            self.preprocessing = Preprocessing(size, mean, std, resample, is_square=size == width)

    def _created(self, size: int, **options: Any) -> nn.Module:
        if self._has_fixed_size and size != self.preprocessing.size:
            options["img_size"] = size  # timm then interpolates the position embeddings as it loads them
        with _ZEROS_FOR_RANDOM:
            return _create(self._source, **options)

    def build(self, size: int) -> nn.Module:
        return converting(self._created(size, num_classes=0), "timm", _converted)

    def load(self, saved: State, size: int) -> State:
        # timm insists on every entry only if the model keeps its published classifier.
        source = {"state_dict": dict(saved), "source": "", "file": None}
        with refusing("timm says"):
            return self._created(size, pretrained=True, pretrained_cfg_overlay=source).state_dict()

    def patch_size(self, layers: nn.Module) -> int | None:
        return _patch_size(layers)


def _create(source: str, **options: Any) -> nn.Module:
    import timm

    return timm.create_model(source, **options)


def _patch_size(layers: nn.Module) -> int | None:
    patch = getattr(getattr(layers, "patch_embed", None), "patch_size", None)
    return patch[0] if isinstance(patch, tuple) else None


def _converted(layers: nn.Module, state: State) -> State:
    """Uses the function with which timm reads the older files of the layers' family."""
    convert = getattr(sys.modules[type(layers).__module__], "checkpoint_filter_fn", None)
    return convert(state, layers) if convert else state
