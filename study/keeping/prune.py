"""`prune` lists what no study in a store uses, and removes it when told to."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import filelock

from trainables.data.cache import cache_folder, one_command

from ..config.yaml_file import parse_yaml
from ..errors import StoreError, StudyError
from ..store.folders import Store
from ..store.history import KEY, STUDY_FILE, Version, as_yaml, digest_of, embedded_for, keys_of, read_history
from ..store.leases import LEASES, PRUNING, Lease, leased
from ..store.manifest import Manifest
from ..store.records import MANIFEST_FILE, RESOLVED_FILE
from .usage import SEARCH_FILE, Inventory, Stored

CACHE_DAYS = 30
_LONGEST_SILENCE_SECONDS = 600  # of a live command, by a clock that may be off

_OF_A_STUDY = (MANIFEST_FILE, RESOLVED_FILE, STUDY_FILE)
_ONLY_IN_A_STORE = ("environment.json", SEARCH_FILE)
_CACHE_PLACES = ("decoded", "decoded/arrays", "decoded/plugins", "decoded/listings", "features")
_OUR_ENTRY = re.compile(r"(\w+-)?[0-9a-f]{16}|[0-9a-f]{16,64}\.npy")
_OUR_FILE = re.compile(
    r"lock|done|digests|pixels|summary\.json|unreadable\.txt|[\w.-]+\.(npy|npz|index|pixels|thumbnails|inputs|part)"
)
_DAY = 86_400


@dataclass(frozen=True)
class OldCache:
    """A folder or a file of the cache."""

    path: Path
    size: int
    days: int  # since it was last used


@dataclass
class Pruning:
    """What `prune_store` found. With `remove`, `unused` and `caches` are what it removed."""

    studies: list[str]
    unused: list[Stored]
    caches: list[OldCache] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what is kept although no study names it, and why

    @property
    def size(self) -> int:
        return sum(each.size for each in self.unused) + sum(each.size for each in self.caches)


def prune_store(out: str | Path, *, remove: bool = False, cache_days: int = CACHE_DAYS) -> Pruning:
    """Returns the jobs and searches that no study in `out` needs, and this machine's old caches.

    It changes the store only with `remove`. Running studies go on meanwhile, and one that starts waits. If
    it is killed, each job is either whole or counts as not yet run.
    """
    if cache_days < 1:
        raise StudyError("--cache-days must be at least 1, because a running study may be reading the cache")
    store = Store(out)
    planned = cache(partial(_planned_keys, store))
    found = _Pruner(store, planned).pruning()  # before the lease, which leaves a file in any folder
    if remove and found.unused:
        with ExitStack() as held:
            is_safe = _keep_studies_waiting(store, held)
            found = _Pruner(store, planned).pruning()  # a study may have come and gone meanwhile
            for stored in found.unused:
                _remove(stored)
                is_safe = is_safe or _keep_studies_waiting(store, held)
    found.caches = [each for each in _old_caches(cache_days) if not remove or _remove_cache(each)]
    return found


def _keep_studies_waiting(store: Store, held: ExitStack) -> bool:
    """Takes the lease that new studies wait for, unless the disk is too full for it and so for theirs."""
    lease = None
    with suppress(StoreError):
        lease = held.enter_context(leased(store, PRUNING))
    folder = store.root / LEASES
    for other in filter(None, (Lease.read(folder.read(file)) for file in folder.names())):
        if other.name != PRUNING and not other.has_manifest and other.silence < _LONGEST_SILENCE_SECONDS:
            raise StudyError(
                f"a study is starting or embedding in {store.root.path} ({other.where}), and what it needs "
                "is not recorded, so nothing is removed now. Try again later"
            )
    return lease is not None


class _Pruner:
    """Goes through each reason to keep a folder. What is left is unused."""

    def __init__(self, store: Store, planned: Callable[[Path], set[str] | None]) -> None:
        self._store, self._planned = store, planned
        # The jobs are listed first. Whatever a running study has begun by then, its manifest knows or awaits.
        self._inventory = Inventory(store)
        self._manifests = {name: _manifest(store, name) for name in _study_names(store)}
        self._kept: set[str] = set()
        self._notes: list[str] = []

    def pruning(self) -> Pruning:
        store, inventory = self._store, self._inventory
        has_our_files = any(
            name.endswith(_ONLY_IN_A_STORE) for each in inventory.folders for name in each.sizes
        )
        if not (self._manifests or has_our_files or {".lock", f"{LEASES}/"} & {*store.root.names()}):
            out, parent, _ = store.ancestry()
            hint = f"; did you mean {out}?" if parent == "studies" else ""
            raise StudyError(
                f"{store.root.path} is not a store: give the folder that was `run`'s --out{hint}"
            )
        for name, manifest in self._manifests.items():
            # Arrays that were given in memory are named by the study itself.
            text = (store.folder("studies", name).read(STUDY_FILE) or b"").decode(errors="replace")
            self._kept |= inventory.used_by(manifest) | inventory.with_inputs(KEY.findall(text))
        if unnamed := {each.key for each in self._left()}:
            for name, manifest in self._manifests.items():
                self._keep_for_study(name, manifest, unnamed)
            for file in (file for source in embedded_for(store) for file in source.files(store)):
                self._keep(f"{file} needs them", keys=self._planned(file) or ())  # it may never have run
        for stored in self._left():
            if reason := _reason_to_spare(stored, store):
                self._notes.append(f"{stored.path} is kept, because {reason}.")
                self._kept |= inventory.with_inputs([stored.key])
        return Pruning(list(self._manifests), self._left(), notes=self._notes)

    def _left(self) -> list[Stored]:
        return [each for each in self._inventory.folders if each.key not in self._kept]

    def _keep(self, reason: str, versions: Collection[Version] = (), keys: Iterable[str] = ()) -> None:
        """Keeps what these versions of a study used or awaited, and the `keys`."""
        left = self._left()
        self._kept |= self._inventory.with_inputs({*keys, *(key for each in versions for key in each.keys)})
        self._kept |= self._inventory.perhaps_used_by({run for each in versions for run in each.awaited})
        if count := len(left) - len(self._left()):
            self._notes.append(f"{count} folder(s) are kept, because {reason}.")

    def _keep_for_study(self, name: str, manifest: Manifest, unnamed: set[str]) -> None:
        """Keeps what a study needs although its manifest does not use it."""
        folder, by_source = self._store.folder("studies", name), defaultdict(list)
        present = Version.stored(folder, manifest)
        self._keep(f"the search of {name} is unfinished, and they may be its own", [present])
        for version in [*read_history(folder), present]:
            by_source[tuple(version.source.spellings)].append(version)
        for versions in by_source.values():
            self._keep_for_source(name, versions, unnamed)
        ended = self._inventory.ended()
        trials = [each for each in manifest.dropped_trials if each.key in ended]
        self._keep(
            f"a changed search of {name} dropped these trials, and `search.keep` can bring them back",
            keys={key for each in trials for key in (each.key, each.search) if key},
        )

    def _keep_for_source(self, name: str, versions: list[Version], unnamed: set[str]) -> None:
        """Keeps what one file or mapping needs beyond its last run, which may have had `--set`.

        A file is planned only if it may need one of the `unnamed` keys, since that reads its data.
        """
        as_written = [each for each in versions if not each.source.has_overrides][-1:]
        self._keep(f"{name} needs them without --set", as_written)
        latest = {each.text: each.settings for each in [*as_written, versions[-1]]}
        set_aside = {
            (each.text, each.settings, each.set_aside_by): each
            for each in versions
            if each.set_aside_by in latest or latest.get(each.text, each.settings) != each.settings
        }
        self._keep(
            f"{name} had them before a default changed; they go once its file is edited and run",
            set_aside.values(),
        )
        is_known = bool(as_written)
        for file in versions[-1].source.files(self._store):
            is_as_run = bool(as_written) and _text_of(file) == as_written[0].text
            if is_as_run and all(unnamed.isdisjoint(each.keys) for each in versions):
                continue
            if (keys := self._planned(file)) is not None:
                self._keep(f"{file} needs them", keys=keys)
            is_known = is_as_run or keys is not None
        if not is_known:
            self._keep(f"{name} once used them, and its file cannot be planned here", versions)


def _planned_keys(store: Store, file: Path) -> set[str] | None:
    """Returns the keys of the file as it stands, or None if it is invalid or its data is not here."""
    # Most prunings need not wait for these.
    from ..config.loading import load_study
    from ..planning.plan import Plan

    with suppress(StudyError, OSError), one_command():
        plan = Plan(load_study(file), store)
        if all(planned.data for planned in plan.cells):
            return keys_of(plan.manifest())
    return None


def _text_of(file: Path) -> str | None:
    """Returns the digest that a run of this file without --set would record."""
    with suppress(StudyError, OSError):
        return digest_of(as_yaml(parse_yaml(file.read_bytes(), str(file))[0]))
    return None


def _study_names(store: Store) -> list[str]:
    """Returns each study's path below studies/, also of one that was moved into a sub-folder."""
    paths = [file.rpartition("/") for file in (store.root / "studies").files()]
    whole = {folder for folder, _, name in paths if folder and name == MANIFEST_FILE}
    begun = {folder for folder, _, name in paths if folder and "/" not in folder and name in _OF_A_STUDY}
    return sorted(whole | begun)


