"""One image file to a square of RGB bytes."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 80_000_000
PREPROCESSING = (
    "Apply the EXIF rotation, lay transparency on white, convert to RGB, crop the central square, resize it "
    "bilinearly with antialiasing, and divide by 255. The model normalises by itself."
)


def read_image(file: Path | str, size: int) -> np.ndarray:
    with Image.open(file) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"{opened.width}x{opened.height} is above the limit of {MAX_PIXELS:,} pixels")
        image = ImageOps.exif_transpose(opened)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if image.mode.startswith("I"):  # 16 bits, which PIL's own conversion would clip
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR))


def reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "missing"
    return "not an image that can be read" if isinstance(error, Image.UnidentifiedImageError) else str(error)


def usual_side(files: list[str]) -> int:
    """The median shorter side of those that open."""
    sides = []
    for file in files:
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
                sides.append(min(image.size))
        except Exception:  # the full check names it
            continue
    return sorted(sides)[len(sides) // 2] if sides else 32
