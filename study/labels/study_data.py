"""Finds again the data of a stored study, and the corrections that its file names now."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from search_spaces.paths import SpaceError, Tree, leaves
from trainables.config import InputError, user_path
from trainables.data.corrections import with_corrections
from trainables.data.examples import Examples
from trainables.sources.registry import examples_for

from ..config.loading import read_source, typed_settings
from ..config.yaml_file import parse_yaml
from ..errors import StudyError
from ..models.best_cell import Chosen, choose
from ..store import keys
from ..store.history import BEFORE_OVERRIDES_FILE, STUDY_FILE, Source, folder_when_run

_CORRECTIONS = "data.corrections"
_WHICH_DATA = ("data.dataset", "data.root", "data.path")


def cell_and_data(study_dir: str | Path, named: str | None) -> tuple[Chosen, Examples]:
    """Returns the best cell that `named` fits, and its data with the corrections as they are now."""
    chosen = choose(study_dir, named)
    if files := Source.of(chosen.folder).files(chosen.store):
        chosen = _as_in_file(chosen, files[-1])  # in a copied project, that is the copy's
    else:
        chosen = _beside_store(chosen)
    config = chosen.config
    try:
        data, cause = examples_for(config.data.model_copy(update={"corrections": None}), config.noise), ""
    except InputError as error:
        data, cause = None, f" ({error})"
    if data and keys.task_key(config, data) == (chosen.cell.uncorrected_task or chosen.cell.task):
        return chosen, with_corrections(data, config.data, config.noise)
    raise StudyError(
        f"the study's data is not on this machine as it was trained on{cause}; run the study again"
    )


def _as_in_file(chosen: Chosen, file: Path) -> Chosen:
    """Returns the cell with its paths leading from where the file is now, and with its corrections."""
    source = Source.of(chosen.folder)
    ran = parse_yaml(chosen.folder.read(STUDY_FILE) or b"{}", STUDY_FILE)[0]
    unset = chosen.folder.read(BEFORE_OVERRIDES_FILE)
    then = parse_yaml(unset, BEFORE_OVERRIDES_FILE)[0] if unset else ran
    now = parse_yaml(read_source(file)[0], str(file))[0]
    old_folder = folder_when_run(chosen.folder, ran)
    if not old_folder or not isinstance(now, dict) or now.get("name") != then.get("name"):
        return chosen  # it is a bundle, or the file has become another study
    is_in_place = str(file) == source.spellings[0] and old_folder.is_dir()
    folder = old_folder if is_in_place else file.parent
    used, before, after = (_typed(each, chosen) for each in (ran, then, now))
    chosen = _moved(chosen, used, old_folder, folder)
    if after.get(_CORRECTIONS) != before.get(_CORRECTIONS):
        is_overridden = before != used or (source.has_overrides and not unset)
        has_other_data = any(after.get(path) != before.get(path) for path in _WHICH_DATA)
        if is_overridden or has_other_data or len(after.get(_CORRECTIONS, ())) != 1:
            raise StudyError(
                f"{file} has changed since the last run, so it is unclear which corrections are meant; "
                "run the study first"
            )
        [typed] = after[_CORRECTIONS]
        chosen = _with_paths(chosen, "data", {"corrections": typed and str(user_path(typed, folder))})
    return chosen


def _beside_store(chosen: Chosen) -> Chosen:
    """Returns the cell of a mapping or a recipe with the paths that have been copied along with its store."""
    source = Source.of(chosen.folder)
    used = _typed(parse_yaml(chosen.folder.read(STUDY_FILE) or b"{}", STUDY_FILE)[0], chosen)
    folder = Path(chosen.store.root.path, source.folder_from_store).resolve()
    relative = [typed for each in used.values() for typed in each if typed and not Path(typed).is_absolute()]
    if source.folder_from_store and any((folder / typed).exists() for typed in relative):
        return _moved(chosen, used, Path(source.folder), folder)
    return chosen


def _moved(chosen: Chosen, used: dict[str, set[str | None]], old_folder: Path, folder: Path) -> Chosen:
    """Returns the cell with the paths that it `used` from `old_folder` leading from `folder`."""
    for path in (_CORRECTIONS, "data.root", "data.path", "noise.path"):
        section, name = path.split(".")
        stored = getattr(getattr(chosen.config, section), name, None)
        for typed in filter(None, used.get(path, ())):
            if stored == str(old_folder / typed) and (path == _CORRECTIONS or (folder / typed).exists()):
                chosen = _with_paths(chosen, section, {name: str(folder / typed)})
    return chosen


def _with_paths(chosen: Chosen, section: str, paths: dict[str, str | None]) -> Chosen:
    changed = getattr(chosen.config, section).model_copy(update=paths)
    return replace(chosen, config=chosen.config.model_copy(update={section: changed}))


def _typed(document: Tree, chosen: Chosen) -> dict[str, set[str | None]]:
    """Returns, by setting, the paths that a study file gives the cell. Their axes may differ."""
    labels = chosen.cell.labels
    with suppress(SpaceError, TypeError):  # `run` will say what is wrong with it
        cells = typed_settings(document)
        own = [
            each for arms, each in cells.items() if all(labels.get(axis, its) == its for axis, its in arms)
        ]
        settings = [dict(leaves(each)) for each in own or cells.values()]
        return {
            path: {str(each[path]) if each.get(path) else None for each in settings}
            for path in (_CORRECTIONS, *_WHICH_DATA, "noise.path")
        }
    return {}
