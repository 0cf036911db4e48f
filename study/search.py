"""One search: its trials, kept in the store, and its winner."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from search_spaces.ranges import Space, space_size
from trainables.data.decoded import Decoded
from trainables.loop import Row, selected_row
from trainables.run_config import RunConfig
from trainables.seeding import derive_seed

from . import keys
from .cells import Cell
from .jobs import Job
from .spec import RANDOM_TRIALS, AshaSpec, SearchSpec
from .store import FORMAT, Store

if TYPE_CHECKING:
    from .advisers import Asha, Tpe


def rung_epochs(asha: AshaSpec, config: RunConfig) -> list[int]:
    """The epochs after which ASHA may stop a trial. The first lies past the method's warm-up."""
    method, settings, total = config.method_class, (config.method, config.epochs), config.total_epochs
    start = sum(phase.epochs for phase in method.phases(*settings) if phase.preparatory)
    grace = math.ceil(round(asha.grace * (total - start), 6))
    first = max(grace, method.warmup_epochs(*settings) - start + 1)
    epochs = (start + first * asha.reduction**rung for rung in range(20))
    return [epoch for epoch in epochs if epoch < total]


class Search:
    """Tunes `space` for a cell whose `fixed` settings are decided. It sees noisy validation accuracy alone.

    The store holds each trial's draw and curves. Optuna's history and ASHA's rungs are rebuilt from those.
    """

    def __init__(
        self,
        stage: Literal["pretrain", "finetune"],
        cell: Cell,
        fixed: Mapping[str, Any],
        spec: SearchSpec,
        data: Decoded | None,
        store: Store,
    ) -> None:
        self.stage = stage
        self.cell = cell
        self.fixed = dict(fixed)
        self.spec = spec
        self.space: Space = cell.encoder_space if stage == "pretrain" else cell.space
        self.budget = self.budget_for(self.space, spec)
        # An encoder is trained whole, so that other searches and the final runs can share it.
        self.asha = spec.asha if stage == "finetune" else None
        self._data = data
        self._store = store
        # Searched paths go into the key at one end of their range, so the values typed for them do not count.
        self.typical = self._job({path: each.values[0] for path, each in self.space.items()}, None)
        ranges = {path: [each.kind, each.values] for path, each in self.space.items()}
        self.key = keys.digest(
            "search", self.typical.key, ranges, self.asha and self.asha.model_dump(exclude={"audit"})
        )
        self._folder = store.folder("searches", self.key)
        self._draws: list[dict[str, Any]] = (self._folder.read_json("trials.json") or {"draws": []})["draws"]

    @staticmethod
    def budget_for(space: Space, spec: SearchSpec) -> int:
        """No point is tried twice, so a small finite space takes fewer trials."""
        return int(min(spec.trials, space_size(space)))

    @cached_property
    def trials(self) -> list[Job]:
        return [
            self._job(self.values(number), self.key) for number in range(min(len(self._draws), self.budget))
        ]

    def _job(self, values: Mapping[str, Any], search: str | None) -> Job:
        scorer = {"method": {"name": "probe"}, "ensemble": False} if self.stage == "pretrain" else {}
        return Job.run(
            self.cell.configure({**self.fixed, **values, **scorer}), self._data, self.spec.seed, search
        )

    def values(self, number: int) -> dict[str, Any]:
        return {path: each.value(self._draws[number][path]) for path, each in self.space.items()}

    def winner(self, results: Mapping[str, dict[str, Any]]) -> dict[str, Any] | None:
        """The values of the best trial that ran to its end, once all have ended. The earliest wins a tie."""
        if len(self.trials) < self.budget or not all(job.key in results for job in self.trials):
            return None
        finished = [number for number, job in enumerate(self.trials) if results[job.key]["status"] == "done"]
        if not finished:
            return None
        return self.values(max(finished, key=lambda number: results[self.trials[number].key]["val_acc"]))

    def audits(self, results: Mapping[str, dict[str, Any]]) -> dict[int, Job]:
        """A random share of the stopped trials, by number, as runs that go to the end.

        They are jobs of their own, so an audit changes no draw and no winner, and can be asked for later.
        """
        order = sorted(range(len(self.trials)), key=lambda number: derive_seed("audit", self.key, number))
        stopped = [number for number in order if results[self.trials[number].key]["status"] == "pruned"]
        count = math.ceil(round((self.asha.audit if self.asha else 0) * len(stopped), 6))
        return {
            number: self._job(self.values(number), f"audit {self.key}") for number in sorted(stopped[:count])
        }

    @property
    def next_is_independent(self) -> bool:
        """Whether the next trial's draw and fate are the same however many earlier ones have ended."""
        return self.asha is None and len(self.trials) < RANDOM_TRIALS

    def propose(self, results: Mapping[str, dict[str, Any]]) -> Job:
        """Draws the next trial and records it."""
        for number, job in enumerate(self.trials):
            if job.key in results and not self._tpe.knows(number):
                scores = self._rung_scores(job, job.folder(self._store).curves())
                self._tpe.tell(number, self._draws[number], results[job.key], scores)
        self._draws.append(self._tpe.ask(self._draws))
        self._folder.write_json("trials.json", {"format": FORMAT, "draws": self._draws})
        self.trials.append(self._job(self.values(len(self.trials)), self.key))
        return self.trials[-1]

    def rungs(self, job: Job) -> list[int]:
        return rung_epochs(self.asha, job.config) if self.asha else []

    def rungs_ahead(self, job: Job) -> list[int]:
        """A resumed trial is not judged again at a rung that it has passed."""
        trained = len(job.folder(self._store).curves())
        return [epoch for epoch in self.rungs(job) if epoch >= trained]

    def survives(self, job: Job, epoch: int) -> bool:
        rung = self.rungs(job).index(epoch)
        scores = self._rung_scores(job, job.folder(self._store).curves())
        return self._asha.survives(job.key, rung, scores[rung])

    def _rung_scores(self, job: Job, curves: list[Row]) -> list[float]:
        return [selected_row(curves[:epoch])["val_acc"] for epoch in self.rungs(job) if epoch <= len(curves)]

    @cached_property
    def _tpe(self) -> "Tpe":
        from .advisers import Tpe

        return Tpe(self.space, self.spec.seed)

    @cached_property
    def _asha(self) -> "Asha":
        from .advisers import Asha

        assert self.asha
        asha = Asha(self.asha.reduction)
        for job in self.trials:
            folder = job.folder(self._store)
            curves = folder.curves()
            # A trial that stands at a rung, and has no result, has yet to be judged there.
            for rung, score in enumerate(self._rung_scores(job, curves if folder.result() else curves[:-1])):
                asha.survives(job.key, rung, score)
        return asha
