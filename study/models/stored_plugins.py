"""Brings back the plug-ins and published models of a finished run, for the commands that rebuild it."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from search_spaces.paths import Tree, patched, read
from trainables.config import InputError
from trainables.data.cache import cache_folder
from trainables.networks.hub_files import CONFIG, PROCESSORS, settings_texts
from trainables.plugins import loader
from trainables.run_config import FILE_PATHS

from ..errors import StudyError
from ..store import upgrade
from ..store.folders import Folder, Store
from ..store.history import MODELS_FILE
from ..store.kept_arrays import arrays_in, restore_arrays
from ..store.records import PLUGINS_FILE, VERSIONS_FILE

_PATHS = ("network.name", "data.dataset", "noise.kind", "pretrain.objective", "method.name")


def as_trained(settings: Tree, store: Store, study: Folder) -> Tree:
    """Returns a cell's stored settings, naming the store's copy of whatever is gone or has been edited."""

    def located(name: str) -> str:  # a bundle names its files from its own folder
        return f"{store.root.path}/{name[2:]}" if name.startswith("./") else name

    restore_arrays(store, arrays_in(settings))
    named = {path: name for path in (*FILE_PATHS, *_PATHS) if isinstance(name := read(settings, path), str)}
    found = {path: located(name) for path, name in named.items()}
    versions: dict[str, str] = study.read_json(VERSIONS_FILE) or {}
    plugins = [found[path] for path, name in named.items() if name in versions or ".py:" in name]
    upgrade.recognise_plugins(store, study, plugins)
    for path, name in named.items():
        if name in versions:
            found[path] = _with_version(found[path], versions[name], study)
    if texts := (study.read_json(MODELS_FILE) or {}).get(named["network.name"]):
        found["network.name"] = _with_settings(found["network.name"], texts)
    return patched(settings, found | {"measures": []})  # a measure is no part of the model


def _with_version(name: str, version: str, study: Folder) -> str:
    """Returns the plug-in's name, or else its stored copy's."""
    for each in chain([name], _stored_copies(name, study)):
        with suppress(InputError):
            if loader.version(each) == version:
                return each
    raise StudyError(f"{name} is gone, or has changed since this study ran; run the study again")


def _with_settings(name: str, texts: dict[str, str]) -> str:
    """Returns the published model's name, or else a folder with the settings that it had."""
    with suppress(InputError, OSError, ValueError):
        if settings_texts(name) == texts:
            return name
    files = {file: texts[file].encode() for file in (CONFIG, *PROCESSORS) if file in texts}
    return str(_unpacked(files))


def _unpacked(files: dict[str, bytes]) -> Path:
    """Returns a folder of the cache with just these files."""
    folder = Store(cache_folder()).root / "code" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name, content in files.items():
        folder.write(name, content)
    return Path(folder.path)


def _stored_copies(name: str, study: Folder) -> Iterator[str]:
    """Unpacks into the cache each of the study's plug-ins that may be this one, and yields its name there."""
    file, _, attribute = name.rpartition(":")
    stem = Path(loader.shown(name).rpartition(":")[0]).stem
    saved: dict[str, dict[str, str]] = study.read_json(PLUGINS_FILE) or {}
    for texts in (texts for typed, texts in saved.items() if stem in typed):
        endings = [each for each in loader.ENDINGS if each in texts]
        folder = _unpacked({Path(file).name + each: base64.b64decode(texts[each]) for each in endings})
        yield f"{folder / Path(file).name}:{attribute}"
