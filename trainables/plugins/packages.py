"""Finds the file of a plug-in that is named by its module, as in `package.module:name`."""

import importlib.util
from pathlib import Path

from ..config import InputError
from .imports import is_reserved
from .modules import file_in, holds_libraries
from .tracebacks import blaming


def is_module(source: str) -> bool:
    """Whether what stands before the colon is a module's name, and not a file's."""
    return not source.endswith(".py") and all(part.isidentifier() for part in source.split("."))


def own_file(module: str, folder: Path) -> Path | None:
    """Returns the file of a module of the user's own, or None for one of an installed library.

    It looks in `folder` first, and then wherever Python would.
    """
    if not is_reserved(module) and (beside := file_in(folder, module)):
        return beside
    file = installed_file(module)
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    return None if is_reserved(module) or file.suffix != ".py" or holds_libraries(root) else file


def installed_file(module: str) -> Path:
    """Returns the file that Python would import this module from."""
    spec = None
    with blaming(f"{module} failed to load"):
        try:
            spec = importlib.util.find_spec(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):  # then its package lacks some other module
                raise
    if spec is None or not spec.has_location:
        raise InputError(
            f"there is no module {module}, installed or beside the study file. For a file, write "
            f"{module.replace('.', '/')}.py before the colon"
        )
    return Path(str(spec.origin))
