"""Reads a corrections file, in which a person keeps, relabels or drops images.

A row with a `content` belongs to the picture that the person saw, under whatever name. Others go by `path`.
"""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ..config import InputError, refusing
from .config import DataConfig
from .examples import DROPPED, SPLIT_NAMES, UNCHECKED, Examples, Side, digest_of, grouped, hash_of, some
from .labelling import with_label_file
from .noise.config import NoiseConfig
from .table import Table, plain, read_table, unescaped, whole_number

HEADER = ("path", "label", "source", "content")
DROP, RANKED, RANDOM = "-", "ranked", "random"
_DASHES = {DROP, "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"}  # a spreadsheet may lengthen it
_NEEDS = f"A row needs a path and a class, or {DROP} to drop the image"
_CONTENT = re.compile(r"c([0-9a-f]{16})(?:-([0-9]{1,7})-([0-9a-f]{8}))?")


class _Row(NamedTuple):
    """A row of the file."""

    number: int
    where: str
    path: str
    typed: str  # the label as it is spelt
    label: int
    is_random: bool
    content: int | None = None
    copies: int = 1  # how many the picture had when it was checked
    standing: str = ""  # see `_standing`; only if it had several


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


def content_cells(examples: Examples, rows: np.ndarray) -> list[str]:
    """Returns what the column `content` holds for these rows. Each starts with a letter, to stay text.

    For one of several copies it also says how many there are, and in which split and class this one stands.
    """
    copies, names = Counter(examples.content[examples.split != Side.ADDED].tolist()), examples.class_names
    return [
        f"c{content:016x}"
        + (f"-{copies[content]}-{_standing(examples, row, names)}" if copies[content] > 1 else "")
        for row, content in zip(rows.tolist(), examples.content[rows].tolist(), strict=True)
    ]


def read_corrections(file: Path) -> Table | None:
    """Returns None for a file that holds nothing, not even a header."""
    with refusing(f"data.corrections: cannot read {file}", "An empty file means no corrections", OSError):
        if file.stat().st_size < 1000 and not file.read_bytes().strip(b"\xef\xbb\xbf \t\r\n,;"):
            return None
        table = read_table(file, [["path"]], f"start it with the line {','.join(HEADER)}", tidies=False)
    if not table.has("label"):
        raise InputError(f"{file} has no column 'label'; it has {some(map(repr, table.header), 12)}")
    return table


def _standing(examples: Examples, row: int, class_names: list[str]) -> str:
    """Returns a digest of an example's split and class. Copies that share it are interchangeable."""
    standing = ascii((int(examples.split[row]), class_names[examples.given[row]]))
    return f"{digest_of(standing.encode()) % 2**32:08x}"


def _decided(table: Table, examples: Examples, config: DataConfig) -> Examples:
    """Returns the examples with each row's decision on those that it means."""
    rows = list(_rows(table, examples.class_names))
    meant = _by_path([row for row in rows if row.content is None], examples, config)
    meant |= _by_content([row for row in rows if row.content is not None], examples)
    decided, sampled = np.full(len(examples), UNCHECKED), np.zeros(len(examples), bool)
    decided_in = np.zeros(len(examples), np.int64)
    for row in rows:
        for each in meant[row]:
            if decided[each] == UNCHECKED:
                decided[each], decided_in[each] = row.label, row.number
            elif decided[each] != row.label:
                first = rows[decided_in[each]]
                raise InputError(
                    f"{row.where}: {examples.name[each]} gets {row.typed!r} here, but {first.typed!r} in "
                    f"line {table.lines[first.number]}; keep one of the two rows"
                )
            sampled[each] |= row.is_random
    skipped = examples.skipped
    if gone := [row.path for row in rows if not meant[row]]:
        skipped += (f"{len(gone):,} correction(s) of images that are no longer there: {some(gone, 3)}",)
    return replace(examples, decided=decided, sampled=sampled, decided_in=decided_in, skipped=skipped)


