"""The search for wrong labels beside cleanlab's, on the same frozen features of CIFAR-10.

    make bench ONLY=suspects CIFAR10N=CIFAR-10_human.pt [CIFAR10=FOLDER] [STORE=FOLDER]

CIFAR10 is the data's `root`. STORE is the `--out` of an earlier `cifar10n-features`, whose features are then
used again. Without it, all 60,000 images are embedded first.
"""

import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from study import embed_study, inspect_labels
from trainables.data.copies import linked, near_vectors
from trainables.inspection.opinions import Labelling
from trainables.inspection.outliers import strangeness
from trainables.inspection.panel import Features
from trainables.inspection.wrong_labels import Verdicts, judge_labels

from .figures import Figure, in_turn, ratio, seconds_of, use_one_core

LEAST_AUROC = {"worst": 0.985, "aggre": 0.98}
_PENALTIES = (0.0001, 0.001, 0.01)  # scikit-learn's C
_SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
_FILTERS = ("prune_by_noise_rate", "prune_by_class", "both", "confident_learning", "predicted_neq_given")
_FOLDS = 5


@dataclass(frozen=True)
class Labelled:
    vectors: np.ndarray
    given: np.ndarray
    true: np.ndarray


def cifar10n(folder: Path, key: str) -> Labelled:
    data = {"dataset": "cifar10"} | ({"root": os.environ["CIFAR10"]} if "CIFAR10" in os.environ else {})
    base = {
        "data": data,
        "network": {"name": "facebook/dinov2-small", "size": 98},
        "features": {},
        "noise": {"kind": "file", "path": os.environ["CIFAR10N"], "key": key},
    }
    store = os.environ.get("STORE", folder / "store")
    with np.load(embed_study({"name": key, "base": base}, folder / f"{key}.npz", store, quiet=True)) as file:
        return Labelled(file["x"], file["y"], file["y_true"])


def ours(data: Labelled) -> Verdicts:
    labelling = Labelling.unchecked(torch.from_numpy(data.given).long(), int(data.given.max()) + 1)
    return judge_labels(Features(torch.from_numpy(data.vectors)), labelling)


def cross_validated(data: Labelled, penalty: float) -> np.ndarray:
    model, vectors = (
        LogisticRegression(C=penalty, max_iter=1000),
        StandardScaler().fit_transform(data.vectors),
    )
    return np.asarray(cross_val_predict(model, vectors, data.given, cv=_FOLDS, method="predict_proba"))


def cleanlab(data: Labelled, penalty: float) -> None:
    from cleanlab.filter import find_label_issues

    probabilities = cross_validated(data, penalty)
    find_label_issues(data.given, probabilities, return_indices_ranked_by="self_confidence", n_jobs=1)


def quality(key: str, data: Labelled) -> tuple[list[Figure], float]:
    """Returns the figures, and the penalty that cross-validation would choose for cleanlab.

    For each figure, cleanlab has the penalty and the score or filter that the true labels show to be best.
    """
    from cleanlab.count import num_label_issues
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    wrong, verdicts = data.given != data.true, ours(data)
    fits = {penalty: cross_validated(data, penalty) for penalty in _PENALTIES}
    their_auroc = max(
        (roc_auc_score(wrong, -get_label_quality_scores(data.given, fit, method=score)), score, penalty)
        for penalty, fit in fits.items()
        for score in _SCORES
    )
    their_f1 = max(
        (100 * f1_score(wrong, find_label_issues(data.given, fit, filter_by=rule, n_jobs=1)), rule, penalty)
        for penalty, fit in fits.items()
        for rule in _FILTERS
    )
    share, true_share = 100 * float(verdicts.wrong.mean()), 100 * float(wrong.mean())
    their_shares = [100 * num_label_issues(data.given, fit) / len(fit) for fit in fits.values()]
    their_share = min(their_shares, key=lambda each: abs(each - true_share))
    auroc, f1 = roc_auc_score(wrong, verdicts.wrong), 100 * f1_score(wrong, verdicts.flagged)
    chosen = min(fits, key=lambda penalty: log_loss(data.given, fits[penalty]))
    usual = 100 * f1_score(wrong, find_label_issues(data.given, fits[chosen], n_jobs=1))
    figures = [
        Figure(
            f"suspects_{key}",
            f"AUROC of `suspects` on CIFAR-10N's `{key}` labels; cleanlab at its best",
            [auroc],
            "",
            least=max(LEAST_AUROC.get(key, 0), their_auroc[0]),
            detail="{:.4f} against {:.4f} ({}, C = {:g})".format(auroc, *their_auroc),
        ),
        Figure(
            f"suspects_f1_{key}",
            "F1 of its flags, less cleanlab's best",
            [f1 - their_f1[0]],
            "points",
            least=5,
            detail="{:.1f} against {:.1f} ({}, C = {:g}); ".format(f1, *their_f1)
            + f"{usual:.1f} by cleanlab's default filter",
        ),
        Figure(
            f"suspects_share_{key}",
            "Error of its estimated share of wrong labels",
            [abs(share - true_share)],
            "points",
            most=3,
            detail=f"{share:.1f}% for a true {true_share:.1f}%; cleanlab's closest is {their_share:.1f}%",
        ),
    ]
    return figures, chosen


