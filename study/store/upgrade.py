"""The only module that knows an earlier release. It loads no torch.

Two releases wrote format 1, and both called themselves 0.1.0. The first recorded less than the second, so
their records are told apart by their fields.
"""

import base64
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import yaml
from pydantic import BaseModel

from search_spaces.paths import Values
from search_spaces.ranges import Range

from ..errors import StoreError, StudyError
from .facts import Stage
from .records import (
    MANIFEST_FILE,
    PLUGINS_FILE,
    RESOLVED_FILE,
    RESULT_FILE,
    SUSPECTS_FILE,
    VERSIONS_FILE,
    plugins_named,
    short_hash,
)

if TYPE_CHECKING:
    from trainables.plugins.modules import Unit
    from trainables.run_config import RunConfig

Json = Any

DIGESTS_FILE = "earlier-digests.json"  # in a study's folder: what `_digests_in` has found
_PROCESSORS = ("x86_64", "amd64", "aarch64", "arm64", "ppc64le")


class Folder(Protocol):
    """What is needed here of `folders`, which reads every record through this module."""

    def read(self, name: str) -> bytes | None: ...
    def read_json(self, name: str) -> Json: ...
    def write_json(self, name: str, value: Json) -> None: ...


class Store(Protocol):
    def folder(self, kind: str, key: str) -> Folder: ...
    def keys(self, kind: str) -> list[str]: ...
    def read_each(self, read: Callable[[str], Json], items: Iterable[str]) -> list[Json]: ...


# Records


def upgraded(name: str, saved: Json, read: Callable[[str], Json]) -> Json:
    """Returns a record of format 1 with the fields of format 2. `read` gives the records beside it.

    It writes nothing. A record keeps its number, which the keys of a run's scores hold.
    """
    if name == RESULT_FILE:
        return _upgraded_result(saved, read)
    if name == "environment.json":  # the first release chose the precision by the card
        unknown = dict.fromkeys(["precision", "transformers", "timm"], "not recorded") | {"replay": "off"}
        return unknown | ({"precision": "float32"} if saved["device"].lower() in _PROCESSORS else {}) | saved
    if name == SUSPECTS_FILE:  # the first release's scores are no probabilities
        if "flagged" not in (columns := saved["columns"]):
            pairs = zip(columns["label"], columns["suggested"], strict=True)
            columns["flagged"] = [label != suggested for label, suggested in pairs]
        absent = dict.fromkeys(["issues", "confusions", "names", "interval", "annotators"])
        return {**absent, "unjudged": [], "warnings": [], "notes": [], **saved}
    if name == MANIFEST_FILE:  # the looks set each cell of a group against the group's baseline
        for looks in filter(None, (cell.get("looks") for cell in saved["cells"])):
            if "group" in looks:
                looks |= {"key": looks["group"]} if looks["is_baseline"] else {"against": [looks["group"]]}
    return saved


def _upgraded_result(saved: Json, read: Callable[[str], Json]) -> Json:
    """Adds the test set's size, and doubts a divergence that the first release found in a plug-in.

    That release, which recorded no `plugin`, took any buffer that starts at infinity for divergence.
    """
    if saved["status"] == "diverged" and "parameters" in saved and "plugin" not in saved:
        method = (read("config.json") or {}).get("method", {}).get("name", "")
        return saved | {"is_doubtful": True} if ":" in method else saved
    if saved["status"] == "done" and "test_acc" in saved and (heads := read("confusion.json")):
        rows = Counter[int]()
        for true, count in zip(heads[""]["true"], heads[""]["count"], strict=True):
            rows[true] += count
        size = {"test/rows": rows.total(), "test/classes": len(rows), "test/rarest": min(rows.values())}
        return size | saved
    return saved


# Keys of runs


