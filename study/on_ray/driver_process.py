"""Moved."""

from contextlib import AbstractContextManager
from pathlib import Path

from ..store.folders import Store
from . import launch


def started_early(out: str, address: str | None) -> AbstractContextManager[None]:
    return launch.started_early("", [], out, address)


def _environment(home: Path, address: None, store: Store) -> dict[str, str]:
    return launch.private_environment(home, store)
