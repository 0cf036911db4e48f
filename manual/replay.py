"""Replays searches over recorded curves, through the sampler and the scheduler that a study uses.

As in a study, a search runs one trial at a time, and sees only one seed's validation accuracy.
`asha-curves` shows what stopping trials costs, and `search-curves` whether a search beats a random one.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analysis import Contrast, Outcomes, decide
from analysis.outcomes import Evidence
from analysis.plots import canvas
from analysis.statistics import paired
from search_spaces.ranges import Draw, Range
from study import load_study
from study.config.search_spec import AshaSpec
from study.search.rungs import rung_epochs, settled
from study.search.tpe_asha import Tpe, bar_missed
from study.store.facts import Status
from study.store.records import Result

from .kept import REPLAYED, RESULTS, SEARCHED, findings_of
from .markdown import interval, table, verdict

GRID, SETTING = ["optim.lr", "optim.weight_decay"], ["method", "noise.rate"]
ORDERS, SHARE_OF_EPOCHS = 100, 1 / 3
BUDGET = 10  # whole runs' worth of epochs
SAMPLER_SEEDS, LOOKS, MARGIN = 10, [12], 1.0
STOPS_FILE, SEARCHES_FILE = RESULTS / REPLAYED / "replay.csv", RESULTS / SEARCHED / "searches.csv"

Stopping = Callable[[np.ndarray], np.ndarray]
"""From each trial's best validation accuracy so far by epoch, in order of arrival, to the epochs it gets."""


def _best_so_far(recipe: str) -> pd.DataFrame:
    """Returns a row for each run's key, and a column for each epoch."""
    assert findings_of(recipe).runs["status"].eq("done").all()
    return pd.read_csv(RESULTS / recipe / "validation.csv", index_col="key").cummax(axis=1)


def _epochs_trained(reduction: int, rungs: dict[int, list[float]], curve: np.ndarray) -> int:
    """`rungs` holds the scores of the trials so far, by epoch, and gains this one's."""
    for epoch, scores in rungs.items():
        scores.append(curve[epoch - 1])
        if bar_missed(scores[-1], scores[:-1], reduction) is not None:
            return epoch
    return len(curve)


def asha(reduction: int, rungs: list[int], scores: np.ndarray) -> np.ndarray:
    so_far: dict[int, list[float]] = {epoch: [] for epoch in rungs}
    return np.array([_epochs_trained(reduction, so_far, curve) for curve in scores])


def first_few(count: int, scores: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(scores)) < count, scores.shape[1], 0)


def cut_at(epoch: int, scores: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(scores)) == scores[:, epoch - 1].argmax(), scores.shape[1], epoch)


def _asha_name(spec: AshaSpec) -> str:
    return f"grace {spec.grace:g}, reduction {spec.reduction}"


def default_policy() -> str:
    """Returns the name of the policy that ASHA's defaults amount to on these curves."""
    return _asha_name(settled(AshaSpec(), [load_study(REPLAYED).cells[0].config]))


def policies() -> Iterator[tuple[str, str, Stopping]]:
    config = load_study(REPLAYED).cells[0].config  # neither method has a warm-up, so the rungs are the same
    for grace in (0.05, 0.1, 0.15, 0.2, 0.25, 0.5):
        for spec in (AshaSpec(grace=grace, reduction=reduction) for reduction in (2, 3, 4)):
            yield "ASHA", _asha_name(spec), partial(asha, spec.reduction, rung_epochs(spec, config))
    for count in (2, 4, 6, 8, 10, 16, 24):
        yield "random search", f"{count} trials", partial(first_few, count)
    for epoch in (1, 2, 3, 4, 6, 10, 14):
        yield "fixed cut", f"epoch {epoch}", partial(cut_at, epoch)


def outcome(policy: Stopping, scores: np.ndarray, worth: np.ndarray) -> dict[str, float]:
    """Means over arrival orders. Regret is against the search that trains every trial to its end."""
    random, outcomes = np.random.default_rng(0), []
    for order in (random.permutation(len(scores)) for _ in range(ORDERS)):
        epochs, final = policy(scores[order]), scores[order, -1]
        best, chosen = order[final.argmax()], order[np.where(epochs == scores.shape[1], final, -1).argmax()]
        outcomes.append(
            [epochs.sum() / scores.size, scores[best, -1] - scores[chosen, -1], worth[best] - worth[chosen]]
        )
    return dict(zip(["epochs", "validation_regret", "regret"], np.mean(outcomes, 0), strict=True))