def key_marks(config: "RunConfig", method_version: str, shape: tuple[int, int, int] | None) -> Values:
    """Returns what a run's key holds to tell it from a run that an earlier release got wrong.

    These faults of RRL and CUFIT met only some settings or networks, so the methods' versions stayed.
    """
    parts = (each.partition("@") for each in method_version.split("+"))
    built_in = {name for name, _, number in parts if number.isdigit()}
    if "cufit" in built_in and shape and not config.freeze_encoder:
        from trainables.methods.adapting import has_gates  # here, because it loads torch

        return {"method.corrected_faults": ["gates"]} if has_gates(config.network, shape) else {}
    if "rrl" not in built_in:
        return {}
    rrl: Any = config.method
    faults = {"bank": config.balanced_batches, "falling ramp": rrl.ramp > 0 and rrl.w_pc < 1}
    marks = [name for name, applies in faults.items() if applies]
    return {"method.corrected_faults": marks} if marks else {}


# Searches


def stored_searches(store: Store) -> list[str]:
    """Returns the keys among which to look for a trial's search, if the first release trained the trial."""
    return store.keys("searches")


def searches_of(store: Store, manifest: BaseModel) -> set[str]:
    """Returns the searches that may have drawn the study's trials, where its manifest does not name them."""
    cells = [cell for cell in manifest.model_dump()["cells"] if cell["space"] and not cell["searches"]]
    keys = stored_searches(store) if cells else []
    saved = store.read_each(lambda key: store.folder("searches", key).read_json("trials.json") or {}, keys)
    return {
        key
        for key, trials in zip(keys, saved, strict=True)
        if any(_drew(trials.get("draws", []), cell, stage) for cell in cells for stage in Stage)
    }


def _drew(draws: list[Mapping[str, float]], cell: Json, stage: Stage) -> bool:
    """Returns whether these draws give the values of the cell's trials at this stage."""
    ranges = {path: Range(kind, tuple(values)) for path, (kind, values) in cell["space"].items()}
    trials = [run for run in cell["runs"] if (run["role"], run["stage"]) == ("search", stage) and run["key"]]
    if not (trials and draws):
        return False
    try:
        return all(
            ranges[path].value(drawn) == trial["values"][path]
            for trial, draw in zip(trials, draws, strict=False)
            for path, drawn in draw.items()
        )
    except (KeyError, IndexError, TypeError):  # a search of another space
        return False


def search_key(
    store: Store,
    short: str,
    full: str,
    conditional: Values,
    ran_with_ours: Callable[[str, list[Json]], bool],
) -> str | None:
    """Returns the key that a search must take in place of its own, if the store has one of the first release.

    That release left out of the key the fixed settings that only some points use, here `conditional`. So its
    search lies under the `short` key, and may be this cell's or another's. `full` is the key with them.
    """
    if store.folder("searches", full).read_json("trials.json"):
        return full
    if (stored := store.folder("searches", short).read_json("trials.json")) is None:
        return None
    if "conditional" in stored:
        return short if stored["conditional"] == conditional else full
    return short if ran_with_ours(short, stored["draws"]) else full


def repeated_draws(points: list[Json]) -> int:
    """Counts the draws that use up no point. The first release drew some that differed only to no effect."""
    return len(points) - len({json.dumps(point, sort_keys=True) for point in points})


# Plug-ins


def plugins_of(study: Folder) -> tuple[Json, list[str]]:
    """Returns plugins.json, and warnings. The first release kept no copies, so its plug-ins' files serve."""
    saved = study.read_json(PLUGINS_FILE)
    used = sorted({Path(name.rpartition(":")[0]) for name in _unrecorded_plugins(study)})
    if saved or not used:
        return saved or {}, []
    plugins, warnings = {}, []
    names = plugins_named(yaml.safe_load(study.read("study.yaml") or b"{}"))
    for typed in dict.fromkeys(name.rpartition(":")[0] for name in names if ".py:" in name):
        tail = tuple(part for part in Path(typed).parts if part not in ("..", "~"))
        # Of a/m.py and b/a/m.py in one folder, the first is the shorter path that ends in a/m.py.
        fitting = (each for each in used if each.parts[-len(tail) :] == tail)
        file = min(fitting, key=lambda each: len(each.parts), default=None)
        if file and file.is_file():
            plugins[typed] = {"": base64.b64encode(file.read_bytes()).decode()}
            warnings.append(
                f"This study did not keep its plug-ins' text, so {file} is bundled as it is now, without "
                "modules that it imports. If it was edited, the bundle's study.yaml trains again."
            )
        else:
            warnings.append(
                f"The plug-in {file or typed} was not found, and this study did not keep its text. The "
                "bundle gives the report, but cannot train."
            )
    return plugins, warnings


