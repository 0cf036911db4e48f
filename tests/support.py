"""Tiny studies and stand-in data files."""

import copy
import gzip
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from search_spaces.paths import expand, merged
from study import load_study, run_study
from study.cli import app
from study.config.resolve import resolve
from study.execution.job_queue import JobQueue
from study.planning.cell_data import check_run
from study.planning.plan import Plan
from study.store.folders import Store
from trainables import Setup, Split
from trainables.augment.views import ViewConfig
from trainables.data.examples import Side
from trainables.methods.registry import METHODS
from trainables.sources.registry import AnySource, examples_for
from trainables.training.finetune import finetuning

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
CPU = torch.device("cpu")
TINY = {
    "data": {"dataset": "digits", "limit": 160, "validation": 0.25},
    "network": {"name": "convnet4", "width": 0.25},
    "noise": {"kind": "symmetric", "rate": 0.4},
    "epochs": 4,
    "batch_size": 32,
}

S3_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

# The worked example that every loss is checked on.
P = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5], [0.5, 0.25, 0.25]], dtype=torch.float64)
Q = torch.tensor([[0.5, 0.3, 0.2], [0.5, 0.2, 0.3], [0.1, 0.1, 0.8], [0.3, 0.6, 0.1]], dtype=torch.float64)
T = torch.tensor([[0.8, 0.2, 0], [0.1, 0.7, 0.2], [0, 0.3, 0.7]], dtype=torch.float64)
Y = torch.tensor([0, 1, 2, 1])
VIEW_A = torch.tensor([[1, 0], [0, 1]], dtype=torch.float64)
VIEW_B = torch.tensor([[0.8, 0.6], [-0.28, 0.96]], dtype=torch.float64)


def tiny_study(base=None, **sections):
    resources = {"finetune": {"gpus": 0}, "pretrain": {"gpus": 0}}
    study = {"name": "tiny", "base": merged(TINY, expand("", base or {})), "resources": resources}
    return merged(study, sections)


def manual_examples(language, page="plug-ins"):
    return re.findall(f"(?s)```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"))


def save_plugins(folder):
    """Writes the manual's plug-ins, each of which starts with its file's name."""
    for code in manual_examples("python"):
        if code.startswith("# my_"):
            (folder / code.split()[1]).write_text(code)


def tiny_config(**settings):
    config = resolve(merged(TINY, expand("", settings)), Path.cwd())
    check_run(config)
    return config


def data_config(**section):
    return AnySource.read(section)


def digits_test():
    """Returns the images of the digits' test split, as uint8 (N, H, W, C), and their labels."""
    test = data_config(dataset="digits").find_examples().on(Side.TEST)
    return test.inputs[test.row], test.given


def tiny_loop(seed=0, **settings):
    config = tiny_config(**settings)
    return finetuning(config, examples_for(config.data, config.noise), seed, CPU).loop


def run(study, out):
    return run_study(study, out, inline=True, quiet=True)


def queue_for(source, out):
    plan = Plan(load_study(source), Store(out))
    return plan, JobQueue(plan, 1, lambda event: None)


def cli(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments])
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result


class MemoryJournal:
    def __init__(self):
        self.saved = None

    def restore(self):
        return copy.deepcopy(self.saved)

    def record(self, curves, checkpoint, pausing):
        self.saved = copy.deepcopy(checkpoint())


def untimed(curves):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in curves]


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def stored_weights(out, key, kind="runs"):
    return torch.load(Path(out) / kind / key / "weights.pt")


def stand_in(count, size, channels, classes, seed):
    """Images that a small network can tell apart: each class has a pattern of its own."""
    patterns = np.random.default_rng(0).integers(0, 200, (classes, size // 4, size // 4, channels))
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(count) % classes)
    images = patterns.repeat(4, 1).repeat(4, 2)[labels] + random.integers(
        0, 56, (count, size, size, channels)
    )
    return images.astype(np.uint8), labels


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def write_mnist(folder, train=None, test=None, packed=True):
    train, test = train or stand_in(120, 28, 1, 10, 1), test or stand_in(40, 28, 1, 10, 2)
    folder.mkdir(parents=True, exist_ok=True)
    for part, (images, labels) in {"train": train, "t10k": test}.items():
        for name, array in {"images-idx3": images[..., 0], "labels-idx1": labels}.items():
            content = gzip.compress(idx_bytes(array)) if packed else idx_bytes(array)
            (folder / f"{part}-{name}-ubyte{'.gz' if packed else ''}").write_bytes(content)
    return train, test


def write_cifar(root, classes=10, binary=False, count=100):
    train, test = stand_in(count, 32, 3, classes, 1), stand_in(20, 32, 3, classes, 2)
    if classes == 10:
        folder = root / ("cifar-10-batches-bin" if binary else "cifar-10-batches-py")
        parts = zip(np.split(train[0], 5), np.split(train[1], 5), strict=True)
        batches = {f"data_batch_{number}": part for number, part in enumerate(parts, 1)} | {
            "test_batch": test
        }
    else:
        folder = root / ("cifar-100-binary" if binary else "cifar-100-python")
        batches = {"train": train, "test": test}
    folder.mkdir(parents=True, exist_ok=True)
    for name, (images, labels) in batches.items():
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        if binary:
            columns = [labels] if classes == 10 else [labels // 5, labels]
            (folder / f"{name}.bin").write_bytes(np.column_stack([*columns, rows]).astype(np.uint8).tobytes())
        else:
            batch = {b"data": rows, b"labels" if classes == 10 else b"fine_labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    return train, test


def on_logits(name, **settings):
    """The method on the worked example, with networks that hand their input back as logits."""
    train = Split(torch.zeros(4, 1, 1, 1, dtype=torch.uint8), torch.arange(4), Y)
    setup = Setup(train, 3, 100, 4, ViewConfig(), lambda index: torch.nn.Identity())
    return METHODS[name](METHODS[name].Config(name=name, **settings), setup).double()


def worked(value):
    return pytest.approx(value, abs=1e-6)


def total(terms):
    return sum(terms.values()).item()
