"""Reads a CSV file that holds its examples' columns, as against their images' paths."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from search_spaces.paths import Tree
from trainables.config import InputError
from trainables.data.table import plain, read_table
from trainables.sources.csv_file import CsvFile, read_label_table

from ..starter.data_section import TABLES

_ARRAYS = {
    "label_column": "y",
    "true_label_column": "y_true",
    "group_column": "groups",
    "annotator_column": "annotators",
}
_LABELS = {"y", "y_true"}  # a blank among these is not known


def read_columns(file: Path, settings: Tree) -> tuple[pd.DataFrame, dict[str, np.ndarray]] | None:
    """Returns the columns to judge by, and the others as an .npz file names them; or None for other data."""
    if not file.is_file() or file.suffix.lower() not in TABLES or settings.keys() & {"root", "path_column"}:
        return None
    named = {"label_column": "label"} | {each: str(settings[each]) for each in settings.keys() & _ARRAYS}
    with suppress(InputError):
        table, column = read_label_table(CsvFile(dataset="csv", path=str(file)))
        # Such a column may also name a table's rows, if there are others to judge the labels by.
        others = set(map(plain, table.header)) - {*map(plain, named.values()), "split", ""}
        may_be_table = table.has(named["label_column"]) and len(others) > 1
        if plain(table.header[column]) not in ("id", "name", "url") or not may_be_table:
            return None
    remedy = "name the column of labels with --set data.label_column=NAME"
    table = read_table(file, [[named["label_column"]]], remedy)
    if not table.rows:
        raise InputError(f"{file} has no rows below its header")
    if any(Path(cell).suffix.lower() in Image.registered_extensions() for cell in table.rows[0]):
        return None
    if odd := sorted(settings.keys() - {*_ARRAYS, "corrections"}):
        raise InputError(f"--set data.{odd[0]}: a table takes only {', '.join(_ARRAYS)} and corrections")
    taken = {_ARRAYS[setting]: table.find([name], setting) for setting, name in named.items()}
    arrays = {name: np.array(table.cells(column), str) for name, column in taken.items()}
    arrays |= {name: np.where(arrays[name] == "", "n/a", arrays[name]) for name in arrays.keys() & _LABELS}
    frame = pd.DataFrame(table.rows, columns=range(len(table.header)), dtype="string")
    frame = frame.drop(columns=list(taken.values())).rename(columns=table.header.__getitem__)
    return frame, arrays | {"paths": np.array([f"line {line}" for line in table.lines])}
