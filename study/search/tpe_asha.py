"""The two libraries that steer a search: Optuna's TPE proposes settings, and Ray Tune's ASHA stops trials."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace

import optuna
from optuna.trial import TrialState

from search_spaces.ranges import Draw, Space
from trainables.runtime.seeding import derive_seed

from ..config.search_spec import RANDOM_TRIALS
from ..store.facts import Status
from ..store.records import Result

_TPE_ATTEMPTS = 5
_BEST, _LATEST = 25, 100  # the trials that TPE learns from. Optuna takes 25 at most for good ones


class Tpe:
    """Proposes the points of one search. `in_effect` drops from a draw the settings that have no effect.

    One that is told of no trial draws every point at random.
    """

    def __init__(self, space: Space, seed: int, in_effect: Callable[[Draw], Draw] = dict) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._distributions = {path: each.distribution() for path, each in space.items()}
        self._seed = seed
        self._in_effect = in_effect
        self.history: dict[int, optuna.trial.FrozenTrial] = {}

    def tell(self, number: int, draw: Draw, result: Result, rung_scores: list[float]) -> None:
        """Records how a trial ended. A diverged one gets no scores, which ranks it last."""
        state, draw = TrialState[result.status.in_optuna], self._in_effect(draw)
        self.history[number] = optuna.trial.create_trial(
            state=state,
            value=result.score if state == TrialState.COMPLETE else None,
            params=draw,
            distributions={path: self._distributions[path] for path in draw},
            intermediate_values={} if result.status == Status.DIVERGED else dict(enumerate(rung_scores)),
        )

    def proposals(self, number: int) -> Iterator[Draw]:
        """Yields points for trial `number`. They depend on the history alone, so resuming is exact."""
        for attempt in itertools.count():
            seed = derive_seed(self._seed, number, attempt) % 2**32
            sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
            if attempt < _TPE_ATTEMPTS:  # in a finite space TPE keeps returning to its best point
                sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            if attempt < _TPE_ATTEMPTS:
                study.add_trials(self._remembered())
            yield self._in_effect(study.ask(self._distributions).params)

    def _remembered(self) -> list[optuna.trial.FrozenTrial]:
        """Returns the best and the latest trials, so that a draw takes no longer as a search grows."""
        history = self.history
        best = heapq.nlargest(_BEST, history, key=lambda each: (history[each].value or -math.inf, each))
        return [history[each] for each in sorted({*best, *heapq.nlargest(_LATEST, history)})]


def bar_missed(score: float, rivals: Sequence[float], reduction: int) -> float | None:
    """Returns the score that ASHA asked for, if it stops a trial at a rung where `rivals` have been."""
    from ray.tune.schedulers import ASHAScheduler  # here, so that a search without ASHA loads no Ray

    scheduler = ASHAScheduler("rung", "score", "max", max_t=2, grace_period=1, reduction_factor=reduction)
    # Tune can neither forget a trial nor tell its bar, so each verdict has a bracket that is filled for it.
    [bracket], recorded = scheduler._brackets, dict(enumerate(rivals))
    bracket._rungs = [(1, dict(recorded))]
    verdict = bracket.on_result(SimpleNamespace(trial_id="judged"), 1, score)
    return None if verdict == scheduler.CONTINUE else float(bracket.cutoff(recorded))