def _rows(table: Table, class_names: list[str]) -> Iterator[_Row]:
    classes, numbers = _Spellings(class_names), {name: n for n, name in enumerate(class_names)}
    blank = [""] * len(table.rows)
    columns = (
        table.cells(table.find([name], "corrections")) if table.has(name) else blank for name in HEADER
    )
    for number, (path, typed, source, cell) in enumerate(zip(*columns, strict=True)):
        where = table.place(number)
        if not typed or not (path or cell):
            raise InputError(f"{where}: the {'path' if typed else 'label'} is empty. {_NEEDS}")
        if typed.strip() in _DASHES or (typed.strip() == f"'{DROP}" and DROP not in numbers):
            label = DROPPED
        elif (class_name := classes.find(typed, where)) is not None:
            label = numbers[class_name]
        else:
            raise InputError(
                f"{where}: {typed!r} is no class ({classes.hint(typed)}). To drop the image, write {DROP}"
            )
        if source and plain(source) not in (RANKED, RANDOM):
            raise InputError(f"{where}: the source is {source!r}, not {RANKED} or {RANDOM}")
        decision = typed, label, plain(source) == RANDOM
        if not cell:
            yield _Row(number, where, path, *decision)
        elif match := _CONTENT.fullmatch(cell.strip().lower().removeprefix("'")):
            picture = int(match[1], 16), int(match[2] or 1), match[3] or ""
            yield _Row(number, where, _tidy(unescaped(path)), *decision, *picture)
        else:
            raise InputError(
                f"{where}: review.html wrote no content {cell!r}. Empty the cell to go by the path, or "
                "rename the column if it is your own"
            )


def _positions(examples: Examples, column: np.ndarray, wanted: np.ndarray | bool) -> dict[Any, list[int]]:
    """Returns the `wanted` examples that have each value of a column. Added outliers cannot be corrected."""
    positions = np.flatnonzero(wanted & (examples.split != Side.ADDED))
    return grouped(column[positions].tolist(), positions.tolist())


def _by_content(rows: list[_Row], examples: Examples) -> dict[_Row, list[int]]:
    """Returns the examples that have each row's picture. That is none, if it was dropped and then deleted."""
    wanted = np.isin(examples.content, np.array([row.content for row in rows], np.uint64))
    copies_of = _positions(examples, examples.content, wanted)
    names = cache(lambda: set(map(_tidy, examples.name)))  # seldom needed, and slow on millions
    meant, of_copies, first_paths = {}, defaultdict(list), dict[int | None, str]()
    for row in rows:
        meant[row] = copies = copies_of.get(row.content, [])  # with any that were made since
        # Under its old name, it may only have been saved anew.
        if not copies and (row.label != DROPPED or row.path in names()):
            raise _refusal(row, "is no longer in the data")
        if row.copies > 1:
            of_copies[row.content].append(row)
            continue
        first = first_paths.setdefault(row.content, row.path)
        if first != row.path and row.path in names() and row.path not in map(_tidy, examples.name[copies]):
            raise _refusal(row, f"has the content of the row for {first!r}")  # it was copied, and edited
    for own in of_copies.values():
        meant |= _among_copies(own, meant[own[0]], examples)
    return meant


def _among_copies(rows: list[_Row], copies: list[int], examples: Examples) -> dict[_Row, list[int]]:
    """Gives each row of one picture a copy of its own: the one most like that which was checked."""
    names = examples.class_names
    free = {copy: (_tidy(examples.name[copy]), _standing(examples, copy, names)) for copy in copies}
    waiting = {(row.path, row.standing): row for row in rows}
    # Copies that are missing were the dropped ones, so deleting one never costs its twin.
    present, standings = set(free.values()), {standing for _, standing in free.values()}
    drops = [key for key, row in waiting.items() if row.label == DROPPED]
    drops.sort(key=lambda key: (key in present, key[1] in standings))
    for key in drops[: max(0, max(row.copies for row in rows) - len(copies))]:
        del waiting[key]
    placed = {}
    for compared in (slice(0, 2), slice(1, 2), slice(0, 1)):  # name and standing, then either alone
        alike = grouped((key[compared] for key in free.values()), free)
        for key in [key for key in waiting if key not in placed]:
            if alike.get(key[compared]):
                placed[key] = [copy := alike[key[compared]].pop()]
                del free[copy]
    for key, row in waiting.items():
        if key not in placed:
            raise _refusal(row, f"was one of {row.copies} copies, and has been moved or removed")
    return {row: placed.get((row.path, row.standing), []) for row in rows}


