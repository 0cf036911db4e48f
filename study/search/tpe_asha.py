"""The two libraries that steer a search: Optuna's TPE proposes settings, and Ray Tune's ASHA stops trials."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import optuna
from optuna.trial import TrialState

from search_spaces.ranges import Draw, Space
from trainables.runtime.seeding import derive_seed

from ..config.search_spec import RANDOM_TRIALS
from ..store.facts import Status
from ..store.records import Result

_TPE_ATTEMPTS = 5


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

    def knows(self, number: int) -> bool:
        return number in self.history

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

    def ask(self, taken: list[Draw]) -> Draw:
        """Returns a point not in `taken`. It depends on those and the history alone, so resuming is exact."""
        taken = [self._in_effect(draw) for draw in taken]
        for attempt in itertools.count():
            seed = derive_seed(self._seed, len(taken), attempt) % 2**32
            sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
            if attempt < _TPE_ATTEMPTS:  # in a finite space TPE keeps returning to its best point
                sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            if attempt < _TPE_ATTEMPTS:
                study.add_trials(self.history[number] for number in sorted(self.history))
            draw = self._in_effect(study.ask(self._distributions).params)
            if draw not in taken:
                break
        return draw


@dataclass(frozen=True)
class _Trial:
    trial_id: str


class Asha:
    """Judges the trials of one search. It counts time in rungs: the epochs at which trials are compared."""

    def __init__(self, reduction: int) -> None:
        from ray.tune.schedulers import ASHAScheduler  # here, so that a search without ASHA loads no Ray

        self._reduction = reduction
        self._scheduler = ASHAScheduler(
            time_attr="time",
            metric="score",
            mode="max",
            grace_period=1,
            reduction_factor=reduction,
            max_t=float(reduction**21),
        )

    def survives(self, key: str, rung: int, score: float) -> bool:
        trial = _Trial(key)
        self._scheduler.on_trial_add(None, trial)
        verdict = self._scheduler.on_trial_result(
            None, trial, {"time": self._reduction**rung, "score": score}
        )
        return bool(verdict == self._scheduler.CONTINUE)
