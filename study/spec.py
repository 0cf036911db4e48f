"""The sections of a study file that are about the study, not about one run."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainables.config import Config, InputError, match_name
from trainables.theory.config import TheoryConfig, as_section

MAX_CELLS = 1000
MAX_RUNS = 20_000

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class AshaSpec(Config):
    grace: float = Field(0.25, gt=0, le=1)
    reduction: int = Field(3, ge=2, le=100)
    audit: float = Field(0.0, ge=0, le=1)  # the share of stopped trials that are also trained to the end


class SearchSpec(Config):
    trials: int = Field(20, ge=1)
    space: Any = "default"
    asha: AshaSpec | None = AshaSpec()
    seed: Seed = 1_000_003
    concurrency: int | None = Field(None, ge=1)

    @field_validator("space")
    @classmethod
    def _is_default_or_ranges(cls, space: Any) -> Any:
        if str(space).lower() == "default":
            return "default"
        if not isinstance(space, dict) or not space:
            raise InputError("expected `default`, or ranges such as {optim.lr: {log: [0.003, 0.3]}}")
        return space


class TableSpec(Config):
    rows: list[str] | None = None
    columns: list[str] | None = None
    baseline: dict[str, Any] = Field(default_factory=dict)
    metric: Literal["selected", "last", "last10", "top5", "knn", "second", "second_top5", "oracle"] = (
        "selected"
    )
    extras: list[str] = Field(default_factory=list)

    @field_validator("extras", mode="before")
    @classmethod
    def _are_known(cls, extras: Any) -> Any:
        names = extras if isinstance(extras, list) else [extras]
        return [match_name(name, ["published", "compute"]) for name in names]

    @field_validator("rows", "columns", mode="before")
    @classmethod
    def _one_axis_needs_no_list(cls, axes: Any) -> Any:
        return [axes] if isinstance(axes, str) else axes


class AdjustSpec(Config):
    where: dict[str, Any] = Field(min_length=1)
    set: dict[str, Any] = Field(min_length=1)


class PublishedSpec(Config):
    source: str
    axes: list[str] | None = None  # the order in which `values` nests them; None is the study's
    values: Any


class StageResources(Config):
    """What each worker of a run gets."""

    workers: int | None = Field(None, ge=1, le=1024)
    cpus: int = Field(1, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)  # None is 1 where there is a GPU
    compile: bool = False

    @model_validator(mode="after")
    def _compiles_alone(self) -> Self:
        if self.compile and (self.workers or 1) > 1:
            raise InputError("compile is for runs with one worker")
        return self


class ResourcesSpec(Config):
    pretrain: StageResources = StageResources()
    finetune: StageResources = StageResources()
    checkpoint_seconds: float = Field(30, ge=0)


class StudySpec(Config):
    name: str
    base: dict[str, Any]
    axes: dict[str, Any] = Field(default_factory=dict)
    adjust: list[AdjustSpec] = Field(default_factory=list, max_length=200)
    seeds: list[Seed] = Field([0], min_length=1)
    search: SearchSpec | None = None
    table: TableSpec = TableSpec()
    published: PublishedSpec | None = None
    theory: TheoryConfig | None = None
    resources: ResourcesSpec = ResourcesSpec()

    @field_validator("theory", mode="before")
    @classmethod
    def _may_be_a_switch(cls, section: Any) -> Any:
        return as_section(section)

    @field_validator("name", mode="before")
    @classmethod
    def _names_a_folder(cls, name: Any) -> Any:
        if type(name) in (int, str):  # a Mac may store an accent apart from its letter
            name = unicodedata.normalize("NFC", str(name))
        if isinstance(name, str) and not (
            re.fullmatch(r"\w([\w .+-]*\w)?", name) and len(name.encode()) <= 200
        ):
            raise InputError(
                "the name becomes a folder: use up to 200 bytes of letters and digits, "
                "with spaces, '.', '+', '-' or '_' between them"
            )
        return name

    @field_validator("axes", "table", "resources", mode="before")
    @classmethod
    def _may_be_left_empty(cls, section: Any) -> Any:
        return {} if section is None else section

    @field_validator("adjust", mode="before")
    @classmethod
    def _may_have_no_entries(cls, entries: Any) -> Any:
        return [] if entries is None else entries

    @field_validator("seeds", mode="before")
    @classmethod
    def _is_a_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, int | str):  # `seeds: 3` could mean one seed or three
            raise InputError(f"expected a list in brackets, such as [0, 1, 2], not {seeds!r}")
        return seeds

    @field_validator("seeds")
    @classmethod
    def _differ(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise InputError("a seed is listed twice")
        return seeds
