"""The trials of a study's earlier searches: which of them a changed search drops, and which it can keep.

A trial's key holds the key of its search, so a changed search finds none of them by itself. The manifest
names them. One belongs to a cell if that cell, with the trial's values, gives the trial's key again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError

from search_spaces.paths import SpaceError
from search_spaces.ranges import Point

from ..config.start_points import point_of
from ..errors import StoreError, StudyError
from ..jobs.run import run_key
from ..store import keys, upgrade
from ..store.facts import Stage, Status
from ..store.folders import Store
from ..store.manifest import CellEntry, Manifest, PastTrial
from ..store.records import JobKind, Result
from .trials import Search


class _Ended(NamedTuple):
    trial: PastTrial
    result: Result


class TrialHistory:
    """What the study's stored manifest says about its trials, now and before."""

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        stored = _stored_manifest(store, study_name)
        self._kept = dict(stored.kept_trials) if stored else {}
        self._latest = {trial.key: trial for trial in _trials_of(stored)} if stored else {}
        self._all = {trial.key: trial for trial in (stored.dropped_trials if stored else [])} | self._latest

    def kept_by(self, search: Search) -> list[PastTrial]:
        """Returns the earlier trials that count in this search.

        The choice is made once and then read from the manifest, since it is part of the search's key.
        Trials that would use up the budget come on top of it.
        """
        if search.plain_key not in self._kept:
            fitting = self._fitting(search, self._all.values())
            is_changed = any(each.search != search.plain_key for each in fitting)
            extra = {"is_extra": len(fitting) >= search.spec.trials}
            kept = [each.model_copy(update=extra) for each in fitting]
            self._kept[search.plain_key] = kept if is_changed else []
        return self._kept[search.plain_key]

    def dropped_trials(self, cells: list[CellEntry], searches: Iterable[Search]) -> list[PastTrial]:
        """Returns the earlier trials that these cells no longer have. `prune` spares them, for `keep`."""
        current = {run.key for cell in cells for run in cell.runs}
        dropped = {key: trial for key, trial in self._all.items() if key not in current}
        unplaced = [trial for trial in dropped.values() if trial.search is None]
        dropped |= {trial.key: trial for search in searches for trial, _ in self._ended(search, unplaced)}
        return list(dropped.values())

    def warnings(self, searches: Collection[Search]) -> list[str]:
        """Returns what the user should know before a changed search runs."""
        current = {job.key for search in searches for job in search.trials}
        current |= {trial.key for search in searches for trial in search.kept}
        unchanged = {search.key for search in searches}  # these differ in `trials` at most
        gone = [
            each for each in self._latest.values() if each.key not in current and each.search not in unchanged
        ]
        dropped, keepable, budgets = set(), set(), []
        for search in searches:
            own = [each.trial for each in self._ended(search, gone) if each.trial.search != search.key]
            dropped |= {trial.key for trial in own}
            if own and not search.spec.keep:
                fitting = self._fitting(search, own)
                keepable |= {trial.key for trial in fitting if not trial.again}
                if 0 < len(fitting) < search.spec.trials:  # else they come on top by themselves
                    budgets.append(len(fitting) + search.spec.trials)
        if not dropped:
            return []
        warning = f"the search has changed, which drops {len(dropped)} finished trial(s)"
        if keepable:
            warning += f"; {len(keepable)} lie inside the new space, and `search.keep: true`"
            warning += f" with `search.trials: {max(budgets)}`" if budgets else ""
            warning += " keeps them beside a full budget of new ones"
        elif any(search.spec.keep for search in searches):
            warning += " that lie outside the new space, or repeat one that is kept"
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
                    for each in [trial] if recorded is None else group:
                        result = self._store.folder(JobKind.RUN, each.key).result()
                        if result and result.status.is_settled:
                            yield _Ended(each.model_copy(update={"search": origin}), result)

    def _search_of(self, trial: PastTrial, search: Search) -> str | None:
        """Returns the key of the search that trained the trial, if it did so for a cell like this one."""
        try:
            config = search.job_at(trial.values, None).config
        except SpaceError:  # it is a trial of another method
            return None
        options = [trial.search] if trial.search else self._stored_searches
        seed = search.spec.seed
        return next((key for key in options if run_key(config, search.data, seed, key) == trial.key), None)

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
        scores = [search.rung_scores(job, job.folder(self._store).curves()) for job in jobs]
        judged = []
        for (trial, result), job, own in zip(ended, jobs, scores, strict=True):
            rung = len(own) - 1
            stands = result.status != Status.PRUNED or (
                finished is not None
                and result.epochs_run in search.rungs(job)
                and any(len(other) > rung and other[rung] > own[rung] for other in scores)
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


def _stored_manifest(store: Store, study_name: str) -> Manifest | None:
    try:
        saved = store.folder("studies", study_name).read_json("manifest.json")
        return Manifest.model_validate(saved) if saved else None
    except StoreError:
        raise
    except (StudyError, ValidationError):  # it is damaged, and `run` writes it anew
        return None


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
                    values={path: value for path, value in run.values.items() if Stage.of(path) == run.stage},
                )
