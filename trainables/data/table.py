"""Reads a CSV file as people save it into a header and rows of text."""

import csv
import difflib
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import InputError
from .examples import MAX_EXAMPLES, some

_MAX_BYTES = 2**30
_TITLE_ROWS = 20


def plain(heading: str) -> str:
    """Returns a heading without what makes no difference: case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", heading).casefold()


def unescaped(cell: str) -> str:
    """Takes off the apostrophe that keeps a spreadsheet from running a name such as `+ve` as a formula."""
    return cell[1:] if cell.startswith("'") and re.match(r"'+[\s=+\-@]", cell) else cell


def whole_number(cell: str) -> int | None:
    """Returns the whole number that a cell spells, also as a spreadsheet writes it: `2.0` or `2,00`."""
    match = re.fullmatch(r"([-+]?[0-9]{1,18})([.,]0{1,2})?", cell)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row ends in the file

    def has(self, name: str) -> bool:
        return plain(name) in map(plain, self.header)

    def find(self, wanted: list[str], setting: str) -> int:
        """Returns the number of the column with the first of these names that the table has."""
        names = list(map(plain, self.header))
        for name in map(plain, wanted):
            if names.count(name) > 1:
                raise InputError(f"{self.file} has the column {name!r} twice")
            if name in names:
                return names.index(name)
        close = difflib.get_close_matches(wanted[0], self.header, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {some(map(repr, self.header), 12)}"
        raise InputError(f"{self.file} has no column {wanted[0]!r} for data.{setting}; {hint}")

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def place(self, row: int) -> str:
        return f"{self.file}:{self.lines[row]}"


def read_table(
    file: Path,
    path_names: list[list[str]],
    remedy: str = "set data.path_column, or add a header",
    tidies: bool = True,
) -> Table:
    """The header is the first row that names a column of paths. The lists of such names are tried in turn.

    `remedy` is the advice for a file without such a row. Unless it `tidies` the cells, they keep their
    trailing spaces and apostrophes.
    """
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise InputError(f"{file} is larger than the limit of 1 GiB")
        text = file.read_text(encoding="utf-8-sig").replace("\0", "")  # fixed-width exports pad with it
        return _table(text, file, *_find_header(text, file, path_names, remedy), tidies)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{file} is not a valid CSV file: {error}") from None


def _reader(text: str, separator: str, strict: bool = False) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(
    text: str, file: Path, path_names: list[list[str]], remedy: str
) -> tuple[str, int, list[str]]:
    """Returns the separator, the number of rows before the header, and the header."""
    widest: list[str] = []
    for names, separator in itertools.product(path_names, ",;\t|"):
        for number, row in enumerate(itertools.islice(_reader(text[:100_000], separator), _TITLE_ROWS + 1)):
            if set(map(plain, names)) & set(map(plain, row)) and len(row) > 1:
                return separator, number, row
            widest = max(widest, row, key=len)
    raise InputError(
        f"{file} has no header with a column called {path_names[0][0]}; {remedy}. "
        f"Its widest early row is: {some(map(repr, widest))}"
    )


def _table(text: str, file: Path, separator: str, titles: int, header: list[str], tidies: bool) -> Table:
    reader, table = _reader(text, separator, strict=True), Table(file, header, [], [])
    for typed in itertools.islice(reader, titles + 1, None):
        row = [cell.strip() and (unescaped(cell.strip()) if tidies else cell) for cell in typed]
        row += [""] * (len(header) - len(typed))
        if not any(row) or typed == header:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"{file}:{reader.line_num}: more cells than the header has; "
                f"quote text that holds {separator!r}"
            )
        table.rows.append(row)
        table.lines.append(reader.line_num)
        if len(table.rows) > MAX_EXAMPLES:
            raise InputError(f"{file} has more than the limit of {MAX_EXAMPLES:,} rows")
    return table
