"""Replays searches over recorded curves, through a study's own scores, sampler, scheduler and winner.

`python -m manual.searches [FOLDER]` replays them. With a FOLDER that has CIFAR-10_human.pt, it first records
the curves again. A search sees one seed's validation scores, and its winner is tested on the other seed.
"""

import itertools
import math
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.statistics import paired
from search_spaces.ranges import Range
from study import load_study
from study.config.search_spec import SearchSpec
from study.search.rungs import ladder, settled
from study.search.steady import likeliest_best, steady_rule
from study.search.tpe_asha import Tpe, bar_missed
from study.search.trials import wave_of
from study.store.facts import Status
from study.store.records import Result
from trainables.run_config import RunConfig
from trainables.selection import EpochChooser, Row, SelectConfig, selected_row, selected_score

from .kept import RESULTS
from .markdown import interval, table
from .search_tasks import EPOCHS, FOLDS, LIMITS, MEASURES, SEEDS, TASKS, record

CURVES_FILE, REPLAYS_FILE = RESULTS / "searches/curves.npz", RESULTS / "searches/replays.csv"
REPLAYS, RIVALS = 10, 200  # for each task and seed: searches, and random ones that each is set against
PLAIN = SelectConfig(by="accuracy", within=0)
DEFAULT, ALONE, UNSTOPPED = "The default", "Random with ASHA", "Random"
SEARCHES = {
    DEFAULT: SearchSpec(),
    "Without folds": SearchSpec(folds=1),
    "`score: best`, without folds": SearchSpec(score="best", folds=1),
    "TPE without ASHA": SearchSpec(asha=None),
    ALONE: SearchSpec(sampler="random"),
    UNSTOPPED: SearchSpec(sampler="random", asha=None),
}


class Scored(NamedTuple):
    """A run at each of a task's points, under one rule."""

    so_far: np.ndarray  # the score by point and epoch; -inf once the run has diverged
    tested: np.ndarray  # the test accuracy at the chosen epoch
    labels: int


@cache
def scored(task: str, run: int, select: SelectConfig) -> Scored:
    """`task` is a group and a number, as in "fresh 3". The runs are the seeds, and then their folds."""
    curves, (group, number) = np.load(CURVES_FILE)[f"{task} curves"][run], task.split()
    labels = LIMITS[TASKS[group][int(number)].model] // (1 if run >= SEEDS else 10)
    chooser, so_far, tested = EpochChooser(select, labels), np.full(curves.shape[:2], -np.inf), []
    for point, epochs in enumerate(curves):
        rows: list[Row] = []
        for measures in epochs[np.isfinite(epochs[:, 0])].tolist():
            rows.append(dict(zip(MEASURES, measures, strict=True)))
            chooser.score_latest(rows)
            so_far[point, len(rows) - 1] = selected_score(rows)
        # A run that diverged scores as a guess does.
        tested.append(selected_row(rows)["test_acc"] if len(rows) == EPOCHS else 10)
    return Scored(so_far, np.array(tested), labels)


def search(spec: SearchSpec, places: np.ndarray, run: Scored, wave: int, seed: int) -> tuple[int, int]:
    """Returns the winning point, and the epochs of all trials. A proposal takes the nearest unused point."""
    space = {f"setting {number}": Range("uniform", (0.0, 1.0)) for number in range(places.shape[1])}
    values = [dict(zip(space, place, strict=True)) for place in places.tolist()]
    asha = settled(spec, shapes := [_config()])
    rungs: dict[int, list[float]] = {epoch: [] for epoch in (ladder(asha, shapes) if asha else [])}
    sampler, trained = Tpe(space, seed), dict[int, int]()
    for number in range(spec.trials):
        distances = ((places - list(next(sampler.proposals(number)).values())) ** 2).sum(1)
        point = next(each for each in distances.argsort().tolist() if each not in trained)
        trained[point] = EPOCHS
        for epoch, rivals in rungs.items():
            rivals.append(run.so_far[point, epoch - 1])
            if asha and bar_missed(rivals[-1], rivals[:-1], asha.reduction) is not None:
                trained[point] = epoch
                break
        if spec.sampler == "tpe" and len(trained) % wave == 0:
            for told, (point, epochs) in list(enumerate(trained.items()))[-wave:]:
                status = Status.DONE if epochs == EPOCHS else Status.PRUNED
                scores = run.so_far[point, :epochs]
                seen = [scores[epoch - 1] for epoch in rungs if epoch <= epochs]
                sampler.tell(told, values[point], Result(status=status, val_acc=scores[-1]), seen)
    done = [
        point for point, epochs in trained.items() if epochs == EPOCHS and run.so_far[point, -1] > -np.inf
    ]
    ends = run.so_far[done, -1]
    best = int(ends.argmax())
    if spec.score == "steady":
        best = likeliest_best(space, [values[each] for each in done], ends.tolist(), run.labels)
    return done[best], sum(trained.values())


@cache
def _config() -> RunConfig:
    return load_study({"name": "any", "base": {"data": "digits", "epochs": EPOCHS}}).cells[0].config


def random_search(task: str, seed: int, select: SelectConfig, epochs: int) -> float:
    """Returns the mean test accuracy that `score: best` gets from so many epochs of random trials."""
    scores, tested = scored(task, seed, select).so_far[:, -1], scored(task, 1 - seed, select).tested
    orders = np.random.default_rng(0).permuted(np.tile(range(len(scores)), (RIVALS, 1)), axis=1)
    tried = orders[:, : math.ceil(epochs / EPOCHS)]
    return float(tested[tried[range(RIVALS), scores[tried].argmax(1)]].mean())


