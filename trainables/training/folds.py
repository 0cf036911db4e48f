"""Cross-validation: a trial that trains once for each fold, and is scored on every held-out label."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from statistics import fmean

from .loop import Checkpoint, Journal, Loop, Outcome, Row


class CrossValidation:
    """Makes one run of the folds' loops. Its curves are their means, and its checkpoint holds theirs.

    The caller trains `runs`, in turn or together. A single loop stays the plain run that it is.
    """

    def __init__(self, loops: Sequence[Loop], journal: Journal) -> None:
        self.runs: list[tuple[Loop, Journal]] = [(loops[0], journal)]
        self.sizes = [loop.select.images for loop in loops]
        if len(loops) > 1:
            self._journal, saved = journal, journal.restore()
            self._curves = saved["curves"] if saved else []
            self._chooser = replace(loops[0].select, images=sum(self.sizes))
            latest = saved["folds"] if saved else [None] * len(loops)
            self._folds = [_FoldJournal(self._record, each) for each in latest]
            self.runs = list(zip(loops, self._folds, strict=True))

    def outcome(self, outcomes: Sequence[Outcome]) -> Outcome:
        """Returns what the outcomes of `runs` come to. If one fold diverged, the run did."""
        worst = next((each for each in outcomes if each.status == "diverged"), outcomes[0])
        return Outcome(worst.status, self._curves) if len(outcomes) > 1 else worst

    def _record(self, pausing: bool) -> None:
        folds, curves = [each.latest for each in self._folds], self._curves
        rows = [each["curves"][len(curves)] for each in folds if each and len(each["curves"]) > len(curves)]
        if is_joined := len(rows) == len(folds):
            curves.append(self._mean(rows))
            self._chooser.score_latest(curves)
        whole = Checkpoint(method={}, optimizer=None, kept={}, curves=curves, folds=folds)
        self._journal.record(curves, lambda: whole, pausing and is_joined)

    def _mean(self, rows: list[Row]) -> Row:
        """Weighs each fold by its held-out labels, so that every label counts once."""
        names = [name for name in rows[0] if all(name in row for row in rows)]
        means = {name: fmean([row[name] for row in rows], self.sizes) for name in names}
        shared = {name: rows[0][name] for name in ("epoch", "preparatory") if name in means}
        return means | shared | {"seconds": sum(row["seconds"] for row in rows)}


@dataclass
class _FoldJournal:
    on_record: Callable[[bool], None]
    latest: Checkpoint | None

    def restore(self) -> Checkpoint | None:
        return deepcopy(self.latest)

    def record(self, curves: list[Row], checkpoint: Callable[[], Checkpoint], pausing: bool) -> None:
        """Takes a copy, since this fold may have gone on by the time that another has them all saved."""
        now = checkpoint()
        method, optimizer = deepcopy((now["method"], now["optimizer"]))
        self.latest = Checkpoint(method=method, optimizer=optimizer, kept=dict(now["kept"]), curves=[*curves])
        self.on_record(pausing)