def _refusal(row: _Row, cause: str) -> InputError:
    return InputError(
        f"{row.where}: the picture that was checked as {row.path!r} {cause}. Remove this row, or empty its "
        "content to go by its path"
    )


def _by_path(rows: list[_Row], examples: Examples, config: DataConfig) -> dict[_Row, list[int]]:
    """Returns the examples that each row names. A file may be listed in two splits."""
    if not rows:
        return {}
    file, named = getattr(config, "path", None), _positions(examples, examples.name, True)
    root = config.root or (file and Path(file).parent)
    paths, meant, doubtful = _Spellings(list(named), f"{root}/" if root else ""), {}, []
    for row in rows:
        if (name := paths.find(row.path, row.where)) is None:
            raise InputError(
                f"{row.where}: the data has no image {row.path!r} ({paths.hint(row.path)}). "
                "If it was moved or removed, mend or remove this row"
            )
        meant[row] = named[name]
        if len(named[name]) > 1 and len(set(examples.content[named[name]])) > 1:
            raise InputError(
                f"{row.where}: several pictures are called {name!r}; give each a name of its own"
            )
        if paths.may_be_another(row.path, name, row.label == DROPPED):
            doubtful.append((row, name))
    typed = "".join(row.path for row in rows)
    if doubtful and not (len(doubtful) > 1 and (typed.islower() or typed.isupper())):  # as a formula makes it
        row, name = doubtful[0]
        raise InputError(
            f"{row.where}: the data has no image {row.path!r}, and {name!r} may be another picture. "
            "Spell it exactly if it is meant, or else remove this row"
        )
    return meant


class _Spellings:
    """Finds the path or class that a cell means, after a spreadsheet or a person has respelt it."""

    def __init__(self, names: Sequence[str], root: str = "") -> None:
        self._names, self._root = names, _tidy(root)
        # A cell without quotes loses its leading spaces, so it cannot say which of "a" and " a" it means.
        self._known = set(names) - {name.lstrip() for name in names if name != name.lstrip()}

    def find(self, typed: str, where: str) -> str | None:
        spellings = list(dict.fromkeys([unescaped(typed), typed, typed.removeprefix("'")]))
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

    def may_be_another(self, typed: str, name: str, is_dropped: bool) -> bool:
        """Returns whether a path that `find` took for `name` may be that of a file which is gone.

        Dropped files are often deleted. A respelt folder shows that the name was respelt too.
        """
        typed, name = _tidy(typed.lstrip("'")).removeprefix(self._root), _tidy(name.lstrip("'"))
        if typed == name:
            return False
        if name.isdigit():  # it has lost its zeros, unless other names have none either
            return len(typed) in self._digits
        ours, theirs = PurePosixPath(typed), PurePosixPath(name)
        return ours.parent == theirs.parent and (is_dropped or ours.stem != theirs.stem)

    @cached_property
    def _digits(self) -> set[int]:
        return {len(name) for name in self._names if name.isdigit()}

    def hint(self, typed: str) -> str:
        ending = "/" + _loose(typed).rpartition("/")[2]
        close = [name for name in self._names if _loose(name).endswith(ending)]
        if len(close) != 1:
            close = difflib.get_close_matches(typed, self._names[:20_000], n=1)
        return f"did you mean {close[0]!r}?" if close else f"it has {some(map(repr, self._names))}"

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[str], str], dict[str, list[str]]]]:
        return [(each, grouped(map(each, self._names), self._names)) for each in (_tidy, _loose)]


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/").removeprefix("./")


def _loose(name: str) -> str:
    """Also leaves out what a spreadsheet changes: case, kinds of space, leading zeros and a `.0`."""
    number = whole_number(_tidy(name))
    return " ".join(_tidy(name).casefold().split()) if number is None else str(number)
