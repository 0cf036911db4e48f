"""Sets tables and paragraphs so that they fit an article of one column or two, at 10 to 12 points.

Widths are estimated in ems, and heights in lines. A text that is too wide is wrapped, a table that is too
wide is split into blocks of columns, and blocks that are too tall go into further floats.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from operator import eq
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


def _row(cells: list[_Box], rule: str = "") -> _Box:
    source = " & ".join(each.source for each in cells) + rf" \\{rule}"
    return _Box(source, 0, max(each.lines for each in cells))


def _tabular(grid: Grid, rows: range, columns: range) -> _Box:
    """Returns the labels of these rows, with their entries in these columns. The first of those is 0."""
    stubs = len(grid.stubs)
    *tiers, last = replace(grid, headings=[grid.headings[each] for each in columns]).tiers()
    header = [_cell(grid, text, True) for text in [*grid.stubs, *(text for text, _ in last)]]
    body = [
        [
            _cell(grid, grid.body[row][at], at < stubs, (row, at) in grid.bold, grid.marks.get((row, at), ""))
            for at in [*range(stubs), *(stubs + each for each in columns)]
        ]
        for row in rows
    ]
    widths = [max(each.width for each in boxes) + _GAP for boxes in zip(header, *body, strict=True)]
    lines = []
    for tier in tiers:
        boxes, rules, end = [_Box("", 0, 1)] * stubs, [], stubs
        for text, span in tier:
            box, end = _cell(grid, text, True), end + span
            widths[end - 1] += max(0, box.width + _GAP - sum(widths[end - span : end]))
            boxes.append(box._replace(source=rf"\multicolumn{{{span}}}{{c}}{{{box.source}}}"))
            rules += [rf"\cmidrule(lr){{{end - span + 1}-{end}}}"] if text else []
        lines.append(_row(boxes, "\n" + " ".join(rules)))
    lines += [_row(header, "\n\\midrule"), *map(_row, body)]
    begin = rf"\begin{{tabular}}{{{'l' * stubs}{'c' * len(columns)}}}"
    source = [begin, r"\toprule", *(each.source for each in lines), r"\bottomrule", r"\end{tabular}"]
    return _Box("\n".join(source), sum(widths), sum(each.lines for each in lines) + 2)


def _halves(places: range, cost: Callable[[int], int]) -> tuple[range, range]:
    """Parts rows or columns before the one where that costs least, and as near their middle as it can."""
    at = min(range(1, len(places)), key=lambda at: (cost(places[at]), abs(2 * at - len(places))))
    return places[:at], places[at:]


def _fitted(grid: Grid, rows: range, columns: range, most_lines: float) -> list[_Box]:
    """Returns these entries as tabulars that each fit the page."""
    box = _tabular(grid, rows, columns)
    if box.width > _PAGE and len(columns) > 1:  # columns part at the outermost heading that they can
        halves = _halves(
            columns, lambda at: len(list(takewhile(bool, map(eq, *grid.headings[at - 1 : at + 1]))))
        )
        return [each for half in halves for each in _fitted(grid, rows, half, most_lines)]
    if box.lines > most_lines and len(rows) > 1:  # a row without a label stays with the one above
        halves = _halves(rows, lambda at: not grid.body[at][0])
        return [each for half in halves for each in _fitted(grid, half, columns, most_lines)]
    return [box]


def _blocks(grid: Grid, most_lines: float) -> list[_Box]:
    """Returns the grid as tabulars. What an entry has in brackets goes below it, if that saves one."""
    stubs, whole = len(grid.stubs), (range(len(grid.body)), range(len(grid.headings)))
    blocks = _fitted(grid, *whole, most_lines)
    if stubs > 1 and max(each.width for each in blocks) > _PAGE:  # the labels must share one column
        return _blocks(grid.with_one_stub(), most_lines)
    if len(blocks) == 1:
        return blocks
    body = [row[:stubs] + [re.sub(r" (?=[(\[])", "\n", e, count=1) for e in row[stubs:]] for row in grid.body]
    return min(blocks, _fitted(replace(grid, body=body), *whole, most_lines), key=len)


def _packed(blocks: list[_Box], most_lines: float) -> list[list[_Box]]:
    """Returns the blocks in order, in as few floats as keep each within so many lines."""
    floats = [blocks[:1]]
    for block in blocks[1:]:
        if sum(each.lines for each in [*floats[-1], block]) > most_lines:
            floats.append([])
        floats[-1].append(block)
    return floats


def _setting(blocks: list[_Box], note_lines: float) -> tuple[str, str]:
    """Returns the float and the largest font size for these blocks. They take one column if they can."""
    width, lines = max(each.width for each in blocks), sum(each.lines for each in blocks) + note_lines
    for kind, room, height in [("table", _COLUMN, lines + note_lines), ("table*", _PAGE, lines)]:
        for size, scale in _SIZES.items():
            if width * scale <= room and (height * scale <= _PAGE_LINES or (not note_lines and scale == 1)):
                return kind, size
    return "table*", "scriptsize"


def _notes(grid: Grid, rest: str = "") -> _Box:
    """Returns the rest of a caption, and then the footnotes, as a paragraph."""
    notes = [rf"\textsuperscript{{{mark}}}{latex(text)}" for mark, text in grid.footnotes.items()]
    source = "\n".join(filter(None, [latex(rest), *notes]))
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
        lines.append("% A character that pdflatex does not know is printed as its code point.")
        lines.append(f"{UNICODE_MACRO}%")
    return "\n".join([*lines, source, ""])
