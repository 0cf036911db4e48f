"""Fetches a data set's official files, once."""

import hashlib
import http.client
import time
import urllib.error
import urllib.request
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from ..config import InputError
from ..data.cache import replacing

_PAUSES = (2, 4, 8, 16, 30, 60, 60, 60, 60)  # seconds between tries: five minutes in all
_CHUNK = 2**16


class Remote(NamedTuple):
    name: str
    urls: list[str]
    md5: str


def official_files(dataset: str) -> list[Remote]:
    """Returns a data set's addresses and checksums from torchvision, which keeps them current."""
    from torchvision import datasets

    if dataset.startswith("cifar"):
        cifar = datasets.CIFAR10 if dataset == "cifar10" else datasets.CIFAR100
        return [Remote(cifar.filename, [cifar.url], cifar.tgz_md5)]
    mnist = datasets.MNIST if dataset == "mnist" else datasets.FashionMNIST
    return [Remote(name, [mirror + name for mirror in mnist.mirrors], md5) for name, md5 in mnist.resources]


def download(dataset: str, root: Path) -> None:
    remotes = official_files(dataset)
    for remote in remotes:
        if not (root / remote.name).is_file() and (failure := _fetch_patiently(remote, root)):
            listing = "".join(f"\n  {each.urls[0]}" for each in remotes)
            raise InputError(
                f"{dataset} is not in {root}, and the download failed ({failure}).\n"
                f"Put these files in that folder, or point data.root at a folder that has them:{listing}"
            )


def _fetch_patiently(remote: Remote, root: Path) -> Exception | None:
    """Returns the last failure, or None once the file is there.

    A busy or broken server is tried for minutes, because one node's failed download would stop a study.
    Without a network, or without the file on the server, the user is told at once.
    """
    failures: list[Exception] = []
    for pause in (*_PAUSES, None):
        for url in remote.urls:
            try:
                _fetch(url, remote.md5, root / remote.name)
                return None
            except (OSError, http.client.HTTPException) as error:
                failures.append(error)
        if pause is None or not any(map(_may_pass, failures)):
            break
        message = f"The download of {remote.name} failed ({failures[-1]}); trying again in {pause} s"
        Console(stderr=True).print(message, markup=False)
        time.sleep(pause)
    return failures[-1]


def _may_pass(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    return isinstance(cause, TimeoutError | ConnectionResetError | http.client.HTTPException)


def _fetch(url: str, md5: str, target: Path) -> None:
    with replacing(target) as draft, urllib.request.urlopen(url, timeout=30) as response:
        chunks = iter(partial(response.read, _CHUNK), b"")
        count = response.length and response.length / _CHUNK
        content = b"".join(track(chunks, target.name, count, console=Console(stderr=True)))
        if response.length:
            raise ConnectionResetError(f"{url} broke off")
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
            raise OSError(f"{url} did not match its checksum")
        draft.write_bytes(content)
