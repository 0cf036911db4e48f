"""Says where in a user's code an error arose."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from ..config import InputError

NAMESPACE = "noisestudy_plugin_"
"""The start of the package name under which a plug-in and its modules are imported."""
installed_modules: set[str] = set()
"""The modules that plug-ins were taken from by their own names."""

_MOST_FRAMES = 3


def described(error: BaseException, most: int | None = None) -> str:
    """Returns the error with the user's lines that led to it, innermost first. `most` cuts its message."""
    text = re.sub(rf"{NAMESPACE}\w+\.", "", f"{type(error).__name__}: {str(error)[:most]}")
    frames = [each for each in traceback.walk_tb(error.__traceback__) if _is_the_user_s(each[0])]
    return "\n  ".join([text, *(_place(*each) for each in reversed(frames[-_MOST_FRAMES:]))])


@contextmanager
def blaming(lead: str) -> Iterator[None]:
    """Turns any error in the block into an InputError that starts with `lead` and shows the user's line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{lead}: {described(error)}") from error


def _is_the_user_s(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.startswith(NAMESPACE) or module in installed_modules


def _place(frame: FrameType, line: int) -> str:
    place = f"{frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}"
    # The loader has the text that ran. The file may have changed, or be on another machine.
    with suppress(KeyError, AttributeError, IndexError, ImportError):
        if frame.f_code.co_filename == frame.f_globals["__file__"]:
            source = frame.f_globals["__loader__"].get_source(frame.f_globals["__name__"])
            place += ": " + source.split("\n")[line - 1].strip()
    return place
