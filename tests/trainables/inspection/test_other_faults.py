"""Images of no class are found, and little else is."""

import numpy as np
import pytest
import torch

from trainables.inspection import outliers
from trainables.inspection.opinions import Labelling
from trainables.inspection.panel import Features
from trainables.inspection.space import nearest
from trainables.inspection.wrong_labels import judge_labels


def clusters(sizes, columns=48):
    random, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    return random.normal(size=(len(sizes), columns))[labels] + random.normal(
        size=(len(labels), columns)
    ), labels


def test_a_huddle_of_foreign_vectors_is_found_but_not_a_rare_class():
    vectors, labels = clusters([150, 150, 150, 10, 12])
    vectors[-22:-12] += 1.5  # the rare class is remote too
    vectors[-12:] = 2 * vectors[-1] + 0.3 * vectors[-12:]
    labels[-12:] = np.arange(12) % 3
    labels = torch.tensor(labels)
    found = judge_labels(Features(torch.tensor(vectors).float()), Labelling.unchecked(labels, 4))
    is_listed = outliers.strangeness(found, labels, labels >= 0) > outliers.LIMIT
    assert is_listed[-12:].all() and is_listed[-22:-12].sum() <= 1 and is_listed[:-22].sum() <= 4


def test_remoteness_is_the_mahalanobis_distance_without_the_neighbourhood():
    points = torch.tensor(clusters([40], 6)[0]).float()
    around, is_ordinary = nearest(points, 5).rows, torch.arange(40) % 4 > 0
    found = outliers._remoteness(points, around, is_ordinary)
    centred = points - points[is_ordinary].mean(0)
    ridge = 0.1 * centred[is_ordinary].square().sum(0).mean() * torch.eye(6)
    for row in (0, 1):
        rest = centred[[each for each in range(40) if is_ordinary[each] and each not in [row, *around[row]]]]
        expected = centred[row] @ torch.linalg.solve(rest.T @ rest + ridge, centred[row])
        assert float(found[row]) == pytest.approx(float(expected), rel=1e-3)
