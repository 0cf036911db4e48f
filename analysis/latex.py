"""Sets tables and paragraphs so that they fit an article of one column or two, at 10 to 12 points.

Widths are estimated in ems, and heights in lines. A text that is too wide is wrapped, a table that is too
wide is split into blocks of columns, and blocks that are too tall go into further floats.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from .escaping import LONGEST_WORD, UNICODE_MACRO, ems, latex, latex_label
from .grid import TICK, Grid

_COLUMN, _PAGE, _PAGE_LINES = 27, 42, 46  # at \scriptsize; the lines leave room for a caption
_SIZES = {"small": 1.29, "footnotesize": 1.18, "scriptsize": 1}  # how much wider each is, at most
_WIDEST_LABEL, _WIDEST_ENTRY = LONGEST_WORD + 1, 18  # a wider one is wrapped
_GAP = 0.8  # between columns
_BOLD = 1.15
_MOST_FLOATS = 15  # in a row, since LaTeX fails when too many wait for a page
_MOST_NOTE_LINES = 20  # longer notes follow the floats, where they can break across pages
# Whole sentences if there are any, up to a numbered note. LaTeX's own words keep it under 60.
_CAPTION = re.compile(r"((?!\[\d)\S{1,40} ){0,55}\S{1,40}\.(?= |$)|(\S{1,40}( |$)){0,56}")


class _Box(NamedTuple):
    source: str
    width: float
    lines: int


def _cell(grid: Grid, text: str, is_label: bool, is_bold: bool = False, marks: str = "") -> _Box:
    """Returns a label or an entry, in a paragraph of its own if it has several lines."""
    lines = text.split("\n")
    if is_label:
        sources = [latex_label(line, grid.maths) for line in lines]
    else:
        sources = [latex(re.sub(r"(?<!\w)-(?=\d)", "−", line)) for line in lines]
    widths = [ems(each) * (_BOLD if is_bold else 1) + 0.5 * len(marks) for each in sources]
    source = r"\checkmark" if text == TICK else r"\\ ".join(filter(None, sources))
    if is_bold:
        source = rf"\textbf{{\boldmath {source}}}"
    if marks:
        source += rf"\textsuperscript{{{marks}}}"
    widest, align = (_WIDEST_LABEL, "raggedright") if is_label else (_WIDEST_ENTRY, "centering")
    width = min(max(widths), widest)
    count = sum(math.ceil(each / (0.7 * widest)) if each > widest else 1 for each in widths)
    if count == 1:
        return _Box(source, width, 1)
    return _Box(rf"\parbox[t]{{{width:.1f}em}}{{\{align} {source}\strut}}", width, count)


class _Table:
    """A grid's cells, measured. Its methods take some of the columns after the stubs, by number from 0."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.stubs = grid, len(grid.stubs)
        self.header = [_cell(grid, text, True) for text in [*grid.stubs, *(h[-1] for h in grid.headings)]]
        self.body = [
            [
                _cell(grid, text, at < self.stubs, (row, at) in grid.bold, grid.marks.get((row, at), ""))
                for at, text in enumerate(texts)
            ]
            for row, texts in enumerate(grid.body)
        ]
        widths = [
            max(each.width for each in boxes) + _GAP for boxes in zip(self.header, *self.body, strict=True)
        ]
        self.stub_width, self.widths = sum(widths[: self.stubs]), widths[self.stubs :]

    def _groups(self, columns: list[int]) -> list[list[tuple[_Box, range]]]:
        """Returns the lines of the header above the last, each as its texts and the places that they span."""
        *tiers, _ = replace(self.grid, headings=[self.grid.headings[each] for each in columns]).tiers()
        groups: list[list[tuple[_Box, range]]] = [[] for _ in tiers]
        for tier, found in zip(tiers, groups, strict=True):
            for text, span in tier:
                start = found[-1][1].stop if found else 0
                found.append((_cell(self.grid, text, True), range(start, start + span)))
        return groups

    def width(self, columns: list[int]) -> float:
        widths = [self.widths[each] for each in columns]
        for box, span in (group for tier in self._groups(columns) for group in tier):
            widths[span[-1]] += max(0, box.width + _GAP - sum(widths[each] for each in span))
        return self.stub_width + sum(widths)

    def split(self, columns: list[int], level: int = 0) -> list[list[int]]:
        """Returns blocks of columns that fit the page. They part at the outermost headings that will do."""
        if len(columns) == 1 or self.width(columns) <= _PAGE:
            return [columns]
        headings, blocks = self.grid.headings, list[list[int]]()
        for _, group in groupby(columns, lambda at: headings[at][level:][:1] or at):
            for block in self.split(list(group), level + 1):
                if blocks and self.width(blocks[-1] + block) <= _PAGE:
                    blocks[-1] += block
                else:
                    blocks.append(block)
        return blocks

    def tabulars(self, columns: list[int], most_lines: float) -> Iterator[_Box]:
        """Yields these columns as one tabular, or as several if they take more lines than given."""
        kept = [*range(self.stubs), *(self.stubs + each for each in columns)]
        header = []
        for tier in self._groups(columns):
            spans = [
                box._replace(source=rf"\multicolumn{{{len(at)}}}{{c}}{{{box.source}}}") for box, at in tier
            ]
            ends = [(self.stubs + at.start + 1, self.stubs + at.stop) for box, at in tier if box.source]
            rules = " ".join(rf"\cmidrule(lr){{{first}-{last}}}" for first, last in ends)
            header.append(_row([_Box("", 0, 1)] * self.stubs + spans, f"\n{rules}"))
        header.append(_row([self.header[each] for each in kept], "\n\\midrule"))
        room = most_lines - sum(each.lines for each in header) - 2
        body: list[_Box] = []
        for texts, cells in zip(self.grid.body, self.body, strict=True):
            row = _row([cells[each] for each in kept])
            if body and not texts[0]:  # a row without a label stays with the one above
                above = body.pop()
                row = _Box(f"{above.source}\n{row.source}", 0, above.lines + row.lines)
            body.append(row)
        for rows in _packed(body, room):
            begin = rf"\begin{{tabular}}{{{'l' * self.stubs}{'c' * len(columns)}}}"
            lines = [begin, r"\toprule", *(each.source for each in header + rows), r"\bottomrule"]
            height = sum(each.lines for each in header + rows) + 2
            yield _Box("\n".join([*lines, r"\end{tabular}"]), self.width(columns), height)


