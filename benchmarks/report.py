"""Time and memory of `noisestudy report` on made-up stores of 1,000 and 10,000 runs of 200 epochs.

Run it alone: python benchmarks/report.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EPOCHS = 200
SECONDS, GIGABYTES, GROWTH = 30, 1, 12
PERCENTAGES = ["val_acc", "test_acc", "test_top5", "fit/correct_labels", "fit/wrong_labels_memorised"]
PERCENTAGES += ["fit/wrong_labels_corrected", "selection/precision", "selection/recall"]
OTHERS = ["train_loss", "loss/ce", "loss/elr", "fit/wrong_labels_loss", "learning_rate", "seconds"]


def fill(out: Path, runs: int) -> None:
    """A table of 10 seeds and 10 columns, with as many rows as it takes."""
    from study import load_study
    from study.journal import write_result
    from study.plan import Plan
    from study.store import Store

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
        write_result(folder, "done")


def measure(runs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        # In a child, because a process passes its own peak memory on to those that it starts.
        subprocess.run([sys.executable, __file__, out, str(runs)], check=True)
        command = [Path(sys.executable).with_name("noisestudy"), "report", f"{out}/studies/made-up"]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        seconds, gigabytes = time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9
    print(f"{runs:>6,} runs: {seconds:.1f} s, {gigabytes:.2f} GB")
    return seconds, gigabytes


def main() -> None:
    small, large = measure(1000), measure(10_000)
    growth = [after / before for before, after in zip(small, large, strict=True)]
    print(f"Ten times the runs: {growth[0]:.1f} times the time, {growth[1]:.1f} times the memory")
    if small[0] > SECONDS or small[1] > GIGABYTES or max(growth) > GROWTH:
        sys.exit(f"The targets are {SECONDS} s, {GIGABYTES} GB and {GROWTH} times")


if __name__ == "__main__":
    fill(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else main()
