"""Works out the `data` section for a folder, a CSV file or an arrays file, without decoding any image."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from search_spaces.paths import Tree
from trainables.config import InputError, user_path
from trainables.sources.csv_file import CsvFile, read_label_table
from trainables.sources.files.source import ImageFiles, size_in
from trainables.sources.listing import Listing
from trainables.sources.npz import PARTS, open_arrays
from trainables.sources.registry import SOURCES, AnySource

from ..config.validation_errors import field_paths, first_problem
from ..config.yaml_file import parse_yaml
from ..errors import StudyError

PATH_SETTINGS = ("root", "path", "corrections")
TABLES = (".csv", ".tsv", ".txt")
_LIKE_LABELS = re.compile(r"(?i)label|class|categor|target|species|breed|diagnos|^y$")


class DataSection(NamedTuple):
    settings: Tree  # the `data` section, with absolute paths
    images: int  # in all splits
    side: int  # their usual shorter side in pixels, or 0 for vectors


def look_at(data: Path, overrides: Iterable[str]) -> DataSection:
    """`overrides` are settings of the section, as in `data.label_column=breed`."""
    settings = _kind_of(data) | typed_settings(overrides)
    if not settings.get("trusted_validation"):  # which needs one validation set
        settings.setdefault("split_seed", "run")
    config = validated(settings)
    if not isinstance(config, ImageFiles):
        return _of_arrays(data, settings)
    try:
        listing = _list_table(config, settings) if isinstance(config, CsvFile) else config.list_files()
    except InputError as error:
        remedy = ". Give such a setting as --set data.NAME=VALUE" if "data." in str(error) else ""
        raise StudyError(f"{str(error).rstrip('.') if remedy else error}{remedy}") from None
    return DataSection(settings, len(listing.entries), size_in(listing)[0])


def typed_settings(overrides: Iterable[str]) -> Tree:
    """Returns the settings by name, with absolute paths."""
    settings: Tree = dict(map(_setting, overrides))
    for name in PATH_SETTINGS:
        if isinstance(typed := settings.get(name), str):
            settings[name] = str(user_path(typed, Path.cwd()))
    return settings


def _kind_of(data: Path) -> Tree:
    if data.is_dir():
        return {"dataset": "folder", "root": str(data)}
    if not data.exists():
        raise StudyError(f"there is no folder or file {data}")
    if data.suffix.lower() not in (*TABLES, ".npz"):
        raise StudyError(
            f"{data}: expected a folder with a folder for each class, a .csv file of paths and labels, or "
            "an .npz file. Save a spreadsheet as CSV UTF-8, and unpack an archive"
        )
    return {"dataset": "csv" if data.suffix.lower() in TABLES else "arrays", "path": str(data)}


def _setting(override: str) -> tuple[str, object]:
    typed = re.fullmatch(r"(?s)\s*(?:base\.)?data\.(\w+)\s*=(.*)", override)
    if not typed or typed[1] in ("dataset", "path"):
        raise StudyError(
            f"--set {override}: this takes only settings that say how the data is read, such as "
            "data.label_column=breed. Any other belongs in a study file"
        )
    return typed[1], parse_yaml(typed[2].encode(errors="surrogateescape"), f"--set data.{typed[1]}")[0]


def validated(settings: Tree) -> Any:
    try:
        return AnySource.read(settings)
    except InputError as error:
        raise StudyError(f"--set data: {error}") from None
    except ValidationError as error:
        problem = first_problem(error, field_paths(SOURCES[settings["dataset"]]))
        raise StudyError(f"--set {'.'.join(map(str, ['data', *problem.place]))}: {problem}") from None


def _of_arrays(file: Path, settings: Tree) -> DataSection:
    with open_arrays(file) as arrays:
        count = sum(arrays.headers[name].shape[0] for name, _ in PARTS.values() if name in arrays.headers)
        shape = arrays.headers["x"].shape
    return DataSection(settings, count, 0 if len(shape) == 2 else min(shape[1:3]))


def _list_table(config: CsvFile, settings: Tree) -> Listing:
    """Without a column `label`, takes the only one that could hold labels, and adds it to `settings`."""
    try:
        return config.list_files()
    except InputError as error:
        if "label_column" in settings or "has no column 'label'" not in str(error):
            raise
        table, paths = read_label_table(config)
        others = [
            name.strip() for column, name in enumerate(table.header) if column != paths and name.strip()
        ]
        fitting = others if len(others) == 1 else list(filter(_LIKE_LABELS.search, others))
        if len(fitting) != 1:
            raise
    settings["label_column"] = fitting[0]
    return config.model_copy(update={"label_column": fitting[0]}).list_files()