def _manifest(store: Store, name: str) -> Manifest:
    folder = store.folder("studies", name)
    try:
        if manifest := folder.load(MANIFEST_FILE, Manifest):
            return manifest
        cause = f"{(folder / MANIFEST_FILE).path} is missing"
    except StudyError as error:
        cause = str(error).partition(";")[0]
    raise StudyError(
        f"{cause}, so what that study uses is unknown, and nothing is removed. Run that study again, or move "
        "its folder out of the store"
    )


def _reason_to_spare(stored: Stored, store: Store) -> str | None:
    if foreign := [name for name in stored.sizes if not stored.is_ours(name)]:
        return f"noisestudy did not write its file {foreign[0]}"
    if store.is_local:
        folders = {Path(stored.folder.path, name).parent for name in stored.sizes}
        if any(folder.resolve() != folder for folder in folders):
            return "it is reached through a link, so another store may use it"
    return None


def _remove(stored: Stored) -> None:
    for name in stored.results_first():
        stored.folder.remove(name)
    inner = {parent.as_posix() for name in stored.sizes for parent in Path(name).parents[:-1]}
    for name in sorted(inner, reverse=True):
        (stored.folder / name).remove_if_empty()
    stored.folder.remove_if_empty()


def _old_caches(days: int) -> list[OldCache]:
    """Returns the entries of the cache that have not been used for so many days.

    All stores on a machine share the cache, so only age can tell what is unused. Decoded images and copied
    features are made again when they are next needed. Downloads are not, and are never touched.
    """
    paths = [path for place in _CACHE_PLACES for path in sorted((cache_folder() / place).glob("*"))]
    entries = [_looked_at(path) for path in paths if _OUR_ENTRY.fullmatch(path.name)]
    return [entry for entry in entries if entry and entry.days >= days]


def _remove_cache(entry: OldCache) -> bool:
    """Returns whether the entry was removed. It stays if it was used since, or is being written."""
    latest = _looked_at(entry.path)
    if latest is None or latest.days < entry.days:
        return False
    if entry.path.is_file():
        entry.path.unlink()
        return True
    try:
        with filelock.FileLock(entry.path / "lock", timeout=0):
            for index in entry.path.glob("*.index"):  # it says that the others are whole, so it goes first
                index.unlink()
            shutil.rmtree(entry.path, ignore_errors=True)  # a study may have begun to fill it again
    except filelock.Timeout:
        return False
    return True


def _looked_at(path: Path) -> OldCache | None:
    """Returns None if the entry has gone, or holds anything that we do not write."""
    try:
        files = list(path.iterdir()) if path.is_dir() else [path]
        if path.is_symlink() or not all(each.is_file() and _OUR_FILE.fullmatch(each.name) for each in files):
            return None
        stats = [file.lstat() for file in files]
        used = max([path.stat().st_mtime, *(max(each.st_mtime, each.st_atime) for each in stats)])
    except OSError:
        return None
    return OldCache(path, sum(each.st_size for each in stats), int((time.time() - used) // _DAY))