def replayed_stops(policy: Stopping) -> pd.DataFrame:
    """Returns a row for each setting and searched seed. The winner is scored on the other seeds."""
    best_so_far = _best_so_far(REPLAYED)
    rows = []
    for setting, runs in findings_of(REPLAYED).runs.groupby(SETTING):
        points = runs.set_index([*GRID, "seed"])
        keys, tested = points["key"].unstack(), points["test_acc"].unstack()
        for seed in keys:
            scores, worth = best_so_far.loc[keys[seed]].to_numpy(), tested.drop(columns=seed).mean(axis=1)
            labels = dict(zip([*SETTING, "seed"], [*setting, seed], strict=True))
            rows.append(labels | outcome(policy, scores, worth.to_numpy()))
    return pd.DataFrame(rows)


def keep_stops() -> None:
    frames = [replayed_stops(policy).assign(kind=kind, policy=name) for kind, name, policy in policies()]
    pd.concat(frames).round(4).to_csv(STOPS_FILE, index=False)
    with canvas.style():
        _plot().savefig(STOPS_FILE.with_suffix(".png"), dpi=200)


def _means() -> pd.DataFrame:
    by_policy = pd.read_csv(STOPS_FILE).groupby(["kind", "policy"], sort=False)
    return by_policy[["epochs", "validation_regret", "regret"]].mean().reset_index()


def best_within_budget() -> pd.DataFrame:
    """Of each kind, by validation alone."""
    means = _means()
    return means.loc[means[means["epochs"] <= SHARE_OF_EPOCHS].groupby("kind")["validation_regret"].idxmin()]


def stops_overview() -> str:
    replays, rows = pd.read_csv(STOPS_FILE), []
    for best in best_within_budget().to_dict("records"):
        own = replays[replays["policy"] == best["policy"]]
        by_seed, by_setting = (own.groupby(each)["regret"].mean() for each in (["seed"], SETTING))
        regret = paired(dict(by_seed), dict.fromkeys(by_seed.index, 0))
        name = f"{best['kind']}: {best['policy']}" + (
            " (the default)" if best["policy"] == default_policy() else ""
        )
        figures = [f"{best['epochs']:.0%}", f"{best['validation_regret']:.2f}", interval(regret)]
        rows.append([name, *figures, f"{by_setting.max():+z.1f}"])
    return table(["Search", "Epochs", "Validation regret", "Test regret", "In the worst setting"], rows)


def _plot() -> Figure:
    means = _means().sort_values("epochs")
    figure, grid = canvas.panels(["on noisy validation", "on the test set, with other seeds"])
    for kind, look in canvas.looks(figure, sorted(set(means["kind"]))).items():
        own = means[means["kind"] == kind]
        for axes, column in zip(grid, ["validation_regret", "regret"], strict=True):
            axes.plot(
                100 * (1 - own["epochs"]), own[column], **look | {"linestyle": "" if kind == "ASHA" else "-"}
            )
            axes.set(xlabel="epochs saved (%)", ylabel="regret (points)")
    return figure


def _choices(runs: pd.DataFrame) -> dict[str, float]:
    """Returns what each way of choosing gets from one seed's 32 runs."""
    winner = runs.iloc[runs["val_acc"].argmax()]
    return {
        "Validation's epoch": winner["test_acc"],
        "The last epoch": winner["test_acc_last"],
        "Oracle epoch": winner["test_acc_oracle"],
        "Oracle epoch and settings": runs["test_acc_oracle"].max(),
    }


def selection_overview() -> str:
    rows = []
    for (method, rate), runs in findings_of(REPLAYED).runs.groupby(SETTING):
        seeds = pd.DataFrame([_choices(each) for _, each in runs.groupby("seed")])
        entries = [f"{seeds[rule].mean():.1f} ± {seeds[rule].std():.1f}" for rule in seeds]
        rows.append([f"{str(method).upper()}, {float(str(rate)):.0%} noise", *entries])
    return table(["Test accuracy (%)", *seeds.columns], rows)


class Search(NamedTuple):
    learns: bool  # whether TPE is told how the trials ended; if not, it draws at random
    stops: bool  # whether ASHA stops trials


