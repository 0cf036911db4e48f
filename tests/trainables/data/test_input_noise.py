import numpy as np
import pytest
import torch
from image_files import inputs_of
from support import CPU, run, tiny_config, tiny_study, write_cifar, write_mnist

from study import StudyError
from study.jobs.encoder import encoder_key
from trainables.data.examples import NO_CLASS
from trainables.data.load import load
from trainables.data.noise import images as corruptions
from trainables.sources.registry import examples_for

pytestmark = pytest.mark.usefixtures("no_report")


def loaded(**settings):
    config = tiny_config(**settings)
    return load(examples_for(config.data, config.noise), config.data, config.noise, 0, CPU)


def pixels(split):
    return (split.map(torch.clone) * 255).round().byte().permute(0, 2, 3, 1).numpy()


def test_outliers_join_the_training_split_alone_under_random_labels(tmp_path):
    write_cifar(tmp_path)
    data = {"dataset": "cifar10", "root": str(tmp_path)}
    write_cifar(tmp_path, classes=100, count=300)
    plain, plain_truth = loaded(data=data)
    given, truth = loaded(data=data, noise={"outliers": {"dataset": "cifar100", "count": 200}})
    foreign = examples_for(tiny_config(data=data | {"dataset": "cifar100"}).data, tiny_config().noise)

    np.testing.assert_array_equal(pixels(given.train)[:75], pixels(plain.train))
    added = {image.tobytes() for image in pixels(given.train)[75:]}
    assert len(added) == 200
    assert added <= {image.tobytes() for image in inputs_of(foreign)}
    assert torch.equal(given.train.labels[:75], plain.train.labels)
    assert set(given.train.labels[75:].tolist()) == set(range(10))
    assert truth.train_labels.tolist() == plain_truth.train_labels.tolist() + [NO_CLASS] * 200
    np.testing.assert_array_equal(pixels(given.validation), pixels(plain.validation))


def test_outliers_of_another_shape_count_as_wrong_labels(tmp_path):
    write_mnist(tmp_path / "other")
    outliers = {"dataset": "mnist", "count": 40, "root": tmp_path / "other"}
    study = tiny_study({"noise": {"rate": 0, "outliers": outliers}, "epochs": 1, "pretrain": {"epochs": 1}})
    assert run(study, tmp_path / "out").runs["noise_realised"].tolist() == [100 * 40 / 160]
    study["base"]["noise"]["outliers"]["count"] = 121
    with pytest.raises(StudyError, match="only 120 training images"):
        run(study, tmp_path / "out")


def test_corruption_reaches_its_share_of_the_images_and_spares_the_test_set():
    whole = {"limit": None}
    (plain, plain_truth), (given, truth) = loaded(data=whole), loaded(data=whole, noise={"corruption": 0.5})
    assert (pixels(given.train) != pixels(plain.train)).any((1, 2, 3)).mean() == pytest.approx(0.5, abs=0.06)
    assert torch.equal(given.train.labels, plain.train.labels)
    np.testing.assert_array_equal(pixels(truth.test), pixels(plain_truth.test))


def test_input_noise_needs_an_encoder_of_its_own_and_label_noise_does_not():
    noises = [{"rate": 0.1}, {"rate": 0.2}, {"corruption": 0.5}, {"corruption": 1}]
    configs = [tiny_config(noise=noise, pretrain={}) for noise in noises]
    keys = [encoder_key(config, examples_for(config.data, config.noise)) for config in configs]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


@pytest.mark.parametrize("corruption", corruptions.CORRUPTIONS)
def test_a_higher_severity_does_more_harm(corruption):
    images = np.random.RandomState(0).random_sample((32, 8, 8, 3)).repeat(4, 1).repeat(4, 2)
    harm = [np.abs(corruption(images, s, np.random.RandomState(0)) - images).mean() for s in (0, 4)]
    assert 0 < 1.5 * harm[0] < harm[1]


def test_gaussian_pixel_noise_has_its_published_deviations():
    flat = np.zeros((10, 32, 32, 3))
    deviations = [corruptions.gaussian_noise(flat, s, np.random.RandomState(0)).std() for s in range(5)]
    assert deviations == pytest.approx([0.04, 0.06, 0.08, 0.09, 0.10], rel=0.02)


def test_motion_blur_drags_a_point_one_way_and_keeps_its_light():
    image = np.zeros((1, 32, 32, 1))
    image[0, 16, 20] = 1
    trail = corruptions.smear(image, 6, 2, np.zeros(1))[0, 16, :, 0]
    weights = np.exp(-(np.arange(13) ** 2) / 8)
    np.testing.assert_allclose(trail[20:7:-1], weights / weights.sum())
    assert trail.sum() == pytest.approx(1)
