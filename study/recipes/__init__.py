"""The packaged studies. Each file's first line says what it is for."""

import difflib
from pathlib import Path

from ..errors import StudyError

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def text(name: str) -> str:
    if name.lower() not in names():
        raise StudyError(f"there is no recipe '{name}'. {suggestion(name)}")
    return (_FOLDER / f"{name.lower()}.yaml").read_text(encoding="utf-8")


def summary(name: str) -> str:
    return text(name).splitlines()[0].removeprefix("# ")


def suggestion(typed: str) -> str:
    close = difflib.get_close_matches(typed.lower(), names(), n=1)
    return f"Did you mean the recipe '{close[0]}'?" if close else "`noisestudy recipes` lists the recipes."
