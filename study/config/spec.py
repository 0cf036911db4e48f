"""The sections of a study file that describe the study as a whole. `base` describes one run."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AliasChoices, Field, ValidationError, ValidationInfo, field_validator, model_validator

from search_spaces.axes import Axes, read_ablation
from search_spaces.paths import SpaceError, Tree, Values
from search_spaces.writers import Arm, Where, Writer
from trainables.config import Config, InputError, match_name
from trainables.run_config import RunConfig
from trainables.theory.config import TheoryConfig, as_section

from ..store.facts import MEASURES, Metric, Stage
from .search_spec import Names, SearchSpec, Seed, SensitivitySpec
from .validation_errors import field_paths, first_problem

MAX_CELLS = 1000
MAX_RUNS = 20_000
MAX_LOOKS = 20
MAX_SEEDS = 10_000


class LooksSpec(Config):
    """Adds the seeds 0, 1, 2, ... in stages, and only to the cells of a contrast that has no verdict yet."""

    looks: list[int] = Field(min_length=1, max_length=MAX_LOOKS)
    """How many seeds a cell has at each look, as in `[3, 6, 12]`. The table must name cells to compare."""
    margin: float | None = Field(None, gt=0)
    """A difference too small to matter, in points. Without it no cell is `equivalent` to another."""
    family: bool = False
    """The same as `table.family`."""

    @field_validator("looks", mode="wrap")
    @classmethod
    def _rise(cls, typed: Any, validate: Callable[[Any], list[int]]) -> list[int]:
        if not isinstance(typed, list | tuple):  # `looks: 3` could mean three looks or three seeds
            raise InputError(f"expected the seeds at each look, such as [3, 6, 12], not {typed!r}")
        looks = validate(typed)
        if looks[0] < 2:
            raise InputError("these are counts of seeds, and an interval needs 2 or more, as in [3, 6, 12]")
        if any(earlier >= later for earlier, later in pairwise(looks)):
            raise InputError("each look counts all seeds so far, so the counts must rise, as in [3, 6, 12]")
        if looks[-1] > MAX_SEEDS:
            raise InputError(f"{looks[-1]:,} seeds; the limit is {MAX_SEEDS:,}")
        return looks


class TableSpec(Config):
    rows: Names = None
    """The axes that make the rows; by default the first."""
    columns: Names = None
    """The axes that make the columns, outermost first; by default the rest."""
    baseline: Tree = Field(default_factory=dict)
    """The cells that all others are compared with, named by their labels, as in `{variant: CE}`."""
    compare: list[Any] = Field(default_factory=list, max_length=MAX_CELLS)
    """Rows to compare in every column, as in `[[CL+ELR, ELR]]`. A row is a label, or `{axis: label}`."""
    ours: Any = None
    """Your row, as in `{variant: Mine}`. In each column it is set against all others, which share the 5%."""
    family: bool = False
    """Holds the chance of a false verdict to 5% over all contrasts, and not for each."""
    average: bool = False
    """Adds a last column: each row's mean over the columns, with a paired interval."""
    metric: Metric = "selected"
    """At which epoch, and of which prediction, the table's measure is taken."""
    measure: str = "accuracy"
    """What is shown: `accuracy`, `balanced`, `macro_f1`, `worst_class`, `ece`, or one of `measures`."""
    extras: list[str] = Field(default_factory=list)
    """Columns to add: `last` for the last epoch, `published` for a paper's figures, `compute` for time."""
    maths: dict[str, str] = Field(default_factory=dict)
    """LaTeX maths to print for a label or a word of one, as in `{L_cc: 'L_{cc}'}`. Other text stays text."""

    @field_validator("metric", mode="before")
    @classmethod
    def _is_no_measure(cls, metric: Any) -> Any:
        if str(metric).lower() in ("accuracy", *MEASURES):
            raise InputError(f"the metric names an epoch or a prediction; write `measure: {metric}`")
        return metric

    @field_validator("extras", mode="before")
    @classmethod
    def _are_known(cls, extras: Any) -> Any:
        names = extras if isinstance(extras, list) else [extras]
        return [match_name(name, ["last", "published", "compute"]) for name in names]


class AblateSpec(Config):
    without: Tree = Field(default_factory=dict, max_length=50)
    """Each component with the patch that switches it off. The full method is run, and then without each."""
    adding: Tree = Field(default_factory=dict, max_length=50)
    """The same, but all are off at first, and are then switched on one after another."""
    full: str = Field("full", pattern=r"\S")
    """The label of the arm that has every component."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if bool(self.without) == bool(self.adding):
            raise InputError("give either `without` or `adding`, as in without: {L_cc: {method.w_cc: 0}}")
        return self

    @property
    def arms(self) -> list[Arm]:
        return read_ablation("without" if self.without else "adding", self.without or self.adding, self.full)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The labels to compare: each arm with the first, and with the one before if it adds to that."""
        labels = [arm.label for arm in self.arms]
        steps = list(zip(labels[2:], labels[1:], strict=False)) if self.adding else []
        return [(label, labels[0]) for label in labels[1:]] + steps


