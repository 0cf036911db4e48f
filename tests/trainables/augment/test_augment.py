import math

import pytest
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as tv

from trainables.augment import colour, geometry
from trainables.augment.views import ViewConfig, random_view, views_ahead

EVERYTHING = ViewConfig(pad=2, crop_area=0.3, rotation=10, flip=True, jitter=0.8, greyscale=0.2, blur=0.5)


@pytest.fixture(params=[1, 3], ids=["grey", "colour"])
def images(request):
    torch.manual_seed(0)
    return torch.rand(24, request.param, 16, 20)


def assert_each_close(ours, theirs, atol=1e-5):
    torch.testing.assert_close(ours, torch.stack(list(theirs)), atol=atol, rtol=0)


@pytest.mark.parametrize("scale", [1, 4], ids=["by matrices", "by lookup"])
def test_resized_crop_and_flip_match_torchvision(images, scale):
    images = images.tile(scale, scale)
    boxes = torch.cat([torch.randint(0, 6, (24, 2)), torch.randint(3, 11, (24, 2))], 1)
    flips = torch.rand(24) < 0.5
    cropped = [
        tv.resized_crop(image, *box.tolist(), list(image.shape[1:]), antialias=False)
        for image, box in zip(images, boxes, strict=True)
    ]
    expected = (tv.hflip(image) if flip else image for image, flip in zip(cropped, flips, strict=True))
    assert_each_close(geometry.resized_crop(images, boxes.float(), flips), expected)


def test_rotation_matches_torchvision(images):
    angles, whole = torch.linspace(-40, 40, 24), torch.tensor([[0.0, 0, 16, 20]]).expand(24, 4)
    ours = geometry.resized_crop(images, whole, torch.zeros(24, dtype=torch.bool), angles * math.pi / 180)
    expected = (
        tv.rotate(image, angle.item(), InterpolationMode.BILINEAR)
        for image, angle in zip(images, angles, strict=True)
    )
    assert_each_close(ours, expected)


def test_pad_and_crop_matches_torchvision(images):
    offsets, flips = torch.randint(0, 9, (24, 2)), torch.rand(24) < 0.5
    cropped = [tv.crop(tv.pad(x, [4]), *at.tolist(), 16, 20) for x, at in zip(images, offsets, strict=True)]
    expected = (tv.hflip(image) if flip else image for image, flip in zip(cropped, flips, strict=True))
    assert_each_close(geometry.pad_and_crop(images, 4, offsets, flips), expected, atol=0)


def test_jitter_matches_torchvision_in_each_image_s_own_order(images):
    factors = torch.rand(24, 4) * torch.tensor([1.6, 1.6, 1.6, 1]) + torch.tensor([0.2, 0.2, 0.2, -0.5])
    orders = torch.cartesian_prod(*[torch.arange(4)] * 4)
    orders = orders[orders.sort(1).values.eq(torch.arange(4)).all(1)]
    adjustments = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]

    def one(image, factor, order):
        for step in order:
            image = adjustments[step](image, factor[step].item())
        return image

    assert_each_close(colour.jitter(images, factors, orders), map(one, images, factors, orders), atol=1e-4)


@pytest.mark.parametrize("shift", [-0.5, -0.1, 0, 1 / 3, 0.5])
def test_hue_matches_torchvision_where_channels_tie_or_nearly(shift):
    levels = torch.tensor([0, 1e-7, 0.3, 0.3 + 1e-7, 0.3 + 1e-3, 1])
    colours = torch.cartesian_prod(levels, levels, levels).T.reshape(1, 3, 6, 36)
    expected = tv.adjust_hue(colours, shift)
    colour.shift_hue(colours, torch.tensor([shift]))
    assert_each_close(colours, expected)


def test_greyscale_and_blur_match_torchvision(images):
    chosen, sigmas = torch.rand(24) < 0.5, torch.linspace(0.1, 2, 24)
    greys = (tv.rgb_to_grayscale(x, len(x)) if grey else x for x, grey in zip(images, chosen, strict=True))
    assert_each_close(colour.greyscale(images, chosen), greys)
    blurred = (tv.gaussian_blur(x, [5, 5], [s.item()] * 2) for x, s in zip(images, sigmas, strict=True))
    assert_each_close(colour.blur(images, sigmas, 5), blurred)


def test_crop_boxes_are_distributed_as_torchvision_s():
    torch.manual_seed(0)
    ours = geometry.sample_boxes(
        lambda low, high, n: torch.empty(3000, n).uniform_(low, high), 1000, 1000, 0.2
    )
    blank = torch.empty(1, 1000, 1000)
    theirs = torch.tensor([v2.RandomResizedCrop.get_params(blank, (0.2, 1), (3 / 4, 4 / 3)) for _ in ours])
    for column in range(4):
        assert stats.ks_2samp(ours[:, column], theirs[:, column]).pvalue > 0.001


def test_every_image_gets_a_view_of_its_own(images):
    views = random_view(images[:1].expand(24, -1, -1, -1), EVERYTHING)
    assert len(views.flatten(1).unique(dim=0)) == 24
    assert views.min() >= 0
    assert views.max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("setting", "share"),
    [({"flip": True}, 0.5), ({"jitter": 0.8}, 0.8), ({"greyscale": 0.2}, 0.2), ({}, 0.0)],
)
def test_an_operation_reaches_its_share_of_the_images(setting, share):
    torch.manual_seed(0)
    images = torch.rand(4000, 3, 4, 4)
    changed = (random_view(images, ViewConfig(**setting)) - images).abs().flatten(1).amax(1) > 1e-4
    assert changed.float().mean().item() == pytest.approx(share, abs=0.025)


def test_views_never_read_a_value_back_from_the_device():
    assert random_view(torch.empty(8, 3, 32, 32, device="meta"), EVERYTHING).shape == (8, 3, 32, 32)


@pytest.mark.parametrize("step_draws_from", [None, 0, 2])
def test_views_made_ahead_are_those_made_in_turn(step_draws_from):
    config = ViewConfig(pad=1, crop_area=0.3, flip=True, jitter=0.8, greyscale=0.2, blur=0.5)
    batches = torch.rand(5, 6, 3, 8, 8, generator=torch.Generator().manual_seed(0))

    def epoch(views):
        seen = []
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(1)
            for step, view in enumerate(views):
                seen.append(view)
                if step_draws_from is not None and step >= step_draws_from:
                    seen.append(torch.rand(3))  # as dropout does
            return [*seen, torch.get_rng_state()]

    ahead = epoch(views_ahead(iter(batches), config))
    in_turn = epoch(random_view(images, config) for images in batches)
    assert len(ahead) == len(in_turn) and all(map(torch.equal, ahead, in_turn))


@pytest.mark.parametrize("count", [1, 3, 64])
def test_the_cpu_s_jitter_in_groups_equals_that_of_fixed_shapes(monkeypatch, count):
    generator = torch.Generator().manual_seed(count)
    images = torch.rand(count, 3, 8, 8, generator=generator)
    is_jittered = torch.rand(count, 1, generator=generator) < 0.8
    factors = (torch.rand(count, 4, generator=generator) - 0.5) * is_jittered + torch.tensor([1, 1, 1, 0])
    order, before = torch.rand(count, 4, generator=generator).argsort(1), images.clone()
    in_groups = colour.jitter(images, factors, order)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(in_groups, colour.jitter(images, factors, order))
    assert torch.equal(images, before)
