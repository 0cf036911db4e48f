"""What a study needs, set against what the store already holds. Planning writes nothing to the store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from search_spaces.paths import SpaceError
from trainables.config import InputError
from trainables.data.cache import fetch_decoded, find_decoded
from trainables.data.catalog import DataConfig, DatasetInfo
from trainables.data.decoded import Decoded
from trainables.data.input_noise import find_images
from trainables.data.load import starting_labels
from trainables.data.noise import expected_wrong
from trainables.finetune import ASSUMED_RATE, has_real_noise
from trainables.networks.weights import starting_weights
from trainables.run_config import RunConfig

from . import keys
from .cells import Cell
from .errors import StudyError
from .jobs import Job
from .loading import Study, check_jacobian
from .manifest import CellEntry, Manifest, RunEntry
from .resolve import check_classes
from .search import Search
from .store import SETTLED, Store

Stage = Literal["pretrain", "finetune"]


@dataclass(eq=False)
class CellPlan:
    """A cell's work, as far as it is known: each stage waits for the winner of the one before."""

    cell: Cell
    data: Decoded | None
    stages: list[Stage]
    searches: list[Search] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    finals: list[Job] = field(default_factory=list)
    audits: dict[int, Job] = field(default_factory=dict)  # by trial
    theory: Job | None = None

    @property
    def info(self) -> DatasetInfo:
        return (self.data or self.cell.config.data).info


class Plan:
    def __init__(self, study: Study, store: Store, download: bool = False) -> None:
        self.study = study
        self.store = store
        self.results: dict[str, dict[str, Any]] = {}  # by key, for every job that needs no more work
        self._searches: dict[str, Search] = {}
        find = cache(fetch_decoded if download else find_decoded)
        self.cells = []
        for cell in study.cells:
            spaces: dict[Stage, Any] = {"pretrain": cell.encoder_space, "finetune": cell.space}
            planned = CellPlan(
                cell,
                _locate(cell.config, find, download),
                [stage for stage, space in spaces.items() if space],
            )
            self._check_sizes(planned)
            self._check_labels(planned)
            self.cells.append(planned)
            self.look_up(
                [Job.run(cell.config, planned.data, seed=0).encoder_job()] if cell.config.pretrain else []
            )
            self.extend(planned)

    def extend(self, planned: CellPlan) -> None:
        """Works out the cell's next stages, as far as the results so far allow."""
        spec = self.study.spec
        while not planned.finals:
            if planned.searches:
                winner = planned.searches[-1].winner(self.results)
                if winner is None:
                    return
                planned.chosen |= winner
            if len(planned.searches) < len(planned.stages):
                assert spec.search
                stage = planned.stages[len(planned.searches)]
                search = Search(stage, planned.cell, planned.chosen, spec.search, planned.data, self.store)
                if search.key not in self._searches:
                    self._searches[search.key] = search
                    self.look_up(search.trials)
                planned.searches.append(self._searches[search.key])
            else:
                config = planned.cell.configure(planned.chosen)
                planned.finals = [Job.run(config, planned.data, seed) for seed in spec.seeds]
                planned.audits = planned.searches[-1].audits(self.results) if planned.searches else {}
                if spec.theory:
                    planned.theory = planned.finals[0].theory_job(planned.data, spec.theory)
                self.look_up([*planned.finals, *planned.audits.values(), *filter(None, [planned.theory])])

    def look_up(self, jobs: list[Job]) -> None:
        for job in [*jobs, *(job.encoder_job() for job in jobs if job.encoder)]:
            if job.key not in self.results:
                result = job.folder(self.store).result()
                if result and result["status"] in SETTLED:
                    self.results[job.key] = result

    def entries(self, planned: CellPlan) -> Iterator[tuple[RunEntry, Job | None]]:
        """Every run that the cell will have, with its job if that is known yet."""
        spec = self.study.spec
        for position, stage in enumerate(planned.stages):
            assert spec.search
            search = planned.searches[position] if position < len(planned.searches) else None
            space = planned.cell.encoder_space if stage == "pretrain" else planned.cell.space
            for number in range(Search.budget_for(space, spec.search)):
                entry = RunEntry(role="search", stage=stage, seed=spec.search.seed, trial=number)
                if search and number < len(search.trials):
                    entry.rungs = search.rungs(search.trials[number])
                    yield _filled(entry, search.trials[number], search.fixed | search.values(number))
                else:
                    yield entry, None
        for number, job in planned.audits.items():
            search, entry = planned.searches[-1], RunEntry(role="audit", seed=job.seed, trial=number)
            yield _filled(entry, job, search.fixed | search.values(number))
        for position, seed in enumerate(spec.seeds):
            entry = RunEntry(role="final", seed=seed)
            yield (
                _filled(entry, planned.finals[position], planned.chosen) if planned.finals else (entry, None)
            )

    def manifest(self) -> Manifest:
        return Manifest(
            name=self.study.name,
            axes={name: [arm.label for arm in arms] for name, arms in self.study.axes.items()},
            layout=self.study.layout,
            published_source=self.study.spec.published.source if self.study.spec.published else "",
            cells=[self._cell_entry(planned) for planned in self.cells],
        )

    def _cell_entry(self, planned: CellPlan) -> CellEntry:
        cell, noise = planned.cell, planned.cell.config.noise
        config = planned.finals[0].config if planned.finals else cell.config
        rate = noise.rate if noise.changes_labels else 0
        if noise.kind == "matrix":
            rate = round(
                expected_wrong(noise.model_copy(update={"outliers": None}), planned.info, 1),
                6,
            )
        told = None
        if config.method_class.needs_noise_rate(config.method):
            is_known = planned.data is None or planned.data.has_truth
            told = (
                "is told the true noise rate"
                if is_known
                else f"assumes that {ASSUMED_RATE:.0%} of labels are wrong"
            )
        return CellEntry(
            labels=cell.labels,
            title=cell.title,
            dataset=cell.config.data.dataset,
            noise=_noise_in_words(config),
            noise_rate=rate,
            ensemble=cell.config.ensemble,
            footnotes=[note for note in (told, config.method_class.footnote(config.method)) if note],
            published=self.study.published.get(tuple(cell.labels.values())),
            validation=split_sizes(planned)[1],
            classes=planned.info.classes,
            class_names=list(planned.info.names or map(str, range(planned.info.classes))),
            shape=list(planned.info.shape),
            tested_on=_tested_on(planned.data),
            has_truth=planned.data is None or planned.data.has_truth,
            notes=list(planned.data.notes if planned.data else ()),
            task=keys.task_key(config, planned.data),
            theory=planned.theory and planned.theory.key,
            space={
                path: (each.kind, list(each.values))
                for path, each in (cell.encoder_space | cell.space).items()
            },
            runs=[entry for entry, _ in self.entries(planned)],
        )

    def _check_labels(self, planned: CellPlan) -> None:
        """What can only be known once the data has been read."""
        config, data = planned.cell.config, planned.data
        if data is None:
            return
        try:
            check_classes(config, data.info)
            check_jacobian(self.study.spec, data.info.classes)
            if config.noise.kind == "file":
                starting_labels(data, data.parts()["train"], config.noise)
        except (SpaceError, InputError) as error:
            place = ".".join(map(str, getattr(error, "place", ["noise"])))
            raise StudyError(f"{place} (in the cell {planned.cell.title}): {error}") from None
        if self.study.spec.theory and not data.has_truth:
            raise StudyError(
                "theory: it needs true labels; set data.true_label_column or data.labels_are_true"
            )

    def _check_sizes(self, planned: CellPlan) -> None:
        trained, held_out = split_sizes(planned)
        config, resources = planned.cell.config, self.study.spec.resources
        where = f"data (in the cell {planned.cell.title})" if self.study.axes else "base.data"
        if planned.stages and not held_out:
            raise StudyError(f"{where}: a search chooses by validation accuracy, but no image is held out")
        batches = [(config.batch_size, resources.finetune.workers or 1)]
        if config.pretrain:
            batches.append((config.pretrain.batch_size, resources.pretrain.workers or 1))
        for batch_size, workers in batches:
            if min(trained, batch_size) < 2 * workers:
                raise StudyError(
                    f"{where}: {trained} training image(s) in batches of {batch_size} are too few; "
                    f"each of {workers} worker(s) needs 2 in a batch"
                )


