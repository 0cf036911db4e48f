"""Reads files of labels that lie beside the images, and may say that their folders are not their classes."""

import csv
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...config import InputError
from ..listing import SPLITS, Entry, Remarks
from .walk import NO_IMAGES

_LIST_NAME = re.compile(r"(?i)\.(jsonl|csv|tsv|txt)$")
_LABEL_KEYS = ("label", "labels", "class", "category", "target")
_MOST_FILES, _MOST_BYTES = 50, 2**24
_TELLING = 0.25  # how far from chance to certainty class folders must bring a guess at the listed label


def with_listed_labels(root: Path, entries: list[Entry], remarks: Remarks) -> list[Entry]:
    """Returns the entries with the labels of Hugging Face's `metadata` files or Tiny ImageNet's list.

    An image's label is "" if it has none. Any other list that its folders say next to nothing of is refused.
    """
    skipped = (path for why, paths in remarks.paths.items() if why.endswith(NO_IMAGES) for path in paths)
    lists = sorted(filter(_LIST_NAME.search, skipped), key=lambda path: path.count("/"))
    known = {path: found for path in lists if (found := _in_known_format(root, path))}
    listed = {image: label for found in known.values() for image, label in found.items()}
    pairs = {(each.label, listed[each.path]) for each in entries if each.path in listed}
    folders, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    if "" in folders | labels or not len(folders) == len(labels) == len(pairs):
        remarks.notes.append(
            f"the labels in {', '.join(list(known)[:3])} are taken, and not their images' folders"
        )
        covered = tuple(path[: path.rfind("/") + 1] for path in known)
        entries = [_relabelled(each, listed) if each.path.startswith(covered) else each for each in entries]
    for path in [path for path in lists if path not in known][:_MOST_FILES]:
        _check_agrees(root, path, entries)
    return entries


def _relabelled(entry: Entry, listed: dict[str, str]) -> Entry:
    split = SPLITS.get(entry.path.partition("/")[0].lower(), entry.split)
    return entry._replace(label=listed.get(entry.path, ""), split=split)


def _in_known_format(root: Path, path: str) -> dict[str, str]:
    """Returns the labels by their images' paths, or nothing for a file of another kind."""
    folder, name = path[: path.rfind("/") + 1], Path(path).name
    if name not in ("metadata.jsonl", "metadata.csv", "val_annotations.txt"):
        return {}
    try:
        records = _records(root / path)
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"cannot read the labels in {root / path} ({error}); mend it, or move it away"
        ) from None
    column, folder = ("path", f"{folder}images/") if name.endswith(".txt") else ("file_name", folder)
    return {
        folder + str(each[column]).replace("\\", "/").removeprefix("./"): "" if label is None else str(label)
        for each in records
        if column in each and not isinstance(label := each.get("label", each.get("labels", [])), list | dict)
    }


def _check_agrees(root: Path, path: str, entries: list[Entry]) -> None:
    folder = path[: path.rfind("/") + 1]
    beside = [each for each in entries if each.path.startswith(folder)]
    by_name = {each.path.rpartition("/")[2]: each.label for each in beside}
    by_name |= {each.path.removeprefix(folder): each.label for each in beside}
    pairs: Counter[tuple[str, str]] = Counter()
    with suppress(OSError, ValueError, csv.Error):  # then it is no list of labels
        for record in _records(root / path, _MOST_BYTES):
            if key := next((each for each in _LABEL_KEYS if each in record), None):
                names = [str(cell).removeprefix("./") for column, cell in record.items() if column != key]
                pairs.update((by_name[name], str(record[key])) for name in names if name in by_name)
    labels = Counter(label for _, label in pairs.elements())
    if len(labels) < 2 or 2 * len(labels) > pairs.total() or 2 * pairs.total() < len(beside):
        return
    explained = sum({name: count for (name, _), count in reversed(pairs.most_common())}.values())
    if explained - (chance := max(labels.values())) < _TELLING * (pairs.total() - chance):
        raise InputError(
            f"{root / path} gives the images other labels than their folders do. To train on its labels, "
            "list them in a CSV file with the columns path, label and perhaps split, and take "
            "`dataset: csv`. If the folders are the classes, move that file away"
        )


def _records(file: Path, most_bytes: int = -1) -> list[dict[str, Any]]:
    """Returns the rows by their columns' names. Without a header, those are `path` and `label`."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        lines = [line for line in stream.readlines(most_bytes) if line.strip()]
    if file.suffix.lower() == ".jsonl":
        records = [each for each in map(json.loads, lines) if isinstance(each, dict)]
    else:
        separator = next((each for each in "\t,;" if each in "".join(lines[:1])), " ")
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        is_headed = any(cell.strip().lower() in _LABEL_KEYS for row in rows[:1] for cell in row)
        header = rows.pop(0) if is_headed else ["path", "label"]
        records = [dict(zip(header, row, strict=False)) for row in rows]
    return [{key.strip().lower(): value for key, value in record.items()} for record in records]
