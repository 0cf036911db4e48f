"""Notices a file of labels beside the images, which says that their folders are not their classes."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...config import InputError
from ..listing import Entry

LIST_NAME = re.compile(r"(?i)\.(jsonl|csv|tsv|txt)$")
_LABEL_KEYS = ("label", "labels", "class", "category", "target")
_MOST_FILES, _MOST_BYTES = 50, 2**24
_TELLING = 0.25  # how far from chance to certainty class folders must bring a guess at the listed label


def check_no_other_labels(root: Path, lists: list[str], entries: list[Entry]) -> None:
    """Refuses folders that say next to nothing of the labels in such a file.

    Hugging Face's `metadata` file must agree with them in every row, since its library would take the file.
    """
    shallowest = sorted(lists, key=lambda path: path.count("/"))[:_MOST_FILES]
    for path in shallowest:
        folder = path[: path.rfind("/") + 1]
        beside = [each for each in entries if each.path.startswith(folder)]
        by_name = {each.path.rpartition("/")[2]: each.label for each in beside}
        by_name |= {each.path.removeprefix(folder): each.label for each in beside}
        pairs: Counter[tuple[str, str]] = Counter()
        with suppress(OSError, ValueError, csv.Error):  # then it is no list of labels
            pairs.update((by_name[name], label) for name, label in _rows(root / path) if name in by_name)
        labels = Counter(label for _, label in pairs.elements())
        if len(labels) < 2 or 2 * len(labels) > pairs.total() or 2 * pairs.total() < len(beside):
            continue
        explained = sum({name: count for (name, _), count in reversed(pairs.most_common())}.values())
        chance, needed = max(labels.values()), 1 if Path(path).stem == "metadata" else _TELLING
        if explained - chance < needed * (pairs.total() - chance):
            raise InputError(
                f"{root / path} gives the images other labels than their folders do. To train on its labels, "
                "list them in a CSV file with the columns path, label and perhaps split, and take "
                "`dataset: csv`. If the folders are the classes, move that file away"
            )


def _rows(file: Path) -> Iterator[tuple[str, str]]:
    """Yields each cell that may name an image, with its row's label."""
    with file.open(encoding="utf-8-sig") as stream:
        lines = [line for line in stream.readlines(_MOST_BYTES) if line.strip()]
    if file.suffix.lower() == ".jsonl":
        records = [each for each in map(json.loads, lines) if isinstance(each, dict)]
    else:
        separator = next((each for each in "\t,;" if each in "".join(lines[:1])), " ")
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        is_headed = any(cell.strip().lower() in _LABEL_KEYS for row in rows[:1] for cell in row)
        records = [dict(zip(rows[0] if is_headed else ["path", "label"], row, strict=False)) for row in rows]
    for record in records:
        cells = {key.strip().lower(): str(value) for key, value in record.items()}
        if key := next((each for each in _LABEL_KEYS if each in cells), None):
            yield from ((cell.removeprefix("./"), cells[key]) for name, cell in cells.items() if name != key)
