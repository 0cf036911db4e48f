"""The pictures of the review page, as data URIs."""

import base64
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from trainables.sources.files.images import open_picture

NEIGHBOUR_SIDE = 80
_LOSSLESS_SIDE = 48  # a smaller picture is enlarged so much that every fault of compression shows
_LARGEST, _SMALLEST = 448, 160
_PIXELS = 160_000_000  # of all large pictures together, which makes some tens of MB


def side_for(count: int) -> int:
    """Returns the longer side of each of so many large pictures."""
    return max(_SMALLEST, min(_LARGEST, int((_PIXELS / max(count, 1)) ** 0.5)))


def picture(
    stored: np.ndarray, side: int, file: Path | None = None, pixel_range: tuple[float, float] | None = None
) -> str:
    """Returns the whole of `file`, or else the pixels that training saw."""
    image = Image.fromarray(stored.repeat(3 // stored.shape[2], axis=2))
    if file:
        with suppress(OSError, ValueError):  # it has changed in the last moments
            image = open_picture(file, side // 2).rgb(pixel_range)
    image.thumbnail((side, side))
    is_enlarged = side > NEIGHBOUR_SIDE and max(image.size) <= _LOSSLESS_SIDE
    buffer, kind = io.BytesIO(), "png" if is_enlarged else "webp"
    image.info.clear()  # a profile or EXIF data would outweigh the picture, and turn it a second time
    image.save(buffer, kind, **({"quality": 80, "method": 0} if kind == "webp" else {}))
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
