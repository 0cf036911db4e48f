"""The `suspects` command: finds a study's likely wrong labels, and offers them to a person for review."""

from dataclasses import dataclass
from pathlib import Path

from trainables.data.cache import one_command

from ..errors import StudyError, for_users
from ..results.report import StudyResult, report_study
from ..store.records import SUSPECTS_FILE, SavedSuspects
from .evidence import runs_to_use
from .inspection import Inspection, inspect_labels
from .review import write_review
from .sample import accuracy_in_words, draw_sample, true_accuracy, validation_side
from .true_accuracy import TrueAccuracy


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
    inspection = inspect_labels(study_dir, cell, test)
    chosen = inspection.chosen
    with for_users():
        drawn, warnings = _sample(inspection, sample)
        accuracy = true_accuracy(chosen, inspection.data)
        if notes := accuracy_in_words(chosen, inspection.data, accuracy):
            saved: SavedSuspects = chosen.folder.read_json(SUSPECTS_FILE)
            chosen.folder.write_json(SUSPECTS_FILE, saved | {"notes": notes}, indent=None)
        report = report_study(study_dir)
        review = write_review(inspection, drawn, notes)
    report.warnings.extend(warnings)
    return SuspectsResult(**vars(report), review=review, true_accuracy=accuracy)


def _sample(inspection: Inspection, size: int) -> tuple[list[str], list[str]]:
    """Returns the paths of the random sample, and a warning if there are too few images for it."""
    if not size:
        return [], []
    validation = validation_side(inspection.chosen, inspection.data, runs_to_use(inspection.chosen)[0].seed)
    if not len(validation):
        raise StudyError("--sample draws validation images, and this cell has none; set data.validation")
    left = int((~validation.checked).sum())
    warning = f"Only {left:,} validation image(s) are left to check, and the sample has them all."
    return draw_sample(validation, size), [warning] if left < size else []
