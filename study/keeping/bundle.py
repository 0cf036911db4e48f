"""`bundle` copies one study into a store of its own, which does not say whose it is.

Only noisestudy's own records are copied, each through the `Anonymiser`. The report is made anew from those.
"""

import base64
import getpass
import json
import platform
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from search_spaces.paths import leaves
from trainables.plugins import loader
from trainables.plugins.modules import Module, Unit

from ..errors import StudyError
from ..imports import own_analysis
from ..results.report import report_study
from ..store import upgrade
from ..store.folders import Folder, Store
from ..store.history import MODELS_FILE, SOURCE_FILE, STUDY_FILE, Source, as_yaml, folder_when_run
from ..store.manifest import Manifest, open_study
from ..store.records import (
    BUNDLE_FILE,
    FORMAT,
    MANIFEST_FILE,
    PLUGINS_FILE,
    RESOLVED_FILE,
    SUSPECTS_FILE,
    VERSIONS_FILE,
    JobKind,
    plugins_named,
    texts_in,
)
from ..store.seed_plans import PLANS_FILE
from ..version import release
from .anonymous import Anonymiser, users_in
from .usage import Inventory, Stored, kinds

_ENVIRONMENT, _REVIEW = "environment.json", "report/review.html"
# The study's records that need only the `Anonymiser`. Any file that this module does not name stays behind.
_COPIED = (RESOLVED_FILE, VERSIONS_FILE, MODELS_FILE, PLANS_FILE, upgrade.DIGESTS_FILE)
_REVIEW_DATA = re.compile(r'(?<=<script type="application/json" id="review">).*?(?=</script>)', re.DOTALL)

PluginFiles = dict[str, dict[str, str]]
"""By a plug-in's path as it was typed, that file and its companions in base64, by their suffix."""


@dataclass(frozen=True)
class Bundle:
    """What `bundle_study` wrote."""

    directory: str  # the new store, which `report` opens
    study_dir: str  # the study's folder in it
    runs: int
    size: int  # of the jobs' files, in bytes
    plugins: list[str]  # their paths in the bundle
    warnings: list[str]
    moved: dict[str, str]  # for each input that the study names by an absolute path, its name in the bundle


def bundle_study(study_dir: str | Path, to: str | Path, *, with_images: bool = False) -> Bundle:
    """Writes a store with only this study's work into `to`, which must be new or empty.

    It names no user, host or absolute path, and holds the pictures of `suspects` only `with_images`.
    The study's store is only read. A bundle that was cut short is finished by the same call.
    """
    store, manifest = open_study(study_dir)
    source, target, inventory = store.folder("studies", manifest.name), Store(to), Inventory(store)
    used = inventory.used_by(manifest)
    stored = [each for each in inventory.folders if each.key in used]
    saved = store.read_each(lambda each: each.folder.read_json(_ENVIRONMENT), stored)
    environments = list(filter(None, saved))
    document = yaml.safe_load(source.read(STUDY_FILE) or b"{}")
    kept, warnings = upgrade.plugins_of(source)
    plugins = {typed: files for typed, files in kept.items() if files}  # an installed package has no files
    places = {typed: _place_for(typed, number) for number, typed in enumerate(plugins, 1)}
    anonymiser = _anonymiser(source, manifest, document, places, environments)
    places = {typed: anonymiser.without_names(place) for typed, place in places.items()}
    name = anonymiser.text(manifest.name)
    _check_free(target, source, name)

    about, copy = {"format": FORMAT, "name": name}, target.folder("studies", name)
    target.root.write_json(BUNDLE_FILE, about | {"is_whole": False})
    size = sum(store.read_each(lambda each: _copy_job(each, target, anonymiser), stored))
    _copy_study(source, copy, anonymiser, with_images)
    # The manifest must be the one whose keys were copied, even if the study is running.
    own = manifest.model_dump(mode="json", exclude={"dropped_trials"})
    copy.write_json(MANIFEST_FILE, anonymiser.tree(own), indent=None)
    warnings += _write_plugins(plugins, places, target, copy, anonymiser)
    upgrade.keep_digests(source, copy, {})
    for folder in (copy, target.root):
        folder.write(STUDY_FILE, as_yaml(anonymiser.tree(document)))
    copy.write_json(SOURCE_FILE, Source(spellings=[STUDY_FILE]))
    report_study(copy.path)
    trained_with = _trained_with(environments)
    target.root.write("requirements.txt", anonymiser.without_names(_requirements(trained_with)).encode())
    target.root.write_json(BUNDLE_FILE, about | {"is_whole": True, "trained_with": trained_with})

    ended = inventory.ended()
    if missing := sum(run.key not in ended for cell in manifest.cells for run in cell.runs):
        warnings.append(f"The study is unfinished: {missing} run(s) have no result, in the bundle too.")
    runs = sum(each.kind == JobKind.RUN for each in stored)
    inputs = _absolute_paths(document) - plugins.keys()
    moved = {path: anonymiser.text(path) for path in sorted(inputs)}
    return Bundle(target.root.path, copy.path, runs, size, sorted(set(places.values())), warnings, moved)


