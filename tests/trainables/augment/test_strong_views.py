"""AugMix and RandAugment against torchvision's operations."""

import math

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv

from trainables.augment import policies


def affine(image, translate=(0, 0), slopes=(0, 0)):
    shear = [math.degrees(math.atan(slope)) for slope in slopes]
    return tv.affine(image, 0, list(translate), 1, shear, InterpolationMode.BILINEAR, center=[0, 0])


def in_bytes(operation):
    return lambda image, _: operation((255 * image).round().byte()) / 255


OPERATIONS = {
    "autocontrast": (lambda x, _: policies.autocontrast(x), lambda x, _: tv.autocontrast(x), (0, 1)),
    "equalize": (lambda x, _: policies.equalize(x), in_bytes(tv.equalize), (0, 1)),
    "posterize": (lambda x, _: policies.posterize(x, 4), in_bytes(lambda x: tv.posterize(x, 4)), (0, 1)),
    "solarize": (policies.solarize, tv.solarize, (0.31, 0.99)),
    "brightness": (policies.brightness, tv.adjust_brightness, (0.1, 1.9)),
    "contrast": (policies.contrast, tv.adjust_contrast, (0.1, 1.9)),
    "saturation": (policies.saturation, tv.adjust_saturation, (0.1, 1.9)),
    "sharpness": (policies.sharpness, tv.adjust_sharpness, (0.1, 1.9)),
    "rotate": (policies.rotate, lambda x, a: tv.rotate(x, a, InterpolationMode.BILINEAR), (-30, 30)),
    "shear x": (lambda x, a: policies.shear(x, a, 0), lambda x, a: affine(x, slopes=(a, 0)), (-0.3, 0.3)),
    "shear y": (lambda x, a: policies.shear(x, a, 1), lambda x, a: affine(x, slopes=(0, a)), (-0.3, 0.3)),
    "translate x": (lambda x, a: policies.translate(x, a, 0), lambda x, a: affine(x, (a, 0)), (-5, 5)),
    "translate y": (lambda x, a: policies.translate(x, a, 1), lambda x, a: affine(x, (0, a)), (-5, 5)),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_matches_torchvision(name, channels):
    ours, theirs, ends = OPERATIONS[name]
    torch.manual_seed(0)
    images, amounts = torch.randint(20, 230, (6, channels, 24, 28)) / 255, torch.linspace(*ends, 6)
    expected = [theirs(image, amount.item()) for image, amount in zip(images, amounts, strict=True)]
    torch.testing.assert_close(ours(images, amounts), torch.stack(expected), atol=1e-4, rtol=0)


def test_each_image_draws_its_own_operation_and_keeps_its_place():
    torch.manual_seed(0)
    images = 10 * torch.arange(3000.0).view(-1, 1, 1, 1)
    policy = [lambda x: x, lambda x: x + 1, lambda x: x + 2]
    changed = images.clone()
    policies.apply_one_each(changed, torch.arange(3000), policy, np.random.default_rng(0))
    drawn = (changed - images).flatten().long()
    assert (drawn[:1500].bincount() / 1500).tolist() == pytest.approx([1 / 3] * 3, abs=0.04)


def test_augmix_mixes_three_whole_chains():
    """With +1 as the only operation, the gain is m·Σ w_j·depth_j."""
    torch.manual_seed(0)
    images = torch.arange(40_000.0).view(-1, 1, 1, 1) % 7
    gains = policies.augmix(images, np.random.default_rng(0), [lambda x: x + 1]) - images
    assert gains.mean().item() == pytest.approx(1 / 2 * 2, abs=0.015)
    # E[m²] = 1/3; Σ E[w²] = 1/2 and a depth's variance is 2/3.
    assert gains.square().mean().item() == pytest.approx((2**2 + 1 / 2 * 2 / 3) / 3, abs=0.03)


def test_cutout_and_fmix_cover_their_share():
    torch.manual_seed(0)
    images = torch.ones(200, 3, 32, 32)
    blacked = (1 - policies.cutout(images, 0.5)).sum((2, 3))
    assert (blacked.min() >= 8 * 8, blacked.max()) == (True, 16 * 16)
    assert policies.fmix(0 * images, images, 0.25).sum((2, 3)).unique().tolist() == [256]
