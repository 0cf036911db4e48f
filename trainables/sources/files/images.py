"""Reads one image file into a square of RGB bytes."""

import io
import re
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin

MAX_PIXELS = 80_000_000
THUMBNAIL = 32  # the side at which near copies are sought
_LEAST_SIDE, _LARGEST_USUAL_SIDE = 8, 64  # so that photographs train on a CPU unless more is asked for
FULL_RANGE = (0.0, 65535.0)  # of 16 bits
# Pillow recognises these, but cannot decode them or would start another program to do so.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_END_OF_JPEG = b"\xff\xd9"
_OVERSAMPLING = 2  # a JPEG that is decoded at a reduced size keeps at least this many pixels for each stored
_JPEG_FACTORS = (1, 2, 4, 8)  # by which its decoder can reduce it
# The EXIF orientations that move the file's last column or row to the left, and to the top.
_MIRRORED_ACROSS, _MIRRORED_DOWN = (2, 3, 6, 7), (3, 4, 7, 8)


Fit = Literal["whole", "crop"]


class Shaping(NamedTuple):
    """How a picture becomes a stored square, as the settings of these names say."""

    size: int
    fit: Fit = "whole"
    resample: str | None = None  # with it, large JPEGs are decoded at a reduced size


def stored_side(usual: tuple[int, int], fit: Fit) -> int:
    """Returns the side for pictures of this shorter and longer side. Small ones lose no detail."""
    return max(_LEAST_SIDE, min(usual[0] if fit == "crop" else usual[1], _LARGEST_USUAL_SIDE))


def preprocessing_in_words(shaping: Shaping) -> str:
    """Returns how `read_image` prepares a file, for someone who uses an exported model."""
    _, fit, resample = shaping
    if fit == "whole":
        square = "The box is the whole picture, (0, 0, w, h)."
    elif resample is None:
        square = (
            "With s = min(w, h), the box is ((w - s) / 2, (h - s) / 2, (w + s) / 2, (h + s) / 2). "
            "Do not round it: its edges may lie at half a pixel."
        )
    else:
        square = (
            "With s = min(w, h), W = size * w // s, H = size * h // s, x = (W - size) // 2 and "
            "y = (H - size) // 2, the box is (x * w / W, y * h / H, (x + size) * w / W, (y + size) * h / H). "
            "Do not round it."
        )
    if resample:
        square += (
            " Decode a JPEG after image.draft(None, (2 * size, 2 * size)). If that shrinks it, w and h stay "
            "those of the whole picture, and the box is divided by the scale. A shrunk side is rounded up, "
            "so where the rotation brings the file's last column or row first, shift the box by the excess."
        )
    resampling = (resample or "bilinear").upper()
    return (
        "Apply the EXIF rotation. If the image has more than 8 bits, clip it to pixel_range (by default 0 to "
        "65535), map that onto 0 to 255, and round. Lay transparency on white, and convert to RGB. Let w and "
        f"h be its width and height, and size the last number of shape. {square} Cut and resize in one step, "
        f"with Pillow's image.resize((size, size), Image.Resampling.{resampling}, box). Divide by 255, and "
        "put the channels first. If shape has one channel, take 0.2989 R + 0.587 G + 0.114 B. The model "
        "normalises by itself."
    )