BASELINE = "Random search"
SEARCHES = {
    BASELINE: Search(learns=False, stops=False),
    "ASHA": Search(learns=False, stops=True),
    "TPE": Search(learns=True, stops=False),
    "TPE with ASHA": Search(learns=True, stops=True),
}


class Found(NamedTuple):
    winner: tuple[int, ...]  # its place in the grid
    trials: int
    epochs: int


def search(policy: Search, scores: np.ndarray, rungs: list[int], seed: int, budget: int = BUDGET) -> Found:
    """Runs trials until one would pass the budget. `scores` holds the best so far, by place and epoch."""
    *shape, length = scores.shape
    sampler = Tpe({path: Range("int", (0, size - 1)) for path, size in zip(GRID, shape, strict=True)}, seed)
    so_far: dict[int, list[float]] = {epoch: [] for epoch in rungs if policy.stops}
    draws: list[Draw] = []
    finished, spent = {}, 0
    while len(draws) < scores[..., 0].size:
        number = len(draws)
        draw = next(each for each in sampler.proposals(number) if each not in draws)
        place = tuple(int(draw[path]) for path in GRID)
        epochs = _epochs_trained(AshaSpec().reduction, so_far, scores[place])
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
            seen = [float(scores[place][epoch - 1]) for epoch in rungs if epoch <= epochs]
            sampler.tell(number, draw, result, seen)
    return Found(max(finished, key=finished.__getitem__), len(draws), spent)


def replayed_searches(seed: int, rate: str, sampler_seeds: int = SAMPLER_SEEDS) -> pd.DataFrame:
    """Returns a row for each policy and sampler's seed, on the curves of one seed and noise rate."""
    findings = findings_of(SEARCHED)
    runs = findings.runs[(findings.runs["seed"] == seed) & (findings.runs["noise.rate"] == rate)]
    labels = [findings.design.axes[path] for path in GRID]
    runs, shape = runs.set_index(GRID).loc[list(itertools.product(*labels))], [len(each) for each in labels]
    scores = _best_so_far(SEARCHED).loc[runs["key"]].to_numpy().reshape(*shape, -1)
    tested = runs["test_acc"].to_numpy()
    rungs, rows = rung_epochs(AshaSpec(), load_study(SEARCHED).cells[0].config), []
    for (name, policy), draw in itertools.product(SEARCHES.items(), range(sampler_seeds)):
        found = search(policy, scores, rungs, seed * SAMPLER_SEEDS + draw)
        measures = [scores[found.winner][-1], tested.reshape(shape)[found.winner], found.trials, found.epochs]
        rows.append([name, rate, seed, draw, *measures])
    columns = ["policy", "noise.rate", "seed", "sampler_seed", "val_acc", "test_acc", "trials", "epochs"]
    return pd.DataFrame(rows, columns=columns).round(4)


def keep_searches() -> None:
    rates = findings_of(SEARCHED).design.axes["noise.rate"]
    pd.concat(replayed_searches(seed, rate) for seed in range(LOOKS[-1]) for rate in rates).to_csv(
        SEARCHES_FILE, index=False
    )


def _by_seed(policy: str) -> Outcomes:
    replays, row = pd.read_csv(SEARCHES_FILE), 100 / findings_of(SEARCHED).runs["test/rows"].max()
    scores = dict(replays[replays["policy"] == policy].groupby("seed")["test_acc"].mean())
    return Outcomes(scores, evidence=dict.fromkeys(scores, Evidence(row, step=row)))


def judged() -> dict[str, Contrast]:
    rivals = [name for name in SEARCHES if name != BASELINE]
    return {name: decide(_by_seed(name), _by_seed(BASELINE), LOOKS, MARGIN) for name in rivals}


def searches_overview() -> str:
    means = pd.read_csv(SEARCHES_FILE).groupby("policy").mean()
    verdicts = {name: [interval(each), verdict(each)] for name, each in judged().items()}
    rows = [
        [
            name,
            *(f"{means[column][name]:.0f}" for column in ("trials", "epochs")),
            *(f"{means[column][name]:.1f}" for column in ("val_acc", "test_acc")),
            *verdicts.get(name, ["", ""]),
        ]
        for name in SEARCHES
    ]
    return table(["Search", "Trials", "Epochs", "Validation", "Test", "Gain on test", "Verdict"], rows)
