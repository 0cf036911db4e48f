"""Finds the cells' data, and makes the checks that need it, their networks, weights or label files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from search_spaces.paths import SpaceError, within
from trainables.checks.rehearsal import need_of_images
from trainables.data.config import DataConfig, Resized
from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run, validating
from trainables.data.noise.label_files import numbering_warning, read_labels
from trainables.data.splitting import split
from trainables.measures.plugins import MeasureConfig, made_up_predictions, measured
from trainables.networks.config import check_network
from trainables.networks.weights import loaded_by_plugin, starting_weights, weights_identity
from trainables.run_config import RunConfig
from trainables.sources.registry import examples_for

from ..config.cells import Cell, as_typed_in
from ..config.label_check import check_every_arm_matters
from ..config.loading import Study, check_jacobian
from ..config.resolve import check_parts_fit
from ..config.spec import StudySpec
from ..config.validation_errors import at
from ..errors import StudyError, for_users
from ..jobs.cost import TEST_SHARE, DataSize

_NEEDS_IMAGES = (
    "works on images but not on vectors, where `batch.images` has the shape (B, d) and the encoder has no "
    "layers"
)


def study_data(study: Study, download: bool) -> list[Examples | None]:
    """Returns each cell's data, or None where it is not on this machine. Refuses data that does not suit."""
    loaded_by_plugin.cache_clear()
    check_inputs(study)
    find = cache(DataConfig.fetch_examples if download else DataConfig.find_examples)
    with study.locator.locating():
        data_of = {cell: _checked_data(cell, study.spec, find, download) for cell in study.cells}
        for cell, data in data_of.items():
            if cell.leader and cell.borrowed:
                _check_tuning_rows(cell, cell.leader, data, data_of[cell.leader])
    return list(data_of.values())


def check_inputs(study: Study) -> None:
    """Raises StudyError with the line at fault. It reads no data set, so it can come before a download."""
    with study.locator.locating():
        for cell in study.cells:
            with as_typed_in(cell):
                check_run(cell.config)
                if failure := need_of_images(cell.config):
                    name = cell.config.method_class.__name__
                    raise SpaceError(("method",), f"{name} {_NEEDS_IMAGES}. It raised {failure}")
            for path in (path for path in cell.samples if within(path, "network")):
                with at("search", "space", path):
                    for value in cell.samples[path]:
                        check_run(cell.configure({path: value}))
        if any(cell.has_inputs_in_key for cell in study.cells):
            check_every_arm_matters(study.cells, study.axes)


def check_run(config: RunConfig) -> None:
    """`_checked_data` has the cases that wait for the data: an absent label file, or an unknown shape."""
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


def _checked_data(
    cell: Cell, spec: StudySpec, find: Callable[[DataConfig], Examples | None], download: bool
) -> Examples | None:
    """Returns the cell's data, or None if `find` lacks it. Refuses data that the cell cannot use."""
    config, noise = cell.config, cell.config.noise
    with for_users():
        if download and noise.kind == "file" and noise.path:
            read_labels(noise.path, noise.key)  # before a download that would be in vain
        data = examples_for(config.data, config.noise, find)
        if download or (data and config.network.weights):
            starting_weights(config.network, (data or config.data).info.shape)
        for measure in config.measures:
            _try_once(measure, measure.version, (data or config.data).info.classes or 10)
        for seed in spec.seeds if config.data.split_seed == "run" else [0]:
            if data:  # this refuses a tail that is too long, and groups that are too few
                split(data, config.data.for_seed(seed))
    with as_typed_in(cell):
        if data:
            check_parts_fit(config, data.info)
            with at("noise"):
                before_noise(config, data)  # this checks a label file
        for reason in _lacks(cell, spec, data):
            raise SpaceError(("data",), f"{reason} (in the cell {cell.title})" if cell.arms else reason)
    if data is None:
        return None
    check_jacobian(spec, data.info.classes)
    if spec.theory and not before_noise(config, data).knows_truth(Side.TRAIN):
        remedy = "give y_true, or set data.true_label_column or data.labels_are_true"
        raise SpaceError(("theory",), f"it needs true labels; {remedy}")
    if noise.kind == "file" and noise.path:
        own = data.best_labels[data.split == Side.TRAIN]
        if warning := numbering_warning(noise.path, noise.key, own, data.info):
            return replace(data, notes=(*data.notes, warning))
    return data


