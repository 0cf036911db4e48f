"""Time and memory of `noisestudy report` on made-up stores of 1,000 and 10,000 runs of 200 epochs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from study import load_study
from study.planning.plan import Plan
from study.store.facts import Status
from study.store.folders import Store
from study.store.job_files import write_result

from .commands import NOISESTUDY, Usage, watched
from .figures import Figure

EPOCHS = 200
PERCENTAGES = ["val_acc", "test_acc", "test_top5", "fit/correct_labels", "fit/wrong_labels_memorised"]
PERCENTAGES += ["fit/wrong_labels_corrected", "selection/precision", "selection/recall"]
OTHERS = ["train_loss", "loss/ce", "loss/elr", "fit/wrong_labels_loss", "learning_rate", "seconds"]


def fill(out: Path, runs: int) -> None:
    """A table of 10 seeds and 10 columns, with as many rows as it takes."""
    study = {
        "name": "made-up",
        "base": {"data": "digits", "noise": {"kind": "symmetric"}, "epochs": EPOCHS},
        "axes": {"batch_size": list(range(8, 8 + runs // 100)), "noise.rate": [n / 20 for n in range(1, 11)]},
        "seeds": list(range(10)),
        "table": {"baseline": {"batch_size": 8}},
    }
    plan, random = Plan(load_study(study), Store(out)), np.random.default_rng(0)
    plan.manifest().save(plan.store)
    for job in (job for planned in plan.cells for job in planned.finals):
        folder = job.folder(plan.store)
        values = np.hstack(
            [100 * random.random((EPOCHS, len(PERCENTAGES))), random.random((EPOCHS, len(OTHERS)))]
        )
        curves = [
            {"epoch": epoch, **dict(zip(PERCENTAGES + OTHERS, row, strict=True))}
            for epoch, row in enumerate(values.tolist(), 1)
        ]
        folder.write_json("curves.json", curves, indent=None)
        folder.write_json("facts.json", {"noise_realised": 90 * job.config.noise.rate})
        folder.write_json("noise.json", {"counts": (1 + 99 * np.eye(10, dtype=int)).tolist()})
        write_result(folder, Status.DONE)


def _reported(out: Path, runs: int) -> Usage:
    fill(out, runs)
    return watched([NOISESTUDY, "report", f"{out}/studies/made-up"])


def measure(folder: Path) -> Iterator[Figure]:
    small, large = (_reported(folder / str(runs), runs) for runs in (1000, 10_000))
    yield Figure("report", "`report` on 1,000 runs of 200 epochs", [small.seconds], "s", most=30)
    yield Figure("report_memory", "Its peak memory", [small.peak_bytes / 1e9], "GB", most=1)
    growth, memory = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
    yield Figure("report_growth", "Its time for 10,000 runs over 1,000", [growth], most=12)
    yield Figure("report_memory_growth", "The same for memory", [memory], most=12)