def _unrecorded_plugins(study: Folder) -> set[str]:
    """Returns the plug-ins of a study of the first release, which recorded no versions."""
    if study.read(VERSIONS_FILE):
        return set()
    return {name for name in plugins_named(study.read_json(RESOLVED_FILE)) if ".py:" in name}


def recognise_plugins(store: Store, study: Folder, names: Collection[str]) -> dict[str, str]:
    """Makes these plug-ins keep, in this process, the digests under which the store has their runs.

    Both releases hashed a plug-in's text. Equal code keeps that digest, as this study or else another in the
    store had it. Returns what `loader.use_digests` needs to do the same in a worker.
    """
    from trainables.config import InputError  # here, because these load torch
    from trainables.plugins import loader

    units = {}
    for name in names:
        with suppress(InputError):  # it is gone, and its stored copy serves
            units[name] = loader.unit_of(name)
    known = _digests_in(study, units) if names else {}
    if unknown := {unit.digest for unit in units.values()} - known.keys():
        for other in store.keys("studies"):
            found = _digests_in(store.folder("studies", other), units)
            known = {code: found[code] for code in unknown if found.get(code, code) != code} | known
    loader.use_digests(known)
    return known


def keep_digests(study: Folder, to: Folder, in_use: Mapping[str, str]) -> None:
    """Saves the study's old digests, since a run or a bundle rewrites the records that they are found by."""
    known = _digests_in(study, {}) | dict(in_use)
    if any(code != text for code, text in known.items()) or (known and _format_of(study) == 1):
        to.write_json(DIGESTS_FILE, known)


def _format_of(study: Folder) -> int | None:
    with suppress(StudyError, AttributeError):
        return int(study.read_json(MANIFEST_FILE).get("format", 1))
    return None


def _digests_in(study: Folder, units: Mapping[str, "Unit"]) -> dict[str, str]:
    """Returns, by the digest of a plug-in's code, the digest that stands for it in this study's keys.

    A digest whose code is unknown, as that of an installed library's plug-in, stands for itself.
    """
    try:
        saved: dict[str, str] = study.read_json(DIGESTS_FILE) or {}
        recorded = {each.rpartition("@")[2] for each in (study.read_json(VERSIONS_FILE) or {}).values()}
        copies = [_unit_in(*each) for each in plugins_of(study)[0].items() if each[1]]
        unrecorded = {name.rpartition(":")[2] for name in _unrecorded_plugins(study)}
    except StoreError:
        raise
    except (StudyError, ValueError):  # a damaged study must not stop the others
        return {}
    if unrecorded:  # only the plug-in's file can tell. If that was edited, its text names no run
        alike = [unit for name, unit in units.items() if name.rpartition(":")[2] in unrecorded]
        recorded = {_text_digest(unit) for unit in [*copies, *alike] if not unit.modules}
    known = {each: each for each in recorded}
    for unit in [*copies, *units.values()]:
        if _text_digest(unit) in recorded | saved.keys():
            with suppress(SyntaxError):
                known[unit.digest] = _text_digest(unit)
    return known | saved


def _unit_in(typed: str, files: Mapping[str, str]) -> "Unit":
    """Returns the plug-in of one entry of plugins.json."""
    from trainables.plugins import loader

    return loader.unpacked(typed, {ending: base64.b64decode(text) for ending, text in files.items()})


def _text_digest(unit: "Unit") -> str:
    main, *others = (short_hash(each.source.replace(b"\r\n", b"\n")) for each in (unit.main, *unit.modules))
    modules = [(module.name, digest) for module, digest in zip(unit.modules, others, strict=True)]
    return short_hash(repr([main, modules]).encode()) if modules else main
