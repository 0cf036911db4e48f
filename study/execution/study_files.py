"""Writes the files in a study's folder that say what was asked for and what ran."""

import base64
import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trainables.config import InputError
from trainables.data.examples import hash_of
from trainables.networks import hub_files
from trainables.plugins import loader

from ..config.loading import Study
from ..planning.plan import Plan
from ..store import upgrade
from ..store.folders import DamagedFileError, Folder, LaterFormatError, Store
from ..store.history import (
    BEFORE_OVERRIDES_FILE,
    MODELS_FILE,
    SOURCE_FILE,
    STUDY_FILE,
    Source,
    Version,
    as_yaml,
    read_history,
    write_history,
)
from ..store.kept_arrays import arrays_in, keep_arrays
from ..store.manifest import Manifest, RunEntry, open_study, result_of
from ..store.records import (
    MANIFEST_FILE,
    PLUGINS_FILE,
    RESOLVED_FILE,
    SUSPECTS_FILE,
    VERSIONS_FILE,
    ResolvedCell,
    plugins_named,
)
from ..store.seed_plans import remember_plan

ORIGIN_SUFFIX = ".origin"  # of the file beside a submitted study that says where the study came from
_WORDS = ("name", "table", "published", "tuned")  # sections whose text names no code
_LOGS = ("tensorboard/", "ray.log")
_SEEN = ("report/", "tensorboard/", STUDY_FILE)  # what is kept of an earlier version


def record_study(plan: Plan, defaults_changed: bool = False) -> str | None:
    """Writes the study's file, its settings and its manifest.

    Another study of the same name, or the report of a version that loses results, is first copied aside, and
    the returned warning says where. With `defaults_changed`, `prune` spares the runs that this replaces.
    """
    study, store, manifest = plan.study, plan.store, plan.manifest()
    folder = store.folder("studies", study.name)
    source, stored = source_of(study, store), _stored_version(folder, store)
    text, resolved, warning = as_yaml(study.document), _resolved(study, manifest), None
    if _holds_another(folder, study, store):
        warning = (
            f"another study in this store was called {study.name!r} too. It is kept as "
            f"{_copy_aside(store, study.name).path}. Give each study file a `name` of its own"
        )
        write_history(folder, [])  # the copy has it
    elif stored and stored != (new := Version.of(source, text, manifest, resolved)):
        if defaults_changed:
            stored.set_aside_by = new.text
        if warning := earlier_version_notice(plan):
            _copy(
                store,
                folder,
                _next_earlier(folder),
                [each for each in folder.files() if each.startswith(_SEEN)],
            )
        _remember(folder, store, stored, new)
    if stored:
        remember_plan(store, manifest)
    upgrade.keep_digests(folder, folder, plan.plugin_digests)
    keep_arrays(store, arrays_in(study.document))
    folder.write(STUDY_FILE, text)
    folder.write_json(SOURCE_FILE, source.model_dump())
    if study.has_overrides and Path(study.source).is_file():
        folder.write(BEFORE_OVERRIDES_FILE, Path(study.source).read_bytes())
    else:
        folder.remove(BEFORE_OVERRIDES_FILE)
    _forget_renamed_suspects(plan, folder)
    _save_plugins(study, folder)
    _save_models(study, folder)
    manifest.save(store)
    folder.write_json(RESOLVED_FILE, resolved)
    return warning


def earlier_version_notice(plan: Plan) -> str | None:
    """Returns a warning if running the study drops cells or trials that have results."""
    store, folder = plan.store, plan.store.folder("studies", plan.study.name)
    stored = _stored_manifest(folder)
    # Without its data a cell has no keys.
    if not stored or _holds_another(folder, plan.study, store) or not all(each.data for each in plan.cells):
        return None
    keys = {planned.cell.title: {run.key for run, _ in planned.entries()} - {None} for planned in plan.cells}
    renamed = set[str | None]().union(
        *(keys[title] for title in keys.keys() - {c.title for c in stored.cells})
    )
    used, cells, trials = set[str | None]().union(*keys.values()), [], []
    for cell in stored.cells:
        if not any(run.key in renamed or run.key in keys.get(cell.title, ()) for run in cell.runs):
            cells.append(cell)
        trials += [run for run in cell.runs if run.role == "search" and run.key not in used]

    def has_result(run: RunEntry) -> bool:
        return result_of(store, run).status.is_settled

    dropped = sum(store.read_each(lambda cell: any(map(has_result, cell.runs)), cells))
    if not (dropped or any(map(has_result, trials))):
        return None
    what = f"the results of {dropped} cell(s)" if dropped else "trials"
    place = _next_earlier(folder).path
    return f"this change drops {what} from the study. Its report and logs so far are kept in {place}"


def _next_earlier(study: Folder) -> Folder:
    numbers = [int(name[:-1]) for name in (study / "earlier").names() if name[:-1].isdecimal()]
    return study / "earlier" / str(max(numbers, default=0) + 1)


def _holds_another(folder: Folder, study: Study, store: Store) -> bool:
    """Returns whether the study's folder was last used by another file with the same `name`."""
    differs = folder.read(STUDY_FILE) not in (None, as_yaml(study.document))
    return differs and not Source.of(folder).is_same(source_of(study, store))


