"""Inspects a study's images for wrong labels and other faults, and keeps the result for its report."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from trainables.data.examples import SPLIT_NAMES, Examples, Side, hash_of
from trainables.data.labelling import for_run
from trainables.inspection.wrong_labels import Verdicts

from ..errors import for_users
from ..models.best_cell import Chosen
from ..store.records import SUSPECTS_FILE, SavedSuspects
from .evidence import gather_evidence, inputs_at, runs_to_use
from .issues import COLUMNS, find_issues
from .study_data import cell_and_data

_GALLERY = 48  # how many of the most suspect images the report shows
_THUMBNAIL = 96  # their largest side, in pixels
_SHOWN_NEIGHBOURS = 8
_LEAST_CONFUSED = 0.5  # expected images, for a pair of classes to be listed
_TEST_WARNING = (
    "Test images are ranked too. Mending or dropping only those that a model disputes raises that model's "
    "test score, and the score of models like it, even if none has improved. Report the score on the "
    "untouched test set as well."
)


@dataclass(frozen=True)
class Inspection:
    """What was found among a study's training, validation and test images."""

    chosen: Chosen
    data: Examples
    examined: Examples  # those that one seed's run used, under its sides and labels
    # A row for each: its position in `data`, path, side, label, suggested, score, flagged and checked.
    # The score is the probability that the label is wrong, or NaN for a test image that is not ranked.
    images: pd.DataFrame
    neighbours: np.ndarray  # for each image the rows of the nearest ones, and -1 where there are too few
    issues: pd.DataFrame  # path, kind, other, score, row and other_row, for images that are not checked
    warnings: list[str]
    test: bool  # whether test images were asked for

    @property
    def class_names(self) -> list[str]:
        return list(self.chosen.cell.class_names)

    def ranked(self) -> pd.DataFrame:
        """Returns the rows of `images` that have a score, the worst first."""
        return self.images.dropna(subset="score").sort_values("score", ascending=False, kind="stable")

    def to_review(self) -> pd.DataFrame:
        """Returns those of `ranked` that no one has checked. Test images are among them only on request."""
        ranked = self.ranked()
        return ranked[~ranked["checked"] & ((ranked["side"] != "test") | self.test)]

    def pixels(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns these rows' images as uint8 (n, H, W, C), or None if the data came as vectors."""
        return None if self.data.info.vectors else inputs_at(self.examined, np.asarray(rows, np.int64))


def inspect_labels(study_dir: str | Path, cell: str | None = None, test: bool = False) -> Inspection:
    """Scores every training and validation label, and with `test` every test label. It builds no report."""
    with for_users():
        chosen, data = cell_and_data(study_dir, cell)
        runs = runs_to_use(chosen)
        run = for_run(data, chosen.config.data, chosen.config.noise, runs[0].seed)
        positions = np.flatnonzero(np.isin(run.side, list(SPLIT_NAMES)) & ~run.dropped)
        examined = run.where(positions)
        survey, source, warnings = gather_evidence(chosen, runs, data, examined)
    verdicts, names = survey.verdicts, np.array(chosen.cell.class_names, object)
    is_ranked = (examined.split != Side.TEST) | test
    images = pd.DataFrame({"position": positions, "path": examined.name}).assign(
        side=np.array([each.name.lower() for each in Side])[examined.side],
        checked=examined.checked,
        label=names[examined.labels],
        suggested=names[np.where(is_ranked, verdicts.suggested.numpy(), examined.labels)],
        score=np.where(is_ranked, verdicts.wrong.numpy(), np.nan),
        flagged=verdicts.flagged.numpy() & is_ranked,
    )
    nearest = survey.nearest_images(_SHOWN_NEIGHBOURS)
    nearest = np.pad(nearest, [(0, 0), (0, _SHOWN_NEIGHBOURS - nearest.shape[1])], constant_values=-1)
    issues = find_issues(examined, survey, is_ranked)
    open_issues = issues[~examined.checked[issues["row"].to_numpy()]].reset_index(drop=True)
    warnings = [*warnings, _TEST_WARNING] if test else warnings
    inspection = Inspection(chosen, data, examined, images, nearest, open_issues, warnings, test)

    worst = inspection.pixels(inspection.ranked().index[:_GALLERY].to_numpy())
    saved: SavedSuspects = {
        "source": source,
        "keys": [run.key for run in runs if run.key],
        "names": hash_of(data.name.tolist()),
        "columns": _columns(inspection, names),
        "gallery": [] if worst is None else [_thumbnail(image) for image in worst],
        "issues": {name: issues[name].tolist() for name in COLUMNS},
        "confusions": _confusions(verdicts, examined.labels, is_ranked, names),
        "unjudged": names[verdicts.unjudged.numpy()].tolist(),
        "warnings": warnings,
        "notes": [],
    }
    chosen.folder.write_json(SUSPECTS_FILE, saved, indent=None)
    return inspection


def _columns(inspection: Inspection, names: np.ndarray) -> dict[str, list]:
    """Returns the columns of suspects.csv. A true label that is not known is empty."""
    ranked = inspection.ranked()
    columns = {name: ranked[name].tolist() for name in ("path", "label", "suggested")}
    columns["score"] = [float(f"{score:.8g}") for score in ranked["score"]]
    truth = inspection.examined.true[ranked.index]
    if (truth >= 0).any():
        columns["true_label"] = np.where(truth >= 0, names[truth.clip(min=0)], "").tolist()
    columns["flagged"] = ranked["flagged"].tolist()
    if inspection.test:
        columns["split"] = ranked["side"].tolist()
    return columns


def _confusions(
    verdicts: Verdicts, labels: np.ndarray, counted: np.ndarray, names: np.ndarray
) -> dict[str, list]:
    """Returns the expected number of wrong labels by label and true class, the largest first."""
    counts = verdicts.confusions(
        torch.tensor(labels), torch.tensor(counted & ~verdicts.unjudged.numpy()[labels])
    )
    given, true = (counts >= _LEAST_CONFUSED).nonzero()
    images = counts.data[counts.data >= _LEAST_CONFUSED].astype(float)
    order = np.argsort(-images, kind="stable")
    return {
        "label": names[given[order]].tolist(),
        "likely_class": names[true[order]].tolist(),
        "images": images[order].round(1).tolist(),
    }


def _thumbnail(image: np.ndarray) -> str:
    """Returns a small PNG of the image, in base64."""
    picture = Image.fromarray(np.asarray(image).repeat(3 // image.shape[2], axis=2))
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(buffer := io.BytesIO(), "png")
    return base64.b64encode(buffer.getvalue()).decode()
