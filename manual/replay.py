"""Replays searches over recorded curves, through the scheduler that a study uses.

As in a study, a search sees one seed's validation accuracy, and its winner is scored on the other seeds.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from analysis.plots import canvas
from analysis.statistics import paired
from study import load_study
from study.config.search_spec import AshaSpec
from study.search.rungs import rung_epochs, settled
from study.search.tpe_asha import Asha

from .kept import REPLAYED, RESULTS, findings_of
from .markdown import interval, table

RECIPE, SETTING = REPLAYED, ["method", "noise.rate"]
ORDERS, BUDGET = 100, 1 / 3
_FILE = RESULTS / RECIPE / "replay.csv"

Policy = Callable[[np.ndarray], np.ndarray]
"""From each trial's best validation accuracy so far by epoch, in order of arrival, to the epochs it gets."""


def asha(reduction: int, rungs: list[int], scores: np.ndarray) -> np.ndarray:
    scheduler = Asha(reduction)

    def trained(trial: int) -> int:
        for rung, epoch in enumerate(rungs):
            if not scheduler.survives(str(trial), rung, scores[trial, epoch - 1]):
                return epoch
        return int(scores.shape[1])

    return np.array([trained(trial) for trial in range(len(scores))])


def first_few(count: int, scores: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(scores)) < count, scores.shape[1], 0)


def cut_at(epoch: int, scores: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(scores)) == scores[:, epoch - 1].argmax(), scores.shape[1], epoch)


def _asha_name(spec: AshaSpec) -> str:
    return f"grace {spec.grace:g}, reduction {spec.reduction}"


def default_policy() -> str:
    """Returns the name of the policy that ASHA's defaults amount to on these curves."""
    return _asha_name(settled(AshaSpec(), [load_study(RECIPE).cells[0].config]))


def policies() -> Iterator[tuple[str, str, Policy]]:
    config = load_study(RECIPE).cells[0].config  # neither method has a warm-up, so the rungs are the same
    for grace in (0.05, 0.1, 0.15, 0.2, 0.25, 0.5):
        for spec in (AshaSpec(grace=grace, reduction=reduction) for reduction in (2, 3, 4)):
            yield "ASHA", _asha_name(spec), partial(asha, spec.reduction, rung_epochs(spec, config))
    for count in (2, 4, 6, 8, 10, 16, 24):
        yield "random search", f"{count} trials", partial(first_few, count)
    for epoch in (1, 2, 3, 4, 6, 10, 14):
        yield "fixed cut", f"epoch {epoch}", partial(cut_at, epoch)


def outcome(policy: Policy, scores: np.ndarray, worth: np.ndarray) -> dict[str, float]:
    """Means over arrival orders. Regret is against the search that trains every trial to its end."""
    random, outcomes = np.random.default_rng(0), []
    for order in (random.permutation(len(scores)) for _ in range(ORDERS)):
        epochs, final = policy(scores[order]), scores[order, -1]
        best, chosen = order[final.argmax()], order[np.where(epochs == scores.shape[1], final, -1).argmax()]
        outcomes.append(
            [epochs.sum() / scores.size, scores[best, -1] - scores[chosen, -1], worth[best] - worth[chosen]]
        )
    return dict(zip(["epochs", "validation_regret", "regret"], np.mean(outcomes, 0), strict=True))


def replayed(policy: Policy) -> pd.DataFrame:
    """A row for each setting and searched seed."""
    best_so_far = pd.read_csv(RESULTS / RECIPE / "validation.csv", index_col="key").cummax(axis=1)
    rows = []
    for setting, runs in findings_of(RECIPE).runs.groupby(SETTING):
        assert runs["status"].eq("done").all()
        points = runs.set_index(["optim.lr", "optim.weight_decay", "seed"])
        keys, tested = points["key"].unstack(), points["test_acc"].unstack()
        for seed in keys:
            scores, worth = best_so_far.loc[keys[seed]].to_numpy(), tested.drop(columns=seed).mean(axis=1)
            labels = dict(zip([*SETTING, "seed"], [*setting, seed], strict=True))
            rows.append(labels | outcome(policy, scores, worth.to_numpy()))
    return pd.DataFrame(rows)


def keep() -> None:
    frames = [replayed(policy).assign(kind=kind, policy=name) for kind, name, policy in policies()]
    pd.concat(frames).round(4).to_csv(_FILE, index=False)
    with canvas.style():
        _plot().savefig(_FILE.with_suffix(".png"), dpi=200)


def _means() -> pd.DataFrame:
    by_policy = pd.read_csv(_FILE).groupby(["kind", "policy"], sort=False)
    return by_policy[["epochs", "validation_regret", "regret"]].mean().reset_index()


def best_within_budget() -> pd.DataFrame:
    """Of each kind, by validation alone."""
    means = _means()
    return means.loc[means[means["epochs"] <= BUDGET].groupby("kind")["validation_regret"].idxmin()]


def overview() -> str:
    replays, rows = pd.read_csv(_FILE), []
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
            axes.plot(100 * (1 - own["epochs"]), own[column], linestyle="" if kind == "ASHA" else "-", **look)
            axes.set(xlabel="epochs saved (%)", ylabel="regret (points)")
    return figure
