"""Chooses the size at which a first study embeds its images."""

import math
import shlex
from pathlib import Path
from typing import NamedTuple

import torch

from trainables.checks.costs import embedding_seconds
from trainables.config import InputError
from trainables.networks import hub_files
from trainables.networks.config import NetworkConfig, check_network, encoder_size
from trainables.runtime.compute import settings_for

from ..errors import StudyError
from ..jobs.resources import Capacity

ENCODER = "facebook/dinov2-small"
# Below 98 pixels DINOv2 has too few patches to be of much use. Most encoders were trained at 224.
_SIZES = (98, 112, 140, 168, 224)
_ENLARGED = 1.5  # beyond this multiple of the images' own side, a larger size shows the encoder little more
_BUDGET_SECONDS = 300
_BUDGET_BYTES = 10 * 2**30  # of decoded images in the cache
_TIMED_IMAGES = 8


class Encoding(NamedTuple):
    name: str  # a Hub id, or a folder's absolute path
    size: int
    reason: str  # for that size


def choose_encoding(typed: str, images: int, side: int) -> Encoding:
    """Downloads the encoder if need be. Returns the largest useful size that this machine embeds quickly."""
    name = _fetched(typed)
    own = encoder_size(NetworkConfig(name=name))
    possible = [size for size in _SIZES if size < own and _takes(name, size)] + [own]
    useful = [size for size in possible if size <= _ENLARGED * side] or possible[:1]
    if len(useful) == 1:
        return Encoding(name, useful[0], f"enough for images of about {side} pixels")
    affordable = affordable_size(useful, images, _seconds_an_image(name, useful[0]))
    if affordable == useful[-1]:
        return Encoding(name, affordable, f"suits images of about {side} pixels, and this machine")
    return Encoding(name, affordable, f"chosen for speed on this machine; {useful[-1]} sees finer detail")


def affordable_size(sizes: list[int], images: int, seconds: float) -> int:
    """Returns the largest size within the budgets, or the first. An image takes `seconds` at the first."""
    by_time = sizes[0] * math.sqrt(_BUDGET_SECONDS / (images * seconds))  # the cost grows with the area
    by_disk = math.sqrt(_BUDGET_BYTES / (3 * images))
    return max((size for size in sizes if size <= min(by_time, by_disk)), default=sizes[0])


def _fetched(typed: str) -> str:
    name: str = NetworkConfig.located({"name": typed}, Path.cwd())["name"]
    if not (hub_files.is_folder(name) or (name := hub_files.hub_id(name) or "")):
        raise StudyError(f"--encoder {typed}: expected a Hub id such as {ENCODER}, or a model's folder")
    try:
        hub_files.fetch_weights(name)
    except hub_files.HubUnreachableError as error:
        repository = name.partition("@")[0]
        folder = shlex.quote(repository.rpartition("/")[2])
        raise StudyError(
            f"{error.cause} Nothing was written. There are two ways on:\n"
            f"  With a connection, run `hf download {repository} --local-dir {folder}`, copy that folder "
            f"here, and add --encoder {folder}\n"
            "  Or give init --from-scratch to train a small network. It needs no download, but is far less "
            "accurate on photographs, and finds fewer wrong labels"
        ) from None
    return name


def _takes(name: str, size: int) -> bool:
    try:
        check_network(NetworkConfig(name=name, size=size), (3, size, size))
    except InputError:
        return False
    return True


def _seconds_an_image(name: str, size: int) -> float:
    """Returns the time for one image when all this machine's cores, or else all its GPUs, are at work."""
    capacity = Capacity.of_this_machine()
    device = torch.device("cuda:0" if capacity.gpus else "cpu")
    with settings_for(1, "float32"):  # as embedding is
        most = _TIMED_IMAGES * (16 if capacity.gpus else 1)
        seconds = embedding_seconds(NetworkConfig(name=name, size=size), (3, size, size), most, device)
    return seconds / (capacity.gpus or capacity.cpus)
