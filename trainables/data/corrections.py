"""Reads a corrections file, in which a person keeps, relabels or drops images.

A row with a `content` belongs to the picture that the person saw, under whatever name. Others go by `path`.
"""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..config import InputError
from .config import DataConfig
from .examples import DROPPED, SPLIT_NAMES, UNCHECKED, Examples, Side, hash_of, some
from .labelling import with_label_file
from .noise.config import NoiseConfig
from .table import Table, plain, read_table

HEADER = ("path", "label", "source", "content")
DROP, RANKED, RANDOM = "-", "ranked", "random"
_DASHES = {DROP, "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"}  # a spreadsheet may lengthen it
_NEEDS = f"A row needs a path and a class, or {DROP} to drop the image"
_CONTENT = re.compile(r"(?i)c([0-9a-f]{16})(?:\.([0-9]{1,7})of([0-9]{1,7}))?")


def with_corrections(examples: Examples, config: DataConfig, noise: NoiseConfig) -> Examples:
    """Returns the examples with the decisions of their corrections file.

    Only the decisions that can change a run enter the fingerprint, and so the run's key. Their order and
    spelling do not.
    """
    table = read_corrections(Path(config.corrections)) if config.corrections else None
    if table is None or not table.rows:
        return examples
    mended = _decided(table, examples, config)
    is_trusted = mended.sampled & config.trusted_validation
    differs = mended.decided != with_label_file(examples, noise).given
    counts = mended.checked & (differs | is_trusted | (noise.is_synthetic & (examples.split != Side.TEST)))
    effects = []
    for side, name in SPLIT_NAMES.items():
        part = np.flatnonzero(examples.split == side)
        for position in np.flatnonzero(counts[part]).tolist():
            row = part[position]
            effects.append((name, position, int(mended.decided[row]), bool(is_trusted[row])))
    fingerprint = hash_of(examples.fingerprint, sorted(effects)) if effects else examples.fingerprint
    return replace(mended, fingerprint=fingerprint, uncorrected_fingerprint=examples.fingerprint)


def content_cells(examples: Examples) -> np.ndarray:
    """Returns what the column `content` holds for each example. One of several copies also says which.

    It starts with a letter, so that no spreadsheet takes it for a number.
    """
    cells = np.empty(len(examples), object)
    for content, rows in _copies(examples).items():
        for number, row in enumerate(rows, 1):
            cells[row] = f"c{content:016x}" + (f".{number}of{len(rows)}" if len(rows) > 1 else "")
    return cells


def read_corrections(file: Path) -> Table | None:
    """Returns None for a file that holds nothing, not even a header."""
    try:
        if file.stat().st_size < 1000 and not file.read_bytes().strip(b"\xef\xbb\xbf \t\r\n,;"):
            return None
        table = read_table(file, [["path"]], remedy=f"start it with the line {','.join(HEADER)}")
    except OSError as error:
        raise InputError(
            f"data.corrections: cannot read {file}: {error.strerror}. An empty file means no corrections"
        ) from None
    if not table.has("label"):
        raise InputError(f"{file} has no column 'label'; it has {some(map(repr, table.header), 12)}")
    return table


def _copies(examples: Examples) -> dict[int, list[int]]:
    """Returns the rows of each picture, in an order that their names sway least."""
    rows, contents = defaultdict(list), examples.content.tolist()
    for row in np.lexsort([examples.given, examples.split]).tolist():
        rows[contents[row]].append(row)
    return dict(rows)


def _decided(table: Table, examples: Examples, config: DataConfig) -> Examples:
    """Returns the examples with each row's decision on those that it names."""
    paths, typed_labels, contents = (_cells(table, name) for name in ("path", "label", "content"))
    labels, is_random = _labels(table, typed_labels, examples.class_names), _are_random(table)
    finder, decided = _Finder(examples, config), np.full(len(examples), UNCHECKED)
    sampled, decided_in = np.zeros(len(examples), bool), np.zeros(len(examples), np.int64)
    respelt = {}
    for row, (path, label, content) in enumerate(zip(paths, labels, contents, strict=True)):
        where = table.place(row)
        found = finder.by_content(content, path, label, where) if content else finder.by_path(path, where)
        if not content and _has_other_capitals(path, examples.name[found[0]]):
            respelt[row] = _tidy(examples.name[found[0]])
        for each in found:
            if decided[each] == UNCHECKED:
                decided[each], decided_in[each] = label, row
            elif decided[each] != label:
                first = decided_in[each]
                raise InputError(
                    f"{where}: {examples.name[each]} gets {typed_labels[row]!r} here, but "
                    f"{typed_labels[first]!r} in line {table.lines[first]}; keep one of the two rows"
                )
            sampled[each] |= is_random[row]
    # A dropped file is often deleted. Another picture of nearly its name must not be dropped in its place.
    only_drops = all(labels[row] == DROPPED for row in respelt)
    for row, name in respelt.items():
        if only_drops or not _tidy(paths[row]).endswith(
            (name.upper(), name.lower(), name.title(), name.capitalize())
        ):
            raise InputError(
                f"{table.place(row)}: the data has no image {paths[row]!r}, and {name!r} may be another "
                "picture. Spell it exactly if it is meant, or else remove this row"
            )
    return replace(examples, decided=decided, sampled=sampled, decided_in=decided_in)


