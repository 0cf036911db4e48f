"""The data and the keys that tests/fixtures/released-keys.json pins."""

import json

import numpy as np
import torch
from image_files import write_stripes, write_table
from support import stand_in, write_cifar, write_mnist

from study.jobs.embedding import features_key
from study.jobs.encoder import encoder_key
from study.jobs.run import run_key
from study.jobs.theory import theory_key
from study.store import keys
from trainables.data.config import DataConfig
from trainables.features.addresses import address_tables, needed_addresses
from trainables.networks.hub_files import fetch_weights
from trainables.sources.registry import examples_for


def write_data(root):
    """Writes a small data set of each kind that holds no lossy file."""
    rows = write_stripes(root / "folder", numbers=range(12))
    write_stripes(root / "splits/train", numbers=range(8))
    write_stripes(root / "splits/val", numbers=[8, 9])
    write_stripes(root / "splits/test", numbers=[10, 11])
    write_table(root / "folder/table.csv", [(*row, row[1]) for row in rows], ("path", "label", "truth"))
    write_table(root / "corrections.csv", [(rows[0][0], "b"), (rows[1][0], "-")])
    images, labels = stand_in(60, 8, 3, 4, 1)
    np.savez(root / "images.npz", x=images, y=labels)
    vectors = images.reshape(60, -1)[:, :12].astype(np.float32)
    np.savez(root / "vectors.npz", x=vectors[:48], y=labels[:48], x_test=vectors[48:], y_test=labels[48:])
    (root / "labels.json").write_text(json.dumps([number % 10 for number in range(120)]))
    crowd = {name: np.arange(120) // step % 10 for step, name in enumerate(["aggre", "random1", "worst"], 1)}
    torch.save(crowd, root / "CIFAR-10_human.pt")
    write_mnist(root / "mnist")
    write_cifar(root / "cifar")
    write_cifar(root / "cifar", classes=100)


def keys_of(config, theory, with_data):
    """Returns the keys of a cell's first run and of all that it needs, with its vectors' addresses."""
    config = config.for_seed(0)
    if config.network.hub_name:  # until then its key is a placeholder
        fetch_weights(config.network.hub_name)
    data = examples_for(config.data, config.noise, DataConfig.fetch_examples) if with_data else None
    found = [run_key(config, data, 0)]
    if config.pretrain:
        found.append(encoder_key(config, data))
    if config.features:
        found.append(features_key(config, data))
    if config.features and data:
        found.append(keys.digest(needed_addresses(address_tables(config, data)).tolist()))
    if theory:
        found.append(theory_key(config, data, theory))
    return " ".join(found)
