"""Turns one item of a user's Dataset into an 8-bit image and a label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from ..config import InputError
from .files.images import Picture

_IMAGE_KEYS, LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels")
_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.05  # bicubic resizing leaves values a little outside 0 to 1


def image_and_label(item: Any) -> tuple[np.ndarray, int | str]:
    """Returns uint8 (h, w) or (h, w, 3), and the label. An error's message follows the words "item 3"."""
    if isinstance(item, Mapping):
        images, labels = ([key for key in keys if key in item] for keys in (_IMAGE_KEYS, LABEL_KEYS))
        if len(images) != 1 or len(labels) != 1:
            raise InputError(
                f"has the keys {list(item)}, and needs one for the `image` and one for the `label`"
            )
        item = item[images[0]], item[labels[0]]
    if not isinstance(item, Sequence) or isinstance(item, str) or len(item) != 2:
        found = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
        raise InputError(f"should be a pair (image, label), not {found}")
    return _image(item[0]), _label(item[1])


def _label(label: Any) -> int | str:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        if (count := int(np.prod(label.shape))) != 1:
            raise InputError(f"has a label of {count} values; if it is one-hot, give its argmax")
        label = label.item()
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    if not isinstance(label, str):
        raise InputError(f"has the label {label!r:.40}, and needs a whole number or a name")
    return label


def _image(image: Any) -> np.ndarray:
    if isinstance(image, Tensor):
        return _from_array((image.double() if image.is_floating_point() else image).numpy(force=True))
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if not isinstance(image, Image.Image):
        raise InputError(
            f"has an image of type {type(image).__name__}, not a PIL image, an array or a tensor"
        )
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_array(np.asarray(image))
    is_grey = image.mode in ("1", "L") and not image.has_transparency_data
    return np.asarray(image.convert("L") if is_grey else Picture(image).rgb())


def _from_array(values: np.ndarray) -> np.ndarray:
    shape = values.shape
    if values.ndim == 3 and shape[0] in _CHANNELS and shape[2] not in _CHANNELS:
        values = values.transpose(1, 2, 0)
    if (
        values.ndim not in (2, 3)
        or not values.size
        or (values.ndim == 3 and values.shape[2] not in _CHANNELS)
    ):
        hint = ". For vectors, take `dataset: arrays`" if values.ndim == 1 else ""
        raise InputError(f"has an image of shape {shape}, not h x w, c x h x w or h x w x c{hint}")
    if values.dtype != np.uint8:
        values = _as_bytes(values)
    if values.shape[2:] == (4,):
        return _image(Image.fromarray(values))
    return values[..., 0] if values.shape[2:] == (1,) else values


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"has pixels of type {values.dtype}, not numbers")
    least, greatest = values.min(), values.max()
    if values.dtype.kind in "iu" and 0 <= least <= greatest <= 255:
        return values.astype(np.uint8)
    if values.dtype.kind in "bf" and -_OVERSHOOT <= least <= greatest <= 1 + _OVERSHOOT:
        return np.rint((values if 0 <= least <= greatest <= 1 else values.clip(0, 1)) * 255.0).astype(
            np.uint8
        )
    raise InputError(
        f"has {values.dtype} pixels from {least:.4g} to {greatest:.4g}. Give whole numbers from 0 to 255 or "
        "floats from 0 to 1, and leave Normalize out: the network normalises by itself"
    )