class Picture(NamedTuple):
    """An image file's content, upright. A JPEG's `image` may have been decoded at a fraction of its size."""

    image: Image.Image
    size: tuple[int, int]  # of the whole picture
    factor: int = 1  # by which `image` is smaller
    origin: tuple[float, float] = (0, 0)  # of the picture in `image`, whose edge may be rounded outwards
    deep: np.ndarray | None = None  # its values, if they have more than 8 bits
    has_more_frames: bool = False
    is_jpeg: bool = False
    is_truncated: bool = False

    def is_decoded_for(self, side: int | None) -> bool:
        """Returns whether `open_picture` would give this same image for that side."""
        spare = min(self.size) // (_OVERSAMPLING * side) if side and self.is_jpeg else 1
        return self.factor == max(each for each in _JPEG_FACTORS if each <= max(spare, 1))

    def square(self, shaping: Shaping, pixel_range: Sequence[float] | None = None) -> np.ndarray:
        """Returns the whole picture or its central square as uint8 of shape (size, size, 3).

        With `resample`, a crop is the one that timm and transformers give. They resize the shorter side,
        round the longer one down, and crop whole pixels. One resize of that region does the same.
        """
        (size, fit, resample), image = shaping, self.rgb(pixel_range)
        if fit == "crop" and resample is None:
            return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR))
        starts, ends = [], []
        for length, origin, limit in zip(self.size, self.origin, image.size, strict=True):
            resized = size * length // min(self.size) if fit == "crop" else size
            margin, step = (resized - size) // 2, length / resized / self.factor
            starts.append(origin + margin * step)
            ends.append(min(origin + (margin + size) * step, limit))
        box = (starts[0], starts[1], ends[0], ends[1])
        return np.asarray(image.resize((size, size), Image.Resampling[(resample or "bilinear").upper()], box))

    def rgb(self, pixel_range: Sequence[float] | None = None) -> Image.Image:
        """Returns it in 8-bit RGB. `pixel_range` is the black and the white of a deep image."""
        image = self.image
        if image.mode == "F" and pixel_range is None:
            raise ValueError("floating-point pixels have no fixed range")
        black, white = pixel_range or FULL_RANGE
        # Pillow has already reduced a colour image by the full range. It would clip a grey one.
        if self.deep is not None and (self.deep.ndim == 2 or (black, white) != FULL_RANGE):
            values = np.nan_to_num(self.deep.astype(float), nan=black).clip(black, white)
            image = Image.fromarray(((values - black) / ((white - black) / 255)).round().astype(np.uint8))
            if self.image.mode == "RGBA":
                image.putalpha(self.image.getchannel("A"))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def squared(pixels: np.ndarray, shaping: Shaping) -> np.ndarray:
    """Returns uint8 (h, w) or (h, w, 3) as a file with those pixels would be stored."""
    return Picture(image := Image.fromarray(pixels), image.size).square(shaping)


def read_image(file: Path | str, shaping: Shaping, pixel_range: Sequence[float] | None = None) -> np.ndarray:
    """Returns the image as training sees it: uint8 of shape (size, size, 3)."""
    return _decode(file, shaping.size if shaping.resample else None).square(shaping, pixel_range)


def open_picture(file: Path | str, for_side: int | None = None) -> Picture:
    """Decodes a file. Of a JPEG that is cut short, it returns what is there and says so.

    A JPEG far larger than `for_side` is decoded at a fraction of its size, which is several times faster.
    """
    try:
        return _decode(file, for_side)
    except OSError as error:
        if "truncated" not in str(error) or not (content := Path(file).read_bytes()).startswith(b"\xff\xd8"):
            raise
    # Given an end marker, the decoder fills the rest with grey. Pillow's switch for this is process-wide.
    return _decode(io.BytesIO(content + _END_OF_JPEG), for_side)._replace(is_truncated=True)


