"""`dataset: csv`: a CSV file that has a row for each image, or for each vote on one."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from ..config import InputError
from ..data.config import Labelled
from ..data.examples import some
from ..data.table import Table, plain, read_table
from .classes import find_classes
from .files.source import ImageFiles
from .files.walk import find_by_name
from .listing import SPLITS, Entry, Listing, split_in, words_of

_PATH_NAMES = ["path", "filepath", "imagepath", "file", "filename", "image"]
_ID_NAMES = ["imgpath", "imagename", "imagefile", "fname", "img", "imageid", "imageurl", "url", "id", "name"]
_FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n"], False),
}
_NO_VALUE = re.compile(r"(?i)#(n/a|nv|n/d|name\?|[a-z/0]+!)|<na>|n/a|nan|null|\\N")
_SPLIT_HEADING = re.compile(r"k?folds?|cv|splits?|(sub)?set|partition|usage")


class CsvFile(Labelled, ImageFiles):
    needed_setting: ClassVar[str] = "path"
    if_missing: ClassVar[str] = (
        ". Paths start from data.root, and URLs are not fetched. If no path leads to a file, "
        "the images are looked for by name below data.root"
    )

    path: str | None = None
    """The CSV file."""
    path_column: str | None = None
    """The column of image paths; by default `path`, `file`, `filename`, `image`, `id` or the like."""
    label_column: str = "label"
    """The column of labels, which are names or numbers."""
    true_label_column: str | None = None
    """The column of true labels. They are used only for measuring, never for training or choosing."""
    split_column: str | None = None
    """The column of `train`, `val` and `test`, or one like `is_valid`, or `none`; by default it is found."""
    group_column: str | None = None
    """The column that names what an image shows, such as a patient. No group is held out in part."""
    annotator_column: str | None = None
    """The column that names who gave a row's label, so that no one votes twice."""

    @property
    def has_real_noise(self) -> bool:
        return self.label_column != self.true_label_column

    @property
    def files_root(self) -> Path:
        return Path(self.root) if self.root else Path(str(self.path)).parent

    def list_files(self) -> Listing:
        listing = Listing(self.files_root)
        _list_rows(self, listing)
        folders = {name for each in listing.entries for name in each.path.split("/")[:-1]}
        are_folders = {each.label for each in listing.entries} <= folders  # as in the file from `labels`
        find_classes(listing, Path(str(self.path)), self.no_label, are_folders)
        find_by_name(listing)
        return listing


def read_label_table(config: CsvFile) -> tuple[Table, int]:
    """Returns the file's content, and the number of its column of paths."""
    path_names = [[config.path_column]] if config.path_column else [_PATH_NAMES, _ID_NAMES]
    table = read_table(Path(str(config.path)), path_names)
    return table, table.find([name for names in path_names for name in names], "path_column")


def _list_rows(config: CsvFile, listing: Listing) -> None:
    table, path_column = read_label_table(config)
    settings = ("true_label_column", "group_column", "annotator_column")
    named = [table.find([name], each) if (name := getattr(config, each)) else None for each in settings]
    split_column = _named_split_column(table, config)
    used = {path_column, split_column, *named}
    unused = [column for column in range(len(table.header)) if column not in used]
    label_columns = _label_columns(table, config, unused)
    unused = [column for column in unused if column not in label_columns]

    paths, (true_column, group_column, annotator_column) = _filled(table, path_column), named
    truths = [""] * len(paths) if true_column is None else table.cells(true_column)
    if config.true_label_column and not any(truths):
        listing.notes.append(f"the column {config.true_label_column!r} is empty, so no true label is known")
    groups, annotators = _identities(table, group_column), _identities(table, annotator_column)
    if annotator_column is not None:  # each under the spelling of their last row
        spellings = dict(zip(annotators, table.cells(annotator_column), strict=True))
        annotators = [spellings[each] for each in annotators]
    if split_column is None and not config.split_column:
        split_column = _guess_split_column(table, unused, listing.notes)
    splits = ["train"] * len(paths) if split_column is None else _splits(table, split_column)
    if not config.split_column:
        listing.notes += _notes_on_splits(table, sorted({*unused} - {split_column}), paths, splits)

    for row, (path, split, truth) in enumerate(zip(paths, splits, truths, strict=True)):
        # A test row needs only one label, and the true one is preferred.
        label = truth if truth and split == "test" else _label(table, row, label_columns, config)
        if label is None:
            listing.skip([path], "image(s) with a 1 in no class's column")
        else:
            further = truth or None, groups[row], annotators[row]
            listing.entries.append(Entry(path.replace("\\", "/"), split, label, *further))


def _filled(table: Table, column: int, blank: re.Pattern[str] | None = None) -> list[str]:
    cells = table.cells(column)
    for row, cell in enumerate(cells):
        if not cell or (blank and blank.fullmatch(cell)):
            raise InputError(_empty(table, row, column))
    return cells


