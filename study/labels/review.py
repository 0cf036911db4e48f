"""Puts together review.html: what to offer a person, in which order, and with which pictures."""

import base64
import io
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image

from trainables.data.corrections import HEADER, content_cells, read_corrections
from trainables.data.examples import Examples, Side, hash_of
from trainables.data.table import plain, unescaped
from trainables.inspection.findings import Inspection
from trainables.sources.files.images import open_picture

from ..imports import own_analysis
from ..store import keys
from .evidence import Inspected

_FEWEST, _MOST = 1000, 5000  # of the ranked images on one page
_MOST_ISSUES = 1000  # of each kind
_NEIGHBOURS = 6
_LONGEST_ROW = 2000  # characters
_SURE = 0.9  # the probability of a suggested class, above which it may be accepted unseen
_MARK = b'<meta name="generator" content="noisestudy review">'
_WHY_NO_TEST = (
    "Mending only the test labels that a model disputes raises its score, even if it has not improved. "
    "`suspects --test` offers them."
)

# The longer sides of pictures, in pixels.
_THUMBNAIL, _NEIGHBOUR_SIDE, _SMALLEST, _LARGEST = 96, 80, 160, 448
_LOSSLESS_SIDE = 48  # a smaller picture is enlarged so much that every fault of compression shows
_PIXELS = 160_000_000  # of all large pictures together, which makes some tens of MB

Entry = dict[str, Any]
"""An object of the JSON that the page's scripts read."""


def write_review(inspected: Inspected, sample: list[str], notes: list[str]) -> str:
    """Writes the page into the study's report, and returns its path. It replaces only an earlier page."""
    folder = inspected.report
    page: str = own_analysis().review_page(_review(inspected, sample, notes))
    name = "review.html"
    while (earlier := folder.read(name)) and _MARK not in earlier[:1000]:
        name = name.replace(".html", ".new.html")
    folder.write(name, page.encode())
    return (folder / name).path


def _review(inspected: Inspected, sample: list[str], notes: list[str]) -> Entry:
    found, data, file = inspected.found, inspected.data, inspected.section.corrections
    present = Path(file) if file and Path(file).exists() else None
    offers, left_out = _offers(found, sample)
    images = _images(inspected, offers)
    further, earlier = _earlier_rows(data, present)
    place = f"in the place of {file}"
    if not file:
        place = "beside the study file, add `corrections: corrections.csv` to its `data`"
    command = "the study" if inspected.chosen else "the same `suspects` command"
    if left_out:
        notes = [*notes, f"{left_out:,} more are flagged than this page holds. The next round offers them."]
    if not found.test and (tested := found.ranked.query("split == 'test'")["flagged"].sum()):
        notes = [*notes, f"{tested:,} flagged test image(s) are not offered. {_WHY_NO_TEST}"]
    pictures = hash_of(data.uncorrected().fingerprint, data.name.tolist())
    written = 1000 * present.stat().st_mtime if present else 0  # in milliseconds, as in the browser
    return {
        "name": inspected.name,
        "storage": f"noisestudy review {keys.digest(inspected.report.path)}",  # the browser's key for it
        "data": pictures,  # changes with any picture, name or given label
        "written": written,
        "version": hash_of(pictures, written, earlier, offers),
        "has_report": inspected.chosen is not None,  # whether index.html stands beside the page
        "file": Path(file).name if file else "corrections.csv",
        "advice": f"Put the saved file {place}, and run {command} again.",
        "notes": [*notes, *found.warnings],
        "classes": data.class_names,
        "images": images,
        "offers": offers,
        "sample": sample,  # its paths in order, with those that were checked before
        "further_columns": further,
        "earlier": earlier,  # which the saved file repeats
    }


