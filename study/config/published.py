"""Replaced by `Study.remarks`."""

from itertools import product
from typing import Any

from search_spaces.writers import applies

from ..store.facts import PublishedNote, TunedBefore


def published_notes(spec: Any, axes: Any, replaced: Any, labels: Any) -> list[PublishedNote]:
    notes = [each for each in (spec.notes if spec else []) if applies(axes.where(each.where, ()), labels)]
    return [PublishedNote(text=each.text, comparable=each.comparable) for each in notes]


def tuned_before(entries: Any, axes: Any, replaced: Any) -> dict[tuple[str, ...], TunedBefore]:
    found: dict[tuple[str, ...], TunedBefore] = {}
    for entry in entries:
        labels = [axes.where(entry.where, ()).get(axis, axes.labels(axis, ())) for axis in axes]
        found |= dict.fromkeys(product(*labels), TunedBefore(trials=entry.trials, tuned_in=entry.tuned_in))
    return found
