"""`suspects`: the training images whose labels are most likely wrong."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from trainables.data.input_noise import find_images
from trainables.data.load import load_pool
from trainables.suspects import beliefs

from . import keys
from .chosen import choose
from .errors import StudyError, for_users
from .report import SUSPECTS, StudyResult, report_study

_GALLERY, _THUMBNAIL = 48, 96


def find_suspects(study_dir: str | Path, cell: str | None = None) -> StudyResult:
    """Ranks every training image, and rebuilds the report with them. They are in `findings.suspects`."""
    with for_users():
        chosen = choose(study_dir, cell)
        config, runs = chosen.config, chosen.runs
        data = find_images(config.data, config.noise)
        if data is None or keys.task_key(config, data) != chosen.cell.task:
            raise StudyError(
                "the study's data is not on this machine as it was trained on; run the study again"
            )
        if config.noise.changes_labels and config.noise.kind != "file":
            runs = [min(runs, key=lambda run: run.seed)]  # each seed draws other wrong labels
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        pool = load_pool(data, config.data, config.noise, runs[0].seed, device)
        predictors = (chosen.predictor(run).to(device) for run in runs)
        p = beliefs(predictors, pool.split, data.info.classes, config.augment.flip).cpu().numpy()
    labels, names = pool.split.labels.cpu().numpy(), np.array(chosen.cell.class_names)
    scores = 1 - p[np.arange(len(p)), labels].astype(float)
    order = np.argsort(-scores, kind="stable")
    columns: dict[str, Any] = {
        "path": data.names(pool.positions[order]),
        "label": names[labels[order]].tolist(),
        "suggested": names[p.argmax(1)[order]].tolist(),
        "score": scores[order].round(6).tolist(),
    }
    if pool.truth is not None:
        columns["true_label"] = names[pool.truth[order]].tolist()
    worst = pool.split.images(torch.from_numpy(order[:_GALLERY]).to(device))
    seeds = ", ".join(map(str, sorted(run.seed for run in runs)))
    saved = {
        "source": f"the cell {chosen.cell.title}, seed(s) {seeds}",
        "keys": [run.key for run in runs],
        "columns": columns,
        "gallery": [_thumbnail(image) for image in worst],
    }
    chosen.store.folder("studies", chosen.manifest.name).write_json(SUSPECTS, saved, indent=None)
    return report_study(study_dir)


def _thumbnail(image: torch.Tensor) -> str:
    picture = Image.fromarray((255 * image.expand(3, -1, -1)).round().byte().permute(1, 2, 0).cpu().numpy())
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(buffer := io.BytesIO(), "png")
    return base64.b64encode(buffer.getvalue()).decode()
