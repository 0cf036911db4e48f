"""Draws each image's parameters and applies the operations in SimCLR's order."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from pydantic import Field
from torch import Tensor

from ..config import Config
from ..runtime.replay import replayed
from . import colour, geometry

_DRAW = "draw_stored_view"


class ViewConfig(Config):
    """How a random view of an image is made. By default every operation is off."""

    pad: int = Field(0, ge=0, le=64)
    """Pixels of zero padding before a random crop."""
    crop_area: float = Field(1.0, ge=0.02, le=1)
    """The least share of the image's area that a resized crop covers."""
    rotation: float = Field(0.0, ge=0, le=180)
    """The largest rotation, in degrees."""
    flip: bool = False
    """Whether half of the images are mirrored left to right."""
    jitter: float = Field(0.0, ge=0, le=1)
    """The chance of colour jitter."""
    brightness: float = Field(0.4, ge=0, le=1)
    """How far the jitter changes brightness."""
    contrast: float = Field(0.4, ge=0, le=1)
    """How far the jitter changes contrast."""
    saturation: float = Field(0.4, ge=0, le=1)
    """How far the jitter changes saturation."""
    hue: float = Field(0.1, ge=0, le=0.5)
    """How far the jitter changes hue, as a share of the colour circle."""
    greyscale: float = Field(0.0, ge=0, le=1)
    """The chance of losing all colour."""
    blur: float = Field(0.0, ge=0, le=1)
    """The chance of a Gaussian blur."""

    @property
    def changes_images(self) -> bool:
        chances = self.jitter, self.greyscale, self.blur
        return bool(self.pad or self.crop_area < 1 or self.rotation or self.flip or any(chances))

    def unused_fields(self, channels: int) -> set[str]:
        unused = {"saturation", "hue", "greyscale"} if channels == 1 else set()
        return unused if self.jitter else unused | {"brightness", "contrast", "saturation", "hue"}


def with_views(vectors: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Returns the batch, marked with the function that draws its views.

    A vector cannot be cropped, so its views are made from the image and stored beside it. The mark travels on
    the tensor, so that a method asks for a view of vectors as it does of images.
    """
    setattr(vectors, _DRAW, draw)
    return vectors


def has_views(vectors: Tensor) -> bool:
    return hasattr(vectors, _DRAW)


def stored_view(vectors: Tensor) -> Tensor:
    """Returns a random stored view of each row, or the rows themselves if they have none."""
    return getattr(vectors, _DRAW)() if has_views(vectors) else vectors


def random_view(images: Tensor, config: ViewConfig, generator: torch.Generator | None = None) -> Tensor:
    """Returns a fresh view of each image. A batch of vectors gets one of each row's stored views.

    Views of pixels are drawn from `generator`, or by default from torch's own.
    """
    return stored_view(images) if images.dim() == 2 else replayed(_view_of_pixels, images, config, generator)


@torch.no_grad()
def _view_of_pixels(images: Tensor, config: ViewConfig, generator: torch.Generator | None) -> Tensor:
    count, (height, width), device = len(images), images.shape[-2:], images.device

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(count, *shape, device=device).uniform_(low, high, generator=generator)

    def chance(probability: float) -> Tensor:
        return uniform(0, 1) < probability

    flips = chance(0.5 if config.flip else 0)
    resamples = config.crop_area < 1 or config.rotation > 0
    if config.pad or (config.flip and not resamples):
        offsets = torch.randint(2 * config.pad + 1, (count, 2), device=device, generator=generator)
        images = geometry.pad_and_crop(images, config.pad, offsets, flips)
        flips = torch.zeros_like(flips)
    if resamples:
        boxes = geometry.sample_boxes(uniform, height, width, config.crop_area)
        angles = uniform(-1, 1) * math.radians(config.rotation) if config.rotation else None
        images = geometry.resized_crop(images, boxes, flips, angles)
    if config.jitter:
        spreads = config.brightness, config.contrast, config.saturation, config.hue
        factors = (
            torch.stack([uniform(-spread, spread) for spread in spreads], 1) * chance(config.jitter)[:, None]
        )
        factors[:, : colour.HUE] += 1
        images = colour.jitter(images, factors, uniform(0, 1, 4).argsort(1))
    if config.greyscale and images.shape[1] > 1:  # on grey images it is in no key, so must draw nothing
        images = colour.greyscale(images, chance(config.greyscale))
    if config.blur:
        # SimCLR's kernel spans a tenth of the image. A tiny sigma leaves an image as it is.
        sigmas = torch.where(chance(config.blur), uniform(0.1, 2), 1e-3)
        images = colour.blur(images, sigmas, size=max(3, min(height, width) // 10 | 1))
    return images


def views_ahead(batches: Iterator[Tensor], config: ViewConfig) -> Iterator[Tensor]:
    """Yields a random view of each batch of images on the CPU. A spare core makes the next one meanwhile.

    The views are bit for bit those that the training thread would have drawn, so a result does not depend on
    whether a core was spare.

    A second thread draws from a copy of torch's generator. If the training step draws too, as dropout does,
    that copy is out of date. Its views are then dropped, and the rest are made in turn.
    """

    def draw(images: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().set_state(state)
        return random_view(images, config, generator), generator.get_state()

    images, state = next(batches, None), torch.get_rng_state()
    with ThreadPoolExecutor(1) as spare:
        coming: Future[tuple[Tensor, Tensor]] | None = None
        while images is not None and torch.equal(state, torch.get_rng_state()):
            views, state = coming.result() if coming else draw(images, state)
            torch.set_rng_state(state)
            if (images := next(batches, None)) is not None:
                coming = spare.submit(draw, images, state)
            yield views
    while images is not None:
        yield random_view(images, config)
        images = next(batches, None)
