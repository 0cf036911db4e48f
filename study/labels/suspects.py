"""The `suspects` command: finds likely wrong labels in a study or in data, and offers them for review."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trainables.data.cache import one_command
from trainables.data.examples import hash_of
from trainables.inspection.issues import COLUMNS

from ..errors import StudyError, for_users
from ..imports import own_analysis
from ..results.report import report_study
from ..results.report_files import ReportFolder
from ..store.folders import Store
from ..store.records import SUSPECTS_FILE
from .evidence import Inspected, inspect_study
from .review import thumbnail, write_review
from .true_accuracy import TrueAccuracy, draw_sample, true_accuracy
from .without_study import inspect_data

if TYPE_CHECKING:
    from analysis import Suspects

_GALLERY = 48  # how many of the most suspect images the report shows


class SuspectsResult(NamedTuple):
    """What `suspects` found and wrote."""

    suspects: "Suspects"
    report: str  # where the files are
    review: str  # the path of review.html
    warnings: list[str]
    true_accuracy: TrueAccuracy | None = None  # if enough validation labels have been checked at random


@one_command()
def find_suspects(
    study_dir: str | Path,
    cell: str | None = None,
    test: bool = False,
    sample: int = 0,
    to: str | Path | None = None,
) -> SuspectsResult:
    """Ranks every training and validation image, writes review.html, and rebuilds the report, or one in `to`.

    With `test` it ranks the test images too. The page also offers `sample` random validation images.
    """
    if sample < 0:
        raise StudyError(f"--sample {sample}: give a number of images, such as 100")
    with for_users():
        inspected = inspect_study(study_dir, cell, test)
        inspected = inspected._replace(report=Store(to).root) if to else inspected
        chosen, data = inspected.chosen, inspected.data
        assert chosen
        drawn, warnings = draw_sample(chosen, data, inspected.runs[0].seed, sample)
        accuracy, notes = true_accuracy(chosen, data)
        chosen.folder.write_json(SUSPECTS_FILE, _saved(inspected, notes), indent=None)
        review = write_review(inspected, drawn, notes)  # first, so that the report links to it
        report = report_study(study_dir, to)
    assert report.findings.suspects
    warnings = report.warnings + warnings
    return SuspectsResult(report.findings.suspects, report.report, review, warnings, accuracy)


@one_command()
def inspect_files(
    data: str | Path,
    to: str | Path,
    overrides: Iterable[str] = (),
    *,
    encoder: str | None = None,
    test: bool = False,
) -> SuspectsResult:
    """Does for a folder, a CSV file or an .npz file what `find_suspects` does for a study.

    It writes into the folder `to`, and applies any corrections.csv there. `overrides` and `encoder` are as
    for `init_study`.
    """
    if not (store := Store(to)).is_local:
        raise StudyError(f"--to {to}: give a folder on this machine")
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    with for_users():
        inspected = inspect_data(Path(data).expanduser().absolute(), store.root, overrides, encoder, test)
        suspects: Suspects = own_analysis().Suspects.from_saved(_saved(inspected, []))
        with (place := ReportFolder(store.root, is_own=False)).writing("suspects") as staging:
            for stem, frame in suspects.frames().items():
                own_analysis().as_text_cells(frame).to_csv(staging / f"{stem}.csv", index=False)
        review = write_review(inspected, [], [])
    return SuspectsResult(suspects, store.root.path, review, [*suspects.cautions(), *place.warnings()])


def _saved(inspected: Inspected, notes: list[str]) -> dict[str, object]:
    """Returns suspects.json: the fields of `Suspects`, and what tells when they are out of date."""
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
        "names": hash_of(inspected.data.name.tolist()),  # no key holds these
        "columns": ranked.to_dict("list"),
        "gallery": [] if examples.info.vectors else [thumbnail(examples.inputs[row]) for row in worst],
        "issues": found.issues[COLUMNS].to_dict("list"),
        "confusions": found.confusions().to_dict("list"),
        "interval": [found.estimate.low, found.estimate.high],
        "annotators": found.verdicts.annotators.to_dict("list") if examples.annotators else None,
        "unjudged": found.unjudged,
        "warnings": found.warnings,
        "notes": notes,
    }
