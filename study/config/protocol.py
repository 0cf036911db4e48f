"""Keeps a cell that `--set` has changed from being measured against a paper's figure for it."""

from pathlib import Path

from search_spaces.paths import MISSING, SpaceError, Tree, patched, read
from search_spaces.writers import wheres
from trainables.run_config import FILE_PATHS

from .cells import if_valid, typed_cells
from .spec import read_sections

# These say only where the paper's data lies on this machine.
_LOCATIONS = [path for path in FILE_PATHS if path not in ("data.corrections", "network.weights")]


def note_departures(document: Tree, original: Tree, folder: Path) -> None:
    """Adds a note that withholds the difference to each published figure whose cell has left the file's.

    It is written into `document`, so that the stored study says so too. Raises SpaceError.
    """
    if not (original.get("published") and document.get("published")):
        return
    spec, axes, adjust = read_sections(document)
    try:
        old_spec, old_axes, old_adjust = read_sections(original)
        old = {
            frozenset(each.labels.items()): each
            for each in typed_cells(old_spec, old_axes, old_adjust, folder)
        }
    except SpaceError:  # the file is whole only with these overrides
        return
    published = document["published"]
    if axes.keys() != old_axes.keys() and spec.published == old_spec.published:
        published |= {"axes": None, "values": None}  # no cell is one of the paper's
        return
    of_study = {
        "search": spec.search != old_spec.search,
        "metric": spec.table.metric != old_spec.table.metric,
    }
    cells, departed, names = list(typed_cells(spec, axes, adjust, folder)), [], set()
    for cell in cells:
        if before := old.get(frozenset(cell.labels.items())):
            changed = _changed(before.settings, cell.settings, folder) | set(filter(of_study.get, of_study))
            departed += [cell.labels] if changed else []
            names |= changed
    text = f"These runs do not follow the paper's protocol: --set changed their {', '.join(sorted(names))}."
    for where in wheres(departed, [cell.labels for cell in cells]):
        published.setdefault("notes", []).append({"where": where, "text": text, "comparable": False})


def _changed(old: Tree, new: Tree, folder: Path) -> set[str]:
    """Returns the sections of a run that were typed otherwise, unless that only spells out a default."""
    old = patched(old, {path: value for path in _LOCATIONS if (value := read(new, path)) is not MISSING})
    typed = {name for name in {*old, *new} - {"measures"} if old.get(name) != new.get(name)}
    if typed and (one := if_valid(old, folder)) and (other := if_valid(new, folder)):
        return {name for name in typed if one.model_dump()[name] != other.model_dump()[name]}
    return typed
