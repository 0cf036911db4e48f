"""Turns a study's DataFrames into statistics, tables, plots and a page. It needs neither torch nor Ray."""

# These imports are the public names.
# ruff: noqa: F401
from .columns import shown
from .design import NO_LABEL, Design
from .escaping import as_text_cells
from .facts import CellFacts
from .findings import Findings
from .outcomes import Outcomes
from .page import review_page
from .report import cautions, figures, printed, write_report
from .sequential import Contrast, Verdict, decide
from .suspects import Suspects
