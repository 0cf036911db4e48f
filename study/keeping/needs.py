"""Works out what a user's study files need beyond the last `run`, which may have had `--set`."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..config.yaml_file import parse_yaml
from ..errors import StudyError
from ..store.folders import Store
from ..store.history import Version, as_yaml, digest_of, embedded_for, keys_of


@dataclass
class Needs:
    """What is kept for one reason."""

    reason: str  # it follows "because"
    versions: list[Version] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)  # further ones


class StudyFiles:
    """The study files whose work is in one store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._planned = cache(self._plan)

    def needs(self, name: str, versions: list[Version], unused: set[str]) -> list[Needs]:
        """Returns what the study `name` needs. Its `versions` end with the present one.

        `unused` are the keys that would go. A file is planned only if it may need one, since that reads data.
        """
        by_source = defaultdict(list)
        for version in versions:
            by_source[tuple(version.source.spellings)].append(version)
        return [each for own in by_source.values() for each in self._of_one_source(name, own, unused)]

    def needs_after_embedding(self) -> list[Needs]:
        """Returns what the files need that `embed` was given, which may never have been run."""
        files = [file for source in embedded_for(self._store) for file in source.files(self._store)]
        return [Needs(f"{file} needs them", keys=self._planned(file) or set()) for file in files]

    def _of_one_source(self, name: str, versions: list[Version], unused: set[str]) -> list[Needs]:
        as_written = [each for each in versions if not each.source.has_overrides][-1:]
        latest = {each.text: each.settings for each in [*as_written, versions[-1]]}
        set_aside = {
            (each.text, each.settings, each.set_aside_by): each
            for each in versions
            if each.set_aside_by in latest or latest.get(each.text, each.settings) != each.settings
        }
        needs = [
            Needs(f"{name} needs them without --set", as_written),
            Needs(
                f"{name} had them before a default changed; they go once its file is edited and run",
                list(set_aside.values()),
            ),
        ]
        is_known = bool(as_written)
        for file in versions[-1].source.files(self._store):
            is_as_run = bool(as_written) and _text_of(file) == as_written[0].text
            if is_as_run and all(unused.isdisjoint(each.keys) for each in versions):
                continue
            if (keys := self._planned(file)) is not None:
                needs.append(Needs(f"{file} needs them", keys=keys))
            is_known = is_as_run or keys is not None
        if not is_known:
            needs.append(Needs(f"{name} once used them, and its file cannot be planned here", versions))
        return needs

    def _plan(self, file: Path) -> set[str] | None:
        """Returns the keys of the file as it stands, or None if it is invalid or its data is not here."""
        # These load torch, which most prunings do not need.
        from trainables.data.cache import one_command

        from ..config.loading import load_study
        from ..planning.plan import Plan

        with suppress(StudyError, OSError), one_command():
            plan = Plan(load_study(file), self._store)
            if all(planned.data for planned in plan.cells):
                return keys_of(plan.manifest())
        return None


def _text_of(file: Path) -> str | None:
    """Returns the digest that a run of this file without --set would record."""
    with suppress(StudyError, OSError):
        return digest_of(as_yaml(parse_yaml(file.read_bytes(), str(file))[0]))
    return None