class AdjustSpec(Config):
    where: Tree = Field(min_length=1)
    """The cells to change: for each axis named, a label or a list of labels."""
    set: Values = Field(min_length=1)
    """The settings that those cells get."""


class PublishedNoteSpec(Config):
    """A remark on some of the published figures."""

    where: Tree = Field(default_factory=dict)
    """For each axis named, the label or labels that the note applies to; by default every cell."""
    text: str = Field(pattern=r"\S")
    """What a reader must know about these figures. It goes into the caption."""
    comparable: bool = True
    """`false` withholds the difference from these figures, as when they come from other noise."""


class PublishedSpec(Config):
    source: str
    """The paper and table that the figures come from. The caption quotes it."""
    axes: list[str] | None = None
    """The order in which `values` nests the axes; by default the study's."""
    values: Any
    """The figures, as percentages such as `90.6 ± 0.6`, nested by label."""
    # `--set` may add one for each cell.
    notes: list[PublishedNoteSpec] = Field(default_factory=list, max_length=200 + MAX_CELLS)
    """Remarks on the figures, such as how their noise differs from yours."""


class TunedSpec(Config):
    """What an earlier search spent on some cells."""

    where: Tree = Field(default_factory=dict)
    """For each axis named, the label or labels that it applies to; by default every cell."""
    trials: int = Field(ge=1)
    """How many trials chose the settings of each of these cells."""
    tuned_in: str = ""
    """The cell that was searched, if these only took its winner."""


_Entry = TypeVar("_Entry", AdjustSpec, PublishedNoteSpec, TunedSpec)


class StageResources(Config):
    """What each job of one stage gets."""

    workers: int | None = Field(None, ge=1, le=1024)
    """How many processes split each batch, under Ray Train. Unset, a job is one process."""
    cpus: int = Field(1, ge=1)
    """The number of threads for each worker."""
    gpus: float | None = Field(None, ge=0, le=1)
    """Each worker's share of a GPU; 0 takes the CPU. Unset, small jobs share a card and others get one."""
    compile: Literal["auto"] | bool = "auto"
    """On a GPU, `auto` replays steps as CUDA graphs where that gives eager mode's result. `true` also
    compiles the encoder, which needs a C or C++ compiler. `false` does neither."""

    @model_validator(mode="after")
    def _compiles_alone(self) -> Self:
        if self.compile is True and (self.workers or 1) > 1:
            raise InputError("compile is for runs with one worker")
        return self


