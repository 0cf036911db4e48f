"""Checks the cells against their networks, weights and label files, which loading a study does not open."""

from pathlib import Path

from search_spaces.paths import SpaceError, within
from trainables.checks.rehearsal import need_of_images
from trainables.data.config import Resized
from trainables.data.noise.label_files import read_labels
from trainables.networks.config import check_network
from trainables.networks.weights import starting_weights, weights_identity
from trainables.run_config import RunConfig

from ..config.cells import as_typed_in
from ..config.label_check import check_every_arm_matters
from ..config.loading import Study
from ..config.validation_errors import at


def check_inputs(study: Study) -> None:
    """Raises StudyError with the line at fault. It reads no data set, so it can come before a download."""
    with study.locator.locating():
        for cell in study.cells:
            with as_typed_in(cell):
                check_run(cell.config)
                _check_takes_vectors(cell.config)
            for path in (path for path in cell.samples if within(path, "network")):
                with at("search", "space", path):
                    for value in cell.samples[path]:
                        check_run(cell.configure({path: value}))
        if any(cell.has_inputs_in_key for cell in study.cells):
            check_every_arm_matters(study.cells, study.axes)


def check_run(config: RunConfig) -> None:
    """`checked_data` has the cases that must wait for the data: an absent label file, or an unknown shape."""
    network, noise, shape = config.network, config.noise, config.data.info.shape
    if noise.kind == "file" and noise.path and Path(noise.path).exists():
        with at("noise"):
            read_labels(noise.path, noise.key)
    if config.data.plugin:
        return
    with at("network"):
        check_network(network, shape)
    if network.weights:
        with at("network", "weights"):
            weights_identity(network)  # the file can be read
            if not isinstance(config.data, Resized) or config.data.size:
                starting_weights(network, shape)


def _check_takes_vectors(config: RunConfig) -> None:
    if failure := need_of_images(config):
        raise SpaceError(
            ("method",),
            f"{config.method_class.__name__} works on images but not on vectors, where `batch.images` "
            f"has the shape (B, d) and the encoder has no layers. It raised {failure}",
        )
