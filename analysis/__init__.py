"""DataFrames in; statistics, tables, plots and a page out. No torch, no Ray."""

from .cautions import cautions
from .design import CellFacts, Design
from .findings import Findings
from .metrics import METRICS
from .report import figures, printed, write_report

__all__ = ["METRICS", "CellFacts", "Design", "Findings", "cautions", "figures", "printed", "write_report"]
