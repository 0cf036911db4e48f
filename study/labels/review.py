"""Puts together review.html: what to offer a person, in which order, and with which pictures."""

import base64
import io
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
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

if TYPE_CHECKING:
    from analysis.page.review import EarlierRow, Offer, Review, Shown

_FEWEST, _MOST = 1000, 5000  # of the ranked images on one page
_MOST_ISSUES = 1000  # of each kind
_NEIGHBOURS = 6
_MARK = b'<meta name="generator" content="noisestudy review">'

# The longer sides of pictures, in pixels.
_THUMBNAIL, _NEIGHBOUR_SIDE, _SMALLEST, _LARGEST = 96, 80, 160, 448
_LOSSLESS_SIDE = 48  # a smaller picture is enlarged so much that every fault of compression shows
_PIXELS = 160_000_000  # of all large pictures together, which makes some tens of MB


def write_review(inspected: Inspected, sample: list[str], notes: list[str]) -> str:
    """Writes the page into the study's report, and returns its path. It replaces only an earlier page."""
    folder = inspected.chosen.folder / "report"
    page: str = own_analysis().review_page(_review(inspected, sample, notes, folder.path))
    name = "review.html"
    while (earlier := folder.read(name)) and _MARK not in earlier[:1000]:
        name = name.replace(".html", ".new.html")
    folder.write(name, page.encode())
    return (folder / name).path


def _review(inspected: Inspected, sample: list[str], notes: list[str], report: str) -> "Review":
    chosen, data = inspected.chosen, inspected.data
    file = chosen.config.data.corrections
    offers, left_out = _offers(inspected.found, sample)
    images = _images(inspected, offers, report)
    further, earlier = _earlier_rows(data, file)
    if file:
        advice = f"Put the saved file in the place of {file}, and run the study again."
    else:
        advice = (
            "Put the saved file beside the study file, add `corrections: corrections.csv` to its `data`, "
            "and run the study again."
        )
    if left_out:
        notes = [*notes, f"{left_out:,} more are flagged than this page holds. The next round offers them."]
    return {
        "name": chosen.manifest.name,
        "storage": f"noisestudy {keys.digest(report)}",
        "data": hash_of(data.uncorrected().fingerprint, data.name.tolist()),
        "file": Path(file).name if file else "corrections.csv",
        "advice": advice,
        "notes": [*notes, *inspected.found.warnings],
        "classes": data.class_names,
        "images": images,
        "offers": offers,
        "sample": sample,
        "further_columns": further,
        "earlier": earlier,
    }


def _offers(found: Inspection, sample: list[str]) -> tuple[list["Offer"], int]:
    """Returns what to look at, by rows of the inspection, and how many flagged images find no room.

    The random sample comes first, then flagged labels, other issues, and the labels that are less suspect.
    No image is offered that someone has checked.
    """
    examples = found.examples
    is_open = ~examples.checked
    held_out = np.flatnonzero(is_open & (examples.side == Side.VALIDATION)).tolist()
    row_of = {examples.name[row]: row for row in reversed(held_out)}
    drawn: list[Offer] = [
        {"image": row_of[path], "kind": "random", "score": 0} for path in sample if path in row_of
    ]
    is_open &= ~pd.Index(examples.name).isin(sample)
    ranked = found.ranked[is_open[found.ranked.index] & ((found.ranked["split"] != "test") | found.test)]
    flagged = int(ranked["flagged"].sum())
    ranked = ranked.head(min(_MOST, max(_FEWEST, 2 * flagged, len(examples) // 4)))
    labels: list[Offer] = [
        {"image": row, "kind": "label", "score": round(score, 4)}
        for row, score in zip(ranked.index.tolist(), ranked["score"].tolist(), strict=True)
    ]
    issues = found.issues[is_open[found.issues["row"].to_numpy()]]
    others: list[Offer] = []
    for issue in issues.groupby("kind", sort=False).head(_MOST_ISSUES).to_dict("records"):
        others.append({"image": issue["row"], "kind": issue["kind"], "score": issue["score"]})
        if issue["other_row"] >= 0:
            others[-1]["other"] = issue["other_row"]
    left_out = flagged - int(ranked["flagged"].sum()) + len(issues) - len(others)
    return [*drawn, *labels[:flagged], *others, *labels[flagged:]], left_out


def _images(inspected: Inspected, offers: list["Offer"], report: str) -> list["Shown"]:
    """Returns every image that the page shows, and renumbers the offers' rows to places in that list."""
    chosen, examples, survey = inspected.chosen, inspected.found.examples, inspected.found.survey
    labels, suggested = examples.labels, survey.verdicts.suggested.numpy()
    advised = {offer["image"] for offer in offers if offer["kind"] != "random"}
    large = {offer["image"] for offer in offers} | {offer["other"] for offer in offers if "other" in offer}
    neighbours = survey.nearest_images(_NEIGHBOURS)
    rows = sorted(large.union(neighbours[list(advised)].ravel().tolist()))
    place = {row: number for number, row in enumerate(rows)}
    large_side = max(_SMALLEST, min(_LARGEST, int((_PIXELS / max(len(large), 1)) ** 0.5)))

    def shown(row: int, content: str) -> "Shown":
        path, stored = examples.name[row], examples.inputs[examples.row[row]]
        file, side = (
            (chosen.config.data.file_of(path), large_side) if row in large else (None, _NEIGHBOUR_SIDE)
        )
        image: Shown = {
            "path": path,
            "content": content,
            "label": int(labels[row]),
            "side": Side(examples.side[row]).name.lower(),
            "picture": "" if examples.info.vectors else _picture(stored, side, file, examples.pixel_range),
        }
        if row in advised:  # a suggestion would sway the labels that are to measure the model
            image["suggested"] = int(suggested[row])
            image["neighbours"] = [place[each] for each in neighbours[row]]
        if file and chosen.store.is_local:
            image["original"] = "./" + quote(os.fsencode(os.path.relpath(file, report)))
        return image

    for offer in offers:
        offer["image"] = place[offer["image"]]
        if "other" in offer:
            offer["other"] = place[offer["other"]]
    contents = content_cells(inspected.data, inspected.positions[rows])
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:  # Pillow releases Python's lock
        return list(threads.map(shown, rows, contents))


def _picture(
    stored: np.ndarray, side: int, file: Path | None, pixel_range: tuple[float, float] | None
) -> str:
    """Returns a data URI of the whole of `file`, or else of the pixels that training saw."""
    image = _as_image(stored)
    if file:
        with suppress(OSError, ValueError):  # it has changed in the last moments
            image = open_picture(file, side // 2).rgb(pixel_range)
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


def _earlier_rows(data: Examples, file: str | None) -> tuple[list[str], list["EarlierRow"]]:
    """Returns the headings of the user's own columns in the corrections file, and its rows."""
    if not file or (table := read_corrections(Path(file))) is None:
        return [], []
    further = [column for column, name in enumerate(table.header) if plain(name) not in HEADER]
    checked = np.flatnonzero(data.checked)
    checked = checked[np.argsort(data.decided_in[checked], kind="stable")]
    rows: list[EarlierRow] = [
        {
            "path": data.name[each],
            "content": content,
            "label": int(data.decided[each]),
            "random": bool(data.sampled[each]),
            "further": [unescaped(table.rows[data.decided_in[each]][column]) for column in further],
        }
        for each, content in zip(checked, content_cells(data, checked), strict=True)
    ]
    return [unescaped(table.header[column]) for column in further], rows
