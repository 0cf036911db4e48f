"""Published models in transformers' format. Code that comes with a model is never run."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.initialization import no_init_weights
from transformers.utils import logging

from ..config import InputError, refusing
from . import hub_files
from .hub_models import HubModel, Preprocessing
from .stored_names import converting
from .weight_files import State, below

# BEiT's checkpoints from before fine-tuning lack this norm's scale and shift, which start as the identity.
_NEED_NO_TRAINING = ("pooler.layernorm.weight", "pooler.layernorm.bias")
_FILTERS: dict[object, str] = {each: each.name.lower() for each in Image.Resampling}
_MARKED_CLASSES = 1013  # no hidden layer is this wide, so a layer with as many outputs is a classifier


class _Layers(nn.Module):
    """Holds a model of the library, and gives one vector for each image."""

    def __init__(self, model: Any, size: int, option_takers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.model = model
        self._options = {"return_dict": True}
        if any(
            "interpolate_pos_encoding" in inspect.signature(each.forward).parameters for each in option_takers
        ):
            own_size = getattr(_tower_config(model.config), "image_size", None)
            self._options["interpolate_pos_encoding"] = size != own_size
        converting(self, "transformers", _Layers._converted)

    def _converted(self, state: State) -> State:
        return _loaded(type(self.model), self.model.config, below(state, "model."))

    def published_entries(self, state: State) -> State:
        published = revert_weight_conversion(self.model, below(state, "model."))
        return {f"model.{entry}": value for entry, value in published.items()}


class Tower(_Layers):
    """Gives the model's own pooling, or else its class token, or else the mean."""

    def __init__(self, model: Any, size: int) -> None:
        # ViT's pooler is a dense layer that its training never used. A mask token serves pretraining alone.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        if hasattr(getattr(model, "embeddings", None), "mask_token"):
            model.embeddings.mask_token = None
        super().__init__(model, size, [model])
        self._has_class_token = any("cls_token" in name for name, _ in model.named_parameters())
        self._shuffled = (size // model.config.patch_size) ** 2 if model.config.model_type == "vit_mae" else 0

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, object] = dict(self._options)
        if self._shuffled:  # MAE sorts its patches by random numbers, even if it masks none
            options["noise"] = torch.arange(self._shuffled, device=images.device).expand(images.shape[0], -1)
        output = self.model(pixel_values=images, **options)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        states = output.last_hidden_state
        if states.dim() == 4:
            return states.mean((2, 3))
        return states[:, 0] if self._has_class_token else states.mean(1)


class BeforeClassifier(_Layers):
    """Gives what the model's classifier reads: the classifier is replaced by a layer that passes it on."""

    def __init__(self, model: Any, size: int) -> None:
        for name, part in model.named_children():
            if any(getattr(layer, "out_features", None) == _MARKED_CLASSES for layer in part.modules()):
                setattr(model, name, nn.Flatten())
        super().__init__(model, size, [model, *model.children()])

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._options)
        return output.get("cls_logits", output[0])  # a distilled model has a second head, for its teacher


def _tower_config(config: Any) -> Any:
    return getattr(config, "vision_config", None) or config  # as in CLIP, beside a text tower


