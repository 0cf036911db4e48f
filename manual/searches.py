"""Sets ASHA and TPE against random search with the same epochs, on the curves of `search-curves`.

A search runs one trial at a time through a study's own sampler and scheduler, and sees only validation
accuracy. It is scored by its winner's test accuracy, on average over the noise rates and the sampler's seeds.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from analysis import Outcomes, decide
from analysis.outcomes import Evidence
from search_spaces.ranges import Draw, Range
from study import load_study
from study.config.search_spec import AshaSpec
from study.search.rungs import rung_epochs
from study.search.tpe_asha import Asha, Tpe
from study.store.records import Result, Status

from .kept import RESULTS, SEARCHED, findings_of
from .markdown import table
from .verdicts import Judged, gain_in_words, verdict_in_words

BUDGET = 10  # whole runs' worth of epochs
SAMPLER_SEEDS, LOOKS, MARGIN = 10, [12], 1.0
GRID = ["optim.lr", "optim.weight_decay"]
FILE = RESULTS / SEARCHED / "searches.csv"


class Policy(NamedTuple):
    learns: bool  # whether TPE is told how the trials ended; if not, it draws at random
    stops: bool  # whether ASHA stops trials


BASELINE = "Random search"
POLICIES = {
    BASELINE: Policy(learns=False, stops=False),
    "ASHA": Policy(learns=False, stops=True),
    "TPE": Policy(learns=True, stops=False),
    "TPE with ASHA": Policy(learns=True, stops=True),
}


class Found(NamedTuple):
    winner: tuple[int, ...]  # its place in the grid
    trials: int
    epochs: int


def search(policy: Policy, scores: np.ndarray, rungs: list[int], seed: int, budget: int = BUDGET) -> Found:
    """Runs trials until one would pass the budget. `scores` holds the best so far, by place and epoch."""
    *shape, length = scores.shape
    sampler = Tpe({path: Range("int", (0, size - 1)) for path, size in zip(GRID, shape, strict=True)}, seed)
    scheduler, rungs = Asha(AshaSpec().reduction), rungs if policy.stops else []
    draws: list[Draw] = []
    finished, spent = {}, 0
    while len(draws) < scores[..., 0].size:
        draw, number = sampler.ask(draws), len(draws)
        place = tuple(int(draw[path]) for path in GRID)
        seen, epochs = [], length
        for rung, epoch in enumerate(rungs):
            seen.append(float(scores[place][epoch - 1]))
            if not scheduler.survives(str(number), rung, seen[-1]):
                epochs = epoch
                break
        if spent + epochs > budget * length:
            break
        draws.append(draw)
        spent += epochs
        result = Result(
            status=Status.DONE if epochs == length else Status.PRUNED,
            val_acc=float(scores[place][epochs - 1]),
        )
        if result.status == Status.DONE:
            finished[place] = float(scores[place][-1])
        if policy.learns:
            sampler.tell(number, draw, result, seen)
    return Found(max(finished, key=finished.__getitem__), len(draws), spent)


def replayed(seed: int, rate: str, sampler_seeds: int = SAMPLER_SEEDS) -> pd.DataFrame:
    """Returns a row for each policy and sampler's seed, on the curves of one seed and noise rate."""
    findings = findings_of(SEARCHED)
    runs = findings.runs[(findings.runs["seed"] == seed) & (findings.runs["noise.rate"] == rate)]
    assert runs["status"].eq("done").all()
    labels = [findings.design.axes[path] for path in GRID]
    runs, shape = runs.set_index(GRID).loc[list(itertools.product(*labels))], [len(each) for each in labels]
    curves = pd.read_csv(RESULTS / SEARCHED / "validation.csv", index_col="key").loc[runs["key"]]
    scores, tested = curves.cummax(axis=1).to_numpy().reshape(*shape, -1), runs["test_acc"].to_numpy()
    rungs, rows = rung_epochs(AshaSpec(), load_study(SEARCHED).cells[0].config), []
    for (name, policy), draw in itertools.product(POLICIES.items(), range(sampler_seeds)):
        found = search(policy, scores, rungs, seed * SAMPLER_SEEDS + draw)
        measures = [scores[found.winner][-1], tested.reshape(shape)[found.winner], found.trials, found.epochs]
        rows.append([name, rate, seed, draw, *measures])
    columns = ["policy", "noise.rate", "seed", "sampler_seed", "val_acc", "test_acc", "trials", "epochs"]
    return pd.DataFrame(rows, columns=columns).round(4)


def keep() -> None:
    rates = findings_of(SEARCHED).design.axes["noise.rate"]
    pd.concat(replayed(seed, rate) for seed in range(LOOKS[-1]) for rate in rates).to_csv(FILE, index=False)


def _by_seed(policy: str) -> Outcomes:
    replays, row = pd.read_csv(FILE), 100 / findings_of(SEARCHED).runs["test/rows"].max()
    scores = dict(replays[replays["policy"] == policy].groupby("seed")["test_acc"].mean())
    return Outcomes(scores, evidence=dict.fromkeys(scores, Evidence(row, step=row)))


def judged() -> list[Judged]:
    return [
        Judged(name, decide(_by_seed(name), _by_seed(BASELINE), LOOKS, MARGIN))
        for name in POLICIES
        if name != BASELINE
    ]


def overview() -> str:
    means = pd.read_csv(FILE).groupby("policy").mean()
    verdicts = {name: [gain_in_words(each), verdict_in_words(each)] for name, each in judged()}
    rows = [
        [
            name,
            *(f"{means[column][name]:.0f}" for column in ("trials", "epochs")),
            *(f"{means[column][name]:.1f}" for column in ("val_acc", "test_acc")),
            *verdicts.get(name, ["", ""]),
        ]
        for name in POLICIES
    ]
    return table(["Search", "Trials", "Epochs", "Validation", "Test", "Gain on test", "Verdict"], rows)
