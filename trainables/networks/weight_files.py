"""Reads the tensors in a user's file, and finds a network's among them. No code from the file is ever run."""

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


def layers_by_name(
    saved: State, wanted: State, file: str, network: str, chosen: str | None
) -> tuple[str, State]:
    """Returns the prefix of the `wanted` entries in a file, and their values. A partial fit is refused."""
    needed = {name: value for name, value in wanted.items() if not name.endswith("num_batches_tracked")}
    if len(needed) not in _matches(saved, needed).values():
        saved = _with_layer_names(saved, needed)
    prefix = _prefix(saved, needed, file, chosen)
    found = below(saved, prefix)
    # Anything else in the file is a head or an optimizer's state, unless it lies in a stage of the network.
    stages = {_stage(name) for name in wanted if name.count(".") > 1}
    faults = [f"it lacks {name}" for name in needed if name not in found]
    faults += [f"it also has {name}" for name in found if name not in wanted and _stage(name) in stages]
    faults += [
        f"{name} is {tuple(found[name].shape)}, not {tuple(wanted[name].shape)}"
        for name in needed
        if name in found and found[name].shape != wanted[name].shape
    ]
    if faults:
        more = f" (and {len(faults) - 1} more differences)" if len(faults) > 1 else ""
        raise InputError(
            f"{file} does not fit {network}: {faults[0]}{more}. Name the network that it was "
            f"saved from, or rename its entries: it has names like {next(iter(saved))}, and {network} "
            f"like {next(iter(needed))}"
        )
    return prefix, {name: found.get(name, value) for name, value in wanted.items()}


def _stage(name: str) -> str:
    return re.sub(r"\d", "", name.partition(".")[0])


def _matches(saved: State, needed: State) -> dict[str, int]:
    """Counts the needed names that the file has under each prefix of the first one."""
    first = next(iter(needed))
    prefixes = [name.removesuffix(first) for name in saved if f".{name}".endswith(f".{first}")]
    return {prefix: sum(prefix + name in saved for name in needed) for prefix in prefixes}


def _prefix(saved: State, needed: State, file: str, chosen: str | None) -> str:
    """Returns what the file puts before the layers' names, such as `state_dict.module.encoder.`."""
    matches = _matches(saved, needed)
    whole = [prefix for prefix, count in matches.items() if count == len(needed)]
    if chosen is not None:
        prefix = as_prefix(chosen)
        if whole and prefix not in whole:
            raise InputError(f"{file} has no network under {prefix!r}, only under {whole[:5]}")
        return prefix
    if len(whole) > 1:
        raise InputError(f"{file} holds several networks; set network.weights_prefix to one of {whole[:5]}")
    return max(matches, key=matches.__getitem__, default="")


def _with_layer_names(saved: State, needed: State) -> State:
    """Gives the numbered layers of each `nn.Sequential(*model.children())` in the file their names back.

    The layers are matched in order. Only a head of linear layers may follow them.
    """
    children = list(dict.fromkeys(name.partition(".")[0] for name in needed))
    first_entry = re.escape(next(iter(needed)).partition(".")[2])
    starts = (re.fullmatch(rf"(.*\.|)\d+\.{first_entry}", name) for name in saved)
    for prefix in dict.fromkeys(start[1] for start in starts if start):
        entries = {name: value for name, value in below(saved, prefix).items() if re.match(r"\d+\.", name)}
        numbers = sorted({name.partition(".")[0] for name in entries}, key=int)
        child_at = dict(zip(numbers, children, strict=False))
        renamed, head = {}, []
        for name, value in entries.items():
            number, _, rest = name.partition(".")
            if number in child_at:
                renamed[f"{child_at[number]}.{rest}"] = value
            else:
                head.append(value)
        if needed.keys() <= renamed.keys() and all(value.dim() <= 2 for value in head):
            saved = saved | {prefix + name: value for name, value in renamed.items()}
    return saved
