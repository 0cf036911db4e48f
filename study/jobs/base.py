"""A job is one unit of work that can be sent to a worker. A kind of job is a subclass of `Job`."""

import json
import pkgutil
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import ClassVar, Self

import torch
from pydantic import BaseModel, computed_field

from trainables import distributed
from trainables.checks.costs import Pace, Sample
from trainables.data.catalog import DatasetInfo
from trainables.data.examples import Examples
from trainables.run_config import RunConfig
from trainables.runtime.compute import precision_on
from trainables.sources.registry import examples_for

from ..config.loading import Study
from ..config.spec import ResourcesSpec
from ..errors import StudyError
from ..store.facts import Stage
from ..store.folders import Folder, Store
from ..store.job_files import StoreJournal
from ..version import release, version
from .cost import Cost, DataSize
from .resources import Allocation, Capacity, allocation_for

ENCODER_PRIORITY, EMBEDDING_PRIORITY, RUN_PRIORITY, LAST_PRIORITY = range(1, 5)


@dataclass(frozen=True)
class Workplace:
    """What a worker gives a job to work with."""

    store: Store
    folder: Folder  # the job's own
    allocation: Allocation
    device: torch.device
    until: int | None  # the epoch after which a job that trains must pause at a checkpoint

    @property
    def writes(self) -> bool:
        """Whether this is the one worker of the job that writes its files."""
        return distributed.rank() == 0

    def journal(self) -> StoreJournal:
        return StoreJournal(self.folder, self.device, self.allocation.checkpoint_seconds, self.writes)

    def write_environment(self, replay: str = "off") -> None:
        allocation, device = self.allocation, self.device
        environment = {
            "noisestudy": release(),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "transformers": version("transformers"),
            "timm": version("timm"),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
            "precision": precision_on(device, allocation.precision),
            "threads": allocation.cpus,
            "workers": distributed.world_size(),
            "engine": allocation.engine,
            "compiled": allocation.compile is True,
            "replay": replay,
            "host": platform.node(),
        }
        self.folder.write_json("environment.json", environment)


class Job(BaseModel, frozen=True):
    """A subclass must give `kind`, `key_for` and `work`. The rest describes a job that trains nothing."""

    kind: ClassVar[str]  # its folder in the store
    files: ClassVar[tuple[str, ...]] = (  # regular expressions; a subclass lists only those that it adds
        r"(config|environment|facts|curves|result)\.json",
        r"error\.txt",
        r"checkpoint\.pt",
    )
    about: ClassVar[str] = "config.json"  # the file that names its inputs' keys, which `prune` then keeps
    unbundled: ClassVar[tuple[str, ...]] = ()  # how the paths start that a bundle leaves out
    as_input: ClassVar[str] = "input {key}"  # what the error of a job that waited for it in vain calls it
    priority: ClassVar[int] = LAST_PRIORITY
    stage: ClassVar[Stage | None] = None  # the section of `resources` that is its own, if one is

    key: str
    config: RunConfig
    seed: int
    encoder: str | None = None  # the key of the pretrained encoder that it starts from
    features: str | None = None  # the key of the stored features that it reads or adds to

    def __init_subclass__(cls, **options: bool) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    @computed_field
    def class_path(self) -> str:
        """Tells `read_job` where the class is."""
        return f"{type(self).__module__}:{type(self).__qualname__}"

    @classmethod
    def is_wanted(cls, study: Study) -> bool:
        """Returns whether the study can have jobs of this kind."""
        return True

    @classmethod
    def for_cell(cls, run: "Job", data: Examples | None, study: Study) -> Self | None:
        """Returns the job that a cell has beside its runs, if any. `run` is the cell's first final run."""
        return None

    @classmethod
    def allocation(cls, asked: ResourcesSpec, capacity: Capacity, inline: bool) -> Allocation:
        """Returns what each job gets: what its stage asks for, or else one worker of a run."""
        if cls.stage:
            return allocation_for(cls.stage, asked, capacity, inline)
        run = allocation_for(Stage.FINETUNE, asked, capacity, inline)
        return replace(run, engine="inline" if inline else "tune", workers=1, compile=False)

    def key_for(self, data: Examples) -> str:
        """Returns the key that this job has on `data`, so that a worker can check its copy of the data."""
        raise NotImplementedError

    def work(self, place: Workplace) -> None:
        """Does the job and writes its result, unless it pauses first."""
        raise NotImplementedError

    @property
    def stack_key(self) -> str | None:
        """Jobs that agree in this may go to one worker, for `work_together`. With None it goes alone."""
        return None

    @classmethod
    def work_together(cls, jobs: Sequence[tuple[Self, Workplace]]) -> None:
        """Does what each job's `work` would, in less time."""
        raise NotImplementedError

    def inputs(self) -> list["Job"]:
        """Returns the jobs that must end first. The plan adds the shards of the features that it reads."""
        return []

    def title(self, cell: str) -> str:
        """Returns what the lines of progress call it, given the title of its cell."""
        return f"{cell}, {self.kind}"

    def folder(self, store: Store) -> Folder:
        return store.folder(self.kind, self.key)

    def examples(self) -> Examples:
        """Returns the job's data, as this process finds it."""
        data = examples_for(self.config.data, self.config.noise)
        if data is None or self.key_for(data) != self.key:
            raise StudyError(
                "the data, the weights or the method's file changed after the study started; run it again"
            )
        return data

    @cached_property
    def epochs(self) -> int:
        return 0

    @property
    def vectors(self) -> int:
        """How many images and views it embeds."""
        return 0

    @property
    def reads_features(self) -> bool:
        return self.features is not None and not self.vectors

    def cost(self, size: DataSize) -> Cost:
        return Cost()

    def pace(self, info: DatasetInfo, sample: Sample, device: torch.device) -> Pace | None:
        """Times the job on made-up data. With None, its pace is scaled from its network's forward pass."""
        return None


_KINDS: dict[str, type[Job]] = {}  # in the order of their definition


def job_kinds() -> list[type[Job]]:
    """Returns every kind of job. Each comes before the kinds that it needs, which are done earlier."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f".{module.name}", __package__)
    return sorted(_KINDS.values(), key=lambda kind: kind.priority)[::-1]


def read_job(text: str) -> Job:
    """Returns the job that `model_dump_json` wrote. Its plug-ins must be in place by then."""
    kind: type[Job] = pkgutil.resolve_name(json.loads(text)["class_path"])
    return kind.model_validate_json(text)
