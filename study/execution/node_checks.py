"""Checks whether this machine can train: its cards, its compiler, its disks, its memory and the store.

`doctor` prints every finding. `run` stops at a failure, before any training.
"""

import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
import torch

from trainables.data.cache import cache_folder
from trainables.runtime.cards import GIB, Card, try_card, try_cards, try_cards_in_child
from trainables.runtime.compute import has_bfloat16, lacks_bfloat16

from ..errors import NodeError
from ..imports import shared_versions
from ..jobs.resources import Allocation, usable_memory
from ..store.folders import Store

Level = Literal["ok", "warning", "failure"]

_FULL_BYTES, _LOW_BYTES = 2**23, GIB
_ON_THE_CPU = "To train on the CPU, set resources.finetune.gpus and resources.pretrain.gpus to 0"
_BUILDS = "https://pytorch.org/get-started/locally/"
_CARD_REMEDIES = {  # by the words of the error
    "no kernel image": f"Install a torch built for this card (before Ampere, for CUDA 12.6), from {_BUILDS}",
    "driver": f"Update the NVIDIA driver, or install the build of torch for CUDA 12.6, from {_BUILDS}",
}


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    topic: str
    text: str
    level: Level = "ok"
    remedy: str = ""  # for a warning or a failure

    def __str__(self) -> str:
        return f"{self.text}. {self.remedy}" if self.remedy else self.text


MIXED_PRECISION = Finding(
    "precision",
    "bfloat16 on some cards and float32 on others",
    "warning",
    "For runs that compare, set resources.precision to float32",
)


def examine(
    store: Store | None, ray_gpus: float = 0, versions: dict[str, str] | None = None
) -> list[Finding]:
    """Returns all findings on this machine. `ray_gpus` is the number of cards that Ray counts on it."""
    cards = try_cards()
    findings = [other_versions(versions or {}) or Finding("versions", _versions())]
    findings += [*_cards(cards, [], expected=ray_gpus > 0), *_default_precision(cards)]
    findings.append(_compiler(on_gpu=bool(cards), level="warning"))
    return [*findings, *_disks(store), _memory()]


def other_versions(wanted: dict[str, str]) -> Finding | None:
    """Returns a failure if this node lacks any of these `shared_versions`, which are another machine's."""
    own = shared_versions()
    if differing := [name for name in wanted if own[name] != wanted[name]]:
        text = ", and ".join(
            f"{name} is {own[name]} but the driver's is {wanted[name]}" for name in differing
        )
        pins = " ".join(f"{name}=={wanted[name]}" for name in differing)
        return Finding("versions", text, "failure", f"Install {pins} on every node")
    return None


def require_fit(
    allocations: Iterable[Allocation], where: str, store: Store | None = None, drives: bool = False
) -> list[str]:
    """Raises NodeError if this machine cannot run such jobs, and else returns its warnings.

    A process keeps some memory of each card that it tries. So one that `drives` a study tries only the card
    on which it will train itself, and has a child try those of Ray's workers.
    """
    allocations, findings = list(allocations), list[Finding]()
    if on_gpu := [each for each in allocations if each.gpus]:
        if drives:
            cards = [try_card(current_card())] if on_gpu[0].engine == "inline" else try_cards_in_child()
        else:
            cards = try_cards()
        findings += _cards(cards, on_gpu, expected=True)
    findings += [_compiler(each.gpus > 0, "failure") for each in allocations if each.compile is True]
    return _judged([*findings, *_disks(store), _memory()], where)


def require_usable_card(allocations: Iterable[Allocation]) -> None:
    """Raises NodeError if such jobs take a card that cannot run them. `plan` asks before it times a step."""
    if on_gpu := [each for each in allocations if each.gpus]:
        _judged(_cards([try_card(current_card())], on_gpu, expected=True), "this machine")


def current_card() -> int:
    """Returns the card that the caller has chosen, or else the first. It does not start CUDA."""
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def _versions() -> str:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    own = shared_versions()
    return (
        f"noisestudy {own['noisestudy']}, Python {platform.python_version()}, torch {torch.__version__} "
        f"({build}), Ray {own['ray']}, {platform.system()} {platform.machine()}"
    )


def _judged(findings: Iterable[Finding], where: str) -> list[str]:
    findings = list(dict.fromkeys(findings))
    if failures := [str(each) for each in findings if each.level == "failure"]:
        raise NodeError(f"on {where}, " + "\n  Also, ".join(failures))
    return [f"on {where}, {each}" for each in findings if each.level == "warning"]