def _check_free(target: Store, source: Folder, name: str) -> None:
    if f"{target.root.path.partition('?')[0]}/".startswith(f"{source.path.partition('?')[0]}/"):
        raise StudyError(f"--to {target.root.path}: a bundle cannot lie inside its study's folder")
    earlier = target.root.read_json(BUNDLE_FILE)
    if isinstance(earlier, dict) and (earlier.get("name"), earlier.get("is_whole")) == (name, False):
        return
    if any(not file.startswith(f".{BUNDLE_FILE}.") for file in target.root.files()):
        raise StudyError(
            f"{target.root.path} is not empty, so it is left as it is. Give a new folder with --to"
        )


def _anonymiser(
    study: Folder, manifest: Manifest, document: Any, plugins: dict[str, str], environments: list[Any]
) -> Anonymiser:
    """Returns one that knows the study's paths, users and hosts. A path that was typed relative stays so."""
    resolved = study.read_json(RESOLVED_FILE) or []
    paths = _absolute_paths([document, resolved])
    places = {
        typed: f"./{place}"
        for typed, place in plugins.items()
        if PurePosixPath(typed) != PurePosixPath(place)
    }
    if folder := folder_when_run(study, document):
        for typed in map(_file_of, texts_in(document)):
            if not typed.startswith("/") and (path := str(folder / typed)) in paths:
                places[path] = f"./{plugins.get(typed, Path(typed))}"
    hosts = {platform.node(), *(each.get("host") or "" for each in environments)}
    names = hosts | {host.partition(".")[0] for host in hosts} | users_in([*paths, str(folder), study.path])
    with suppress(OSError, KeyError):  # a container's user may have no name
        names.add(getpass.getuser())
    labels = {*manifest.axes, *(label for each in manifest.axes.values() for label in each)}
    return Anonymiser(places, paths - places.keys(), names, labels, _words_of_settings(resolved))


def _absolute_paths(tree: Any) -> set[str]:
    return {_file_of(text) for text in texts_in(tree) if text.startswith("/") and text.strip("/")}


def _file_of(text: str) -> str:
    """Returns the text without the name of a plug-in's class or function."""
    return text.rpartition(":")[0] if any(plugins_named(text)) else text


def _words_of_settings(resolved: list[Any]) -> set[str]:
    """Returns the words that must stay although a user or host is called so, such as the optimiser `adam`."""
    words = set()
    for path, value in (each for cell in resolved for each in leaves(cell["config"])):
        named = (text.rpartition(":")[2] for text in texts_in(value))
        words |= set(re.split(r"[\W_]", " ".join([path, *(text for text in named if "/" not in text)])))
    return words


def _copy_job(stored: Stored, target: Store, anonymiser: Anonymiser) -> int:
    """Returns the bytes that were copied."""
    names = [
        name
        for name in stored.results_first()
        if stored.is_ours(name) and "/." not in f"/{name}" and not name.startswith(stored.of.unbundled)
    ]
    for name in reversed(names):
        if (content := stored.folder.read(name)) is not None:  # a running job removes its checkpoint
            target.folder(stored.kind, stored.key).write(name, _anonymous(name, content, anonymiser))
    return sum(stored.sizes[name] for name in names)


def _anonymous(name: str, content: bytes, anonymiser: Anonymiser) -> bytes:
    """Returns a file of a job or a study as the bundle has it."""
    if name.endswith(".pt"):  # it holds only tensors and numbers
        return content
    try:
        record = json.loads(content)
    except ValueError:
        return anonymiser.text(content.decode(errors="replace")).encode()
    new = anonymiser.tree(record | {"host": ""} if name == _ENVIRONMENT else record)
    return content if new == record else json.dumps(new).encode()


