"""Tiny models in the Hub's two formats, and photograph-like files."""

import json
from functools import cache
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from support import tiny_config

from study import export_model
from study.planning.cell_data import check_run
from trainables.data.catalog import DATASETS
from trainables.networks.config import NetworkConfig
from trainables.networks.factory import NetworkFactory

MEAN, STD = [0.3, 0.5, 0.6], [0.2, 0.3, 0.4]
TOWER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = TOWER | {"image_size": 32, "patch_size": 8}


def scrambled(model):
    """No weight keeps a value that a fresh model has too, so one that is not loaded shows."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn(parameter.shape, generator=generator))
    return model.eval()


def save_transformers(folder, class_name="ViTForImageClassification", settings=VIT, **processing):
    import transformers

    model_class = getattr(transformers, class_name)
    model = scrambled(model_class(model_class.config_class(**settings)))
    model.save_pretrained(folder)
    processor = {
        "image_processor_type": "ViTImageProcessor",
        "size": 32,
        "image_mean": MEAN,
        "image_std": STD,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor | processing))
    return model


def save_timm(folder, architecture):
    import timm

    model = scrambled(timm.create_model(architecture, pretrained_cfg_overlay={"mean": MEAN, "std": STD}))
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model


def checked_config(**settings):
    """A tiny run's config, after the checks of its network and weights that `plan` makes."""
    check_run(config := tiny_config(**settings))
    return config


def encoder_of(name, dataset="cifar10", **settings):
    info = DATASETS[dataset]
    unused = [0.0] * info.shape[0], [1.0] * info.shape[0]
    config = NetworkConfig(name=str(name), **settings)
    return NetworkFactory(config, info, unused, 0, torch.device("cpu"))().encoder.eval()


def normalised(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def untraced_export(directory, **choice):
    """The model that `export` would save. Tracing and reading it back take a second or two."""
    saving = patch("study.models.export.export", side_effect=lambda model, about, file: file.touch())
    with saving as export, TemporaryDirectory() as folder:
        export_model(directory, folder, **choice)
    return export.call_args.args[0]


@cache
def _sample_image(number):
    from sklearn.datasets import load_sample_image

    return load_sample_image(["china.jpg", "flower.jpg"][number])


def photograph(width, height, number=0):
    """One of scikit-learn's two photographs, tiled at its own sharpness up to this size."""
    tile = _sample_image(number)
    lacking = (0, max(0, height - tile.shape[0])), (0, max(0, width - tile.shape[1])), (0, 0)
    return Image.fromarray(np.pad(tile, lacking, "reflect")[:height, :width])
