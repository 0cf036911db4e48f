"""Finds a cell's data, and checks what can only be known once it has been read."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from search_spaces.paths import SpaceError
from trainables.config import InputError
from trainables.data.catalog import DataConfig
from trainables.data.decoded import Decoded
from trainables.data.labelling import starting_labels
from trainables.data.noise.images import find_images
from trainables.data.noise.label_files import numbering_warning, read_labels
from trainables.networks.weights import starting_weights
from trainables.run_config import RunConfig

from ..config.cells import Cell
from ..config.loading import check_jacobian
from ..config.resolve import check_classes
from ..config.spec import StudySpec
from ..errors import StudyError, for_users
from .corrected_facts import sides_before_noise
from .measures.class_facts import check_measures


def checked_data(
    cell: Cell, spec: StudySpec, find: Callable[[DataConfig], Decoded | None], download: bool
) -> Decoded | None:
    """Returns the cell's data, or None if `find` lacks it. Raises StudyError if the cell cannot use it."""
    config = cell.config
    with for_users():
        if download and config.noise.kind == "file" and config.noise.path:
            read_labels(config.noise.path, config.noise.key)  # before a download that would be in vain
        data = find_images(config.data, config.noise, find)
        if download:
            starting_weights(config.network, (data or config.data).info.shape)
        check_measures(config, (data or config.data).info.classes)
        if data and config.data.long_tail:
            data.sides(config.data)  # refuses a tail that is too long for the data
    _check_sizes(cell, spec, data)
    if data:
        _check_labels(cell, spec, data)
        data = _with_numbering_warning(config, data)
    return data


def check_tuning_rows(cell: Cell, leader: Cell, data: Decoded | None, theirs: Decoded | None) -> None:
    """Refuses a cell that takes the winner of a search which saw the labels of its held-out test rows."""
    if not (data and theirs) or data.has_test:
        return
    sources = {(each.dataset, each.path, each.root) for each in (cell.config.data, leader.config.data)}
    if len(sources) > 1 and data.images_fingerprint != theirs.images_fingerprint:
        return
    tested, searched = data.sides(cell.config.data), theirs.sides(leader.config.data)
    if seen := len(np.intersect1d(tested.test, np.concatenate([searched.train, searched.validation]))):
        raise StudyError(
            f"search.tune_in: the cell {cell.title} is tested on {seen:,} rows by whose labels the search in "
            f"{leader.title} would choose its settings. Give the data a test split, or split both cells "
            "alike, or let each cell search"
        )


def split_sizes(config: RunConfig, data: Decoded | None) -> tuple[int, int]:
    """Returns the numbers of training and of validation images."""
    if data and (data.corrections or config.data.trusted_validation):
        sides = sides_before_noise(config, data)
        trained, validated = sides["train"].kept(), sides["validation"].validated(config.data)
        return len(trained.positions) + config.noise.added_images, len(validated.positions)
    sizes = data.split_sizes(config.data) if data else config.data.split_sizes(config.data.info.images)
    given = data.given_validation if data and config.data.validation else 0
    return sizes[0] + config.noise.added_images, sizes[1] + given


def _check_sizes(cell: Cell, spec: StudySpec, data: Decoded | None) -> None:
    config, resources = cell.config, spec.resources
    trained, held_out = split_sizes(config, data)
    where = f"data (in the cell {cell.title})" if cell.arms else "base.data"
    if data and config.data.trusted_validation and not held_out:
        raise StudyError(
            f"{where}: trusted_validation needs rows in {config.data.corrections} that name validation "
            "images and have the source random. Run without it, and review `noisestudy suspects --sample 100`"
        )
    if data and data.corrections and _drops_the_test_set(config, data):
        raise StudyError(f"{where}: {config.data.corrections} drops every test image")
    if config.data.split_seed == "run" and config.data.trusted_validation:
        raise StudyError(f"{where}: trusted_validation needs one validation set, so split_seed cannot be run")
    if config.data.split_seed == "run" and spec.search and data and not data.has_test:
        raise StudyError(
            f"{where}: with split_seed: run each seed holds out other test images, so the search would "
            "choose by their labels. Give the data a test split, or leave out split_seed or the search"
        )
    if (cell.space or cell.encoder_space) and not held_out:
        raise StudyError(f"{where}: a search chooses by validation accuracy, but no image is held out")
    if data and not data.has_test and not data.split_sizes(config.data)[2]:
        raise StudyError(
            f"{where}: split_by: content holds out no test image of so few; "
            "add images or a test split, or set split_by to position"
        )
    batches = [(config.batch_size, resources.finetune.workers or 1)]
    if config.pretrain:
        batches.append((config.pretrain.batch_size, resources.pretrain.workers or 1))
    for batch_size, workers in batches:
        if min(trained, batch_size) < 2 * workers:
            raise StudyError(
                f"{where}: {trained} training image(s) in batches of {batch_size} are too few; "
                f"each of {workers} worker(s) needs 2 in a batch"
            )


def _drops_the_test_set(config: RunConfig, data: Decoded) -> bool:
    dropped = sides_before_noise(config, data)["test"].dropped
    return bool(len(dropped) and dropped.all())


def _check_labels(cell: Cell, spec: StudySpec, data: Decoded) -> None:
    try:
        check_classes(cell.config, data.info)
        check_jacobian(spec, data.info.classes)
        if cell.config.noise.kind == "file":
            starting_labels(data, data.parts()["train"], cell.config.noise)
    except (SpaceError, InputError) as error:
        place = ".".join(map(str, getattr(error, "place", ["noise"])))
        raise StudyError(f"{place} (in the cell {cell.title}): {error}") from None
    if spec.theory and not sides_before_noise(cell.config, data)["train"].has_truth:
        source = "give y_true" if cell.config.data.dataset == "arrays" else "set data.true_label_column"
        raise StudyError(f"theory: it needs true labels; {source} or data.labels_are_true")


def _with_numbering_warning(config: RunConfig, data: Decoded) -> Decoded:
    noise = config.noise
    if noise.kind != "file" or not noise.path:
        return data
    own = data.clean_parts()["train"].best_labels
    warning = numbering_warning(noise.path, noise.key, own, data.info)
    return replace(data, notes=(*data.notes, warning)) if warning else data
