"""Gives `study` the names of analysis/facts.py and analysis/columns.py, which define what a report reads.

A user's own `analysis.py` may hide that package, and importing it loads pandas, which `status` must not wait
for. So the two files are loaded as submodules of this one, under names that any process can unpickle.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis.columns import *  # noqa: F403
    from analysis.facts import *  # noqa: F403
else:
    __path__ = [str(Path(__file__).parents[2] / "analysis")]
    from .facts.columns import *  # noqa: F403
    from .facts.facts import *  # noqa: F403
