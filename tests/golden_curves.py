"""Short recorded runs of every method and pretraining objective.

After a change to what a method computes, raise its `version` and record them again:

    python tests/golden_curves.py

The command refuses while a curve has changed and its method's version has not.
"""

import json
import math
import sys
from contextlib import contextmanager

import torch
from support import CPU, FIXTURES, MemoryJournal, tiny_config, tiny_loop

from trainables.methods.registry import METHODS
from trainables.objectives.registry import OBJECTIVES
from trainables.sources.registry import examples_for
from trainables.training.pretrain import pretraining

FILE = FIXTURES / "golden-curves.json"
TOLERANCE = 1e-5

_RUN = {
    "data.limit": 128,
    "network.width": 0.125,
    "augment": {"pad": 1},
    "select": {"by": "accuracy", "within": 0},
}
_RRL = {"name": "rrl", "start_steps": 3, "k": 5}
# Every method at its defaults, unless a few epochs would then miss a part of it, and its other branches.
# The records guard the code, so a case spells out the value of a default that has changed since.
CASES = {name: {"method": name} for name in METHODS} | {
    "d2l": {"method": {"name": "d2l", "window": 2}, "epochs": 8},
    "elr": {"method": "elr", "optim.cycles": 15},
    "nce_rce": {"method": "nce_rce", "optim.lr": 0.01},
    "anl": {"method": {"name": "anl", "alpha": 5, "beta": 5}},
    "dividemix": {"method": {"name": "dividemix", "warmup": 0.2}, "optim.schedule": "step"},
    "gce": {"method": "gce", "optim.lr": 0.01},
    "f_correction": {
        "method": {"name": "f_correction", "percentile": 97},
        "optim": {"lr": 0.1, "schedule": "step"},
    },
    "f_correction, counted": {"method": "f_correction"},
    "incv": {"method": {"name": "incv", "rounds": 2, "round_epochs": 0.5}},
    "incv, asymmetric": {"method": {"name": "incv", "rounds": 1, "asymmetric": True}},
    "mentornet": {"method": "mentornet", "epochs": 10},
    "promix": {"method": {"name": "promix", "threshold": 0.15, "confidence_penalty": True}, "epochs": 7},
    "rrl": {"method": _RRL},
    "rrl, two networks": {"method": _RRL | {"networks": 2, "augmix": "released", "ramp": 1}, "epochs": 2},
    "rrl, balanced": {"method": _RRL, "balanced_batches": 2},
    # With more medoids, two candidates can gain exactly the same, and rounding decides between them.
    "crust, greedy": {"method": {"name": "crust", "select": "greedy", "variant": "xue", "ratio": 0.1}},
    "gce, truncated": {"method": {"name": "gce", "k": 0.1}, "optim.lr": 0.01},
    "l_dmi, offset": {"method": {"name": "l_dmi", "offset": 1e-3}},
    "sop+": {"method": {"name": "sop", "w_consistency": 0.9, "w_balance": 0.1}},
    "ssr+": {"method": {"name": "ssr", "w_consistency": 1, "relabel": 0.15}},
    "elr_plus, refined": {
        "method": {"name": "elr_plus", "refine_labels": True, "lam_ramp": 0.5},
        "epochs": 2,
    },
    "mlp, lars": {
        "network": {"name": "mlp", "hidden": [16]},
        "network.width": 1,
        "optim": {"name": "lars", "lr": 1, "trust": 0.02, "warmup": 0.3, "clip": 0.5, "decay_norms": False},
    },
    "byol": {"pretrain": {"objective": "byol", "epochs": 3, "batch_size": 32}},
    "barlow": {"pretrain": {"objective": "barlow", "epochs": 3, "batch_size": 32}},
    "simclr": {"pretrain": {"objective": "simclr", "epochs": 3, "batch_size": 32}},
    "spectral": {"pretrain": {"objective": "spectral", "epochs": 3, "batch_size": 32}},
}


@contextmanager
def in_float64():
    """In float32, CPUs round differently enough to change which samples a method selects."""
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def version_of(case):
    config = tiny_config(**CASES[case])
    method = OBJECTIVES[config.pretrain.objective] if config.pretrain else config.method_class
    return method.version


def curves_of(case):
    """Returns each loss and each of the method's own measures, with its value in every epoch that has it."""
    settings = _RUN | CASES[case]
    with in_float64():
        if "pretrain" in settings:
            config = tiny_config(**settings)
            loop = pretraining(config, examples_for(config.data, config.noise), CPU)
        else:
            loop = tiny_loop(**settings)
        outcome = loop.run(MemoryJournal())
    assert outcome.status == "done"
    curves = {}
    for row in outcome.curves:
        for name, value in row.items():
            if name.startswith(("loss/", "method/")) or name in ("learning_rate", "fit/wrong_labels_loss"):
                curves.setdefault(name, []).append(float(f"{value:.8g}"))
    return curves


def changed(recorded, curves):
    """Returns the names of the recorded curves that `curves` does not match."""

    def matches(old, new):
        return len(old) == len(new) and all(
            math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=1e-9) for a, b in zip(old, new, strict=True)
        )

    return [name for name, values in recorded.items() if not matches(values, curves.get(name, []))]


def record(file=FILE, cases=CASES):
    """Records the cases that are new or have a higher version. Writes nothing if any other has changed."""
    recorded = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    refused = []
    for case in cases:
        latest, old = {"version": version_of(case), "curves": curves_of(case)}, recorded.get(case)
        if old is None or latest["version"] > old["version"]:
            recorded[case] = latest
        elif changed(old["curves"], latest["curves"]):
            refused.append(case)
    if refused:
        sys.exit(f"These runs have changed, so raise their method's `version` first: {'; '.join(refused)}")
    lines = ",\n".join(f"{json.dumps(case)}: {json.dumps(entry)}" for case, entry in recorded.items())
    file.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    torch.set_num_threads(1)
    record()
