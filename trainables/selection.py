"""Chooses a run's epoch by its noisy validation labels.

A run writes its choice into its curves: each epoch's `val_score`, and `val_chosen`
if that epoch took the lead. So the kept weights, the result and a search all read the same choice from the
curves alone, also after a restart.
"""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from .config import Config

Row = dict[str, Any]
"""One epoch of a run's curves."""

REPORTABLE = {"": "val_acc", "ensemble": "val_acc/ensemble"}
"""The predictions that a table can report, with the validation accuracy of each."""


class SelectConfig(Config):
    by: Literal["soft", "accuracy", "balanced"] = "soft"
    """The validation measure that picks the epoch and a search's winner. `soft` is an accuracy in which a
    near miss and a narrow hit both count in part. `balanced` weighs classes alike."""
    smooth: int = Field(1, ge=1, le=100_000)
    """Scores each epoch by the mean of this many, ending with it. Epochs compete from that many on."""
    skip_start: bool = False
    """Keeps the first half of the epochs so far out of that mean, so that a slow start does not count."""
    within: float = Field(0.1, ge=0, le=10)
    """Takes the latest epoch whose score is within this many standard errors of the best."""

    @property
    def takes_first_best(self) -> bool:
        """Whether it picks the first epoch with the best accuracy, which the curves show without marks."""
        return self.by == "accuracy" and self.smooth == 1 and not self.within

    def in_words(self) -> str:
        """Returns what chooses, for a caption: "the epoch with the best ..."."""
        details = [f"as a trailing mean of {self.smooth} epochs"] if self.smooth > 1 else []
        if self.within:
            details.append(f"or the latest within {self.within:g} of its standard error")
        measure = f"{self.by} noisy validation accuracy".removeprefix("accuracy ")
        return f"{measure} ({', '.join(details)})" if details else measure


@dataclass(frozen=True)
class EpochChooser:
    """Applies a `select` section to a run, epoch by epoch."""

    config: SelectConfig = field(default_factory=SelectConfig)
    images: int = 0  # of validation

    def score_latest(self, curves: list[Row]) -> None:
        """Scores the latest epoch for each prediction, and marks whether it is the choice so far."""
        latest = curves[-1]
        if self.config.takes_first_best or latest.get("preparatory"):
            return
        for accuracy in filter(latest.__contains__, REPORTABLE.values()):
            rows = [row for row in curves if accuracy in row and not row.get("preparatory")]
            measure = accuracy if self.config.by == "accuracy" else _named(self.config.by, accuracy)
            name, smooth = _named("score", accuracy), self.config.smooth
            window = min(smooth, math.ceil(len(rows) / 2)) if self.config.skip_start else smooth
            # Rounded, so that windows with equal sums tie.
            latest[name] = round(fmean(row[measure] for row in rows[-window:]), 9)
            # For the first `smooth` epochs there is no rival, so the latest epoch leads.
            best = max((row[name] for row in rows[smooth - 1 : -1]), default=-math.inf)
            latest[_named("chosen", accuracy)] = int(latest[name] > best or self._is_near(latest[name], best))

    def leads_phase(self, rows: list[Row]) -> bool:
        """Returns whether the latest of a phase's epochs is the one that the next phase would start from."""
        is_soft = self.config.by == "soft"  # the other rules start it from the first best accuracy
        *earlier, latest = (row.get("val_soft" if is_soft else "val_acc", -math.inf) for row in rows)
        best = max(earlier, default=-math.inf)
        return bool(latest > best or best == -math.inf or (is_soft and self._is_near(latest, best)))

    def _is_near(self, score: float, best: float) -> bool:
        share = min(max(best / 100, 0), 1)  # a balanced score that was corrected for noise may lie outside
        standard_error = 100 * math.sqrt(share * (1 - share) / max(self.images, 1))
        return self.config.within > 0 and score >= best - self.config.within * standard_error


def _named(what: str, accuracy: str) -> str:
    return accuracy.replace("_acc", f"_{what}")


def selected_row(curves: list[Row], measure: str = "val_acc") -> Row:
    """Returns the epoch that validation chooses for the prediction whose accuracy is `measure`.

    In curves without marks that is the first with the best accuracy, and without validation the last.
    """
    candidates = [row for row in curves if measure in row and not row.get("preparatory")]
    if marked := [row for row in candidates if row.get(_named("chosen", measure))]:
        return marked[-1]
    return max(candidates, key=lambda row: row[measure], default=curves[-1])


def selected_score(curves: list[Row]) -> float:
    """Returns the number by which a search ranks a trial that has these curves."""
    row = selected_row(curves)
    return float(row["val_score" if "val_score" in row else "val_acc"])