class ResourcesSpec(Config):
    pretrain: StageResources = StageResources()
    """What the pretraining of each encoder gets."""
    finetune: StageResources = StageResources()
    """What each trial and each final run gets."""
    checkpoint_seconds: float = Field(30, ge=0)
    """The least time between two checkpoints. A checkpoint is only taken at the end of an epoch."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """What the encoder computes in. `auto` is bfloat16 on an Ampere or later GPU, and float32 elsewhere."""
    max_minutes: float | None = Field(None, gt=0)
    """How long a run or an encoder may train, over all restarts, before it fails. Waiting does not count."""
    max_jobs: int | None = Field(None, ge=1)
    """The most jobs that the study runs at once. Without it, as many as fit, unless other work waits."""


class StudySpec(Config):
    name: str
    """The name of the study, and of its folder in the store."""
    base: Tree
    """The settings of one run. Every cell starts from these."""
    axes: Tree = Field(default_factory=dict)
    """What varies. Each combination of the axes' labels is a cell, and the labels head the table."""
    ablate: AblateSpec | None = None
    """Switches components off, and keeps how the full method trains. It makes the first axis, `ablation`."""
    exclude: list[Annotated[Tree, Field(min_length=1)]] = Field(default_factory=list, max_length=MAX_CELLS)
    """Cells to leave out. Each entry names them as `where` does, as in `{variant: CE, noise.rate: 0.9}`."""
    # `best` adds an entry for each cell.
    adjust: list[AdjustSpec] = Field(default_factory=list, max_length=200 + MAX_CELLS)
    """Changes that apply to only some cells. They are made after the axes' own."""
    overrides: Values = Field(default_factory=dict)
    """Values by path, for the cells whose arms drop them as they replace a section. `--set` writes it."""
    dropped: dict[str, list[Any]] = Field(default_factory=dict)
    """The labels that each axis has lost, which other sections may still name. `--set` writes it."""
    seeds: list[Seed] = Field([0], min_length=1)
    """The random seeds of the final runs: a list, all of which each cell gets, or a section with `looks`."""
    # Both fields read the key `seeds`, so that `spec.seeds` is a list in either form.
    seed_plan: LooksSpec | None = Field(None, validation_alias=AliasChoices("seeds"), exclude=True)
    """The section that `seeds` is, if it is no list."""
    search: SearchSpec | None = None
    """Tunes each cell on noisy validation labels, with the same budget for all."""
    sensitivity: SensitivitySpec | None = None
    """Varies one setting at a time around each cell's chosen values. `true` takes all that are searched."""
    tuned: list[TunedSpec] = Field(default_factory=list, max_length=MAX_CELLS)
    """What an earlier search spent on the settings in this file. `best` writes it, for the caption."""
    table: TableSpec = TableSpec()
    """The layout of the table."""
    published: PublishedSpec | None = None
    """A paper's figures, to set beside yours."""
    theory: TheoryConfig | None = None
    """Measures the singular values of each encoder's features. `true` takes the defaults."""
    resources: ResourcesSpec = ResourcesSpec()
    """The hardware that each job gets. Changing it does not make finished runs train again."""

    @field_validator("theory", "sensitivity", mode="before")
    @classmethod
    def _may_be_a_switch(cls, section: Any) -> Any:
        return as_section(section)

    @field_validator("name", mode="before")
    @classmethod
    def _names_a_folder(cls, name: Any) -> Any:
        if type(name) in (int, str):  # macOS may store an accent apart from its letter
            name = unicodedata.normalize("NFC", str(name))
        if isinstance(name, str) and not (
            re.fullmatch(r"\w([\w .+-]*\w)?", name) and len(name.encode()) <= 200
        ):
            raise InputError(
                "the name becomes a folder: use up to 200 bytes of letters and digits, "
                "with spaces, '.', '+', '-' or '_' between them"
            )
        return name

    @field_validator("axes", "exclude", "adjust", "overrides", "tuned", "table", "resources", mode="before")
    @classmethod
    def _may_be_left_empty(cls, section: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        return field.get_default(call_default_factory=True) if section is None else section

    @field_validator("seeds", mode="before")
    @classmethod
    def _are_all_that_looks_may_need(cls, seeds: Any) -> Any:
        try:
            return [*range(LooksSpec.model_validate(seeds).looks[-1])] if isinstance(seeds, dict) else seeds
        except ValidationError:  # `seed_plan` reports it
            return [0]

    @field_validator("seed_plan", mode="before")
    @classmethod
    def _is_a_section(cls, seeds: Any) -> Any:
        return seeds if isinstance(seeds, dict) else None

    @field_validator("seeds")
    @classmethod
    def _differ(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise InputError("a seed is listed twice")
        return seeds


def read_sections(document: Tree) -> tuple[StudySpec, Axes]:
    """Returns a parsed file's sections, and its axes with the entries of `adjust`. Raises SpaceError."""
    try:
        spec = StudySpec.model_validate(document)
    except ValidationError as error:
        known = [path.replace("seed_plan", "seeds") for path in field_paths(StudySpec) if path != "seed_plan"]
        known += [f"base.{key}" for key in RunConfig.model_fields]
        raise first_problem(error, known) from None
    _check_size(spec)
    if spec.search and spec.search.seed in spec.seeds:
        raise SpaceError(("search", "seed"), "the search needs a seed of its own, not one of `seeds`")
    axes = Axes(spec.axes, spec.ablate.arms if spec.ablate else [], spec.dropped, spec.exclude)
    for number, (where, each) in enumerate(with_cells(spec.adjust, axes, "adjust")):
        axes.adjust.append(Writer(f"adjust[{number}]", where, each.set, ("adjust", number, "set")))
    return spec, axes


def with_cells(entries: Sequence[_Entry], axes: Axes, *place: str) -> list[tuple[Where, _Entry]]:
    """Returns each entry of the list at `place`, with the cells that its `where` names."""
    return [(axes.where(each.where, (*place, number, "where")), each) for number, each in enumerate(entries)]


def _check_size(spec: StudySpec) -> None:
    if len(spec.axes) > 20:
        raise SpaceError(("axes",), f"{len(spec.axes)} axes; the limit is 20")
    cells = math.prod(len(arms) for arms in spec.axes.values() if isinstance(arms, list | dict))
    cells *= len(spec.ablate.arms) if spec.ablate else 1
    if cells > MAX_CELLS:
        raise SpaceError(("axes",), f"{cells:,} cells; the limit is {MAX_CELLS:,}")
    trials, paths, seeds = 0, ["default"], len(spec.seeds)
    if spec.search:
        paths = [*spec.search.space] if isinstance(spec.search.space, dict) else paths
        stages = {Stage.of(path) for path in paths} | ({Stage.PRETRAIN} if spec.search.pretrain else set())
        trials = sum(map(spec.search.trials_of, stages))
    if spec.sensitivity:
        seeds *= 1 + (spec.sensitivity.points - 1) * len(spec.sensitivity.settings or paths)
    if (runs := cells * (seeds + trials)) > MAX_RUNS:
        budget = "encoders" if spec.search and trials > 2 * spec.search.trials else "trials"
        place = ("search", budget) if trials > seeds else ("seeds",)
        raise SpaceError(place, f"{runs:,} runs in all; the limit is {MAX_RUNS:,}")