def _cards(cards: list[Card], allocations: list[Allocation], expected: bool) -> Iterator[Finding]:
    if not cards:
        yield _no_card(expected)
    usable = [card.index for card in cards if not card.error]
    for card in cards:
        topic = f"GPU {card.index}"
        if card.error:
            text = f"torch {torch.__version__} cannot use {topic} ({card.name}): {card.error.rstrip('.')}"
            yield Finding(topic, text, "failure", _card_remedy(card, usable))
            continue
        assert card.capability and card.total_bytes and card.free_bytes is not None
        if any(each.precision == "bfloat16" for each in allocations) and not has_bfloat16(card.capability):
            yield Finding(topic, lacks_bfloat16(card.name), "failure")
            continue
        major, minor = card.capability
        memory = f"{_gib(card.free_bytes)} of {_gib(card.total_bytes)} free"
        yield Finding(topic, f"{card.name}, capability {major}.{minor}, {memory}; a small kernel ran")


def _no_card(expected: bool) -> Finding:
    if torch.version.cuda:
        remedy = "Check that `nvidia-smi` lists the card, and that CUDA_VISIBLE_DEVICES does not hide it"
    else:
        remedy = f"This torch has no CUDA: for an NVIDIA card, install one that has, from {_BUILDS}"
    if expected:
        without = "For a node without a CUDA card, start Ray with --num-gpus 0"
        return Finding("GPU", "Ray counts a GPU, but torch sees none", "failure", f"{remedy}. {without}")
    if shutil.which("nvidia-smi"):
        text = "an NVIDIA driver is installed, but torch sees no card, so runs take the CPU"
        return Finding("GPU", text, "warning", remedy)
    return Finding("GPU", "none that torch can use, so runs take the CPU")


def _card_remedy(card: Card, usable: list[int]) -> str:
    remedies = (remedy for words, remedy in _CARD_REMEDIES.items() if words in (card.error or "").lower())
    remedy = next(remedies, "Check with `nvidia-smi` that the card is sound, and no other process holds it")
    if usable:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = [visible.split(",")[index] if visible else str(index) for index in usable]
        remedy += f". To use only the other cards, set CUDA_VISIBLE_DEVICES={','.join(names)}"
    return f"{remedy}. {_ON_THE_CPU}"


def _default_precision(cards: list[Card]) -> list[Finding]:
    usable = [card.capability for card in cards if card.capability and not card.error]
    if cards and not usable:
        return []
    names = sorted({"bfloat16" if has_bfloat16(capability) else "float32" for capability in usable})
    if len(names) > 1:
        return [MIXED_PRECISION]
    return [Finding("precision", f"{names[0] if names else 'float32'}, unless resources.precision is set")]


def _compiler(on_gpu: bool, level: Level) -> Finding:
    """Looks for what `compile: true` needs, under the names that Triton and torch look for."""
    if on_gpu:
        programs = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    else:
        programs = [os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")]
    includes = sysconfig.get_config_var("INCLUDEPY"), sysconfig.get_path("include")
    needs = {
        f"a {'C' if on_gpu else 'C++'} compiler ({' or '.join(programs)})": any(map(shutil.which, programs)),
        "Python's headers": any(Path(folder, "Python.h").is_file() for folder in includes),
        "the package triton": not on_gpu or importlib.util.find_spec("triton"),
    }
    if not (missing := [name for name, is_there in needs.items() if not is_there]):
        return Finding("compile", "the compiler and headers for `compile: true` are there")
    remedy = "Install them (on Debian, build-essential and python3-dev), or leave `compile` off"
    return Finding("compile", f"`compile: true` needs {' and '.join(missing)}", level, remedy)


def _disks(store: Store | None) -> Iterator[Finding]:
    if store and store.is_local:
        yield _disk("store", Path(store.root.path), "failure", "give --out a folder on another disk")
    # Data that is already decoded needs no more room, so a full cache need not stop a study.
    yield _disk("cache", cache_folder(), "warning", "set NOISESTUDY_CACHE to a folder on another disk")
    yield _disk("temp", Path(tempfile.gettempdir()), "failure", "set TMPDIR to a folder on another disk")


def _disk(name: str, folder: Path, if_full: Level, elsewhere: str) -> Finding:
    topic = f"{name} disk"
    total, _, free = shutil.disk_usage(next(filter(os.path.exists, [folder, *folder.parents])))
    if not total:  # as on a mounted bucket
        return Finding(topic, f"the free space at {folder} is not known")
    text = f"{_gib(free)} free at {folder}"
    if free >= _LOW_BYTES:
        return Finding(topic, text)
    level = if_full if free < _FULL_BYTES else "warning"
    return Finding(topic, f"the {topic} has only {text}", level, f"Free some space, or {elsewhere}")


def _memory() -> Finding:
    total = usable_memory()
    free = min(total, psutil.virtual_memory().available)
    text = f"{_gib(free)} of {_gib(total)} free"
    if free >= _LOW_BYTES:
        return Finding("memory", text)
    remedy = "Close other programs, or raise resources.finetune.cpus so that fewer runs train at once"
    return Finding("memory", f"memory has only {text}, and a run takes about 1 GiB", "warning", remedy)


def _gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / 2**20:.0f} MiB"
