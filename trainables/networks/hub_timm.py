"""Published models in timm's format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
from PIL import Image
from torch import nn
from torch.overrides import TorchFunctionMode

from ..config import InputError
from . import hub_files, timm_models
from .hub_format import ModelFormat, Preprocessing
from .weight_files import State


class _ZerosForRandom(TorchFunctionMode):
    """Skips the drawing of initial weights, which takes seconds for a large model."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            tensor.detach().zero_()
            return tensor
        return func(*args, **kwargs)


class TimmFormat(ModelFormat):
    def __init__(self, name: str, folder: Path) -> None:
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

    def _create(self, size: int, **options: Any) -> nn.Module:
        if self._has_fixed_size and size != self.preprocessing.size:
            options["img_size"] = size  # timm then interpolates the position embeddings as it loads them
        with _ZerosForRandom():
            return timm.create_model(self._source, **options)

    def build(self, size: int) -> nn.Module:
        return timm_models.with_conversion(self._create(size, num_classes=0))

    def load(self, saved: State, size: int) -> State:
        # timm insists on every entry only if the model keeps its published classifier.
        source = {"state_dict": dict(saved), "source": "", "file": None}
        try:
            return self._create(size, pretrained=True, pretrained_cfg_overlay=source).state_dict()
        except (RuntimeError, AssertionError, ValueError, KeyError) as error:
            raise InputError(f"timm says: {' '.join(str(error).split()):.300}") from None

    def patch_size(self, layers: nn.Module) -> int | None:
        patch = getattr(getattr(layers, "patch_embed", None), "patch_size", None)
        return patch[0] if isinstance(patch, tuple) else None