def _identities(table: Table, column: int | None) -> list[str]:
    """Returns a column of groups or annotators, each in one spelling."""
    if column is None:
        return [""] * len(table.rows)
    cells = _filled(table, column, _NO_VALUE)  # taken for a name, `NaN` would part an image from its group
    return [" ".join(unicodedata.normalize("NFKC", cell).casefold().split()) for cell in cells]


def _empty(table: Table, row: int, column: int) -> str:
    state = f"has only {cell!r}" if (cell := table.rows[row][column]) else "is empty"
    return f"{table.place(row)}: the column {table.header[column]!r} {state}; fill it in, or remove the row"


def _flags(table: Table, column: int) -> list[bool] | None:
    """Returns a column's values if all of them are true or false."""
    if all(row[column].lower() in _FLAGS for row in table.rows):
        return [_FLAGS[row[column].lower()] for row in table.rows]
    return None


def _label_columns(table: Table, config: CsvFile, unused: list[int]) -> list[int]:
    """Returns the column of labels, or else one column of 0 and 1 for each class."""
    if config.label_column == "label" and not table.has("label"):
        unused = [column for column in unused if table.header[column].strip()]
        columns = [each for each in unused if _flags(table, each) and not _flagged_split(table.header[each])]
        # Beside a column that is named like labels, columns of 0 and 1 are more likely to be attributes.
        named = re.compile(r"(?i)la?be?le?|class|categor|target")
        if len(columns) > 1 and not any(named.search(table.header[each]) for each in {*unused} - {*columns}):
            return [table.find([table.header[each]], "label_column") for each in columns]  # none twice
    return [table.find([config.label_column], "label_column")]


def _label(table: Table, row: int, columns: list[int], config: CsvFile) -> str | None:
    cells = table.rows[row]
    if len(columns) == 1:
        if not cells[columns[0]] and "" not in (config.no_label or ()):
            remedy = ', or leave such rows out with `data.no_label: [""]`'
            raise InputError(_empty(table, row, columns[0]) + remedy)
        return cells[columns[0]]
    marked = [table.header[column].strip() for column in columns if _FLAGS[cells[column].lower()]]
    if len(marked) > 1:
        raise InputError(
            f"{table.place(row)}: {some(map(repr, marked))} are all 1, but multi-label data is not "
            "supported. Give each image one class, or name one column of labels in data.label_column"
        )
    return marked[0] if marked else None


def _named_split_column(table: Table, config: CsvFile) -> int | None:
    name = config.split_column or "split"
    if not table.has(name) and (not config.split_column or plain(name) == "none"):
        return None
    return table.find([name], "split_column")


def _flagged_split(heading: str) -> str | None:
    """Returns the split that a heading such as `is_valid` asks about."""
    return split_in(heading) if words_of(heading)[:1] in (["is"], ["in"]) else None


def _splits(table: Table, column: int) -> list[str]:
    cells, split = _filled(table, column), split_in(table.header[column])
    if split in SPLITS and (flags := _flags(table, column)):
        others = "test" if split == "train" else "train"
        return [SPLITS[split] if flag else others for flag in flags]
    for row, cell in enumerate(cells):
        if cell.lower() not in SPLITS:
            raise InputError(f"{table.place(row)}: the split is {cell!r}, not train, val or test")
    return [SPLITS[cell.lower()] for cell in cells]


def _guess_split_column(table: Table, unused: list[int], notes: list[str]) -> int | None:
    """Returns the one unused column that clearly gives the splits, if there is exactly one."""

    def is_clear(column: int) -> bool:
        if _flagged_split(table.header[column]) in SPLITS and _flags(table, column):
            # If most rows are "valid", the word more likely means "usable".
            return len(table.rows) / 2 <= _splits(table, column).count("train") < len(table.rows)
        found = {SPLITS.get(cell.lower()) for cell in set(table.cells(column))}
        return len(found) > 1 and "train" in found and None not in found

    if len(clear := list(filter(is_clear, unused))) != 1:
        return None
    notes.append(
        f"the column {table.header[clear[0]]!r} is read as the split. "
        "Set data.split_column to its name to confirm that, or to none"
    )
    return clear[0]


def _notes_on_splits(table: Table, unused: list[int], paths: list[str], splits: list[str]) -> Iterator[str]:
    def looks_like_one(column: int) -> bool:
        heading, values = table.header[column], set(table.cells(column))
        is_named = any(map(_SPLIT_HEADING.fullmatch, words_of(heading))) or split_in(heading)
        return 1 < len(values) <= 100 and bool(is_named or len(set(map(split_in, values)) - {None}) > 1)

    if headings := [repr(table.header[column]) for column in unused if looks_like_one(column)]:
        yield (
            f"the column {some(headings, 10)} looks like a split, but is not used. To use it, name it in "
            "data.split_column. It must hold train, val and test, or true and false if named like is_valid"
        )
    folders = {name for path in paths for name in re.split(r"[/\\]", path)[:-1]}
    named = sorted(name for name in folders if name.lower() in SPLITS)
    if set(splits) == {"train"} and len(set(map(split_in, named))) > 1:
        yield (
            f"the paths lead into the folders {some(named)}, but all rows are read as training images. "
            "To keep those splits, add a column called split"
        )
