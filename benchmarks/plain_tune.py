"""The `study` benchmark's peer: the same study as a plain Ray Tune, Optuna and torchvision script.

python -m benchmarks.plain_tune STUDY.yaml
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
import torch.nn.functional as F
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from trainables import info_nce

from .peers import PAD_AND_FLIP, PLAIN, Images, backbone, on, shuffled

CPU = torch.device("cpu")
_VIEW = transforms.Compose(
    [
        transforms.RandomResizedCrop(32, (0.2, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        transforms.RandomGrayscale(0.2),
        PLAIN,
    ]
)


def read(root: str, pattern: str) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(Path(root).glob(f"*/{pattern}.bin"))
    rows = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, 3073)
    return rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy(), rows[:, 0].astype(int)


def pretrain(base: dict[str, Any], epochs: int, file: Path) -> None:
    pixels, labels = (each[len(each) // 10 :] for each in read(base["data"]["root"], "data_batch_*"))
    images = Images(pixels, labels, lambda image: (_VIEW(image), _VIEW(image)))
    layers, width = backbone(base["network"])
    model = nn.Sequential(layers, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 64))
    optimizer = torch.optim.Adam(model.parameters(), 3e-4, weight_decay=1e-6, fused=True)
    loader = shuffled(images, 128, len(os.sched_getaffinity(0)))
    torch.set_num_threads(1)  # the loaders are what it waits for
    for _ in range(epochs):
        for views, _, _ in loader:
            first, second = model(on(CPU, torch.cat(views))).chunk(2)
            info_nce(first, second, 0.5).backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.save(layers.state_dict(), file)


@torch.no_grad()
def accuracy(model: nn.Module, images: Images) -> float:
    model.eval()
    hits = sum(int((model(on(CPU, x)).argmax(1) == y).sum()) for x, y, _ in DataLoader(images, 512))
    return 100 * hits / len(images)


def finetune(config: dict[str, Any]) -> None:
    base, random = config["base"], np.random.default_rng(config["seed"])
    pixels, labels = read(base["data"]["root"], "data_batch_*")
    redrawn = random.random(len(labels)) < base["noise"]["rate"]
    labels, held = np.where(redrawn, random.integers(10, size=len(labels)), labels), len(labels) // 10
    scored = {"val_acc": Images(pixels[:held], labels[:held], PLAIN)}
    if config["final"]:
        scored["test_acc"] = Images(*read(base["data"]["root"], "test_batch"), PLAIN)
    layers, width = backbone(base["network"])
    if config["encoder"]:
        layers.load_state_dict(torch.load(config["encoder"]))
    model = nn.Sequential(layers, nn.Linear(width, 10))
    loader = shuffled(Images(pixels[held:], labels[held:], PAD_AND_FLIP), 128)
    optimizer = torch.optim.SGD(model.parameters(), config["lr"], 0.9, weight_decay=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, base["epochs"] * len(loader))
    for _ in range(base["epochs"]):
        model.train()
        for x, y, _ in loader:
            F.cross_entropy(model(on(CPU, x)), y).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        tune.report({name: accuracy(model, images) for name, images in scored.items()})


def main(file: Path) -> None:
    study, folder = json.loads(file.read_bytes()), file.parent
    base, search = study["base"], study["search"]
    pretrain(base, study["axes"]["start"]["SimCLR"]["pretrain"]["epochs"], folder / "encoder.pt")
    ray.init(
        address="local", include_dashboard=False, _temp_dir=os.environ["HOME"], object_store_memory=2**27
    )

    def sweep(space: dict[str, Any], **options: Any) -> tune.ResultGrid:
        settings = tune.TuneConfig(metric="val_acc", mode="max", reuse_actors=True, **options)
        where = tune.RunConfig(storage_path=str(folder / "tune"), verbose=0)
        results = tune.Tuner(finetune, param_space=space, tune_config=settings, run_config=where).fit()
        assert not results.errors
        return results

    for encoder in (None, str(folder / "encoder.pt")):
        cell = {"base": base, "encoder": encoder}
        space = {"lr": tune.loguniform(*search["space"]["optim.lr"]["log"]), "seed": 9, "final": False}
        cores = len(os.sched_getaffinity(0))
        tried = sweep(
            cell | space, search_alg=OptunaSearch(), num_samples=search["trials"], max_concurrent_trials=cores
        )
        best = tried.get_best_result(scope="all").config["lr"]
        finals = sweep(cell | {"lr": best, "seed": tune.grid_search(study["seeds"]), "final": True})
        print(encoder, finals.get_dataframe("val_acc", "max")["test_acc"].mean())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
