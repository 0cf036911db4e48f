"""Where a study came from, and what its earlier versions used. `prune` spares what is still needed."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel

from search_spaces.paths import leaves

from ..errors import StudyError
from . import upgrade
from .folders import DamagedFileError, Folder, Store
from .manifest import Manifest
from .records import RESOLVED_FILE, ResolvedCell, texts_in

STUDY_FILE, SOURCE_FILE, HISTORY_FILE = "study.yaml", "source.json", "history.json"
BEFORE_OVERRIDES_FILE = "study-without-set.yaml"  # the user's file as it was, if --set changed the study
MODELS_FILE = "models.json"  # the text of each published model's settings: by its name, then by their file
_EMBEDDED_FILE = "embedded.json"  # at the root of a store
KEY = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")


class Source(BaseModel):
    """source.json: the file, recipe or mapping that a study was last run from."""

    spellings: list[str] = []  # a file's absolute path, and its path from the store, which survives a move
    folder: str = ""  # what the study's paths were relative to
    folder_from_store: str = ""  # the same, for a study without a file, in a form that survives a move
    has_overrides: bool = False  # whether --set changed it

    @classmethod
    def of(cls, study: Folder) -> Self:
        return study.load(SOURCE_FILE, cls) or cls()

    def is_same(self, other: "Source") -> bool:
        return not set(self.spellings).isdisjoint(other.spellings)

    def files(self, store: Store) -> list[Path]:
        """Returns those of its spellings that lead to a file on this machine."""
        below = store.root.path if store.is_local else "/"
        paths = (Path(below, each).resolve() for each in self.spellings if each)
        return list(dict.fromkeys(path for path in paths if path.is_file()))


class Version(BaseModel):
    """What one `run` of a study used."""

    source: Source
    text: str  # a digest of its study.yaml
    settings: str  # a digest of its cells' settings. If only this differs, a default has changed
    keys: list[str]
    awaited: list[tuple[str, int]]  # the data set and seed of each run whose key a search had yet to decide
    set_aside_by: str = ""  # the `text` of its successor, if a changed default kept that from reusing it

    @classmethod
    def of(cls, source: Source, text: bytes, manifest: Manifest, resolved: list[ResolvedCell]) -> Self:
        searched = {path for cell in manifest.cells for path in [*cell.space, *cell.tuning.borrowed]}
        settings = [
            (path, value)
            for cell in resolved
            for path, value in leaves(cell["config"])
            if path not in searched and not any(each.startswith(("/", "./")) for each in texts_in(value))
        ]
        runs = [(cell.dataset, run) for cell in manifest.cells for run in cell.runs + cell.later]
        return cls(
            source=source,
            text=digest_of(text),
            settings=digest_of(json.dumps(settings).encode()),
            keys=sorted(keys_of(manifest)),
            awaited=sorted({(dataset, run.seed) for dataset, run in runs if not run.key}),
        )

    @classmethod
    def stored(cls, study: Folder, manifest: Manifest) -> Self:
        """Returns the version that a study's folder holds."""
        resolved = study.read_json(RESOLVED_FILE) or []
        return cls.of(Source.of(study), study.read(STUDY_FILE) or b"", manifest, resolved)


def read_history(study: Folder) -> list[Version]:
    """Returns the versions that later runs have replaced, the oldest first."""
    try:
        return study.load(HISTORY_FILE, list[Version]) or []
    except DamagedFileError:
        raise StudyError(
            f"{(study / HISTORY_FILE).path} is damaged. Delete it; `prune` then forgets what this study "
            "used before its last run"
        ) from None


def remember(store: Store, study: Folder, stored: Manifest, new: Version, defaults_changed: bool) -> None:
    """Adds the version that `new` replaces to the study's history, unless that version is damaged."""
    try:
        old = Version.stored(study, stored)
    except DamagedFileError:
        return
    old.keys = sorted({*old.keys, *upgrade.searches_of(store, stored)})
    if old == new:
        return
    old.set_aside_by = new.text if defaults_changed else ""
    versions = [*(each for each in read_history(study) if each != old), old]
    was_renamed = old.text == new.text and not old.source.files(store)
    earlier = old.source.spellings if was_renamed else new.source.spellings
    for each in versions:
        if each.source.is_same(new.source) or each.source.spellings == earlier:
            each.source.spellings = new.source.spellings
    study.write_json(HISTORY_FILE, versions, indent=None)


def embedded_for(store: Store) -> list[Source]:
    """Returns the studies that `embed` has worked for. They may have no folder in the store."""
    return store.root.load(_EMBEDDED_FILE, list[Source]) or []


def record_embedding(store: Store, source: Source) -> None:
    ours = source.model_dump()
    store.root.update_json(_EMBEDDED_FILE, lambda old: old if ours in (old or []) else [*(old or []), ours])


def keys_of(manifest: Manifest) -> set[str]:
    """Returns the keys that a study uses. They are found as text, so a new field needs no code here."""
    return set(KEY.findall(manifest.model_dump_json(exclude={"dropped_trials"})))


def as_yaml(document: Any) -> bytes:
    """Returns the text of study.yaml."""
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode()


def folder_when_run(study: Folder, document: Any) -> Path | None:
    """Returns the folder that a study's paths were relative to. Unless it is recorded, the paths show it."""
    if recorded := Source.of(study).folder:
        return Path(recorded)
    taken = [each for each in texts_in(study.read_json(RESOLVED_FILE)) if each.startswith("/")]
    typed = {f"/{Path(each)}" for each in texts_in(document)}
    endings = sorted(typed, key=lambda each: (-len(each), each))
    folders = (Path(path.removesuffix(end) or "/") for end in endings for path in taken if path.endswith(end))
    return next(folders, None)


def digest_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
