"""Shots of one thing are found, and look-alikes of one class are not."""

import io

import numpy as np
import pytest
from image_files import stripes
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn import datasets
from support import stand_in
from threadpoolctl import threadpool_limits

from trainables.data.copies import linked, near_pictures, near_vectors, nearby


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """On such small matrices, further threads only wait for each other."""
    with threadpool_limits(1):
        yield


def resized(pixels, side, resample=Image.Resampling.BICUBIC):
    return np.asarray(Image.fromarray(pixels.squeeze()).convert("RGB").resize((side, side), resample))


def as_jpeg(pixels, quality):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "jpeg", quality=quality)
    return np.asarray(Image.open(buffer))


def pairs_among(pictures, proposed=None):
    thumbnails = np.array([resized(each, 32, Image.Resampling.BILINEAR) for each in pictures])
    return near_pictures(thumbnails, np.array([len(each) for each in pictures]), proposed)


def objects(count, side=32, cells=8):
    colours = np.random.default_rng(0).integers(0, 256, (count, cells, cells, 3), np.uint8)
    return [resized(each, side) for each in colours]


def brighter(pixels):
    return (pixels + 8.0).clip(max=255).astype(np.uint8)


SHOTS = {
    "saved again": ({}, lambda each: [as_jpeg(each, quality) for quality in (95, 85, 75)]),
    "brighter and shifted": ({}, lambda each: [each, brighter(each), np.roll(each, 1, 1)]),
    "resized and cropped": ({"side": 64}, lambda each: [each, resized(each, 24), each[3:-1, :-4]]),
    "a dozen": ({}, lambda each: [as_jpeg(each, quality) for quality in range(50, 98, 4)]),
    "too smooth for grain": ({"side": 64, "cells": 3}, lambda each: [each, as_jpeg(each, 60)]),
    "tiny": ({"side": 12}, lambda each: [each, as_jpeg(each, 90)]),
}


@pytest.mark.parametrize("name", SHOTS)
def test_all_shots_of_each_object_are_linked_and_no_others(name):
    settings, shoot = SHOTS[name]
    shots = [shot for each in objects(100, **settings) for shot in shoot(each)]
    groups = linked(pairs_among(shots), len(shots)).reshape(100, -1)
    assert (groups == groups[:, :1]).all() and len(np.unique(groups)) == 100


def test_cropped_and_recoded_photographs_are_found():
    photograph = datasets.load_sample_image("china.jpg")[235:]
    tiles = [photograph[y : y + 48, x : x + 48] for y in range(0, 192, 48) for x in range(0, 576, 48)]
    copies = [
        as_jpeg(tiles[3], 50),
        resized(tiles[14][:44, 4:], 48),
        as_jpeg(resized(tiles[25][2:46, 2:46], 48), 70),
        as_jpeg(resized(tiles[37][1:, :44], 48), 85),
    ]
    assert sorted(pairs_among(tiles + copies).tolist()) == [[3, 48], [14, 49], [25, 50], [37, 51]]


def test_a_proposed_pair_is_tested_though_its_outlines_do_not_stand_out(monkeypatch):
    monkeypatch.setattr("trainables.data.copies._STANDS_OUT", 0)
    pictures = [np.zeros((8, 8), np.uint8), *objects(60)]
    pictures.append(np.roll(pictures[6], 1, 0))
    assert pairs_among(pictures).tolist() == []
    assert pairs_among(pictures, np.array([[61, 6], [61, 7], [0, 6]])).tolist() == [[6, 61]]


@pytest.mark.parametrize("side", [8, 12, 16, 32])
@pytest.mark.parametrize("members", [3, 6, 30])
def test_a_pattern_under_noise_is_a_class_and_no_copy(side, members):
    assert not len(pairs_among([stripes(label, n, side) for label in range(4) for n in range(members)]))
    assert not len(pairs_among(stand_in(4 * members, side, 3, 4, 1)[0]))


def test_parts_that_all_look_alike_are_no_copies():
    assert not len(pairs_among(stand_in(90, 96, 3, 3, 1)[0]))


def test_a_shared_frame_does_not_make_two_pictures_copies():
    framed = np.full((2, 32, 32), 255, np.uint8)
    framed[:, 6:-6, 6:-6] = np.random.default_rng(0).integers(0, 60, (2, 20, 20))
    assert not len(pairs_among([*framed, *objects(30)]))


def test_handwritten_digits_are_no_copies():
    digits = datasets.load_digits()
    assert not len(near_vectors(digits.data.astype(np.float32)))
    assert not len(pairs_among((15 * digits.images).astype(np.uint8)))


def blobs(classes, members, columns, deviation):
    random = np.random.default_rng(0)
    centres = random.normal(size=(classes, columns)).repeat(members, 0)
    return random.normal(centres, deviation).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "apart"), [((80, 5, 64, 0.15), 0.003), ((2, 200, 48, 1), 0.1), ((4, 100, 3000, 1), 0.2)]
)
def test_near_vectors_are_found_but_not_a_small_tight_class(shape, apart):
    vectors = blobs(*shape)
    vectors = np.vstack([vectors, np.random.default_rng(1).normal(vectors[::80], apart)]).astype(np.float32)
    expected = [[80 * n, 400 + n] for n in range(5)]
    assert near_vectors(vectors).tolist() == expected
    scales = np.float32(10) ** (np.arange(shape[2]) % 13 - 6)
    assert near_vectors((vectors + 100) * scales).tolist() == expected


TABLES = {
    "1 column": lambda random: random.normal(size=(2000, 1)),
    "3 columns": lambda random: random.normal(size=(2000, 3)),
    "long tails": lambda random: random.lognormal(0, 2, (2000, 10)),
    "rare flags": lambda random: random.random((2000, 100)) < 0.03,
    "flags and a number": lambda random: np.c_[random.random((2000, 14)) < 0.5, random.normal(size=2000)],
}


@pytest.mark.parametrize("name", TABLES)
def test_rows_that_come_close_by_chance_are_no_copies(name):
    assert not len(near_vectors(np.unique(TABLES[name](np.random.default_rng(0)).astype(np.float32), axis=0)))


@pytest.mark.parametrize("count", range(6))
def test_any_number_of_rows_will_do(count):
    blank = np.arange(count, dtype=np.uint8)[:, None, None, None] + np.zeros((32, 32, 3), np.uint8)
    for pairs in near_pictures(blank, np.full(count, 32)), near_vectors(blobs(count, 1, 2, 0)):
        assert pairs.shape == (0, 2) and pairs.dtype == np.int64


def test_new_pictures_change_no_old_group():
    shots = [shot for each in objects(330) for shot in (each, np.roll(each, 1, 0))[: 1 + each[0, 0, 0] % 2]]
    before, after = (linked(pairs_among(each), len(each))[:480] for each in (shots[:480], shots))
    assert len(np.unique(before)) < 400 and (before == after).all()


def test_neighbours_are_those_of_a_full_search():
    points = np.random.default_rng(0).integers(-30_000, 30_000, (1000, 4)).astype(np.int16)
    squares = cdist(points, points, "sqeuclidean") + np.diag([np.inf] * 1000)
    rows, found = nearby(points, 5, trees=10)
    assert (found == np.take_along_axis(squares, rows, 1)).all()
    assert (rows == squares.argsort()[:, :5]).mean() > 0.99