def _copy_study(source: Folder, copy: Folder, anonymiser: Anonymiser, with_images: bool) -> None:
    for name in _COPIED:
        if content := source.read(name):
            copy.write(name, _anonymous(name, content, anonymiser))
    if suspects := source.read_json(SUSPECTS_FILE):
        gallery = suspects.pop("gallery")
        suspects = anonymiser.tree(suspects) | {"gallery": gallery if with_images else []}
        copy.write_json(SUSPECTS_FILE, suspects, indent=None)
    if with_images and (found := _REVIEW_DATA.search((source.read(_REVIEW) or b"").decode(errors="replace"))):
        review = json.loads(found[0])
        pictures = [image.pop("picture") for image in review["images"]]
        review = anonymiser.tree(review)
        for image, picture in zip(review["images"], pictures, strict=True):
            image["picture"] = picture
            image.pop("original", None)  # a link to the author's file
        copy.write(_REVIEW, own_analysis().review_page(review).encode())


def _write_plugins(
    plugins: PluginFiles, places: dict[str, str], target: Store, copy: Folder, anonymiser: Anonymiser
) -> list[str]:
    """Writes the plug-ins and the study's record of them. Warns of each that changed, or keeps a name."""

    def anonymous(module: Module) -> Module:
        changes = {"source": anonymiser.code(module.source), "path": anonymiser.text(module.path)}
        return module.model_copy(update=changes)

    record, warnings = defaultdict[str, dict[str, str]](dict), []
    for typed, files in plugins.items():
        unit = loader.unpacked(typed, {ending: base64.b64decode(text) for ending, text in files.items()})
        new = Unit(main=anonymous(unit.main), modules=tuple(map(anonymous, unit.modules)))
        for ending, content in loader.packed(new).items():
            target.root.write(places[typed] + ending, content)
            record[places[typed]][ending] = base64.b64encode(content).decode()
        if new.digest != unit.digest:
            warnings.append(
                f"A string in {typed} or its modules held a path or a name of yours, which the bundle "
                "replaces. That changes the plug-in, so the bundle trains its runs again before it exports "
                "them. Make the path a setting instead."
            )
        texts = (f"{each.name} {each.source.decode(errors='replace')}" for each in (new.main, *new.modules))
        if names := ", ".join(sorted(anonymiser.names_in(" ".join(texts)))):
            warnings.append(f"{typed} or its modules still hold the name {names}, which may identify you.")
    copy.record(PLUGINS_FILE, record)
    return warnings


def _place_for(typed: str, number: int) -> str:
    """Returns a plug-in's path in the bundle: the one that was typed, if that lies below the study's file."""
    path = PurePosixPath(typed)
    is_file = path.suffix == ".py"  # and not a module's name
    is_elsewhere = path.is_absolute() or ".." in path.parts or typed.startswith("~") or "$" in typed
    if is_file and not is_elsewhere and path.parts[0] not in ("studies", *(kind.name for kind in kinds())):
        return path.as_posix()
    name = path.name if is_file else f"{typed.rpartition('.')[2]}.py"
    return f"plugins/{number}/{name}"


def _trained_with(environments: list[Any]) -> list[dict[str, str]]:
    """Returns each set of versions that some job ran with."""
    names = ("noisestudy", "python", "torch")
    versions = {tuple(str(each.get(name)) for name in names) for each in environments}
    return [dict(zip(names, each, strict=True)) for each in sorted(versions)]


def _requirements(trained_with: list[dict[str, str]]) -> str:
    packages = [each.metadata for each in distributions()]  # each use of `metadata` parses it again
    installed = {each["Name"]: each["Version"] for each in reversed(packages) if "Name" in each}
    lines = [f"# What was installed where noisestudy {release()} made this bundle."]
    lines.append(f"# Python {platform.python_version()}")
    for versions in trained_with:
        lines.append("# Jobs were trained with " + ", ".join(map(" ".join, versions.items())))
    lines += [f"{name}=={installed[name]}" for name in sorted(installed, key=str.lower)]
    return "\n".join([*lines, ""])