def split_sizes(planned: CellPlan) -> tuple[int, int]:
    """The numbers of training and of validation images."""
    config, data = planned.cell.config, planned.data
    trained, held_out, _ = (
        data.split_sizes(config.data) if data else config.data.split_sizes(planned.info.images)
    )
    if data and config.data.validation:
        held_out += data.given_validation
    return trained + config.noise.added_images, held_out


def _tested_on(data: Decoded | None) -> str:
    if data is None or data.test_is_true:
        return "true"
    return "given" if data.has_test else "held out"


def _noise_in_words(config: RunConfig) -> str:
    added = config.noise.describe()
    if config.noise.kind == "file" or not has_real_noise(config):
        return added
    own = (
        f"real, from the column {config.data.label_column}"
        if config.data.dataset == "csv"
        else "the data's own"
    )
    return own if added == "none" else f"{own}, plus {added}"


def _filled(entry: RunEntry, job: Job, values: dict[str, Any]) -> tuple[RunEntry, Job]:
    entry.key, entry.encoder, entry.epochs, entry.values = job.key, job.encoder, job.epochs, values
    return entry, job


def _locate(
    config: RunConfig, find: Callable[[DataConfig], Decoded | None], download: bool
) -> Decoded | None:
    try:
        data = find_images(config.data, config.noise, find)
        if download:
            starting_weights(config.network, (data or config.data).info.shape)
        return data
    except InputError as error:
        raise StudyError(str(error)) from None