def _row(cells: list[_Box], rule: str = "") -> _Box:
    source = " & ".join(each.source for each in cells) + rf" \\{rule}"
    return _Box(source, 0, max(each.lines for each in cells))


def _packed(boxes: list[_Box], most_lines: float) -> list[list[_Box]]:
    """Returns the boxes in order, in as few lists as keep each within so many lines."""
    total, packs = sum(each.lines for each in boxes), list[list[_Box]]([[]])
    if total > most_lines > 0:  # so that the last is not left with a line or two
        most_lines = min(
            most_lines, total / math.ceil(total / most_lines) + max(each.lines for each in boxes)
        )
    for box in boxes:
        if packs[-1] and sum(each.lines for each in [*packs[-1], box]) > most_lines:
            packs.append([])
        packs[-1].append(box)
    return packs


def _blocks(grid: Grid, most_lines: float) -> list[_Box]:
    """Returns the grid as tabulars that each fit the page."""
    table, stubs, columns = _Table(grid), len(grid.stubs), list(range(len(grid.headings)))
    if stubs > 1 and table.stub_width + max(table.widths) > _PAGE:  # the labels must share one column
        return _blocks(grid.with_one_stub(), most_lines)
    if len(table.split(columns)) > len({heading[:-1] for heading in grid.headings}):
        # Before a group of columns is torn apart, what an entry has in brackets goes below it.
        body = [
            [*row[:stubs], *(re.sub(r" (?=[(\[])", "\n", e, count=1) for e in row[stubs:])]
            for row in grid.body
        ]
        table = min(table, _Table(replace(grid, body=body)), key=lambda each: len(each.split(columns)))
    return [each for block in table.split(columns) for each in table.tabulars(block, most_lines)]


