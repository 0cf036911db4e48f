"""DataFrames in; tables and plots out. No torch, no Ray."""

from .design import CellFacts, Design
from .report import write_report
from .summary import summarise

__all__ = ["CellFacts", "Design", "summarise", "write_report"]
