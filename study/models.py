"""`export` and `predict`: leaving with a model."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from trainables.augment.colour import luminance
from trainables.data.listed.folders import images_below
from trainables.data.listed.images import read_image, reason
from trainables.predictor import Exported, export

from .chosen import choose
from .errors import StudyError, for_users

_BATCH_PIXELS = 2**19


def export_model(
    study_dir: str | Path, to: str | Path | None = None, cell: str | None = None
) -> tuple[str, str]:
    """Writes the preferred cell's best seed, by default to model.pt2 in the study's folder.

    Returns where it is, and which run it is.
    """
    with for_users(), tempfile.TemporaryDirectory() as staging:
        chosen = choose(study_dir, cell)
        run, file = chosen.runs[0], Path(staging, "model.pt2")
        about = {"classes": chosen.cell.class_names, "shape": chosen.cell.shape}
        export(
            chosen.predictor(run), about | {"cell": chosen.cell.title, "seed": run.seed, "key": run.key}, file
        )
        if to:
            target = Path(to, file.name) if Path(to).is_dir() else Path(to)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes())
            place = str(target)
        else:
            folder = chosen.store.folder("studies", chosen.manifest.name)
            folder.write(file.name, file.read_bytes())
            place = (folder / file.name).path
        return place, f"{chosen.cell.title}, seed {run.seed}"


def predict_images(model: str | Path, images: Iterable[str | Path]) -> pd.DataFrame:
    """`path`, `label` and `confidence` for each file, and each image below a folder. Or else its `error`."""
    with for_users():
        exported, files = Exported.load(Path(model)), []
        for each in map(Path, [images] if isinstance(images, str | Path) else images):
            files += [each / path for path in images_below(each)] if each.is_dir() else [each]
    if not files:
        raise StudyError("there is no image to predict on")
    channels, size, _ = exported.about["shape"]
    rows = [{"path": str(file), "label": None, "confidence": None, "error": None} for file in files]
    step = max(1, _BATCH_PIXELS // size**2)
    for first in range(0, len(rows), step):
        read = []
        for row in rows[first : first + step]:
            try:
                read.append((row, read_image(str(row["path"]), size)))
            except Exception as error:
                row["error"] = reason(error)
        if read:
            batch = torch.from_numpy(np.stack([pixels for _, pixels in read])).permute(0, 3, 1, 2) / 255
            confidence, best = exported.module(luminance(batch) if channels == 1 else batch).max(1)
            for (row, _), share, number in zip(read, confidence.tolist(), best.tolist(), strict=True):
                row |= {"label": exported.about["classes"][number], "confidence": round(share, 4)}
    return pd.DataFrame(rows)
