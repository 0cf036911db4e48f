"""Finds a cell's data, and checks what can only be known once it has been read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from search_spaces.paths import SpaceError
from trainables.config import InputError
from trainables.data.config import DataConfig
from trainables.data.examples import Examples, Side
from trainables.data.labelling import validating
from trainables.data.noise.label_files import numbering_warning, read_labels
from trainables.data.splitting import split
from trainables.networks.weights import starting_weights
from trainables.run_config import RunConfig
from trainables.sources.registry import examples_for

from ..config.cells import Cell
from ..config.loading import check_jacobian
from ..config.resolve import check_classes
from ..config.spec import StudySpec
from ..errors import StudyError, for_users
from .class_facts import check_measures
from .corrected_facts import before_noise


def checked_data(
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
        check_measures(config, (data or config.data).info.classes)
        for seed in spec.seeds if config.data.split_seed == "run" else [0]:
            if data:  # this refuses a tail that is too long, and groups that are too few
                split(data, config.data.for_seed(seed))
    if data:
        _check_labels(cell, spec, data)
        data = _with_numbering_warning(config, data)
    _check_sizes(cell, spec, data)
    return data


def check_tuning_rows(cell: Cell, leader: Cell, data: Examples | None, theirs: Examples | None) -> None:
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


def split_sizes(config: RunConfig, data: Examples | None) -> tuple[int, int]:
    """Returns the numbers of training and of validation images."""
    if data is None:
        trained, validated, _ = config.data.split_sizes(config.data.info.images)
        return trained + config.noise.added_images, validated
    run = before_noise(config, data)
    if "sizes" not in run.memo:
        run.memo["sizes"] = len(run.on(Side.TRAIN, Side.ADDED)), len(validating(run, config.data))
    trained, validated = run.memo["sizes"]
    return trained, validated


def _check_sizes(cell: Cell, spec: StudySpec, data: Examples | None) -> None:
    config, resources = cell.config, spec.resources
    trained, held_out = split_sizes(config, data)
    where = f"data (in the cell {cell.title})" if cell.arms else "base.data"
    if data and config.data.trusted_validation and not held_out:
        raise StudyError(
            f"{where}: trusted_validation needs rows in {config.data.corrections} that name validation "
            "images and have the source random. Run without it, and review `noisestudy suspects --sample 100`"
        )
    if data and not len(before_noise(config, data).on(Side.TEST)):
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
