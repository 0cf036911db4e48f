"""What the driver tells every process that works for it, and the check that a node can do so."""

import socket

from pydantic import BaseModel

from trainables.config import InputError
from trainables.data.cache import fetch_decoded, find_decoded
from trainables.data.catalog import DataConfig
from trainables.data.decoded import Decoded
from trainables.data.input_noise import find_images
from trainables.methods.registry import pin_sources
from trainables.networks.weights import starting_weights

from .errors import NodeError, StoreError
from .jobs import Job
from .lease import is_held_by
from .store import Store
from .version import release


class Site(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    out: str
    token: str  # the driver's claim on the store
    plugins: dict[str, bytes]
    address: str | None  # None is a private Ray on this machine
    release: str

    def enter(self) -> Store:
        pin_sources(self.plugins)
        return Store(self.out)

    def check(self, jobs: list[Job], node: str) -> None:
        """Raises NodeError unless this node sees the driver's store and data. It fetches what it may."""
        where = f"the node {socket.gethostname()} ({node})"
        if release() != self.release:
            raise NodeError(f"{where} has noisestudy {release()}, and the driver {self.release}")
        store = self.enter()
        if not is_held_by(store, self.token):
            raise NodeError(
                f"{where} does not see this driver's store at {self.out}. Give --out a folder that every "
                "node mounts or an s3:// URI, and run one driver at a time"
            )
        for job in jobs:
            try:
                data = find_images(job.config.data, job.config.noise, _find_or_fetch)
                starting_weights(job.config.network, (data or job.config.data).info.shape)
                is_same = data and job.key_for(data) == job.key
            except (InputError, OSError) as error:
                raise NodeError(f"{where}: {error}") from None
            if not is_same:
                raise NodeError(f"{where} has other data or weights than the study was planned with")

    def check_thoroughly(self, jobs: list[str], node: str) -> None:
        """As `check`, with a trial write. The jobs come as text, because they may name plug-ins."""
        try:
            root = self.enter().root
            self.check([Job.model_validate_json(job) for job in jobs], node)
            root.write(f".probe-{node}", b"")
            root.remove(f".probe-{node}")
        except StoreError as error:
            raise NodeError(f"the node {socket.gethostname()} ({node}) {error}") from None


def _find_or_fetch(config: DataConfig) -> Decoded:
    if config.root is None:
        return fetch_decoded(config)
    if decoded := find_decoded(config):
        return decoded
    raise InputError(
        f"{config.dataset} is not in {config.root}. Mount that folder on every node, "
        "or leave data.root out so that each node downloads a copy"
    )
