"""Reads a CSV file that holds its examples' columns, as against their images' paths."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from trainables.config import InputError
from trainables.data.table import plain, read_table
from trainables.inspection.tables import as_vectors
from trainables.sources.csv_file import CsvFile, read_label_table
from trainables.sources.in_memory import reference_to

from ..starter.data_section import TABLES, DataSection, typed_settings

_ARRAYS = {
    "label_column": "y",
    "true_label_column": "y_true",
    "group_column": "groups",
    "annotator_column": "annotators",
}


def look_at_table(file: Path, overrides: Iterable[str]) -> DataSection | None:
    """Returns the section of arrays that stand for such a file, or None for other data."""
    settings = typed_settings(overrides)
    label = str(settings.setdefault("label_column", "label"))
    if not file.is_file() or file.suffix.lower() not in TABLES:
        return None
    if settings.keys() & {"root", "path_column"} or _lists_images(file, label):
        return None
    table = read_table(file, [[label]], "name the column of labels with --set data.label_column=NAME")
    taken = {_ARRAYS[each]: table.find([str(settings.pop(each))], each) for each in _ARRAYS.keys() & settings}
    frame = pd.DataFrame(table.rows, columns=range(len(table.header)), dtype=object)
    arrays = {name: frame[column].to_numpy(str) for name, column in taken.items()}
    others = frame.drop(columns=list(taken.values())).rename(columns=table.header.__getitem__)
    arrays["x"] = as_vectors(others, arrays["y"])
    arrays["paths"] = np.array([f"line {line}" for line in table.lines])
    references = {name: reference_to(name, each) for name, each in arrays.items()}
    return DataSection({"dataset": "arrays"} | references | settings, len(frame), 0)


def _lists_images(file: Path, label: str) -> bool:
    """A column such as `id` may also number a table's rows, if there are others to judge the labels by."""
    try:
        table, column = read_label_table(CsvFile(dataset="csv", path=str(file)))
    except InputError:
        return False
    others = set(map(plain, table.header)) - {plain(label), "split", ""}
    may_be_table = (
        plain(table.header[column]) in ("id", "name", "url") and table.has(label) and len(others) > 1
    )
    suffixes = {Path(cell).suffix.lower() for cell in table.cells(column)}
    return not may_be_table or not suffixes.isdisjoint(Image.registered_extensions())
