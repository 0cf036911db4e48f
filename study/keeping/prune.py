"""`prune` lists what no study in a store uses, and removes it when told to."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from ..errors import StoreError, StudyError
from ..store.driver_lock import without_drivers
from ..store.folders import Store
from ..store.history import KEY, STUDY_FILE, Version, read_history
from ..store.manifest import Manifest
from ..store.records import RESOLVED_FILE, RESULT_FILE
from .needs import Needs, StudyFiles
from .old_caches import OldCache, old_caches, remove_cache
from .usage import MANIFEST, OUR_FILE, Inventory, Stored

CACHE_DAYS = 30

_OF_A_STUDY = (MANIFEST, RESOLVED_FILE, STUDY_FILE)
_ONLY_IN_A_STORE = {"environment.json", "encoder.json", "trials.json"}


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

    It changes the store only with `remove`. It then holds the store as a running study does, so it refuses
    while one runs. If it is killed, each job is either whole or counts as not yet run.
    """
    if cache_days < 1:
        raise StudyError("--cache-days must be at least 1, because a running study may be reading the cache")
    store = Store(out)
    files = StudyFiles(store)
    found = _survey(store, files)  # before the lock, which would leave a file in a folder that is no store
    if remove and found.unused:
        with contextlib.ExitStack() as holding:
            try:
                holding.enter_context(without_drivers(store))
            except StoreError:
                raise
            except StudyError as error:
                raise StudyError(f"nothing was removed: {str(error).rpartition(';')[0]}") from None
            found = _survey(store, files)  # a study may have come and gone meanwhile
            for stored in found.unused:
                _remove(stored)
    found.caches = [each for each in old_caches(cache_days) if not remove or remove_cache(each)]
    return found


def _survey(store: Store, files: StudyFiles) -> Pruning:
    # The jobs are listed first. Whatever a running study has begun by then, its manifest knows or awaits.
    inventory, names = Inventory(store), _study_names(store)
    has_our_files = any(_ONLY_IN_A_STORE & each.sizes.keys() for each in inventory.folders)
    if not (names or has_our_files or ".lock" in store.root.modified()):
        out, parent, _ = store.ancestry()
        hint = f"; did you mean {out}?" if parent == "studies" else ""
        raise StudyError(f"{store.root.path} is not a store: give the folder that was `run`'s --out{hint}")
    manifests = {name: _manifest(store, name) for name in names}
    used = set().union(*map(inventory.used_by, manifests.values()))
    for name in names:  # arrays that were given in memory are named by the study itself
        text = (store.folder("studies", name).read(STUDY_FILE) or b"").decode(errors="replace")
        used |= inventory.with_inputs(KEY.findall(text))
    further, notes = [], []
    if unused := {each.key for each in inventory.folders} - used:
        for name, manifest in manifests.items():
            further += _further_needs(store, name, manifest, inventory, files, unused)
        further += files.needs_after_embedding()
    for needs in further:
        keys = inventory.with_inputs(needs.keys.union(*(each.keys for each in needs.versions)))
        keys |= inventory.perhaps_used_by({run for each in needs.versions for run in each.awaited})
        if count := sum(each.key in keys and each.key not in used for each in inventory.folders):
            notes.append(f"{count} folder(s) are kept, because {needs.reason}.")
        used |= keys
    spared = {
        stored: reason
        for stored in inventory.folders
        if stored.key not in used and (reason := _reason_to_spare(stored, store))
    }
    notes += [f"{stored.path} is kept, because {reason}." for stored, reason in spared.items()]
    used |= inventory.with_inputs(stored.key for stored in spared)
    return Pruning(names, [each for each in inventory.folders if each.key not in used], [], notes)


def _further_needs(
    store: Store, name: str, manifest: Manifest, inventory: Inventory, files: StudyFiles, unused: set[str]
) -> list[Needs]:
    """Returns what a study needs although its manifest does not use it."""
    folder = store.folder("studies", name)
    present = Version.stored(folder, manifest)
    ended = {each.key for each in inventory.folders if RESULT_FILE in each.sizes}
    trials = [each for each in manifest.dropped_trials if each.key in ended]
    return [
        Needs(f"the search of {name} is unfinished, and they may be its own", [present]),
        *files.needs(name, [*read_history(folder), present], unused),
        Needs(
            f"a changed search of {name} dropped these trials, and `search.keep` can bring them back",
            keys={key for each in trials for key in (each.key, each.search) if key},
        ),
    ]


def _study_names(store: Store) -> list[str]:
    """Returns each study's path below studies/, also of one that was moved into a sub-folder."""
    paths = [file.rpartition("/") for file in (store.root / "studies").files()]
    whole = {folder for folder, _, name in paths if folder and name == MANIFEST}
    begun = {folder for folder, _, name in paths if folder and "/" not in folder and name in _OF_A_STUDY}
    return sorted(whole | begun)


def _manifest(store: Store, name: str) -> Manifest:
    folder = store.folder("studies", name)
    try:
        if (saved := folder.read_json(MANIFEST)) is not None:
            return Manifest.model_validate(saved)
        fault = "is missing"
    except StoreError:
        raise
    except (StudyError, ValidationError, TypeError) as error:
        fault = "is from a later noisestudy" if "later noisestudy" in str(error) else "is damaged"
    raise StudyError(
        f"{(folder / MANIFEST).path} {fault}, so what that study uses is unknown, and nothing is removed. "
        "Run that study again, or move its folder out of the store"
    )


def _reason_to_spare(stored: Stored, store: Store) -> str | None:
    if foreign := [name for name in stored.sizes if not OUR_FILE.fullmatch(name)]:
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