def _check_tuning_rows(cell: Cell, leader: Cell, data: Examples | None, theirs: Examples | None) -> None:
    """Refuses a cell that takes the winner of a search which saw the labels of its held-out test rows."""
    if not (data and theirs) or data.has_test:
        return
    tested = split(data, cell.config.data).on(Side.TEST)
    searched = split(theirs, leader.config.data).on(Side.TRAIN, Side.VALIDATION)
    if seen := int(np.isin(tested.content, searched.content).sum()):
        raise StudyError(
            f"search.tune_in: the cell {cell.title} is tested on {seen:,} rows by whose labels the search in "
            f"{leader.title} would choose its settings. Give the data a test split, or split both cells "
            "alike, or let each cell search"
        )


def before_noise(config: RunConfig, data: Examples) -> Examples:
    """Returns the examples with seed 0's sides and no synthetic noise. Many jobs ask for the same."""
    if (case := (config.data, config.noise)) not in data.memo:
        data.memo[case] = for_run(data, config.data, config.noise, seed=None)
    return data.memo[case]


def data_size(config: RunConfig, data: Examples | None) -> DataSize:
    if data is None:
        info = config.data.info
        trained, validated, _ = config.data.split_sizes(info.images)
        return DataSize(info, trained + config.noise.added_images, validated, TEST_SHARE * info.images)
    run = before_noise(config, data)
    if "size" not in run.memo:
        parts = run.on(Side.TRAIN, Side.ADDED), validating(run, config.data), run.on(Side.TEST)
        run.memo["size"] = DataSize(data.info, *map(len, parts))
    return run.memo["size"]


@cache
def _try_once(measure: MeasureConfig, version: str, classes: int) -> None:
    """Tries a plug-in measure on made-up predictions. Raises InputError with the user's file and line."""
    measured(measure, *made_up_predictions(classes))


def _lacks(cell: Cell, spec: StudySpec, data: Examples | None) -> Iterator[str]:
    """Yields the reasons why the cell's training, validation or test images will not do."""
    config, resources = cell.config, spec.resources
    _, trained, held_out, tested = data_size(config, data)
    if data and config.data.trusted_validation and not held_out:
        yield (
            f"trusted_validation needs rows in {config.data.corrections} that name validation images and "
            "have the source random. Run without it, and review `noisestudy suspects --sample 100`"
        )
    if data and not tested:
        if Side.TEST in before_noise(config, data).side:
            yield f"{config.data.corrections} drops every test image"
        yield "no test image can be held out of so few; add images or a test split"
    if config.data.split_seed == "run" and config.data.trusted_validation:
        yield "trusted_validation needs one validation set, so split_seed cannot be run; remove that line"
    if config.data.split_seed == "run" and spec.search and data and not data.has_test:
        yield (
            "with split_seed: run each seed holds out other test images, so the search would choose by "
            "their labels. Give the data a test split, or leave out split_seed or the search"
        )
    if (cell.space or cell.encoder_space) and not held_out:
        yield "a search chooses by validation accuracy, but no image is held out"
    for section, asked in [(config, resources.finetune), (config.pretrain, resources.pretrain)]:
        if section and min(trained, section.batch_size) < 2 * (workers := asked.workers or 1):
            yield (
                f"{trained} training image(s) in batches of {section.batch_size} are too few; "
                f"each of {workers} worker(s) needs 2 in a batch"
            )
