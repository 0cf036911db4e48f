"""What a study file says of its cells from elsewhere: a paper's figures, and an earlier search's budget."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from search_spaces.axes import Axes, checked_label
from search_spaces.paths import Place, SpaceError

from ..store.manifest import PublishedNote, TunedBefore
from .spec import PublishedNoteSpec, PublishedSpec, TunedSpec

Figure = tuple[float, float | None]  # the mean, and the deviation if one was published

_NOTES = ("published", "notes")
_NUMBER = r"\s*(\d+\.?\d*)\s*"


def published_figures(
    spec: PublishedSpec | None, axes: Axes, replaced: set[str]
) -> dict[tuple[str, ...], Figure]:
    """Returns the figure of each cell that has one, by its labels in the order of the study's axes.

    `replaced` holds the axes that --set gave anew. They may have lost labels that the file names.
    """
    if spec is None:
        return {}
    _scopes(spec.notes, _NOTES, axes, replaced)  # refuses a note on an unknown axis or label
    order = spec.axes or list(axes)
    if sorted(order) != sorted(axes):
        if replaced:
            return {}  # --set added an axis, so these cells are no longer the paper's
        raise SpaceError(("published", "axes"), f"list each of the study's axes once: {', '.join(axes)}")

    def walk(values: Any, place: Place, labels: dict[str, str]) -> Iterator[tuple[tuple[str, ...], Figure]]:
        if values is None:
            return
        if len(labels) == len(order):
            yield tuple(labels[axis] for axis in axes), _figure(values, place)
            return
        axis = order[len(labels)]
        if not isinstance(values, dict):
            raise SpaceError(place, f"expected a mapping from the labels of the axis '{axis}'")
        for typed, inner in values.items():
            label = checked_label(axes, axis, typed, (*place, typed), lenient=axis in replaced)
            yield from walk(inner, (*place, typed), labels | {axis: label})

    return dict(walk(spec.values, ("published", "values"), {}))


def published_notes(
    spec: PublishedSpec | None, axes: Axes, replaced: set[str], labels: Mapping[str, str]
) -> list[PublishedNote]:
    """Returns the notes that apply to the cell with these labels."""
    if spec is None:
        return []
    return [
        PublishedNote(text=note.text, comparable=note.comparable)
        for note, scope in zip(spec.notes, _scopes(spec.notes, _NOTES, axes, replaced), strict=True)
        if all(labels[axis] in named for axis, named in scope.items())
    ]


def tuned_before(
    entries: Sequence[TunedSpec], axes: Axes, replaced: set[str]
) -> dict[tuple[str, ...], TunedBefore]:
    """Returns the earlier search of each cell that had one, by its labels. A later entry wins."""
    found: dict[tuple[str, ...], TunedBefore] = {}
    for entry, scope in zip(entries, _scopes(entries, ("tuned",), axes, replaced), strict=True):
        labels = [scope.get(axis, [arm.label for arm in arms]) for axis, arms in axes.items()]
        found |= dict.fromkeys(product(*labels), TunedBefore(trials=entry.trials, tuned_in=entry.tuned_in))
    return found


def _scopes(
    entries: Sequence[PublishedNoteSpec | TunedSpec], section: Place, axes: Axes, replaced: set[str]
) -> list[dict[str, set[str]]]:
    """Returns, for each entry, the labels that it applies to on each axis that it names."""
    scopes = []
    for number, entry in enumerate(entries):
        scope = {}
        for axis, typed in entry.where.items():
            place = (*section, number, "where", axis)
            if typed == []:
                raise SpaceError(place, "name at least one label, or leave the axis out")
            scope[axis] = {
                checked_label(axes, axis, label, place, lenient=axis in replaced)
                for label in (typed if isinstance(typed, list) else [typed])
            }
        scopes.append(scope)
    return scopes


def _figure(typed: Any, place: Place) -> Figure:
    match = re.fullmatch(rf"{_NUMBER}(?:(?:±|\+/?-){_NUMBER})?", str(typed))
    if not match or float(match[1]) > 100:
        raise SpaceError(place, f"expected a percentage, such as 91.3 or 91.3 ± 0.2, not {typed!r}")
    return float(match[1]), float(match[2]) if match[2] else None
