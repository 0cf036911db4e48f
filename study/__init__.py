"""The front door: load a study file, plan it, run it, and report on it.

>>> from study import load_study, run_study
>>> result = run_study(load_study("demo", ["seeds=[0]"]), out="results")  # doctest: +SKIP
"""

# Only type checkers run the imports below. `__getattr__` makes each on demand.
# ruff: noqa: F401
import ast
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import StudyError

if TYPE_CHECKING:
    from .api import embed_study, run_study
    from .config.loading import Study, load_study
    from .keeping.bundle import bundle_study
    from .keeping.prune import prune_store
    from .labels.mended import before_and_after, write_labels
    from .labels.suspects import find_suspects, inspect_files
    from .labels.without_study import inspect_labels
    from .models.export import export_model
    from .models.predict import predict_images
    from .on_ray.doctor import Diagnosis, diagnose
    from .on_ray.submit import submit_study
    from .planning.winners import best_study
    from .preview import plan_study
    from .results.report import StudyResult, report_studies, report_study
    from .starter.first_study import init_study

_MODULES = {  # by name, read from those imports
    name.name: statement.module
    for block in ast.parse(Path(__file__).read_bytes()).body
    if isinstance(block, ast.If)
    for statement in block.body
    if isinstance(statement, ast.ImportFrom)
    for name in statement.names
}
__all__ = ["StudyError", *_MODULES]


def __getattr__(name: str) -> Any:
    # On demand, so that `--help` and `status` do not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .imports import importing_quickly, own_packages_first

    with importing_quickly():
        own_packages_first()
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
