"""Turns a study's DataFrames into statistics, tables, plots and a page. It needs neither torch nor Ray."""

from .columns import shown
from .design import NO_LABEL, Design
from .escaping import as_text_cells
from .facts import CellFacts
from .findings import Findings
from .outcomes import Outcomes
from .page.review import review_page
from .report import cautions, figures, printed, write_report
from .sequential import Contrast, Verdict, decide
from .suspects import Suspects

__all__ = [
    "NO_LABEL",
    "CellFacts",
    "Contrast",
    "Design",
    "Findings",
    "Outcomes",
    "Suspects",
    "Verdict",
    "as_text_cells",
    "cautions",
    "decide",
    "figures",
    "printed",
    "review_page",
    "shown",
    "write_report",
]
