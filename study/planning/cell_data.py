"""Finds the cells' data, and makes the checks that need it, their networks, weights or label files."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from search_spaces.paths import SpaceError, within
from trainables.checks.rehearsal import need_of_images
from trainables.config import InputError
from trainables.data.config import DataConfig, Resized
from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run, validating
from trainables.data.noise.label_files import numbering_warning, read_labels
from trainables.data.splitting import split
from trainables.measures.plugins import MeasureConfig, try_measure
from trainables.networks.config import check_network
from trainables.networks.weights import loaded_by_plugin, starting_weights, weights_identity
from trainables.run_config import RunConfig
from trainables.sources.registry import examples_for

from ..config.cells import Cell, as_typed_in
from ..config.label_check import check_every_arm_matters
from ..config.loading import Study, check_jacobian
from ..config.resolve import check_classes
from ..config.spec import StudySpec
from ..config.validation_errors import at
from ..errors import StudyError, for_users
from ..jobs.cost import TEST_SHARE, DataSize


def study_data(study: Study, download: bool) -> list[Examples | None]:
    """Returns each cell's data, or None where it is not on this machine. Refuses data that does not suit."""
    loaded_by_plugin.cache_clear()
    check_inputs(study)
    find = cache(DataConfig.fetch_examples if download else DataConfig.find_examples)
    data_of = {cell: _checked_data(cell, study.spec, find, download) for cell in study.cells}
    for cell, leader in leaders(study).items():
        _check_tuning_rows(cell, leader, data_of[cell], data_of[leader])
    return list(data_of.values())


def leaders(study: Study) -> dict[Cell, Cell]:
    """Returns, for each cell that `tune_in` spares a search, the cell whose winner it takes."""
    by_labels = {tuple(cell.labels.values()): cell for cell in study.cells}
    return {cell: by_labels[tuple(cell.tuned_in.values())] for cell in study.cells if cell.borrowed}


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


def _check_takes_vectors(config: RunConfig) -> None:
    if failure := need_of_images(config):
        raise SpaceError(
            ("method",),
            f"{config.method_class.__name__} works on images but not on vectors, where `batch.images` "
            f"has the shape (B, d) and the encoder has no layers. It raised {failure}",
        )


def _checked_data(
    cell: Cell, spec: StudySpec, find: Callable[[DataConfig], Examples | None], download: bool
) -> Examples | None:
    """Returns the cell's data, or None if `find` lacks it. Raises StudyError if the cell cannot use it."""
    config = cell.config
    with for_users():
        if download and config.noise.kind == "file" and config.noise.path:
            read_labels(config.noise.path, config.noise.key)  # before a download that would be in vain
        data = examples_for(config.data, config.noise, find)
        if download or (data and config.network.weights):
            starting_weights(config.network, (data or config.data).info.shape)
        for measure in config.measures:
            _try_once(measure, measure.version, (data or config.data).info.classes or 10)
        for seed in spec.seeds if config.data.split_seed == "run" else [0]:
            if data:  # this refuses a tail that is too long, and groups that are too few
                split(data, config.data.for_seed(seed))
    if data:
        _check_labels(cell, spec, data)
        data = _with_numbering_warning(config, data)
    _check_sizes(cell, spec, data)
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
    found: Examples = data.memo[case]
    return found


def data_size(config: RunConfig, data: Examples | None) -> DataSize:
    if data is None:
        info = config.data.info
        trained, validated, _ = config.data.split_sizes(info.images)
        return DataSize(info, trained + config.noise.added_images, validated, TEST_SHARE * info.images)
    run = before_noise(config, data)
    if "size" not in run.memo:
        parts = run.on(Side.TRAIN, Side.ADDED), validating(run, config.data), run.on(Side.TEST)
        run.memo["size"] = DataSize(data.info, *map(len, parts))
    size: DataSize = run.memo["size"]
    return size


@cache
def _try_once(measure: MeasureConfig, version: str, classes: int) -> None:
    """Tries a plug-in measure on made-up predictions. Raises InputError with the user's file and line."""
    try_measure(measure, classes)


def _check_sizes(cell: Cell, spec: StudySpec, data: Examples | None) -> None:
    config, resources = cell.config, spec.resources
    _, trained, held_out, tested = data_size(config, data)
    where = f"data (in the cell {cell.title})" if cell.arms else "base.data"
    if data and config.data.trusted_validation and not held_out:
        raise StudyError(
            f"{where}: trusted_validation needs rows in {config.data.corrections} that name validation "
            "images and have the source random. Run without it, and review `noisestudy suspects --sample 100`"
        )
    if data and not tested:
        if Side.TEST in before_noise(config, data).side:
            raise StudyError(f"{where}: {config.data.corrections} drops every test image")
        raise StudyError(f"{where}: no test image can be held out of so few; add images or a test split")
    if config.data.split_seed == "run" and config.data.trusted_validation:
        raise StudyError(
            f"{where}: trusted_validation needs one validation set, so split_seed cannot be run; "
            "remove that line"
        )
    if config.data.split_seed == "run" and spec.search and data and not data.has_test:
        raise StudyError(
            f"{where}: with split_seed: run each seed holds out other test images, so the search would "
            "choose by their labels. Give the data a test split, or leave out split_seed or the search"
        )
    if (cell.space or cell.encoder_space) and not held_out:
        raise StudyError(f"{where}: a search chooses by validation accuracy, but no image is held out")
    batches = [(config.batch_size, resources.finetune.workers or 1)]
    if config.pretrain:
        batches.append((config.pretrain.batch_size, resources.pretrain.workers or 1))
    for batch_size, workers in batches:
        if min(trained, batch_size) < 2 * workers:
            raise StudyError(
                f"{where}: {trained} training image(s) in batches of {batch_size} are too few; "
                f"each of {workers} worker(s) needs 2 in a batch"
            )


def _check_labels(cell: Cell, spec: StudySpec, data: Examples) -> None:
    try:
        check_classes(cell.config, data.info)
        check_jacobian(spec, data.info.classes)
        run = before_noise(cell.config, data)  # this checks a label file
    except (SpaceError, InputError) as error:
        place = ".".join(map(str, getattr(error, "place", ["noise"])))
        raise StudyError(f"{place} (in the cell {cell.title}): {error}") from None
    if spec.theory and not run.knows_truth(Side.TRAIN):
        raise StudyError(
            "theory: it needs true labels; give y_true, or set data.true_label_column or data.labels_are_true"
        )


def _with_numbering_warning(config: RunConfig, data: Examples) -> Examples:
    noise = config.noise
    if noise.kind != "file" or not noise.path:
        return data
    own = data.best_labels[data.split == Side.TRAIN]
    warning = numbering_warning(noise.path, noise.key, own, data.info)
    return replace(data, notes=(*data.notes, warning)) if warning else data
