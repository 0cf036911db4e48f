"""Writes index.html, which needs no other file and runs no script."""

import base64
import json
from pathlib import Path
from typing import NamedTuple

import jinja2

from ..design import by_cell
from ..findings import Findings
from ..grid import plain
from ..parts import SECTIONS, Table
from ..tables import formats
from ..words.cautions import cautions
from ..words.opening import opening

_WHICH_RUN = ["role", "trial", "seed", "status"]
_OF_A_RUN = ["selected_epoch", "epochs_run", "noise_realised", "seconds", "key", "error"]


class Picture(NamedTuple):
    """A figure's place on the page, its file's stem, its caption and its width."""

    section: str
    name: str
    caption: str
    inches: float


def write_page(findings: Findings, tables: list[Table], pictures: list[Picture], folder: Path) -> None:
    """Writes the page into `folder`, which must hold the pictures."""
    design = findings.design

    def embedded(picture: Picture) -> str:
        return base64.b64encode((folder / f"{picture.name}.png").read_bytes()).decode()

    sections = [
        (
            title,
            [each.grid for each in tables if each.section == title],
            [each for each in pictures if each.section == title],
        )
        for title in SECTIONS
    ]
    cells = []
    for cell, runs in by_cell(findings.runs, design).items():
        facts = design.facts.get(cell)
        scores = ["val_acc", design.shown.column, "test_acc", design.shown.last_column]
        columns = dict.fromkeys([*_WHICH_RUN, *(facts.space if facts else []), *scores, *_OF_A_RUN])
        shown = runs.reindex(columns=list(columns))
        for column in set(scores) - {"val_acc"}:  # a trial's test score could tempt a choice by it
            shown[column] = shown[column].where(shown["role"] == "final")
        config = json.dumps(facts.config, indent=1, ensure_ascii=False) if facts else ""
        cells.append((design.title(cell), plain(shown, 1), config))
    source = Path(__file__).with_name("index.html").read_text(encoding="utf-8")
    page = (
        jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        .from_string(source)
        .render(
            name=design.name,
            opening=opening(findings),
            cautions=cautions(findings),
            sections=[section for section in sections if any(section[1:])],
            cells=cells,
            suspects=findings.suspects,
            embedded=embedded,
            whole_caption=formats.whole_caption,
        )
    )
    (folder / "index.html").write_text(page, encoding="utf-8")
