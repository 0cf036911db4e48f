"""Reads the tensors in a user's file, and finds a network's among them. No code from the file is ever run."""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..config import InputError

State = dict[str, Tensor]

EXPORTED = "exported."  # an exported encoder is read as an `Encoder` under this prefix
_NOTES = "noisestudy"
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
    if statistics := getattr(saved, "_metadata", {}).get(_NOTES):
        return dict(_tensors({"layers": saved, **statistics}, EXPORTED))
    if isinstance(saved, list | tuple):  # as in torch.save([model.state_dict(), epoch], path)
        saved = {f"item{position}": part for position, part in enumerate(saved)}
    if tensors := dict(_tensors(saved)):
        return tensors
    raise InputError(f"{path} holds no tensors. {_HOW_TO_SAVE}")


def export_layers(layers: State, statistics: State, file: Path) -> None:
    """Saves a plain state. The normalisation goes into its metadata, since no library has entries for it."""
    state: Any = OrderedDict((name, value.contiguous()) for name, value in layers.items())
    state._metadata = {_NOTES: statistics}
    torch.save(state, file)


def has_exported_layers(file: Path) -> bool:
    try:
        return f"{EXPORTED}mean" in read_tensors(str(file))
    except InputError:
        return False


def as_prefix(path: str) -> str:
    return f"{path.rstrip('.')}.".lstrip(".")


def below(saved: Mapping[str, Tensor], prefix: str) -> State:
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


def networks_in(
    saved: State,
    layers: nn.Module,
    within: str,
    convert: Callable[[State], State],
    part: Callable[[str], str],
) -> dict[str, State]:
    """Returns each whole set of weights for the layers by its prefix, such as `state_dict.module.encoder.`.

    If none has the layers' own names, `convert` may rename them. Raises InputError for a partial fit.
    Other entries are a head or an optimizer's state, unless they lie in a `part` that the layers have too.
    """
    wanted, prefixes = layers.state_dict(), _prefixes(saved, layers, within)
    networks, faults = dict[str, State](), dict[str, list[str]]()
    for read in (dict, convert):
        for prefix in prefixes:
            if read is convert and prefix.startswith(tuple(networks)):  # it lies inside one that was found
                continue
            try:
                entries = read(below(saved, prefix))
                faults[prefix] = _differences(entries, wanted, part)
            except InputError as error:
                faults[prefix] = [str(error)]
            if not faults[prefix]:
                networks[prefix] = {name: entries.get(name, value) for name, value in wanted.items()}
        if networks:
            return networks
    prefix = max(prefixes, key=lambda each: (len(below(saved, each).keys() & wanted), -len(faults[each])))
    fault, *others = faults[prefix]
    place = f"under {prefix!r}, " if prefix else ""
    raise InputError(place + fault + (f" (and {len(others)} more differences)" if others else ""))


def _prefixes(saved: State, layers: nn.Module, within: str) -> list[str]:
    """Returns where the layers may lie, outermost first: above each entry that is like their first."""
    wanted = layers.state_dict()
    first = next(iter(wanted))
    shape = next(
        (each.weight for each in layers.modules() if isinstance(each, nn.Conv2d)), wanted[first]
    ).shape
    stems = [name for name, value in saved.items() if name.endswith(first) or value.shape == shape]
    above = {
        name[: dot.end()] for name in stems if name.startswith(within) for dot in re.finditer(r"\.", name)
    }
    inner = (each for each in above if each > within and len(below(saved, each)) >= len(wanted) / 2)
    return [within, *sorted(inner)]


def _differences(found: State, wanted: State, part: Callable[[str], str]) -> list[str]:
    needed = {name: value for name, value in wanted.items() if not name.endswith("num_batches_tracked")}
    parts = {part(name) for name in wanted if name.count(".") > 1}
    faults = [f"it lacks {name}" for name in needed if name not in found]
    faults += [f"it also has {name}" for name in found if name not in wanted and part(name) in parts]
    return faults + [
        f"{name} is {tuple(found[name].shape)}, not {tuple(value.shape)}"
        for name, value in needed.items()
        if name in found and found[name].shape != value.shape
    ]


def with_layer_names(entries: State, layers: nn.Module) -> State:
    """Gives the numbered layers of an `nn.Sequential(*model.children())` their names back.

    The layers are matched in order. Only a head of linear layers may follow them.
    """
    children = dict.fromkeys(name.partition(".")[0] for name in layers.state_dict())
    numbers = sorted(filter(str.isdecimal, {name.partition(".")[0] for name in entries}), key=int)
    child_at, renamed = dict(zip(numbers, children, strict=False)), {}
    for name, value in entries.items():
        number, dot, rest = name.partition(".")
        if number in numbers[len(children) :] and value.dim() > 2:
            return entries
        renamed[child_at.get(number, number) + dot + rest] = value
    return renamed