def _offers(found: Inspection, sample: list[str]) -> tuple[list[Entry], int]:
    """Returns what to look at, by rows of the inspection, and how many flagged images find no room.

    The random sample comes first, then flagged labels, other issues, and the labels that are less suspect.
    An image that someone has checked is offered again only as a twin.
    """
    examples = found.examples
    is_open = ~examples.checked
    held_out = np.flatnonzero(is_open & (examples.side == Side.VALIDATION)).tolist()
    row_of = {examples.name[row]: row for row in reversed(held_out)}
    drawn = [{"image": row_of[path], "kind": "random", "score": 0} for path in sample if path in row_of]
    is_open &= ~pd.Index(examples.name).isin(sample)
    ranked = found.ranked[is_open[found.ranked.index] & ((found.ranked["split"] != "test") | found.test)]
    ranked = ranked.sort_values("flagged", ascending=False, kind="stable")
    flagged = int(ranked["flagged"].sum())
    ranked = ranked.head(min(_MOST, max(_FEWEST, 2 * flagged, len(examples) // 4)))
    labels = [
        {"image": row, "kind": "label", "score": round(score, 4)}
        for row, score in zip(ranked.index.tolist(), ranked["score"].tolist(), strict=True)
    ]
    # Twins that a person has seen may have been kept on purpose, so they come last.
    is_seen = np.append(examples.checked | ~found.is_ranked, True)  # the last is for no other row
    issues = found.issues.assign(seen=is_seen[found.issues["row"]] & is_seen[found.issues["other_row"]])
    shown = issues.sort_values("seen", kind="stable").groupby("kind", sort=False).head(_MOST_ISSUES)
    others: list[Entry] = []
    for issue in shown.to_dict("records"):
        others.append({"image": issue["row"], "kind": issue["kind"], "score": issue["score"]})
        if issue["other_row"] >= 0:
            others[-1]["other"] = issue["other_row"]  # the twin to keep, whose card this image joins
    left_out = flagged - int(ranked["flagged"].sum()) + len(issues) - len(others)
    new = int((~shown["seen"]).sum())
    return [*drawn, *labels[:flagged], *others[:new], *labels[flagged:], *others[new:]], left_out


def _images(inspected: Inspected, offers: list[Entry]) -> list[Entry]:
    """Returns every image that the page shows, and renumbers the offers' rows to places in that list."""
    found, chosen = inspected.found, inspected.chosen
    examples, verdicts, is_ranked = found.examples, found.verdicts, found.is_ranked
    labels, suggested = examples.labels, verdicts.suggested.numpy()
    is_test = examples.side == Side.TEST
    is_sure = (verdicts.alternatives.amax(0) > _SURE) & verdicts.flagged
    large = {offer["image"] for offer in offers} | {offer["other"] for offer in offers if "other" in offer}
    # A suggestion would sway the labels that are to measure the model.
    advised = {row for row in large if found.test or not is_test[row]}
    advised -= {offer["image"] for offer in offers if offer["kind"] == "random"}
    neighbours = verdicts.places.nearest_images(_NEIGHBOURS)
    rows = sorted(large.union(neighbours[list(advised)].ravel().tolist()))
    place = {row: number for number, row in enumerate(rows)}
    large_side = max(_SMALLEST, min(_LARGEST, int((_PIXELS / max(len(large), 1)) ** 0.5)))

    def shown(row: int, content: str) -> Entry:
        path = examples.name[row]
        file = inspected.section.file_of(path) if row in large else None
        side = large_side if row in large else _NEIGHBOUR_SIDE
        image: Entry = {
            "path": path,
            "content": content,  # its cell in the corrections file
            "label": int(labels[row]),
            "side": Side(examples.side[row]).name.lower(),
            "picture": "" if examples.info.vectors else _picture(examples, row, side, file),
        }
        if inspected.cells:
            image["cells"] = inspected.cells[examples.row[row]][:_LONGEST_ROW]
        if not is_ranked[row]:
            image["locked"] = True  # a test image, which is only shown
        if row in advised:
            image["sure"] = bool(is_sure[row]) and not is_test[row]
            image["suggested"] = int(suggested[row])
            image["neighbours"] = [place[each] for each in neighbours[row]]
        if file and (not chosen or chosen.store.is_local):
            image["original"] = "./" + quote(os.fsencode(os.path.relpath(file, inspected.report.path)))
        return image

    for offer in offers:
        offer["image"] = place[offer["image"]]
        if "other" in offer:
            offer["other"] = place[offer["other"]]
    contents = content_cells(inspected.data, inspected.positions[rows])
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:  # Pillow releases Python's lock
        return list(threads.map(shown, rows, contents))


def _picture(examples: Examples, row: int, side: int, file: Path | None) -> str:
    """Returns a data URI of the whole of `file`, or else of the pixels that training saw."""
    image = _as_image(examples.inputs[examples.row[row]])
    if file:
        with suppress(OSError, ValueError):  # it has changed in the last moments
            image = open_picture(file, side // 2).rgb(examples.pixel_range)
    kind = "png" if side > _NEIGHBOUR_SIDE and max(image.size) <= _LOSSLESS_SIDE else "webp"
    return f"data:image/{kind};base64,{_encoded(image, side, kind)}"


def thumbnail(stored: np.ndarray) -> str:
    """Returns a small PNG for the report's gallery, in base64."""
    return _encoded(_as_image(stored), _THUMBNAIL, "png")


def _as_image(stored: np.ndarray) -> Image.Image:
    return Image.fromarray(np.asarray(stored).repeat(3 // stored.shape[2], axis=2))


def _encoded(image: Image.Image, side: int, kind: str) -> str:
    image.thumbnail((side, side))
    image.info.clear()  # a profile or EXIF data would outweigh the picture, and turn it a second time
    image.save(buffer := io.BytesIO(), kind, **({"quality": 80, "method": 0} if kind == "webp" else {}))
    return base64.b64encode(buffer.getvalue()).decode()


def _earlier_rows(data: Examples, file: Path | None) -> tuple[list[str], list[Entry]]:
    """Returns the headings of the user's own columns in the corrections file, and its rows."""
    if not file or (table := read_corrections(file)) is None:
        return [], []
    further = [column for column, name in enumerate(table.header) if plain(name) not in HEADER]
    checked = np.flatnonzero(data.checked)
    checked = checked[np.argsort(data.decided_in[checked], kind="stable")]
    rows = [
        {
            "path": data.name[each],
            "content": content,
            "label": int(data.decided[each]),  # negative if the image is dropped
            "random": bool(data.sampled[each]),
            "further": [unescaped(table.rows[data.decided_in[each]][column]) for column in further],
        }
        for each, content in zip(checked, content_cells(data, checked), strict=True)
    ]
    return [unescaped(table.header[column]) for column in further], rows