def record_winners(study: Study, store: Store) -> None:
    """Writes the cells' settings again, with the values that their searches have chosen meanwhile."""
    if study.spec.search:
        folder = store.folder("studies", study.name)
        folder.write_json(RESOLVED_FILE, _resolved(study, open_study(folder.path)[1]))


def _forget_renamed_suspects(plan: Plan, folder: Folder) -> None:
    """Removes a ranking whose images have other names now. Its runs' keys hold no names, and cannot tell."""
    if saved := folder.read_json(SUSPECTS_FILE):
        ranked = set(saved["columns"]["path"])
        names = (planned.data.name.tolist() for planned in plan.cells if planned.data)
        if not any(saved.get("names") in (None, hash_of(each)) and ranked <= set(each) for each in names):
            folder.remove(SUSPECTS_FILE)


def _stored_manifest(folder: Folder) -> Manifest | None:
    """Returns None if the study is new, or if its records are damaged, which `run` then writes anew."""
    with suppress(DamagedFileError, LaterFormatError):
        return folder.load(MANIFEST_FILE, Manifest)
    return None


def _stored_version(folder: Folder, store: Store) -> Version | None:
    if not (manifest := _stored_manifest(folder)):
        return None
    try:
        version = Version.stored(folder, manifest)
    except (DamagedFileError, LaterFormatError):
        return None
    version.keys = sorted({*version.keys, *upgrade.searches_of(store, manifest)})
    return version


def _remember(folder: Folder, store: Store, old: Version, new: Version) -> None:
    """Adds the version that `new` replaces to the study's history."""
    versions = [*(each for each in read_history(folder) if each != old), old]
    was_renamed = old.text == new.text and not old.source.files(store)
    earlier = old.source.model_copy() if was_renamed else new.source
    for each in versions:
        if each.source.is_same(new.source) or each.source.spellings == earlier.spellings:
            each.source.spellings = new.source.spellings
    write_history(folder, versions)


def _resolved(study: Study, manifest: Manifest) -> list[ResolvedCell]:
    """Returns the settings of each cell's final runs, and names those that a search has yet to choose."""
    resolved = []
    for cell, entry in zip(study.cells, manifest.cells, strict=True):
        final = entry.runs[-1]
        record = ResolvedCell(labels=cell.labels, config=cell.configure(final.values).model_dump(mode="json"))
        if final.key is None:
            record["still_searched"] = [*entry.space, *entry.tuning.borrowed]
        resolved.append(record)
    return resolved


def _save_plugins(study: Study, folder: Folder) -> None:
    """Keeps the text of the study's plug-ins, so that a bundle has the code that made its numbers."""
    saved = {}
    for name in plugins_named({key: each for key, each in study.document.items() if key not in _WORDS}):
        with suppress(InputError):  # a setting that no cell uses may name a file that is not there
            path = loader.absolute_name(name, study.folder).rpartition(":")[0]
            if loader.is_module(path):  # an installed library's, or a name such as timm:resnet50
                continue
            saved[name.rpartition(":")[0]] = {
                file.removeprefix(path): base64.b64encode(text).decode()
                for file, text in loader.sources([f"{path}:"]).items()
            }
    if study.plugins:
        folder.write_json(VERSIONS_FILE, {name: loader.version(name) for name in study.plugins})
    if saved:
        folder.write_json(PLUGINS_FILE, saved)
    else:
        folder.remove(PLUGINS_FILE)


def _save_models(study: Study, folder: Folder) -> None:
    """Keeps the settings of the study's published models, so that `export` builds the ones that ran."""
    names = {cell.config.network.hub_name for cell in study.cells} - {""}
    if names:
        folder.write_json(MODELS_FILE, {name: hub_files.settings_texts(name) for name in sorted(names)})
    else:
        folder.remove(MODELS_FILE)


def source_of(study: Study, store: Store) -> Source:
    origin, spellings = Path(study.source + ORIGIN_SUFFIX), [study.source]
    if origin.is_file():  # each submission is unpacked in a new folder
        spellings = [origin.read_text("utf-8")]
    elif store.is_local and os.sep in study.source:
        spellings.append(os.path.relpath(study.source, store.root.path))
    source = Source(spellings=spellings, folder=str(study.folder), has_overrides=study.has_overrides)
    if store.is_local and os.sep not in study.source:
        source.folder_from_store = os.path.relpath(study.folder, store.root.path)
    return source


def _copy_aside(store: Store, name: str) -> Folder:
    """Copies a study's folder without its logs, which the store can rebuild, and returns the copy."""
    original = store.folder("studies", name)
    files = {file: original.read(file) or b"" for file in original.files() if not file.startswith(_LOGS)}
    content = hashlib.sha256(b"".join(files[file] for file in sorted(files))).hexdigest()
    copy = store.folder("studies", f"{name}-{content[:6]}")
    _copy(store, original, copy, files.keys() - set(copy.files()))
    return copy


def _copy(store: Store, source: Folder, target: Folder, files: Iterable[str]) -> None:
    store.read_each(lambda file: target.write(file, source.read(file) or b""), files)
