"""The `best` command: a study file without a search, with each cell's winner written in."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from search_spaces.axes import label_of, same_number
from search_spaces.paths import SpaceError, Tree, Values, expand, leaves, patched
from trainables.config import InputError, user_path
from trainables.networks.config import NetworkConfig
from trainables.plugins import loader
from trainables.run_config import FILE_PATHS

from ..config.loading import build_study
from ..config.yaml_file import MAX_BYTES, parse_yaml
from ..errors import StudyError
from ..store.folders import Folder, Store
from ..store.history import Source, folder_when_run
from ..store.manifest import CellEntry, Manifest, open_study
from .changed_defaults import former_settings

_SUFFIX = "-best"
_NAME_PLUGINS = (
    "data.dataset",
    "noise.kind",
    "pretrain.objective",
    "method.name",
    "measures",
    "measures.name",
)


def best_study(study_dir: str | Path) -> str:
    """Returns the text of a study file whose runs are this study's final runs, so that it reuses them.

    Its name ends in `-best`, so that running it leaves the study that searched as it is.
    """
    store, manifest = open_study(study_dir)
    folder = store.folder("studies", manifest.name)
    _check_has_winners(manifest, study_dir)
    document, _ = parse_yaml(folder.read("study.yaml") or b"", (folder / "study.yaml").path)
    if not isinstance(document, dict):
        raise StudyError(f"{folder.path} has lost its study.yaml; run the study again, which trains nothing")
    paths_folder = _folder_of_paths(store, folder, document)
    for section in ("search", "sensitivity"):  # the second takes its ranges from the first
        document.pop(section, None)
    document["name"] = manifest.name.encode()[: 200 - len(_SUFFIX)].decode(errors="ignore") + _SUFFIX
    _drop_absent_labels(document, manifest.axes)
    _write_winners(document, manifest)
    _write_budget(document, manifest)
    _write_former_defaults(document, paths_folder, folder)
    _make_paths_absolute(document, paths_folder)
    text = f"# The study {manifest.name} at the settings that its search chose on noisy validation labels.\n"
    text += yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
    if len(text.encode()) > MAX_BYTES:
        raise StudyError(
            f"the winners of {len(manifest.cells)} cells do not fit in a study file; see searches.csv"
        )
    return text


class _Dumper(yaml.SafeDumper):
    """Quotes every text that a study file would read as a number, as YAML 1.1 does not for `3e-4`."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if same_number(text, text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _check_has_winners(manifest: Manifest, study_dir: str | Path) -> None:
    if not any(cell.space for cell in manifest.cells):
        raise StudyError(f"{study_dir} has no search, so it has no winners; its file is study.yaml there")
    if waiting := [cell.title for cell in manifest.cells if cell.runs[-1].key is None]:
        rest = f" and {len(waiting) - 1} more cell(s)" if len(waiting) > 1 else ""
        raise StudyError(
            f"the search has no winner yet in {waiting[0]}{rest}. Run the study to its end; "
            "`status` shows the best trials so far"
        )


def _write_winners(document: Tree, manifest: Manifest) -> None:
    """Writes a study's only winner into `base`, and otherwise each into an entry of `adjust`."""
    if not manifest.axes:
        document["base"] = patched(expand("", document["base"]), manifest.cells[0].runs[-1].values)
        return
    entries = _entries(manifest, lambda cell: {"set": values} if (values := cell.runs[-1].values) else {})
    document["adjust"] = [*(document.get("adjust") or []), *entries]


def _write_former_defaults(document: Tree, paths_folder: Path, stored: Folder) -> None:
    """Writes the values that the runs had where a default has changed since, as after an upgrade."""
    try:
        former = former_settings(build_study(deepcopy(document), paths_folder), stored)
    except (SpaceError, StudyError, InputError):  # a file that it names is gone, but the winners still serve
        return
    if "base" in former:
        document["base"] = patched(expand("", document["base"]), former["base"])
    if "adjust" in former:
        document["adjust"] = [*(document.get("adjust") or []), *former["adjust"]]


def _write_budget(document: Tree, manifest: Manifest) -> None:
    """Writes how many trials chose each cell's settings, for the new study's caption."""
    by_labels = {tuple(cell.labels.values()): cell for cell in manifest.cells}

    def budget(cell: CellEntry) -> Tree:
        if not cell.runs[-1].values:
            return {}
        searched = by_labels[tuple(cell.tuning.tuned_in.values())] if cell.tuning.borrowed else cell
        differing = [
            f"{axis} = {each}" for axis, each in searched.labels.items() if each != cell.labels[axis]
        ]
        trials = sum(run.role == "search" for run in searched.runs)
        return {"trials": trials} | ({"tuned_in": ", ".join(differing)} if differing else {})

    document["tuned"] = [*(document.get("tuned") or []), *_entries(manifest, budget)]


