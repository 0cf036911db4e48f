"""Writes the files in a study's folder that say what was asked for and what ran."""

import base64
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
from ..store import history, upgrade
from ..store.folders import DamagedFileError, Folder, Store
from ..store.history import STUDY_FILE, Source, Version, as_yaml
from ..store.kept_arrays import arrays_in, keep_arrays
from ..store.manifest import CellEntry, Manifest, open_study, result_of
from ..store.records import (
    MANIFEST_FILE,
    PLUGINS_FILE,
    RESOLVED_FILE,
    SUSPECTS_FILE,
    VERSIONS_FILE,
    ResolvedCell,
    plugins_named,
    short_hash,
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
    source, stored = source_of(study, store), _stored_manifest(folder)
    text, resolved, warning = as_yaml(study.document), _resolved(study, manifest), None
    if _holds_another(folder, study, store):
        warning = (
            f"another study in this store was called {study.name!r} too. It is kept as "
            f"{_copy_aside(store, study.name).path}. Give each study file a `name` of its own"
        )
        folder.remove(history.HISTORY_FILE)  # the copy has it
    elif stored:
        if warning := _what_is_dropped(plan, stored):
            _copy(store, folder, _next_earlier(folder), (f for f in folder.files() if f.startswith(_SEEN)))
        history.remember(
            store, folder, stored, Version.of(source, text, manifest, resolved), defaults_changed
        )
    if stored:
        remember_plan(store, stored, manifest)
    upgrade.keep_digests(folder, folder, plan.plugin_digests)
    keep_arrays(store, arrays_in(study.document))
    folder.write(STUDY_FILE, text)
    folder.write_json(history.SOURCE_FILE, source)
    if study.has_overrides and Path(study.source).is_file():
        folder.write(history.BEFORE_OVERRIDES_FILE, Path(study.source).read_bytes())
    else:
        folder.remove(history.BEFORE_OVERRIDES_FILE)
    _forget_renamed_suspects(plan, folder)
    _save_plugins(study, folder)
    # With these settings, `export` builds the published models that ran.
    models = sorted({cell.config.network.hub_name for cell in study.cells} - {""})
    folder.record(history.MODELS_FILE, {name: hub_files.settings_texts(name) for name in models})
    manifest.save(store)
    folder.write_json(RESOLVED_FILE, resolved)
    return warning


def earlier_version_notice(plan: Plan) -> str | None:
    """Returns a warning if running the study drops cells or trials that have results."""
    stored = _stored_manifest(folder := plan.store.folder("studies", plan.study.name))
    is_other = _holds_another(folder, plan.study, plan.store)
    return _what_is_dropped(plan, stored) if stored and not is_other else None


def _what_is_dropped(plan: Plan, stored: Manifest) -> str | None:
    """A cell stays if it keeps any of its runs, under its own title or a new one, or if it searches anew."""
    if not all(each.data for each in plan.cells):  # without its data a cell has no keys
        return None
    keys = {planned.cell.title: {run.key for run, _ in planned.entries()} for planned in plan.cells}
    renamed = set[str | None]().union(*(keys[new] for new in keys.keys() - {c.title for c in stored.cells}))

    def is_dropped(cell: CellEntry) -> bool:
        own, runs = keys.get(cell.title, set()), [run for run in cell.runs if run.key]
        stays = (own and cell.space) or any(run.key in own or run.key in renamed for run in runs)
        return not stays and any(result_of(plan.store, run).status.is_settled for run in runs)

    cells = sum(plan.store.read_each(is_dropped, stored.cells))
    said = [f"this change drops the results of {cells} cell(s)"] if cells else []
    said += plan.history.warnings(plan.searches.values())
    place = _next_earlier(plan.store.folder("studies", plan.study.name)).path if said else None
    return place and f"{', and '.join(said)}. The report and logs so far are kept in {place}"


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
    with suppress(DamagedFileError):
        return folder.load(MANIFEST_FILE, Manifest)
    return None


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
            # An installed library's plug-in has no unit here, and nor has a name such as timm:resnet50.
            for unit in loader.sources([loader.absolute_name(name, study.folder)]).values():
                files = {end: base64.b64encode(text).decode() for end, text in loader.packed(unit).items()}
                saved[name.rpartition(":")[0]] = files
    if study.plugins:
        folder.write_json(VERSIONS_FILE, {name: loader.version(name) for name in study.plugins})
    folder.record(PLUGINS_FILE, saved)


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
    content = short_hash(b"".join(files[file] for file in sorted(files)))
    copy = store.folder("studies", f"{name}-{content[:6]}")
    _copy(store, original, copy, files.keys() - set(copy.files()))
    return copy


def _copy(store: Store, source: Folder, target: Folder, files: Iterable[str]) -> None:
    store.read_each(lambda file: target.write(file, source.read(file) or b""), files)