def replayed(group: str, number: int, replays: int = REPLAYS) -> Iterator[Row]:
    task, name, usual = TASKS[group][number], f"{group} {number}", SelectConfig()
    places, is_head = np.load(CURVES_FILE)[f"{name} places"], task.model == "head"
    for (title, spec), seed, replay in itertools.product(SEARCHES.items(), range(SEEDS), range(replays)):
        folds = spec.folds or (FOLDS if is_head else 1)
        rule = steady_rule(usual, EPOCHS) if spec.score == "steady" else usual
        run, wave = scored(name, seed + SEEDS * (folds > 1), rule), wave_of(spec.trials) if is_head else 1
        winner, epochs = search(spec, places, run, wave, replay + REPLAYS * (seed + SEEDS * number))
        yield {"group": group, "task": number, "search": title, "seed": seed, "replay": replay} | {
            "epochs": folds * epochs,
            "test_acc": scored(name, 1 - seed, usual).tested[winner],
            "rival": random_search(name, seed, usual, folds * epochs),
            "plain_rival": random_search(name, seed, PLAIN, folds * epochs),
        }


def by_task(search: str, group: str = "fresh") -> pd.DataFrame:
    """Returns a search's means for each task, with what kind of task that is."""
    replays = pd.read_csv(REPLAYS_FILE)
    own = replays[(replays["search"] == search) & (replays["group"] == group)]
    tasks = pd.DataFrame(TASKS[group])
    tasks["noise"] = tasks["noise"].str.split().str[0]
    return own.groupby("task").mean(numeric_only=True).join(tasks)


def _gain(scores: pd.Series, rivals: pd.Series, digits: int = 1) -> str:
    """Returns the mean gain with its interval, paired by task."""
    return interval(paired(dict(scores), dict(rivals)), digits)


def _gains(tasks: pd.DataFrame) -> list[str]:
    gains = [_gain(tasks["test_acc"], tasks[each]) for each in ("plain_rival", "rival")]
    return [str(len(tasks)), f"{tasks['epochs'].mean():.0f}", *gains]


_GAINS = ["Tasks", "Epochs", "Gain over plain random search", "Gain over random search"]


def kinds_overview() -> str:
    tasks = by_task(DEFAULT)
    groups = [("**All fresh tasks**", tasks)]
    for column in ("model", "data", "noise"):
        groups += [(f"{column}: {kind}", own) for kind, own in tasks.groupby(column)]
    groups.append(("The tuning tasks", by_task(DEFAULT, "tuning")))
    return table(["The default search on", *_GAINS], [[name, *_gains(own)] for name, own in groups])


def searches_overview() -> str:
    return table(["Search", *_GAINS], [[name, *_gains(by_task(name))] for name in SEARCHES])


def ceiling_overview() -> str:
    """Returns the gain of a search that tries every point, and sees one seed's test accuracy."""
    rivals, oracle = by_task(DEFAULT)["plain_rival"], {}
    for number in rivals.index:
        first, second = (scored(f"fresh {number}", seed, SelectConfig()).tested for seed in range(SEEDS))
        oracle[number] = (first[second.argmax()] + second[first.argmax()]) / 2
    gain = _gain(pd.Series(oracle), rivals)
    return f"An oracle that tries every point, and picks by one seed's *test* accuracy, gains {gain}.\n"


def asha_overview() -> str:
    stopped, whole = by_task(ALONE), by_task(UNSTOPPED)
    saved = (1 - stopped["epochs"] / whole["epochs"]).mean()
    gain = _gain(stopped["test_acc"], whole["test_acc"], digits=2)
    return f"On the same random trials, ASHA saves {saved:.0%} of the epochs, and its gain is {gain}.\n"


def epoch_overview() -> str:
    """Returns each rule's mean gain over the best plain accuracy, at all points of the fresh tasks."""
    rules = {"Soft accuracy": SelectConfig(within=0), "The default": SelectConfig()}
    rules["The last epoch"] = SelectConfig(smooth=EPOCHS)
    means = pd.DataFrame(index=range(len(TASKS["fresh"])))
    for number in means.index:
        name = f"fresh {number}"
        for key, rule in (rules | {"plain": PLAIN}).items():
            means.loc[number, key] = np.mean([scored(name, seed, rule).tested for seed in range(SEEDS)])
        oracle = np.load(CURVES_FILE)[f"{name} curves"][:SEEDS, ..., -1].max(-1)
        means.loc[number, "Oracle"] = np.nan_to_num(oracle, nan=10).mean()
    groups = means.groupby([task.model for task in TASKS["fresh"]])
    rows = [[rule, *(_gain(own[rule], own["plain"]) for _, own in groups)] for rule in [*rules, "Oracle"]]
    return table(["Rule", *(f"Gain, {model}" for model, _ in groups)], rows)


if __name__ == "__main__":
    all_tasks = [(group, number) for group, own in TASKS.items() for number in range(len(own))]
    for folder in sys.argv[1:]:
        arrays: dict[str, Any] = {}
        for task in all_tasks:
            arrays |= record(*task, Path(folder))
        np.savez_compressed(CURVES_FILE, **arrays)
    replays = pd.DataFrame(row for task in all_tasks for row in replayed(*task))
    replays.round(3).to_csv(REPLAYS_FILE, index=False)