def _entries(manifest: Manifest, content_of: Callable[[CellEntry], Tree]) -> list[Tree]:
    """Returns each cell's content with a `where`. Cells that agree and differ on one axis share an entry."""
    cells = [cell for cell in manifest.cells if content_of(cell)]
    if not manifest.axes:
        return [content_of(cell) for cell in cells]

    def grouped(axis: str) -> list[list[CellEntry]]:
        groups = defaultdict(list)
        for cell in cells:
            others = [label for name, label in cell.labels.items() if name != axis]
            groups[repr(content_of(cell)), *others].append(cell)
        return list(groups.values())

    joined, entries = min(manifest.axes, key=lambda axis: len(grouped(axis))), []
    for group in grouped(joined):
        labels = [cell.labels[joined] for cell in group]
        where = group[0].labels | {joined: labels if len(labels) > 1 else labels[0]}
        entries.append({"where": where, **content_of(group[0])})
    return entries


def _drop_absent_labels(document: Tree, axes: Mapping[str, list[str]]) -> None:
    """Removes what refers to labels that `--set` took off an axis, since a file may not name them."""

    def is_present(axis: str, typed: Any) -> bool:
        return any(label == label_of(typed) or same_number(label, label_of(typed)) for label in axes[axis])

    def narrowed(entries: list[Tree]) -> list[Tree]:
        for where in (entry.get("where", {}) for entry in entries):
            for axis, typed in where.items():
                labels = typed if isinstance(typed, list) else [typed]
                if (present := [label for label in labels if is_present(axis, label)]) != labels:
                    where[axis] = present
        return [entry for entry in entries if [] not in entry.get("where", {}).values()]

    def figures(values: Any, order: list[str]) -> Any:
        if not order or not isinstance(values, dict):
            return values
        return {
            label: figures(each, order[1:]) for label, each in values.items() if is_present(order[0], label)
        }

    for section in ("adjust", "tuned"):
        if document.get(section):
            document[section] = narrowed(document[section])
    if published := document.get("published"):
        order = published.get("axes") or list(axes)
        if sorted(order) == sorted(axes):
            published["values"] = figures(published["values"], order)
        else:  # --set added an axis, so these cells are no longer the paper's
            published["axes"], published["values"] = None, None
        if "notes" in published:
            published["notes"] = narrowed(published["notes"])


def _folder_of_paths(store: Store, study: Folder, document: Tree) -> Path:
    """Returns the folder that the study's paths are relative to, also if the project has moved."""
    folders = [folder_when_run(study, document), *(file.parent for file in Source.of(study).files(store))]
    return next((each for each in folders if each and each.is_dir()), folders[0] or Path.cwd())


def _make_paths_absolute(document: Tree, folder: Path) -> None:
    """Makes the study's file paths absolute, so that the new file can be saved in any folder."""

    def in_patches(patches: Mapping[str, Values | None]) -> Tree:
        return {label: _absolute(patch, folder) for label, patch in patches.items()}

    for section in document.keys() & {"base", "overrides"}:
        document[section] = _absolute(document[section], folder)
    for entry in document.get("adjust") or []:
        entry["set"] = _absolute(entry["set"], folder)
    for form, components in (document.get("ablate") or {}).items():
        if isinstance(components, dict):
            document["ablate"][form] = in_patches(components)
    for axis, arms in (document.get("axes") or {}).items():
        if isinstance(arms, dict):
            document["axes"][axis] = in_patches(arms)
        elif _absolute(arms, folder, axis) != arms:  # the labels stay as they are
            document["axes"][axis] = in_patches({label_of(value): {axis: value} for value in arms})


def _absolute(value: Any, folder: Path, path: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _absolute(each, folder, f"{path}.{key}".lstrip(".")) for key, each in value.items()}
    if isinstance(value, list):
        return [_absolute(each, folder, path) for each in value]
    if not isinstance(value, str):
        return value
    path, _ = next(leaves(expand(path, value), path), (path, None))  # `method: NAME` sets method.name
    with suppress(InputError):  # a setting that no cell uses may name what is not there
        if path in FILE_PATHS:
            return str(user_path(value, folder))
        if path == "network.name":
            return NetworkConfig.located({"name": value}, folder)["name"]
        if path in _NAME_PLUGINS and loader.is_plugin(value):
            return loader.absolute_name(value, folder)
    return value
