"""Turns a study's DataFrames into statistics, tables, plots and a page. It needs neither torch nor Ray."""

from .design import NO_LABEL, CellFacts, Design, PublishedNote
from .escaping import as_text_cells
from .findings import Findings
from .metrics import METRICS, shown
from .outcomes import Outcomes, Status
from .page.review import review_page
from .report import figures, printed, write_report
from .sequential import Contrast, Verdict, decide
from .suspects import Suspects
from .words.cautions import cautions

__all__ = [
    "METRICS",
    "NO_LABEL",
    "CellFacts",
    "Contrast",
    "Design",
    "Findings",
    "Outcomes",
    "PublishedNote",
    "Status",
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
