"""The `suspects` command: finds a study's likely wrong labels, and offers them to a person for review."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from trainables.data.cache import one_command
from trainables.data.examples import hash_of
from trainables.inspection.issues import COLUMNS

from ..errors import StudyError, for_users
from ..results.report import StudyResult, report_study
from ..store.records import SUSPECTS_FILE, SavedSuspects
from .evidence import Inspected, inspect_study
from .review import thumbnail, write_review
from .true_accuracy import TrueAccuracy, draw_sample, true_accuracy

_GALLERY = 48  # how many of the most suspect images the report shows


@dataclass(frozen=True)
class SuspectsResult(StudyResult):
    """The rebuilt report, with the ranking in `findings.suspects`."""

    review: str  # the path of review.html
    true_accuracy: TrueAccuracy | None  # if enough validation labels have been checked at random


@one_command()
def find_suspects(
    study_dir: str | Path, cell: str | None = None, test: bool = False, sample: int = 0
) -> SuspectsResult:
    """Ranks every training and validation image, writes review.html, and rebuilds the report.

    With `test` it ranks the test images too. The page also offers `sample` random validation images.
    """
    if sample < 0:
        raise StudyError(f"--sample {sample}: give a number of images, such as 100")
    with for_users():
        inspected = inspect_study(study_dir, cell, test)
        chosen, data = inspected.chosen, inspected.data
        assert chosen
        drawn, warnings = draw_sample(chosen, data, inspected.runs[0].seed, sample)
        accuracy, notes = true_accuracy(chosen, data)
        chosen.folder.write_json(SUSPECTS_FILE, _saved(inspected, notes), indent=None)
        report = report_study(study_dir)
        review = write_review(inspected, drawn, notes)
    report.warnings.extend(warnings)
    return SuspectsResult(**vars(report), review=review, true_accuracy=accuracy)


def _saved(inspected: Inspected, notes: list[str]) -> SavedSuspects:
    found, examples = inspected.found, inspected.found.examples
    ranked = found.ranked.assign(score=[float(f"{score:.8g}") for score in found.ranked["score"]])
    if (examples.true[ranked.index] < 0).all():
        del ranked["true_label"]
    if not found.test:
        del ranked["split"]
    worst = examples.row[ranked.index[:_GALLERY]]
    return {
        "source": inspected.source,
        "keys": [run.key for run in inspected.runs if run.key],
        "names": hash_of(inspected.data.name.tolist()),
        "columns": _as_lists(ranked),
        "gallery": [] if examples.info.vectors else [thumbnail(examples.inputs[row]) for row in worst],
        "issues": _as_lists(found.issues[COLUMNS]),
        "confusions": _as_lists(found.confusions()),
        "unjudged": found.unjudged,
        "warnings": found.warnings,
        "notes": notes,
    }


def _as_lists(frame: pd.DataFrame) -> dict[str, list]:
    return {name: frame[name].tolist() for name in frame.columns}