def _has_other_capitals(typed: str, name: str) -> bool:
    return _tidy(typed).lower().endswith(_tidy(name).lower()) and not _tidy(typed).endswith(_tidy(name))


def _cells(table: Table, name: str) -> list[str]:
    return table.cells(table.find([name], "corrections")) if table.has(name) else [""] * len(table.rows)


def _labels(table: Table, typed: list[str], class_names: list[str]) -> list[int]:
    classes, numbers, labels = _Spellings(class_names), {name: n for n, name in enumerate(class_names)}, []
    for row, label in enumerate(typed):
        where = table.place(row)
        if not label:
            raise InputError(f"{where}: the label is empty. {_NEEDS}")
        if label in _DASHES or (label == f"'{DROP}" and DROP not in numbers):
            labels.append(DROPPED)
        elif (class_name := classes.find(label, where)) is not None:
            labels.append(numbers[class_name])
        else:
            raise InputError(
                f"{where}: {label!r} is no class ({classes.hint(label)}). To drop the image, write {DROP}"
            )
    return labels


class _Finder:
    """Finds the examples that a row of the file means."""

    def __init__(self, examples: Examples, config: DataConfig) -> None:
        self._names, self._copies = examples.name, _copies(examples)
        self._rows: dict[str, list[int]] = defaultdict(list)  # a file may be listed in two splits
        for row in np.flatnonzero(examples.split != Side.ADDED).tolist():
            self._rows[examples.name[row]].append(row)
        file = getattr(config, "path", None)
        root = config.root or (file and Path(file).parent)
        self._paths = _Spellings(list(self._rows), f"{root}/" if root else "")

    def by_path(self, typed: str, where: str) -> list[int]:
        if not typed:
            raise InputError(f"{where}: the path is empty. {_NEEDS}")
        if (path := self._paths.find(typed, where)) is None:
            raise InputError(
                f"{where}: the data has no image {typed!r} ({self._paths.hint(typed)}). "
                "If it was moved or removed, mend or remove this row"
            )
        return self._rows[path]

    def by_content(self, cell: str, path: str, label: int, where: str) -> list[int]:
        if not (match := _CONTENT.fullmatch(cell)):
            raise InputError(
                f"{where}: review.html wrote no content {cell!r}. Empty the cell to go by the path"
            )
        rows, number, count = self._copies.get(int(match[1], 16), []), int(match[2] or 1), int(match[3] or 1)
        if rows and count == 1:  # with any copies that were made since
            return rows
        if named := [row for row in rows if _tidy(self._names[row]) == _tidy(path.removeprefix("'"))]:
            return named
        if len(rows) == count >= number > 0:
            return [rows[number - 1]]
        if label == DROPPED and len(rows) < count and path not in self._rows:  # it has been deleted too
            return []
        cause = (
            f"was one of {count} copies, and now there are {len(rows)}"
            if rows
            else "is no longer in the data"
        )
        raise InputError(
            f"{where}: the picture that was checked as {path!r} {cause}. Remove this row, or empty its "
            "content if the image that has that path now is meant"
        )


def _are_random(table: Table) -> list[bool]:
    sources = _cells(table, "source")
    for row, source in enumerate(sources):
        if source and plain(source) not in (RANKED, RANDOM):
            raise InputError(f"{table.place(row)}: the source is {source!r}, not {RANKED} or {RANDOM}")
    return [plain(source) == RANDOM for source in sources]


class _Spellings:
    """Finds the path or class that a cell means, after a spreadsheet or a person has respelt it."""

    def __init__(self, names: Sequence[str], root: str = "") -> None:
        self._names, self._root = names, _tidy(root)
        # Cells are read without outer spaces, so one cannot say which of "a" and "a " it means.
        self._known = set(names) - {name.strip() for name in names if name != name.strip()}

    def find(self, typed: str, where: str) -> str | None:
        # An apostrophe keeps a spreadsheet from reading a name such as =1.png as a formula.
        spellings = [typed, typed[1:]] if typed.startswith("'") else [typed]
        for spelling in spellings:
            if spelling in self._known:
                return spelling
        spellings += [_tidy(spelling).removeprefix(self._root) for spelling in spellings]
        for simplified, index in self._indexes:
            for spelling in spellings:
                if len(found := index.get(simplified(spelling), [])) > 1:
                    raise InputError(
                        f"{where}: {typed!r} could be {some(map(repr, found))}; spell it exactly, "
                        "or rename one"
                    )
                if found:
                    return found[0]
        return None

    def hint(self, typed: str) -> str:
        ending = "/" + _loose(typed).rpartition("/")[2]
        close = [name for name in self._names if _loose(name).endswith(ending)]
        if len(close) != 1:
            close = difflib.get_close_matches(typed, self._names[:20_000], n=1)
        return f"did you mean {close[0]!r}?" if close else f"it has {some(map(repr, self._names))}"

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[str], str], dict[str, list[str]]]]:
        indexes = []
        for simplified in (_tidy, _loose):
            index = defaultdict(list)
            for name in self._names:
                index[simplified(name)].append(name)
            indexes.append((simplified, dict(index)))
        return list(indexes)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/").removeprefix("./")


def _loose(name: str) -> str:
    """Also leaves out what a spreadsheet changes: case, kinds of space, leading zeros and a `.0`."""
    number = re.fullmatch(r"([-+]?[0-9]{1,18})([.,]0{1,2})?", _tidy(name))
    return str(int(number[1])) if number else " ".join(_tidy(name).casefold().split())
