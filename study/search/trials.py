"""One search: its trials, kept in the store, and its winner."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from search_spaces.paths import SpaceError, Values, within
from search_spaces.ranges import Draw, Space
from trainables.data.examples import Examples
from trainables.run_config import RunConfig
from trainables.runtime.seeding import derive_seed
from trainables.selection import selected_score

from ..config.cells import Cell
from ..config.search_spec import RANDOM_TRIALS, SearchSpec
from ..config.start_points import point_of
from ..jobs.base import Job
from ..jobs.run import RunJob
from ..store import keys, upgrade
from ..store.facts import Origin, Stage, Status
from ..store.folders import Store
from ..store.manifest import PastTrial, best_trial, score_in_words, trial_in_words
from ..store.records import FORMAT, RESULT_FILE, Result
from .rungs import ladder, preparatory_epochs, settled, shapes_of
from .steady import likeliest_best, steady_rule

if TYPE_CHECKING:
    from .tpe_asha import Tpe

_PAGE = 100  # draws in a file, so that a draw takes no longer to save as a search grows


class _Page(BaseModel):
    draws: list[Draw]


@dataclass(eq=False, repr=False)
class Search:
    """Tunes one stage of a cell by noisy validation accuracy alone.

    The store holds each trial's draw (the point that Optuna proposed) and its curves. Optuna's history and
    ASHA's verdicts follow from those. The first trials are given and not drawn: those that it keeps from
    earlier searches, and then its start points.
    """

    stage: Stage
    cell: Cell
    fixed: Values  # the winners of earlier stages
    spec: SearchSpec
    data: Examples | None
    labels: int  # how many score a trial
    store: Store
    kept_by: Callable[["Search"], list[PastTrial]]

    def __post_init__(self) -> None:
        stage, cell, spec = self.stage, self.cell, self.spec
        self.space: Space = cell.space_of(stage)
        self.starts = cell.starts.get(stage, [])
        shapes = shapes_of(cell)
        # An encoder is trained whole, so that other searches and the final runs can share it.
        self.asha = settled(spec, shapes) if stage == Stage.FINETUNE else None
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
        self._ladder = ladder(self.asha, shapes)
        self.plain_key = self._find_key(shapes)  # as if it kept nothing
        self.kept = self.kept_by(self) if spec.keep else []
        # Kept trials steer the sampler and ASHA, so a search that keeps others is another search.
        kept = [(trial.key, trial.again) for trial in self.kept]
        self.key = keys.digest("search", self.plain_key, kept) if kept else self.plain_key
        self._given = [point_of(cell, stage, trial.values) for trial in self.kept]
        self._given += [point for point in self.starts if point not in self._given]
        self._trained_by = [trial.search for trial in self.kept if not trial.again]
        self._folder = self.store.folder("searches", self.key)
        self._draws: list[Draw] = []  # until `read`
        self._page_start = 0  # the first draw of the file that takes the next
        self._in_effect = cell.variation.in_effect
        self._grid = cell.variation.grid(self.space)
        self._taken: set[frozenset[tuple[str, float]]] = set()  # the trials' points
        self._numbers: dict[str, list[int]] = defaultdict(list)  # by key; one run may have been drawn twice
        # The rest is by the trials' numbers.
        self.trials: list[RunJob] = []
        self._results: dict[int, Result] = {}
        self._pending: dict[int, Result | None] = {}  # to hand out, with any stop that no longer holds
        self._scores: dict[int, list[float]] = {}  # at each rung, as far as they have been read
        self._best: int | None = None  # so far
        self.winner: int | None = None  # once all have ended

    def read(self) -> None:
        """Reads the stored draws. Many searches can do this at once, each in a thread."""
        while page := self._folder.load(_page_name(self._page_start), _Page):
            self._draws += page.draws
            if len(page.draws) < _PAGE:
                break
            self._page_start = len(self._draws)
        self._draws = self._draws or [point.draw for point in self._given[: len(self._trained_by)]]

    @cached_property
    def budget(self) -> int:
        """The number of trials that it has in all."""
        wanted = self.spec.trials_of(self.stage) + sum(trial.is_extra for trial in self.kept)
        drawn = [self._in_effect(draw) for draw in self._draws[len(self._given) :]]
        return min(wanted, self.cell.budget(self.stage, wanted) + upgrade.repeated_draws(drawn))

    def _find_key(self, shapes: Sequence[RunConfig]) -> str:
        """Returns a key that two cells share only if they are equal at every point of the space.

        It follows from the settings alone, unless `upgrade` names an old search that takes its place.
        """
        ranges = {path: [each.kind, each.values] for path, each in self.space.items()}
        parts = [
            self.typical.key,
            ranges,
            self.asha and self.asha.model_dump(exclude={"audit", "after_warmup"}),
        ]
        plain = self.asha and self.asha.model_copy(update={"after_warmup": False})
        if plain and any(ladder(plain, [config]) != self._ladder for config in shapes):
            parts.append({"rungs": self._ladder})
        if self.spec.sampler != "tpe" or self.starts:
            parts.append({"sampler": self.spec.sampler, "start": [point.values for point in self.starts]})
        conditional = self._conditional_values
        short, full = keys.digest("search", *parts), keys.digest("search", *parts, conditional)
        own = full if conditional else short
        if not self._conditional:
            return own
        return upgrade.search_key(self.store, short, full, conditional, self._ran_with_our_settings) or own

    def _ran_with_our_settings(self, key: str, draws: list[Draw]) -> bool:
        """Returns whether a stored search is this cell's, where it does not say which settings it had.

        Its trials tell, since a trial's key holds every setting that the trial used.
        """
        jobs = [self.job_at(self._values_of(draw), key) for draw in draws]
        if not all(job.folder(self.store).read_json("config.json") for job in jobs):
            return False
        never_used = self._conditional.intersection(*(job.config.unused_paths() for job in jobs))
        return not (self._conditional_values and never_used)

    def add_trials(self) -> list[RunJob]:
        """Makes a trial of each draw that has none yet, as far as the budget goes, and returns those."""
        first = len(self.trials)
        for number in range(first, min(len(self._draws), self.budget)):
            search = self._trained_by[number] if number < len(self._trained_by) else self.key
            self.trials.append(job := self.job_at(self.values(number), search))
            self._numbers[job.key].append(number)
            # A point outside the space uses up none inside it, though it may agree with one in part.
            if number >= len(self._given) or self._given[number].is_inside:
                self._taken.add(frozenset(self._in_effect(self._draws[number]).items()))
        return self.trials[first:]

    @cached_property
    def task(self) -> str:
        return keys.task_key(self.cell.config, self.data)

    @property
    def origins(self) -> list[Origin]:
        """Where each of the first trials came from. The sampler draws the rest."""
        origins: list[Origin] = ["start" if trial.is_start else "kept" for trial in self.kept]
        origins += ["start"] * (len(self._given) - len(origins))
        return origins[: self.budget]

    def job_at(self, values: Mapping[str, Any], search: str | None) -> RunJob:
        """Returns the trial with these values, as the search with the key `search` trains it."""
        # An encoder is scored by the ridge probe, whatever the cell's method.
        scorer = {"method": {"name": "probe"}, "ensemble": False} if self.stage == Stage.PRETRAIN else {}
        config = self.cell.configure({**self.fixed, **values, **scorer})
        if self.spec.score == "steady":
            config = config.model_copy(update={"select": steady_rule(config.select, config.epochs)})
        return RunJob.of(config, self.data, self.spec.seed, search).in_folds(self.spec.folds or 1)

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

    def take(self, jobs: Iterable[RunJob], results: Mapping[str, Result]) -> list[RunJob]:
        """Takes in these trials' results, where they have one. Returns the stopped trials that now go on."""
        for job in jobs:
            for number in self._numbers[job.key]:
                if result := results.get(job.key):
                    self._end(number, result)
                else:
                    self._pending[number] = None
        reopened = self._reopen() if len(self._results) == self.budget else []
        self.winner = self._choose() if len(self._results) == self.budget else None
        return reopened

    def _end(self, number: int, result: Result) -> None:
        self._results[number] = result
        reached = sum(epoch <= result.epochs_run for epoch in self.rungs(self.trials[number]))
        if len(self._scores.get(number, [])) != reached:  # another process has trained it
            self._scores.pop(number, None)
        rivals = sorted({number, number if self._best is None else self._best})
        if (best := best_trial([self._results[each] for each in rivals])) is not None:
            self._best = rivals[best]

    def hand_out(self) -> list[int]:
        """Returns the trials that need work, each once, and takes back the result of any that was stopped."""
        pending, self._pending = self._pending, {}
        for number, stop in pending.items():
            folder = self.trials[number].folder(self.store)
            if stop and folder.result() == stop:  # else another study has gone on with it
                folder.remove(RESULT_FILE)
        return list(pending)

    def _choose(self) -> int | None:
        if self._best is None or self.spec.score != "steady":
            return self._best
        done = [number for number in range(self.budget) if self._results[number].status == Status.DONE]
        scores = [self._results[number].score or 0.0 for number in done]
        return done[likeliest_best(self.space, [*map(self.values, done)], scores, self.labels)]

    def best_so_far(self) -> str:
        """Returns the best finished trial in words, or nothing if no trial has finished."""
        best = self._best
        return "" if best is None else f"{score_in_words(self._results[best])} in {self.name_of(best)}"

    def audits(self) -> dict[int, RunJob]:
        """Returns a random share of the stopped trials, by number, as runs that go to the end.

        They are jobs of their own, so an audit changes no draw and no winner, and can be asked for later.
        """
        stopped = sorted(self._stopped(), key=lambda number: derive_seed("audit", self.key, number))
        count = math.ceil(round((self.asha.audit if self.asha else 0) * len(stopped), 6))
        return {
            number: self.job_at(self.values(number), f"audit {self.key}")
            for number in sorted(stopped[:count])
        }

    def _stopped(self) -> list[int]:
        return [number for number, result in self._results.items() if result.status == Status.PRUNED]

    @property
    def _learns(self) -> bool:
        """Whether scores steer the draws. For encoders they do not, so cells with other labels share them."""
        return self.spec.sampler == "tpe" and self.stage == Stage.FINETUNE

    def wants_trial(self, at_once: int) -> bool:
        """Returns whether another trial may be drawn now. `at_once` counts unless the study file says."""
        if len(self.trials) >= self.budget:
            return False
        is_blind = not self._learns or len(self.trials) < max(RANDOM_TRIALS, len(self._given))
        if is_blind and not (self.asha or self.spec.concurrency):
            return True  # its draw and its fate are the same however many earlier ones have ended
        if self.stage == Stage.FINETUNE and self.typical.stack_key and not self.spec.concurrency:
            # Heads train a wave of trials as one computation.
            wave = wave_of(self.budget) if self._learns else self.budget
            return len(self._results) >= len(self.trials) // wave * wave
        return len(self.trials) - len(self._results) < (self.spec.concurrency or at_once)

    def propose(self) -> RunJob:
        """Draws the next trial and records it. If another study has drawn that trial, its draw stands."""
        page = [*self._draws[self._page_start :], self._next_draw()]
        record = {"format": FORMAT, "draws": page, "conditional": self._conditional_values}
        stored = self._folder.update_json(
            _page_name(self._page_start),
            lambda old: old if old and len(old["draws"]) >= len(page) else record,
        )
        self._scores[len(self._draws)] = []
        self._draws.append(stored["draws"][len(page) - 1])
        if len(page) >= _PAGE:
            self._page_start = len(self._draws)
        return self.add_trials()[0]

    def _next_draw(self) -> Draw:
        if len(self._draws) < len(self._given):
            return self._given[len(self._draws)].draw
        for number in self._results.keys() - self._tpe.history.keys() if self._learns else []:
            self._tpe.tell(number, self._draws[number], self._results[number], self._scores_of(number))
        draws = self._grid if self.spec.sampler == "grid" else self._tpe.proposals(len(self._draws))
        return next(filter(self._is_new_run, draws))

    def _is_new_run(self, draw: Draw) -> bool:
        """A plug-in may refuse a point inside the space, though `plan` found all its corners valid."""
        try:
            self.cell.configure(self.fixed | self._values_of(draw))
        except SpaceError:
            return False
        return frozenset(draw.items()) not in self._taken

    @cached_property
    def _tpe(self) -> "Tpe":
        from .tpe_asha import Tpe

        seed = self.spec.seed
        if any(trial.is_start for trial in self.kept):  # the earlier search has tried this seed's draws
            shared = self.stage == Stage.PRETRAIN and self.typical.encoder
            seed = derive_seed(seed, shared or self.key)
        return Tpe(self.space, seed, self._in_effect)

    def rungs(self, job: Job) -> list[int]:
        """Returns the epochs after which ASHA judges a trial. All trials share one ladder of them."""
        return [preparatory_epochs(job.config) + epoch for epoch in self._ladder]

    def rungs_ahead(self, job: Job) -> list[int]:
        """Returns the rungs that a trial has yet to pass, so that a resumed one is not judged twice."""
        trained = len(job.folder(self.store).curves())
        return [epoch for epoch in self.rungs(job) if epoch >= trained]

    def rung_scores(self, job: Job) -> list[float]:
        """Returns what ASHA judges at each rung that a trial's stored curves reach."""
        curves = job.folder(self.store).curves() if self._ladder else []
        return [selected_score(curves[:epoch]) for epoch in self.rungs(job) if epoch <= len(curves)]

    def bar_missed(self, job: Job, epoch: int) -> float | None:
        """Returns the score that ASHA asks for, if it stops a trial at the rung at `epoch`."""
        number = self._numbers[job.key][0]
        self._scores[number] = self.rung_scores(job)
        return self._judge(number, self.rungs(job).index(epoch))

    def _judge(self, number: int, rung: int) -> float | None:
        """Only earlier trials set the bar, so a verdict is the same whenever it is asked for again."""
        from .tpe_asha import bar_missed

        assert self.asha
        rivals = self._scores_at(rung, filter(self._counts, range(number)))
        return bar_missed(self._scores_of(number)[rung], rivals, self.asha.reduction)

    def _counts(self, number: int) -> bool:
        """A trial that diverged or failed cannot win, so it must stop no other."""
        return number not in self._results or self._results[number].status.is_scored

    def _scores_at(self, rung: int, numbers: Iterable[int]) -> list[float]:
        return [scores[rung] for scores in map(self._scores_of, numbers) if rung < len(scores)]

    def _scores_of(self, number: int) -> list[float]:
        if number not in self._scores:
            self._scores[number] = self.rung_scores(self.trials[number])
        return self._scores[number]

    def _reopen(self) -> list[RunJob]:
        """Judges each stop again that a trial may have caused which no longer counts, or which is gone."""
        lost = [number for number in self._results if not self._counts(number) and self._scores_of(number)]
        reopened = []
        for number in sorted(self._stopped()) if lost or self._best is None else []:
            # A kept stop is another search's, and was judged again when it was kept.
            if number >= len(self._trained_by) and (scores := self._scores_of(number)):
                rung = len(scores) - 1
                is_in_doubt = self._best is None or any(s > scores[rung] for s in self._scores_at(rung, lost))
                if is_in_doubt and self._judge(number, rung) is None:
                    self._pending[number] = self._results.pop(number)
                    reopened.append(self.trials[number])
        return reopened


def wave_of(budget: int) -> int:
    """Returns how many heads TPE proposes at once. It learns only between waves, so it gets four."""
    return max(RANDOM_TRIALS, math.ceil(budget / 4))


def _page_name(start: int) -> str:
    return f"trials.{start}.json" if start else "trials.json"
