"""Optuna's TPE and Ray Tune's ASHA, for one search each."""

import itertools
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.trial import TrialState
from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from search_spaces.ranges import Space
from trainables.seeding import derive_seed

from .spec import RANDOM_TRIALS

_TPE_ATTEMPTS = 5

Draw = dict[str, Any]


class Tpe:
    def __init__(self, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._distributions = {path: each.distribution() for path, each in space.items()}
        self._seed = seed
        self.history: dict[int, optuna.trial.FrozenTrial] = {}

    def knows(self, number: int) -> bool:
        return number in self.history

    def tell(self, number: int, draw: Draw, result: dict[str, Any], rung_scores: list[float]) -> None:
        # TPE ignores failed trials. A diverged one counts as pruned before any rung, which ranks it last.
        state = {"done": TrialState.COMPLETE, "failed": TrialState.FAIL}.get(
            result["status"], TrialState.PRUNED
        )
        self.history[number] = optuna.trial.create_trial(
            state=state,
            value=result["val_acc"] if state == TrialState.COMPLETE else None,
            params=draw,
            distributions=self._distributions,
            intermediate_values={} if result["status"] == "diverged" else dict(enumerate(rung_scores)),
        )

    def ask(self, taken: list[Draw]) -> Draw:
        """A point not in `taken`. It depends on the history and `taken` alone, so resuming is exact."""
        for attempt in itertools.count():
            seed = derive_seed(self._seed, len(taken), attempt) % 2**32
            sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
            if attempt < _TPE_ATTEMPTS:  # in a finite space TPE keeps returning to its best point
                sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            if attempt < _TPE_ATTEMPTS:
                study.add_trials(self.history[number] for number in sorted(self.history))
            draw = study.ask(self._distributions).params
            if draw not in taken:
                break
        return draw


@dataclass(frozen=True)
class _Trial:
    trial_id: str


class Asha:
    """Time is counted in rungs, so trials of different lengths meet at the same share of their epochs."""

    def __init__(self, reduction: int) -> None:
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
        return bool(verdict == TrialScheduler.CONTINUE)