def _setting(blocks: list[_Box], note_lines: float) -> tuple[str, str]:
    """Returns the float and the largest font size for these blocks. They take one column if they can."""
    width, lines = max(each.width for each in blocks), sum(each.lines for each in blocks) + note_lines
    for kind, room, height in [("table", _COLUMN, lines + note_lines), ("table*", _PAGE, lines)]:
        for size, scale in _SIZES.items():
            if width * scale <= room and (height * scale <= _PAGE_LINES or (not note_lines and scale == 1)):
                return kind, size
    return "table*", "scriptsize"


def _notes(grid: Grid, rest: str = "") -> _Box:
    """Returns the footnotes, and then the rest of a caption, as a paragraph."""
    notes = [rf"\textsuperscript{{{mark}}}{latex(text)}" for mark, text in grid.footnotes.items()]
    source = "\n".join(filter(None, [*notes, latex(rest)]))
    return _Box(source and rf"{{\scriptsize\raggedright {source}\par}}", 0, math.ceil(ems(source) / _PAGE))


def _body(blocks: list[_Box], size: str, notes: str) -> str:
    start = rf"\centering\{size}\setlength{{\tabcolsep}}{{{_GAP / 2}em}}"
    tabulars = "\n\\par\\medskip\n".join(each.source for each in blocks)
    return "\n".join([start, tabulars, *([r"\par\smallskip", notes] if notes else [])])


def as_latex(*grids: Grid, name: str = "") -> str:
    """Returns floats with the labels tab:NAME, tab:NAME:2 and so on. A long caption goes on below."""
    name = re.sub(r"[^\w.+-]", lambda found: f"-{ord(found[0]):x}".replace("-20", "-"), name, flags=re.ASCII)
    pieces, count = [], 0
    for grid in grids:
        words = " ".join((grid.brief or grid.whole_caption).split())
        caption = found[0] if (found := _CAPTION.match(words)) else ""
        notes = _notes(grid, words.removeprefix(caption).strip())
        inside = notes if notes.lines <= _MOST_NOTE_LINES else _Box("", 0, 0)
        blocks = _blocks(grid, _PAGE_LINES - inside.lines)
        kind, size = _setting(blocks, inside.lines)
        for number, pack in enumerate(_packed(blocks, _PAGE_LINES - inside.lines)):
            count += 1
            pieces += [
                rf"\begin{{{kind}}}[tp]",
                rf"\caption{{{'Continued. ' * bool(number)}{latex(caption.strip())}}}",
                rf"\label{{tab:{name}{f':{count}' if count > 1 else ''}}}\smallskip",
                _body(pack, size, inside.source),
                rf"\end{{{kind}}}" + (r"\clearpage" if count % _MOST_FLOATS == 0 else ""),
            ]
        if inside is not notes:
            pieces += [r"\par", notes.source]
    return _file("\n".join(pieces), r"It needs \usepackage{booktabs}, and amsmath and amssymb for any maths.")


def as_tabular(grid: Grid) -> str:
    """Returns the table without a float or a caption. Its footnotes stay with it."""
    notes, blocks = _notes(grid), _blocks(grid, _PAGE_LINES)
    kind, size = _setting(blocks, notes.lines)
    return _file(f"{{{_body(blocks, size, notes.source)}\\par}}", f"Input it inside a {kind}.")


def as_paragraph(text: str) -> str:
    return _file(f"{{\\sloppy {latex(text)}\\par}}", "A paragraph for a paper's set-up section.")


def _file(source: str, comment: str) -> str:
    """Returns the source after the commands that it needs."""
    lines = [f"% {comment}"]
    if r"\checkmark" in source:
        lines.append(r"\providecommand{\checkmark}{$\surd$}%")
    if r"\unicodeor" in source:
        lines += [
            "% A character that pdflatex does not know is printed as its code point.",
            f"{UNICODE_MACRO}%",
        ]
    return "\n".join([*lines, source, ""])
