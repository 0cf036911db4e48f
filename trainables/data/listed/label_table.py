"""A CSV file with a path and a label in each row."""

import csv
import difflib
import io
import itertools
import re
from pathlib import Path
from typing import Any

from ...config import InputError
from ..catalog import DataConfig
from .listing import MAX_IMAGES, SPLITS, Entry, Listing, listing_of, some

_MAX_BYTES = 2**30
_TITLE_ROWS = 20
_PATH_NAMES = ["path", "filepath", "imagepath", "file", "filename", "image"]


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).casefold()


def list_table(config: DataConfig) -> Listing:
    assert config.path
    file = Path(config.path)
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise InputError(f"{file} is larger than the limit of 1 GiB")
        entries = _entries(file.read_text(encoding="utf-8-sig"), config, file)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{file} is not a valid CSV file: {error}") from None
    return listing_of(Path(config.root) if config.root else file.parent, entries, file, [])


def _rows(text: str, separator: str, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(text: str, config: DataConfig, file: Path) -> tuple[str, int, list[str]]:
    """The separator, and the first row that names a column of paths."""
    path_names = [_plain(config.path_column)] if config.path_column else _PATH_NAMES
    widest: list[str] = []
    for separator in ",;\t|":
        for number, row in enumerate(itertools.islice(_rows(text[:100_000], separator), _TITLE_ROWS + 1)):
            names = list(map(_plain, row))
            if set(path_names) & set(names) and len(names) > 1:
                return separator, number, row
            widest = max(widest, row, key=len)
    raise InputError(
        f"{file} has no header with a column called {config.path_column or 'path'}; set data.path_column, "
        f"or add a header. Its widest early row is: {some(map(repr, widest))}"
    )


def _column(header: list[str], wanted: list[str], setting: str, file: Path) -> int:
    names = list(map(_plain, header))
    for name in map(_plain, wanted):
        if names.count(name) > 1:
            raise InputError(f"{file} has the column {name!r} twice")
        if name in names:
            return names.index(name)
    close = difflib.get_close_matches(wanted[0], header, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {some(map(repr, header), 12)}"
    raise InputError(f"{file} has no column {wanted[0]!r} for data.{setting}; {hint}")


def _entries(text: str, config: DataConfig, file: Path) -> list[Entry]:
    separator, skipped, header = _find_header(text, config, file)
    wanted = {
        "path_column": [config.path_column] if config.path_column else _PATH_NAMES,
        "label_column": [config.label_column],
    }
    if config.true_label_column:
        wanted["true_label_column"] = [config.true_label_column]
    if config.split_column or "split" in map(_plain, header):
        wanted["split_column"] = [config.split_column or "split"]
    columns = {setting: _column(header, names, setting, file) for setting, names in wanted.items()}
    reader, entries = _rows(text, separator, strict=True), []
    for typed in itertools.islice(reader, skipped + 1, None):
        row = [cell.strip() for cell in typed] + [""] * (len(header) - len(typed))
        if not any(row) or typed == header:
            continue
        place, cells = f"{file}:{reader.line_num}", {name: row[column] for name, column in columns.items()}
        if any(row[len(header) :]):
            raise InputError(f"{place}: more cells than the header has; quote text that holds {separator!r}")
        split = SPLITS.get(cells.get("split_column", "train").lower())
        if split is None:
            raise InputError(f"{place}: the split is {cells['split_column']!r}, not train, val or test")
        truth = cells.get("true_label_column")
        if split == "test":  # one label is all that a test row needs
            cells["label_column"] = truth or cells["label_column"]
        if empty := [header[columns[name]] for name, cell in cells.items() if not cell]:
            raise InputError(f"{place}: the column {empty[0]!r} is empty; fill it in, or remove the row")
        entries.append(Entry(cells["path_column"].replace("\\", "/"), split, cells["label_column"], truth))
        if len(entries) > MAX_IMAGES:
            raise InputError(f"{file} has more than the limit of {MAX_IMAGES:,} rows")
    return entries
