"""Reads the tensors in a user's weights file. No code from the file is ever run."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config import InputError

State = dict[str, Tensor]

_HOW_TO_SAVE = "Save the weights alone, with torch.save(model.state_dict(), path)"

# Training scripts save these beside the weights. Each is read as a placeholder, never as the real class.
_SKIPPED_VALUES = (
    "argparse.Namespace",
    "types.SimpleNamespace",
    "typing.Any",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{os}Path" for module in ("pathlib", "pathlib._local") for os in ("Posix", "Windows")),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    *(f"builtins.{name}" for name in ("dict", "list", "int", "float", "range", "slice", "frozenset")),
    "torch.torch_version.TorchVersion",
    "omegaconf.base.ContainerMetadata",
    "omegaconf.base.Metadata",
    "omegaconf.dictconfig.DictConfig",
    "omegaconf.listconfig.ListConfig",
    *(f"omegaconf.nodes.{kind}Node" for kind in ("Any", "Boolean", "Float", "Integer", "String")),
)
# These may hold weights, so each is read as an ordinary mapping.
_MAPPINGS = (
    "collections.defaultdict",
    "easydict.EasyDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)


class _SkippedValue:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainMapping:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def read_tensors(path: str) -> State:
    """Returns every tensor in a PyTorch or safetensors file, by its dotted path within the file."""
    with Path(path).open("rb") as file:
        start = file.read(64)
    try:
        if start[8:10] == b'{"':  # a safetensors file has the length of its header, then that header as JSON
            from safetensors.torch import load

            return load(Path(path).read_bytes())
        saved = _unpickled(path)
    except Exception as error:
        raise InputError(f"{path} {_fault(path, start, error)}") from error
    if isinstance(saved, list | tuple):  # as in torch.save([model.state_dict(), epoch], path)
        saved = {f"item{position}": part for position, part in enumerate(saved)}
    if tensors := dict(_tensors(saved)):
        return tensors
    raise InputError(f"{path} holds no tensors. {_HOW_TO_SAVE}")


def below(saved: State, prefix: str) -> State:
    return {name.removeprefix(prefix): value for name, value in saved.items() if name.startswith(prefix)}


def _unpickled(path: str) -> object:
    placeholders: list[Any] = [(_SkippedValue, name) for name in _SKIPPED_VALUES]
    placeholders += [(_PlainMapping, name) for name in _MAPPINGS]
    # torch would choose a reader by the file's name if it were given the path.
    with (
        Path(path).open("rb") as file,
        torch.serialization.safe_globals(placeholders),
        warnings.catch_warnings(action="ignore"),
    ):
        return torch.load(file, "cpu", weights_only=True)


def _fault(path: str, start: bytes, error: Exception) -> str:
    """Says why a file could not be read, and what to do, as the rest of a sentence about the file."""
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Fetch them with `git lfs pull`"
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "is a web page, not the weights. Download the file itself"
    if named := re.search(r"GLOBAL (\S+)", str(error)):
        return f"holds a pickled {named[1]}, and loading that could run code. {_HOW_TO_SAVE}"
    if "TorchScript" in str(error):
        return f"is a TorchScript program. Load it with torch.jit.load. {_HOW_TO_SAVE}"
    if not start or start[8:10] == b'{"' or (start.startswith(b"PK") and not zipfile.is_zipfile(path)):
        return "is cut short or damaged. Copy or download it again"
    return f"is damaged, or is not a PyTorch or safetensors file ({type(error).__name__}). {_HOW_TO_SAVE}"


def _tensors(saved: object, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor):
        yield path.removesuffix("."), saved
    elif isinstance(saved, Mapping):
        for key, value in saved.items():
            yield from _tensors(value, f"{path}{key}.")