def _decode(file: Path | str | io.BytesIO, for_side: int | None = None) -> Picture:
    with Image.open(file, formats=readable_formats()) as opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise ValueError(f"{opened.width}x{opened.height} is above the limit of {MAX_PIXELS:,} pixels")
        layout, has_deep_planes = _layout(opened), _has_deep_planes(opened)
        reduction = _reduce(opened, for_side) if for_side else None
        image = ImageOps.exif_transpose(opened)
        # Pillow decodes raw planes into noise. Of compressed ones it gives the upper bytes, which are
        # enough only if the values use them.
        if has_deep_planes and (opened.info["compression"] == "raw" or np.asarray(image)[..., :3].max() < 16):
            raise ValueError("a 16-bit TIFF with a plane for each colour; save it interleaved, or as PNG")
        # A camera's MPO file is a JPEG with a preview, and a PSD's further frames are its layers.
        has_more_frames = opened.format not in ("MPO", "PSD") and getattr(opened, "is_animated", False)
    deep = None
    if image.mode == "F" or image.mode.startswith("I"):
        deep = np.asarray(image)
    elif re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", layout) and not has_deep_planes:
        deep = np.asarray(image)[..., :3].astype(np.uint16) * 256 + _low_bytes(file, layout)
    size, factor, origin = reduction or (image.size, 1, (0, 0))
    return Picture(image, size, factor, origin, deep, has_more_frames, opened.format in ("JPEG", "MPO"))


def _reduce(
    opened: ImageFile.ImageFile, side: int
) -> tuple[tuple[int, int], int, tuple[float, float]] | None:
    """Tells a JPEG's decoder to skip what a square of this side cannot hold. Gives size, factor, origin."""
    whole = opened.size
    draft = opened.draft(None, (_OVERSAMPLING * side, _OVERSAMPLING * side))
    if draft is None or opened.size == whole:
        return None
    _, _, width, height = draft[1]
    factor, spare = round(whole[0] / width), (opened.width - width, opened.height - height)
    orientation = opened.getexif().get(ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):  # turned on its side
        whole, spare = whole[::-1], spare[::-1]
    left = spare[0] if orientation in _MIRRORED_ACROSS else 0
    top = spare[1] if orientation in _MIRRORED_DOWN else 0
    return whole, factor, (left, top)


def _has_deep_planes(opened: ImageFile.ImageFile) -> bool:
    """Returns whether the file is a 16-bit TIFF that stores its colours one after another."""
    if not isinstance(opened, TiffImagePlugin.TiffImageFile) or len(opened.getbands()) == 1:
        return False
    is_planar = opened.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    return is_planar and 16 in opened.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())


def _layout(opened: ImageFile.ImageFile) -> str:
    """Returns Pillow's name for the order of the bytes in the file, such as `RGB;16B`."""
    arguments = opened.tile[0].args if opened.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(file: Path | str | io.BytesIO, layout: str) -> np.ndarray:
    """Returns the half of each 16-bit colour value that Pillow drops, by decoding in the other byte order."""
    is_big_endian = layout.endswith("B") or (layout.endswith("N") and sys.byteorder == "big")
    is_grey = layout.startswith("LA")  # its four bytes are read as they are, and the second is taken
    other = "RGBA" if is_grey else layout[:-1] + ("L" if is_big_endian else "B")
    with Image.open(file) as opened:
        opened.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in opened.tile
        ]
        values = np.asarray(ImageOps.exif_transpose(opened))
    return values[..., 1:2] if is_grey else values[..., :3]


@cache
def readable_formats() -> tuple[str, ...]:
    """Returns Pillow's formats with the common ones first, because it tries them in turn on each file."""
    Image.init()
    return tuple(name for name in dict.fromkeys(["JPEG", "PNG", *Image.ID]) if name not in _NOT_DECODED)


@cache
def readable_extensions() -> frozenset[str]:
    formats = {*readable_formats(), "MPO"}
    return frozenset(each for each, name in Image.registered_extensions().items() if name in formats)


def size_of(file: str) -> tuple[int, int]:
    """Returns an image's width and height from its header alone."""
    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=readable_formats()) as image:
        return image.size


def reason(error: Exception) -> str:
    """Returns in a few words why an image could not be read."""
    if isinstance(error, FileNotFoundError):
        return "missing"
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image that can be read"
    return getattr(error, "strerror", None) or str(error)


def shown(name: str) -> str:
    r"""Returns a file's name as valid text. A byte that is not UTF-8, as in Latin-1, appears as `\xe9`."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