def speed(data: Labelled, penalty: float, rounds: int = 3) -> Iterator[Figure]:
    """Beyond the ranking, `inspect_labels` checks its input and looks for twins."""
    from cleanlab.classification import CleanLearning

    one_call = partial(inspect_labels, data.vectors, data.given)
    ranking, call, peer = in_turn([partial(ours, data), one_call, partial(cleanlab, data, penalty)], rounds)
    untuned = CleanLearning(cv_n_folds=_FOLDS, find_label_issues_kwargs={"n_jobs": 1})
    by_default = seconds_of(partial(untuned.find_label_issues, data.vectors, data.given))
    against = f"against {statistics.median(peer):.1f} s, at C = {penalty:g}"
    work = (
        f"From {len(data.given):,} features to the ranking; cleanlab with {_FOLDS}-fold logistic regression"
    )
    yield ratio("suspects_time", work, 2, ranking, peer, f"{statistics.median(ranking):.1f} {against}")
    detail = f"{statistics.median(call):.1f} {against}; {by_default:.1f} s by `CleanLearning`'s defaults"
    yield ratio("suspects_call", "`inspect_labels` on the same; the same", 3, call, peer, detail)


def _cost(count: int) -> tuple[float, int]:
    """Returns the seconds and the further bytes that the search takes on so many made-up vectors."""
    use_one_core()
    threadpool_limits(1)
    generator = torch.Generator().manual_seed(0)

    def search(rows: int) -> float:
        # Ten classes of 100 clusters each, with a fifth of the labels drawn anew.
        kinds = torch.arange(rows) % 1000
        centres = torch.randn(10, 384, generator=generator).repeat(100, 1) / 4
        centres += torch.randn(1000, 384, generator=generator) / 2
        vectors = torch.randn(rows, 384, generator=generator).add_(centres[kinds])
        guesses = torch.randint(50, [rows], generator=generator)
        labelling, started = (
            Labelling.unchecked(guesses.where(guesses < 10, kinds % 10), 10),
            time.perf_counter(),
        )
        found = judge_labels(Features(vectors), labelling, linked(near_vectors(vectors.numpy()), rows))
        strangeness(found, labelling.labels, labelling.teaches)
        return time.perf_counter() - started

    search(200)  # pays for the imports
    before = psutil.Process().memory_info().rss
    seconds = search(count)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return seconds, 1024 * int(peak.split()[1]) - before


def growth(count: int = 50_000) -> Iterator[Figure]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        (seconds, memory), (more_seconds, more_memory) = pool.map(_cost, [count, 10 * count])
    work = f"of the search for all faults in {10 * count:,} made-up vectors over {count:,}"
    detail = f"{more_seconds:.1f} s against {seconds:.1f} s"
    yield Figure("suspects_growth", f"Time {work}", [more_seconds / seconds], most=15, detail=detail)
    detail = f"{more_memory / 1e6:,.0f} MB against {memory / 1e6:,.0f} MB, beyond the imports"
    yield Figure("suspects_memory", f"Peak memory {work}", [more_memory / memory], most=12, detail=detail)


def measure(folder: Path) -> Iterator[Figure]:
    sets = {key: cifar10n(folder, key) for key in ("aggre", "worst")}
    use_one_core()
    with threadpool_limits(1):
        for key, data in sets.items():
            figures, penalty = quality(key, data)
            yield from figures
        yield from speed(data, penalty)
    yield from growth()
