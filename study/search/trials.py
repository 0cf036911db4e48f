"""One search: its trials, kept in the store, and its winner."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from search_spaces.paths import Values, within
from search_spaces.ranges import Draw, Space
from trainables.data.examples import Examples
from trainables.run_config import RunConfig
from trainables.runtime.seeding import derive_seed
from trainables.selection import Row, selected_score

from ..config.cells import Cell
from ..config.search_spec import RANDOM_TRIALS, SearchSpec
from ..config.start_points import point_of
from ..jobs.base import Job
from ..jobs.run import RunJob
from ..store import keys, upgrade
from ..store.facts import Origin, Stage, Status
from ..store.folders import Store
from ..store.manifest import PastTrial, best_trial, score_in_words, trial_in_words
from ..store.records import FORMAT, Result
from .rungs import ladder, preparatory_epochs, settled

if TYPE_CHECKING:
    from .tpe_asha import Asha, Tpe


class Search:
    """Tunes one stage of a cell by noisy validation accuracy alone. `fixed` holds earlier stages' winners.

    The store holds each trial's draw (the point that Optuna proposed) and its curves. Optuna's history and
    ASHA's scores are rebuilt from those. The first trials are given and not drawn: those that it keeps from
    earlier searches, and then its start points.
    """

    def __init__(
        self,
        stage: Stage,
        cell: Cell,
        fixed: Mapping[str, Any],
        spec: SearchSpec,
        data: Examples | None,
        store: Store,
        kept_by: Callable[["Search"], list[PastTrial]],
    ) -> None:
        self.stage = stage
        self.cell = cell
        self.fixed = dict(fixed)
        self.spec = spec
        self.space: Space = cell.space_of(stage)
        self.starts = cell.starts.get(stage, [])
        shapes = cell.variation.points("method")
        # An encoder is trained whole, so that other searches and the final runs can share it.
        self.asha = settled(spec.asha, shapes) if spec.asha and stage == Stage.FINETUNE else None
        self.data = data
        self._store = store
        # Searched paths go into the key at one end of their range, so the values typed for them do not count.
        self.typical = self.job_at({path: each.values[0] for path, each in self.space.items()}, None)
        # Fixed settings that only some points use, as only `sgd` uses momentum, and their values.
        self._conditional = {
            path
            for path in cell.variation.conditional & self.typical.config.unused_paths()
            if path not in self.space and Stage.of(path) == stage
        }
        settings = keys.identity(self.typical.config, self._conditional)
        self._conditional_values = {
            path: value
            for path, value in settings.items()
            if any(within(path, each) for each in self._conditional)
        }
        self._ladder = ladder(self.asha, shapes) if self.asha else []
        self.plain_key = self._find_key(shapes)  # as if it kept nothing
        self.kept = kept_by(self) if spec.keep else []
        # Kept trials steer the sampler and ASHA, so a search that keeps others is another search.
        kept = [(trial.key, trial.again) for trial in self.kept]
        self.key = keys.digest("search", self.plain_key, kept) if kept else self.plain_key
        self._given = [point_of(cell, stage, trial.values) for trial in self.kept]
        self._given += [point for point in self.starts if point not in self._given]
        self._trained_by = [trial.search for trial in self.kept if not trial.again]
        self._folder = store.folder("searches", self.key)
        self._draws: list[Draw] = []  # until `read`

    def read(self) -> None:
        """Reads the stored draws. Many searches can do this at once, each in a thread."""
        at_first = {"draws": [point.draw for point in self._given[: len(self._trained_by)]]}
        self._draws = (self._folder.read_json("trials.json") or at_first)["draws"]

    @cached_property
    def budget(self) -> int:
        """The number of trials that it has in all."""
        wanted = self.spec.trials + sum(trial.is_extra for trial in self.kept)
        drawn = [self._in_effect(draw) for draw in self._draws[len(self._given) :]]
        return min(wanted, self.cell.budget(self.stage, wanted) + upgrade.repeated_draws(drawn))

    def _find_key(self, shapes: Sequence[RunConfig]) -> str:
        """Returns a key that two cells share only if they are equal at every point of the space.

        It follows from the settings alone, unless `upgrade` names an old search that takes its place.
        """
        ranges = {path: [each.kind, each.values] for path, each in self.space.items()}
        parts = [self.typical.key, ranges, self.asha and self.asha.model_dump(exclude={"audit"})]
        if self.asha and any(ladder(self.asha, [config]) != self._ladder for config in shapes):
            parts.append({"rungs": self._ladder})
        if self.spec.sampler != "tpe" or self.starts:
            parts.append({"sampler": self.spec.sampler, "start": [point.values for point in self.starts]})
        conditional = self._conditional_values
        short, full = keys.digest("search", *parts), keys.digest("search", *parts, conditional)
        own = full if conditional else short
        if not self._conditional:
            return own
        return upgrade.search_key(self._store, short, full, conditional, self._ran_with_our_settings) or own

    def _ran_with_our_settings(self, key: str, draws: list[Draw]) -> bool:
        """Returns whether a stored search is this cell's, where it does not say which settings it had.

        Its trials tell, since a trial's key holds every setting that the trial used.
        """
        jobs = [self.job_at(self._values_of(draw), key) for draw in draws]
        if not all(job.folder(self._store).read_json("config.json") for job in jobs):
            return False
        never_used = self._conditional.intersection(*(job.config.unused_paths() for job in jobs))
        return not (self._conditional_values and never_used)

    @cached_property
    def trials(self) -> list[RunJob]:
        return [self._trial(number) for number in range(min(len(self._draws), self.budget))]

    def _trial(self, number: int) -> RunJob:
        search = self._trained_by[number] if number < len(self._trained_by) else self.key
        return self.job_at(self.values(number), search)

    @cached_property
    def task(self) -> str:
        return keys.task_key(self.cell.config, self.data)

    @property
    def origins(self) -> list[Origin]:
        """Where each of the first trials came from. The sampler draws the rest."""
        origins: list[Origin] = [
            "kept" if number < len(self.kept) else "start" for number in range(len(self._given))
        ]
        return origins[: self.budget]

    def job_at(self, values: Mapping[str, Any], search: str | None) -> RunJob:
        """Returns the trial with these values, as the search with the key `search` trains it."""
        # An encoder is scored by the ridge probe, whatever the cell's method.
        scorer = {"method": {"name": "probe"}, "ensemble": False} if self.stage == Stage.PRETRAIN else {}
        return RunJob.of(
            self.cell.configure({**self.fixed, **values, **scorer}), self.data, self.spec.seed, search
        )

    def values(self, number: int) -> Values:
        """Returns a trial's settings by path. A setting that has no effect on that trial is absent."""
        if number < len(self._given):
            return dict(self._given[number].values)
        return self._values_of(self._in_effect(self._draws[number]))

    def name_of(self, number: int) -> str:
        """Returns what the lines of progress call a trial."""
        return trial_in_words(self.stage, number, self.values(number))

    def _values_of(self, draw: Mapping[str, Any]) -> Values:
        return {path: each.value(draw[path]) for path, each in self.space.items() if path in draw}

    def _in_effect(self, draw: Draw) -> Draw:
        return self.cell.variation.in_effect(draw)

    def winner(self, results: Mapping[str, Result]) -> Values | None:
        """Returns the values of the best finished trial, once all have ended. The earliest wins a tie."""
        if len(self.trials) < self.budget or not all(job.key in results for job in self.trials):
            return None
        best = best_trial([results[job.key] for job in self.trials])
        return None if best is None else self.values(best)

    def best_so_far(self, results: Mapping[str, Result]) -> str:
        """Returns the best finished trial in words, or nothing if no trial has finished."""
        ended = [results.get(job.key) for job in self.trials]
        best = best_trial(ended)
        return "" if best is None else f"{score_in_words(ended[best])} in {self.name_of(best)}"

    def audits(self, results: Mapping[str, Result]) -> dict[int, RunJob]:
        """Returns a random share of the stopped trials, by number, as runs that go to the end.

        They are jobs of their own, so an audit changes no draw and no winner, and can be asked for later.
        """
        order = sorted(range(len(self.trials)), key=lambda number: derive_seed("audit", self.key, number))
        stopped = [number for number in order if results[self.trials[number].key].status == Status.PRUNED]
        count = math.ceil(round((self.asha.audit if self.asha else 0) * len(stopped), 6))
        return {
            number: self.job_at(self.values(number), f"audit {self.key}")
            for number in sorted(stopped[:count])
        }

    def wants_trial(self, results: Mapping[str, Result], at_once: int) -> bool:
        """Returns whether another trial may be drawn now. `at_once` counts unless the study file says."""
        if len(self.trials) >= self.budget:
            return False
        is_blind = self.spec.sampler != "tpe" or len(self.trials) < max(RANDOM_TRIALS, len(self._given))
        if is_blind and not (self.asha or self.spec.concurrency):
            return True  # its draw and its fate are the same however many earlier ones have ended
        return sum(job.key not in results for job in self.trials) < (self.spec.concurrency or at_once)

    def propose(self, results: Mapping[str, Result]) -> RunJob:
        """Draws the next trial and records it."""
        trials = self.trials  # read first, as it is built from the draws
        self._draws.append(self._next_draw(results))
        record = {"format": FORMAT, "draws": self._draws, "conditional": self._conditional_values}
        self._folder.write_json("trials.json", record)
        trials.append(self._trial(len(trials)))
        return trials[-1]

    def _next_draw(self, results: Mapping[str, Result]) -> Draw:
        if len(self._draws) < len(self._given):
            return self._given[len(self._draws)].draw
        # A point outside the space uses up none inside it, though it may agree with one in part.
        taken = [point.draw if point.is_inside else {} for point in self._given]
        taken += self._draws[len(taken) :]
        if self.spec.sampler == "grid":
            tried = {frozenset(draw.items()) for draw in taken}
            return next(
                each for each in self.cell.variation.grid(self.space) if frozenset(each.items()) not in tried
            )
        for number, job in enumerate(self.trials if self.spec.sampler == "tpe" else []):
            if job.key in results and not self._tpe.knows(number):
                scores = self.rung_scores(job, job.folder(self._store).curves())
                self._tpe.tell(number, self._draws[number], results[job.key], scores)
        return self._tpe.ask(taken)

    def rungs(self, job: Job) -> list[int]:
        """Returns the epochs after which ASHA judges a trial. All trials share one ladder of them."""
        return [preparatory_epochs(job.config) + epoch for epoch in self._ladder]

    def rungs_ahead(self, job: Job) -> list[int]:
        """Returns the rungs that a trial has yet to pass, so that a resumed one is not judged twice."""
        trained = len(job.folder(self._store).curves())
        return [epoch for epoch in self.rungs(job) if epoch >= trained]

    def survives(self, job: Job, epoch: int) -> bool:
        """Returns whether ASHA lets a trial go on from the rung at `epoch`."""
        rung = self.rungs(job).index(epoch)
        scores = self.rung_scores(job, job.folder(self._store).curves())
        return self._asha.survives(job.key, rung, scores[rung])

    def rung_scores(self, job: Job, curves: list[Row]) -> list[float]:
        """Returns what ASHA judges at each rung that these curves reach."""
        return [selected_score(curves[:epoch]) for epoch in self.rungs(job) if epoch <= len(curves)]

    @cached_property
    def _tpe(self) -> "Tpe":
        from .tpe_asha import Tpe

        return Tpe(self.space, self.spec.seed, self._in_effect)

    @cached_property
    def _asha(self) -> "Asha":
        from .tpe_asha import Asha

        assert self.asha
        asha = Asha(self.asha.reduction)
        for job in self.trials:
            folder = job.folder(self._store)
            curves = folder.curves()
            # A trial that stands at a rung, and has no result, has yet to be judged there.
            for rung, score in enumerate(self.rung_scores(job, curves if folder.result() else curves[:-1])):
                asha.survives(job.key, rung, score)
        return asha