def _loaded(model_class: Any, config: Any, saved: State) -> State:
    """Has the library read the entries. Those that it has no place for keep only their names."""
    with _reading("the weights"), torch.random.fork_rng(devices=[]):
        model, report = model_class.from_pretrained(
            None,
            config=copy.deepcopy(config),
            state_dict={entry: value.cpu() for entry, value in saved.items()},
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    made_up = {*report["missing_keys"], *(entry for entry, *_ in report["mismatched_keys"])}
    spare = [entry.removeprefix(f"{model.base_model_prefix}.") for entry in report["unexpected_keys"]]
    return {
        f"model.{entry}": value
        for entry, value in (dict.fromkeys(spare, torch.empty(0)) | model.state_dict()).items()
        if entry not in made_up or entry in _NEED_NO_TRAINING or entry.endswith("num_batches_tracked")
    }


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Silences the library's reports, and turns its errors into messages."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with refusing(f"transformers cannot read {what}"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _on_images(model_class: Any) -> Any:
    return model_class if getattr(model_class, "main_input_name", None) == "pixel_values" else None


class TransformersModel(HubModel):
    def __init__(self, name: str, folder: Path, follows_classifier: bool) -> None:
        self.name, self._folder = name, folder
        kind = hub_files.read_json(folder / hub_files.CONFIG).get("model_type")
        if not isinstance(kind, str):
            raise InputError(f"{name} is in neither transformers' nor timm's format")
        if kind not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"{name} is a {kind} model, which transformers {transformers.__version__} lacks. "
                "Code that comes with a model is never run; upgrade transformers, or take another model"
            )
        with _reading(f"the settings of {name}"):
            # This comes first, because the library may ask the Hub about a backbone as it reads the config.
            if {"backbone_config", "decoder"} & set(transformers.CONFIG_MAPPING[kind].sub_configs):
                raise self._no_encoder(kind, "is built around another network, for another task")
            whole = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if getattr(whole, "quantization_config", None):
                raise InputError(f"{name} is quantised; name the model that it was made from")
            self._config, self._marked_config = _tower_config(whole), copy.deepcopy(whole)
            self._marked_config.num_labels = _MARKED_CLASSES
            self._tower = _on_images(transformers.MODEL_MAPPING.get(type(self._config), None))
            saved_as = hub_files.classifier_class(folder) if follows_classifier else ""
            classifier = _on_images(getattr(transformers, saved_as, None))
            self._classifier: Any = (
                classifier if classifier and classifier.config_class is type(whole) else None
            )
            if not (self._tower or self._classifier):
                raise self._no_encoder(kind, "reads text or other input")
            self.preprocessing = self._measured_preprocessing()
        if self._config.model_type == "vit_mae":
            self._config.mask_ratio = 0.0

    def _no_encoder(self, kind: str, fault: str) -> InputError:
        return InputError(
            f"{self.name} is not an image encoder: it is a {kind} model, which {fault}. Take one such as "
            "facebook/dinov2-small, or bring your own embeddings with `dataset: arrays`"
        )

    def _measured_preprocessing(self) -> Preprocessing:
        """Runs the model's processor on plain colours, since each kind scales pixels by other settings."""
        size = getattr(self._config, "image_size", None) or 224
        size = size if isinstance(size, int) else size[0]
        channels = getattr(self._config, "num_channels", 3)
        if channels not in (1, 3):
            raise InputError(f"{self.name} takes images of {channels} channels, not grey or RGB ones")
        if not any((self._folder / file).is_file() for file in hub_files.PROCESSORS):
            grey: Any = {"mean": (0.449,), "std": (0.226,)} if channels == 1 else {}
            return Preprocessing(size, **grey, is_assumed=True)
        processor = transformers.AutoImageProcessor.from_pretrained(self._folder, trust_remote_code=False)
        mode = "RGB" if channels == 3 else "L"
        plain = [Image.new(mode, (size, size), colour) for colour in ("black", "white", "red")]
        pixels = processor(plain, return_tensors="pt")["pixel_values"].double()
        if pixels.dim() != 4:
            raise InputError(
                f"{self.name} takes tiles, patches or video, not whole images; take another model"
            )
        black, white, red = pixels[:, :channels, pixels.shape[2] // 2, pixels.shape[3] // 2]
        is_bgr = bool(red[0] == black[0] and red[-1] != black[-1])
        if is_bgr:
            black, white = black.flip(0), white.flip(0)
        std = 1 / (white - black)
        return Preprocessing(
            min(pixels.shape[2:]),
            tuple((-black * std).round(decimals=6).tolist()),
            tuple(std.round(decimals=6).tolist()),
            _FILTERS.get(getattr(processor, "resample", None), "bicubic"),
            is_bgr,
            is_square=pixels.shape[2] == pixels.shape[3],
        )

    @cached_property
    def pools_in_classifier(self) -> bool:  # type: ignore[override]
        """Tries both on the same random weights.

        DINOv2's classifier reads the class token and more after it. That counts as the tower's vector.
        """
        if not (self._tower and self._classifier):
            return bool(self._classifier)
        size = self.preprocessing.size
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            images = torch.randn(1, len(self.preprocessing.mean), size, size)
            try:
                whole = self._built(True, size).eval()
                for weight in whole.parameters():
                    bound = weight.shape[1:].numel() ** -0.5
                    weight.uniform_(-bound, bound)
                read, tower = whole(images)[0], self._built(False, size).eval()
                shared = _loaded(self._tower, self._config, whole.model.state_dict())
                tower.load_state_dict({entry: shared[entry] for entry in tower.state_dict()}, assign=True)
                pooled = tower(images)[0]
            except Exception:  # some towers give no vector. If the classifier is at fault, `build` says so
                return True
        return len(read) < len(pooled) or not (read[: len(pooled)] - pooled).norm() <= 1e-5 * pooled.norm()

    def build(self, size: int) -> nn.Module:
        return self._built(self.pools_in_classifier, size)

    def _built(self, with_classifier: bool, size: int) -> _Layers:
        with no_init_weights():
            if with_classifier:
                return BeforeClassifier(self._classifier(copy.deepcopy(self._marked_config)), size)
            return Tower(self._tower(copy.deepcopy(self._config)), size)

    def load(self, saved: State, size: int) -> State:
        if self.pools_in_classifier:
            return _loaded(self._classifier, self._marked_config, saved)
        return _loaded(self._tower, self._config, saved)

    def patch_size(self, layers: nn.Module) -> int | None:
        patch = getattr(self._config, "patch_size", None)
        # A few models, such as SigLIP's largest, were trained with a margin left over.
        return patch if isinstance(patch, int) and self.preprocessing.size % patch == 0 else None
