"""Peak memory of the Jacobian's spectrum for 1,000 images on ResNet-32, as `xue-figure2` takes it.

The pixels are random, which changes neither memory nor time.
"""

import resource
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F

from trainables.data.catalog import DATASETS
from trainables.networks.config import NetworkConfig
from trainables.networks.factory import NetworkFactory
from trainables.theory.config import JacobianConfig
from trainables.theory.measure import gram_matrix, jacobian_spectrum

from .figures import Figure


def measure(folder: Path) -> Iterator[Figure]:
    config, normalisation = JacobianConfig(), ([0.5] * 3, [0.25] * 3)
    networks = NetworkFactory(
        NetworkConfig(name="resnet32"), DATASETS["cifar10"], normalisation, 0, torch.device("cpu")
    )
    images, labels = torch.rand(config.images, 3, 32, 32), torch.arange(config.images) % 10
    started = time.perf_counter()
    gram = gram_matrix(networks(0).eval(), images, 10, config.memory * 1e9)
    jacobian_spectrum(gram, F.one_hot(labels), config.top)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    detail = f"{(time.perf_counter() - started) / 60:.0f} minutes on {torch.get_num_threads()} core(s)"
    work = "The Jacobian's spectrum for 1,000 images on `resnet32`"
    yield Figure("jacobian_memory", work, [gigabytes], "GB", most=8, detail=detail)
