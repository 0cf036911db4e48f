"""The trials of a study's earlier searches: which of them a changed search drops, and which it can keep.

A trial's key holds the key of its search, so a changed search finds none of them by itself. The manifest
names them. One belongs to a cell if that cell, with the trial's values, gives the trial's key again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from search_spaces.paths import SpaceError
from search_spaces.ranges import Point

from ..config.start_points import point_of
from ..errors import StudyError
from ..store import keys, upgrade
from ..store.facts import Stage, Status
from ..store.folders import DamagedFileError, Store
from ..store.manifest import CellEntry, Manifest, PastTrial
from ..store.records import MANIFEST_FILE, JobKind, Result
from .trials import Search

_STARTS = 3  # how many of an earlier search's best points start one with other settings


class _Ended(NamedTuple):
    trial: PastTrial
    result: Result


class TrialHistory:
    """What the study's stored manifest says about its trials, now and before."""

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        self._folder = store.folder("studies", study_name)
        try:
            stored, self._is_damaged = self._folder.load(MANIFEST_FILE, Manifest), False
        except DamagedFileError:  # `run` writes it anew
            stored, self._is_damaged = None, True
        self._kept = dict(stored.kept_trials) if stored else {}
        self._latest: dict[str, PastTrial] = {}
        for trial in _trials_of(stored) if stored else []:
            self._latest.setdefault(trial.key, trial)
        self._all = {trial.key: trial for trial in (stored.dropped_trials if stored else [])} | self._latest

    def kept_by(self, search: Search) -> list[PastTrial]:
        """Returns the earlier trials that count in this search.

        The choice is made once and then read from the manifest, since it is part of the search's key.
        Trials that would use up the budget come on top of it.
        """
        if self._is_damaged:
            raise StudyError(
                f"{(self._folder / MANIFEST_FILE).path} is damaged, and only it names the trials that "
                "search.keep has kept. Copy it again, or delete it to search without them"
            )
        if search.plain_key not in self._kept:
            fitting = self._fitting(search, self._all.values())
            is_changed = any(each.search != search.plain_key for each in fitting)
            extra = {"is_extra": len(fitting) >= search.spec.trials_of(search.stage)}
            kept = [each.model_copy(update=extra) for each in fitting if is_changed]
            self._kept[search.plain_key] = kept if fitting else self._starts(search)
        return self._kept[search.plain_key]

    def _starts(self, search: Search) -> list[PastTrial]:
        """Returns the cell's best earlier trials. They had other settings, so they are trained anew."""
        own = search.cell.title, search.stage, search.task
        ended = self._with_results(t for t in self._all.values() if (t.cell, t.stage, t.task) == own)
        ended.sort(key=lambda each: (each.result.status != Status.DONE, -(each.result.score or 0)))
        by_point: dict[str, PastTrial] = {}
        for trial, result in ended:
            if result.status.is_scored and (point := _point_in(search, trial)):
                start = trial.model_copy(update={"again": True, "is_start": True})
                by_point.setdefault(keys.digest(point.values), start)
        room = search.spec.trials_of(search.stage) - len(search.starts)
        return list(by_point.values())[: min(_STARTS, (room + 1) // 2)]

    def _with_results(self, trials: Iterable[PastTrial]) -> list[_Ended]:
        """Returns those of the trials that need no more work."""
        found = self._store.read_each(lambda t: (t, self._store.folder(JobKind.RUN, t.key).result()), trials)
        return [_Ended(trial, result) for trial, result in found if result and result.status.is_settled]

    def dropped_trials(self, cells: list[CellEntry], searches: Iterable[Search]) -> list[PastTrial]:
        """Returns the earlier trials that these cells no longer have. `prune` spares them, for `keep`."""
        current = {run.key for cell in cells for run in cell.runs}
        dropped = {key: trial for key, trial in self._all.items() if key not in current}
        unplaced = [trial for trial in dropped.values() if trial.search is None]
        dropped |= {trial.key: trial for search in searches for trial, _ in self._ended(search, unplaced)}
        return list(dropped.values())

    def absent(self, searches: Collection[Search]) -> list[PastTrial]:
        """Returns the trials of the study's last run that are in none of these searches."""
        current = {job.key for search in searches for job in search.trials}
        current |= {trial.key for search in searches for trial in search.kept if not trial.is_start}
        return [each for each in self._latest.values() if each.key not in current]

    def warnings(self, searches: Collection[Search]) -> list[str]:
        """Returns what the user should know before a changed search runs."""
        if not (dropped := self._with_results(gone := self.absent(searches))):
            return []
        alike, keepable, budgets = set(), set(), []
        for search in searches:
            own = [each.trial for each in self._ended(search, gone) if each.trial.search != search.key]
            alike |= {trial.key for trial in own}
            if own and not search.spec.keep:
                fitting, trials = self._fitting(search, own), search.spec.trials_of(search.stage)
                keepable |= {trial.key for trial in fitting if not trial.again}
                if 0 < len(fitting) < trials and search.stage == Stage.FINETUNE:  # else they come on top
                    budgets.append(len(fitting) + trials)
        # Until an encoder has won, it is unknown whether the trials of fine-tuning stay.
        is_open = any(each.stage == Stage.PRETRAIN and each.winner is None for each in searches)
        warning = f"the {'search' if alike else 'study'} has changed, which drops "
        warning += (
            f"{'up to ' if is_open and len(alike) < len(dropped) else ''}{len(dropped)} finished trial(s)"
        )
        if {each.trial.search for each in dropped} <= {search.key for search in searches}:
            warning += "; the earlier `search.trials` brings them back"
        elif keepable:
            warning += f"; {len(keepable)} lie inside the new space, and `search.keep: true`"
            warning += f" with `search.trials: {max(budgets)}`" if budgets else ""
            warning += " keeps them beside a full budget of new ones"
        elif any(trial.is_start for search in searches for trial in search.kept):
            warning += " that ran with other settings; the best of them are start points"
        elif alike and any(search.spec.keep for search in searches):
            warning += " that lie outside the new space, or repeat one that is kept"
        elif not alike and any(not search.spec.keep and self._starts(search) for search in searches):
            warning += " that ran with other settings; `search.keep: true` starts from the best of them"
        return [warning]

    def _ended(self, search: Search, trials: Iterable[PastTrial]) -> Iterator[_Ended]:
        """Yields those of the trials that have ended and were trained for this search's cell and stage."""
        groups = defaultdict(list)
        for trial in trials:
            if trial.stage == search.stage and trial.task in ("", search.task):
                groups[trial.search].append(trial)
        for recorded, group in groups.items():
            # Trials of one search share all other settings, so its first speaks for the rest.
            for trial in group if recorded is None else group[:1]:
                if origin := self._search_of(trial, search):
                    for each, result in self._with_results([trial] if recorded is None else group):
                        yield _Ended(each.model_copy(update={"search": origin}), result)

    def _search_of(self, trial: PastTrial, search: Search) -> str | None:
        """Returns the key of the search that trained the trial, if it did so for a cell like this one."""
        options = [trial.search] if trial.search else self._stored_searches
        try:
            return next((key for key in options if search.job_at(trial.values, key).key == trial.key), None)
        except SpaceError:  # it is a trial of another method
            return None

    @cached_property
    def _stored_searches(self) -> list[str]:
        return upgrade.stored_searches(self._store)

    def _fitting(self, search: Search, trials: Iterable[PastTrial]) -> list[PastTrial]:
        """Returns one trial for each point of the search's space that these have tried."""
        by_point: dict[str, _Ended] = {}
        for trial, result in self._ended(search, trials):
            point = _point_in(search, trial)
            if point and search.job_at(point.values, trial.search).key == trial.key:
                earlier = by_point.get(name := keys.digest(point.values))
                if earlier is None or result.epochs_run > earlier.result.epochs_run:
                    by_point[name] = _Ended(trial, result)
        return self._rejudged(search, list(by_point.values()))

    def _rejudged(self, search: Search, ended: list[_Ended]) -> list[PastTrial]:
        """Returns the trials, with `again` set on each stopped one whose verdict no longer holds.

        It holds if the new search has a rung at that epoch, and keeps a trial that did better there.
        Otherwise a trial that lost only to one outside the new space could never win.
        """
        finished = next((each for each in ended if each.result.status == Status.DONE), None)
        ended.sort(key=lambda each: each is not finished)  # so that any budget has a winner
        jobs = [search.job_at(each.trial.values, each.trial.search) for each in ended]
        scores = [search.rung_scores(job) for job in jobs]
        rivals = [own for own, each in zip(scores, ended, strict=True) if each.result.status.is_scored]
        judged = []
        for (trial, result), job, own in zip(ended, jobs, scores, strict=True):
            rung = len(own) - 1
            stands = result.status != Status.PRUNED or (
                finished is not None
                and result.epochs_run in search.rungs(job)
                and any(len(other) > rung and other[rung] > own[rung] for other in rivals)
            )
            judged.append(trial.model_copy(update={"again": not stands}))
        return sorted(judged, key=lambda trial: trial.again)


def _point_in(search: Search, trial: PastTrial) -> Point | None:
    """Returns the trial's point in the search's space, or None if the search would never try it."""
    try:
        point = point_of(search.cell, search.stage, trial.values)
    except SpaceError:
        return None
    return point if point.is_inside or point in search.starts else None


def _trials_of(manifest: Manifest) -> Iterator[PastTrial]:
    trained_by = {each.key: each.search for kept in manifest.kept_trials.values() for each in kept}
    for cell in manifest.cells:
        trials = [run for run in cell.runs if run.role == "search"]
        searches = dict(zip(dict.fromkeys(run.stage for run in trials), cell.searches, strict=False))
        for run in trials:
            if run.key:
                yield PastTrial(
                    key=run.key,
                    search=trained_by.get(run.key) or searches.get(run.stage),
                    stage=run.stage,
                    task=cell.task,
                    cell=cell.title,
                    values={path: value for path, value in run.values.items() if Stage.of(path) == run.stage},
                )
