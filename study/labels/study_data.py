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
    config = chosen.config
    for path, value in _paths_now(chosen).items():
        section, name = path.split(".")
        changed = getattr(config, section).model_copy(update={name: value})
        config = config.model_copy(update={section: changed})
    try:
        data, cause = examples_for(config.data.model_copy(update={"corrections": None}), config.noise), ""
    except InputError as error:
        data, cause = None, f" ({error})"
    if data and keys.task_key(config, data) == (chosen.cell.uncorrected_task or chosen.cell.task):
        return replace(chosen, config=config), with_corrections(data, config.data, config.noise)
    raise StudyError(
        f"the study's data is not on this machine as it was trained on{cause}; run the study again"
    )


def _paths_now(chosen: Chosen) -> dict[str, str | None]:
    """Returns the cell's paths that have moved with its project, and any corrections that are newly named."""
    source, store = Source.of(chosen.folder), chosen.store
    ran = parse_yaml(chosen.folder.read(STUDY_FILE) or b"{}", STUDY_FILE)[0]
    used, old_folder = _typed(ran, chosen), folder_when_run(chosen.folder, ran)
    if not old_folder:  # it is a bundle
        return {}
    if not source.files(store):  # the paths of a mapping or a recipe may have been copied with the store
        folder = Path(store.root.path, source.folder_from_store).resolve()
        relative = [one for each in used.values() for one in each if one and not Path(one).is_absolute()]
        has_moved = source.folder_from_store and any((folder / typed).exists() for typed in relative)
        return _moved(chosen, used, old_folder, folder) if has_moved else {}
    file = source.files(store)[-1]  # in a copied project, that is the copy's
    unset = chosen.folder.read(BEFORE_OVERRIDES_FILE)
    then = parse_yaml(unset, BEFORE_OVERRIDES_FILE)[0] if unset else ran
    now = parse_yaml(read_source(file)[0], str(file))[0]
    if not isinstance(now, dict) or now.get("name") != then.get("name"):
        return {}  # the file has become another study
    folder = old_folder if str(file) == source.spellings[0] and old_folder.is_dir() else file.parent
    paths, before, after = _moved(chosen, used, old_folder, folder), _typed(then, chosen), _typed(now, chosen)
    if after.get(_CORRECTIONS) == before.get(_CORRECTIONS):
        return paths
    is_overridden = before != used or (source.has_overrides and not unset)
    has_other_data = any(after.get(path) != before.get(path) for path in _WHICH_DATA)
    if is_overridden or has_other_data or len(after.get(_CORRECTIONS, ())) != 1:
        raise StudyError(
            f"{file} has changed since the last run, so it is unclear which corrections are meant; "
            "run the study first"
        )
    [typed] = after[_CORRECTIONS]
    return paths | {_CORRECTIONS: typed and str(user_path(typed, folder))}


def _moved(chosen: Chosen, used: dict[str, set[str | None]], old: Path, new: Path) -> dict[str, str | None]:
    """Returns the paths that the cell `used` from the `old` folder, as they lead from the `new` one."""
    stored = dict(leaves(chosen.config.model_dump()))
    return {
        path: str(new / typed)
        for path, each in used.items()
        for typed in filter(None, each)
        if stored.get(path) == str(old / typed) and (path == _CORRECTIONS or (new / typed).exists())
    }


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
