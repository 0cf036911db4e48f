"""Every family of transformers that has an image classifier, against the vector which that classifier reads.

The suite tries one family of each way to pool. NOISESTUDY_ALL_FAMILIES=1 tries all that the library has.
"""

import os

import pytest
import torch
import torch.nn.functional as F
import transformers
from hub_support import VIT, encoder_of, normalised, save_transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from trainables.config import InputError
from trainables.networks.config import NetworkConfig
from trainables.networks.stored_names import with_published_names

CLASSES = 7
SIZE = 64
QUICK = ("CLIP", "Siglip", "Data2VecVision", "DeiT", "Dinov2", "PoolFormer", "SwiftFormer", "PPLCNet")
SMALL = VIT | {"image_size": SIZE, "depths": [1, 1, 1, 1], "embed_dims": [8, 16, 16, 16], "window_size": 2}
OWN_SETTINGS = {
    "Cvt": {"depth": [1, 2, 3]},
    "EfficientNet": {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
    "Hiera": {"image_size": [SIZE, SIZE]},
    "MobileViTV2": {"patch_size": 2, "width_multiplier": 0.25},
    "PoolFormer": {"hidden_sizes": [8, 16, 16, 16]},
    "PPLCNet": {"scale": 0.25, "class_expand": 16},
}
# They read patches, colour codes or any input, and not a batch of images.
REFUSED = ("Siglip2", "ImageGPT", "Perceiver")
NAMES = [
    name
    for names in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES.values()
    for name in ([names] if isinstance(names, str) else names)
    if os.environ.get("NOISESTUDY_ALL_FAMILIES") or name.partition("ForImage")[0] in QUICK
    if not name.startswith(("ShieldGemma2", "TimmWrapper"))  # a language model, and timm's format
]


def small_settings(config):
    """Returns those of SMALL that the family has, in the form in which it has them."""
    if hasattr(config, "vision_config"):
        return {"vision_config": small_settings(config.vision_config)}
    own = config.to_dict()
    fitting = {name: value for name, value in SMALL.items() if type(own.get(name)) is type(value)}
    unwanted = ["patch_size", "hidden_size"] if "depths" in own else []
    if len(own.get("depths") or []) != len(SMALL["depths"]):
        unwanted.append("depths")
    return {name: value for name, value in fitting.items() if name not in unwanted}


def read_by_classifier(model, pixels):
    """Returns the input of the first part of the model that gives a score for each class."""
    inputs = []

    def note(part, given, output):
        if isinstance(output, torch.Tensor) and output.shape == (len(pixels), CLASSES):
            inputs.append(given[0].flatten(1))

    for part in model.children():
        part.register_forward_hook(note)
    model(pixel_values=pixels)
    return inputs[0]


def likeness(ours, theirs):
    """The least cosine, once the mean vector is gone. With it, all vectors of a random model look alike."""
    return F.cosine_similarity(ours - theirs.mean(0), theirs - theirs.mean(0), eps=1e-30).min()


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_the_vector_is_the_one_that_the_classifier_reads_and_the_key_moves_only_with_it(name, tmp_path):
    family = name.partition("ForImage")[0]
    if family == "Dinat":
        pytest.importorskip("natten")
    config_class = getattr(transformers, name).config_class
    if family in REFUSED:
        config_class(architectures=[name]).save_pretrained(tmp_path)
        with pytest.raises(InputError, match=r"not an image encoder|cannot encode"):
            encoder_of(tmp_path)
        return
    settings = small_settings(config_class()) | OWN_SETTINGS.get(family, {}) | {"num_labels": CLASSES}
    model = save_transformers(tmp_path, name, settings, size=SIZE)
    coarse = torch.rand(4, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    images = F.interpolate(coarse, SIZE, mode="bilinear")
    for layer in model.modules():  # without fitting statistics, a deep network gives all images one vector
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    model(pixel_values=normalised(images))
    model.eval().save_pretrained(tmp_path)
    theirs = read_by_classifier(model, normalised(images))
    if family.startswith("Dinov2"):
        theirs = theirs[:, : model.config.hidden_size]  # the class token
    encoder = encoder_of(tmp_path)
    ours = encoder(images)
    assert ours.shape == theirs.shape and likeness(ours, theirs) > 0.9999

    try:
        of_tower = encoder_of(tmp_path, pooling="tower")(images)
    except InputError:  # the library has none for this family
        of_tower = torch.empty(0)
    is_same = of_tower.shape == theirs.shape and likeness(of_tower, theirs) > 0.9999
    assert ("pooling" in NetworkConfig(name=str(tmp_path)).unused_fields()) == is_same

    stored = {
        entry: value.clone() for entry, value in with_published_names(encoder, encoder.state_dict()).items()
    }
    for weight in encoder.parameters():
        weight.zero_()
    encoder.load_state_dict(stored)
    assert torch.equal(encoder(images), ours)
