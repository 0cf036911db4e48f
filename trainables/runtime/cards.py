"""Finds this machine's CUDA cards, and whether this build of torch can compute on them."""

import os
import subprocess
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import TypeAdapter

GIB = 2**30

# By Ray's name for a card: its compute capability, and the GiB that CUDA can use, rounded down. Where cards
# of one name differ, this is the smallest. It serves for nodes that are yet to start.
_TYPES = {
    "V100": ((7, 0), 15.5),
    "T4": ((7, 5), 14.5),
    "A100": ((8, 0), 39),
    "A100-40G": ((8, 0), 39),
    "A100-80G": ((8, 0), 79),
    "A30": ((8, 0), 23),
    "A10": ((8, 6), 22),
    "A10G": ((8, 6), 22),
    "A40": ((8, 6), 44),
    "L4": ((8, 9), 22),
    "L40": ((8, 9), 44),
    "L40S": ((8, 9), 44),
    "H100": ((9, 0), 79),
    "H200": ((9, 0), 139),
    "B200": ((10, 0), 178),
}
_CHILD_SECONDS = 120


@dataclass(frozen=True)
class Card:
    """A card that the driver lists. Its details are unknown if CUDA cannot start."""

    index: int
    name: str = "card"
    capability: tuple[int, int] | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    error: str | None = None  # why a small kernel did not run


_CARDS = TypeAdapter(list[Card])


def card_of_type(accelerator_type: str) -> Card:
    """Returns the card that Ray calls `accelerator_type`, without details if that name is not known."""
    if accelerator_type not in _TYPES:
        return Card(0, accelerator_type)
    capability, size = _TYPES[accelerator_type]
    return Card(0, accelerator_type, capability, int(size * GIB))


def described_cards() -> list[Card]:
    """Returns this machine's cards without running anything on them, so it takes none of their memory."""
    return [_described(index) for index in range(torch.cuda.device_count())]


def try_card(index: int) -> Card:
    """Runs one small kernel on a card.

    Nothing less proves it usable: torch also counts cards that it has no kernels for, or whose driver is
    too old.
    """
    card = _described(index)
    if card.error:
        return card
    try:
        (torch.ones(2, device=torch.device("cuda", index)) + 1).sum().item()
        return replace(card, free_bytes=torch.cuda.mem_get_info(index)[0])
    except Exception as error:
        return replace(card, error=_first_line(error))


def try_cards() -> list[Card]:
    """Tries every card. This process then holds some hundred megabytes of each until it ends."""
    return [try_card(index) for index in range(torch.cuda.device_count())]


def best_device() -> torch.device:
    """Returns the first card if torch can use it, and else the CPU. It is for work that has no allocation."""
    is_usable = torch.cuda.device_count() > 0 and try_card(0).error is None
    return torch.device("cuda:0" if is_usable else "cpu")


def try_cards_in_child() -> list[Card]:
    """Tries every card from a process that then ends, so that the cards are left wholly to the workers."""
    if not (count := torch.cuda.device_count()):
        return []
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", f"from {__name__} import print_cards; print_cards()"],
            env=child_environment(),
            capture_output=True,
            text=True,
            timeout=_CHILD_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        error = f"CUDA did not answer in {_CHILD_SECONDS} s"
    except subprocess.CalledProcessError as failure:
        said = failure.stderr.strip() or f"the check ended with status {failure.returncode}"
        error = said.splitlines()[-1]
    else:
        return _CARDS.validate_json(child.stdout.splitlines()[-1])
    return [Card(index, error=error) for index in range(count)]


def child_environment() -> dict[str, str]:
    """Returns this process's variables, for a child that imports the same code from any working folder."""
    own = Path(__file__).parents[__name__.count(".")]
    others = [Path(path).absolute() for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [own, *others]))}


def print_cards() -> None:
    print(_CARDS.dump_json(try_cards()).decode())


def _described(index: int) -> Card:
    try:
        with warnings.catch_warnings(action="ignore"):  # pages about old cards, which `Card.error` replaces
            found = torch.cuda.get_device_properties(index)
    except Exception as error:  # torch raises AssertionError, RuntimeError and others here
        return Card(index, error=_first_line(error))
    return Card(index, found.name, (found.major, found.minor), found.total_memory)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
