"""Puts together review.html: what to offer a person, in which order, and with which pictures."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np

from trainables.data.corrections import HEADER, content_cells, read_corrections
from trainables.data.examples import hash_of
from trainables.data.table import plain, unescaped

from ..imports import own_analysis
from ..store import keys
from ..store.folders import Folder
from .inspection import Inspection
from .pictures import NEIGHBOUR_SIDE, picture, side_for

if TYPE_CHECKING:
    from analysis.page.review import EarlierRow, Offer, Review, Shown

_FEWEST, _MOST = 1000, 5000  # of the ranked images on one page
_MOST_FAULTS = 1000  # of each kind
_NEIGHBOURS = 6
_ISSUE_COLUMNS = ("row", "kind", "score", "other_row")
_AT_ONCE = 256  # images whose stored pixels are in memory
_MARK = b'<meta name="generator" content="noisestudy review">'


def write_review(inspection: Inspection, sample: list[str], notes: list[str]) -> str:
    """Writes the page into the study's report, and returns its path. It replaces only an earlier page."""
    chosen = inspection.chosen
    folder = chosen.folder / "report"
    page: str = own_analysis().review_page(_review(inspection, sample, notes, folder))
    name = "review.html"
    while (earlier := folder.read(name)) and _MARK not in earlier[:1000]:
        name = name.replace(".html", ".new.html")
    folder.write(name, page.encode())
    return (folder / name).path


def _review(inspection: Inspection, sample: list[str], notes: list[str], folder: Folder) -> "Review":
    chosen, data = inspection.chosen, inspection.data
    file = chosen.config.data.corrections
    offers, left_out = _offers(inspection, sample)
    images = _images(inspection, offers, folder.path if chosen.store.is_local else None)
    further, earlier = _earlier_rows(inspection)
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
        "storage": f"noisestudy {keys.digest(folder.path)}",
        "data": hash_of(data.uncorrected().fingerprint, data.name.tolist()),
        "file": Path(file).name if file else "corrections.csv",
        "advice": advice,
        "notes": [*notes, *inspection.warnings],
        "classes": inspection.class_names,
        "images": images,
        "offers": offers,
        "sample": sample,
        "further_columns": further,
        "earlier": earlier,
    }


def _offers(inspection: Inspection, sample: list[str]) -> tuple[list["Offer"], int]:
    """Returns what to look at, by rows of the inspection, and how many flagged images find no room.

    The random sample comes first, then flagged labels, other faults, and the labels that are less suspect.
    """
    images = inspection.images
    open_rows = images[~images["checked"] & (images["side"] == "validation")].drop_duplicates("path")
    row_of = dict(zip(open_rows["path"], open_rows.index.tolist(), strict=True))
    drawn: list[Offer] = [
        {"image": row_of[path], "kind": "random", "score": 0} for path in sample if path in row_of
    ]
    ranked = inspection.to_review()
    ranked = ranked[~ranked["path"].isin(sample)]
    flagged = int(ranked["flagged"].sum())
    ranked = ranked.head(min(_MOST, max(_FEWEST, 2 * flagged, len(images) // 4)))
    labels: list[Offer] = [
        {"image": row, "kind": "label", "score": round(score, 4)}
        for row, score in zip(ranked.index.tolist(), ranked["score"].tolist(), strict=True)
    ]
    issues = inspection.issues[~inspection.issues["path"].isin(sample)]
    shown = issues.groupby("kind", sort=False).head(_MOST_FAULTS)
    faults: list[Offer] = []
    for row, kind, score, other in zip(*(shown[name].tolist() for name in _ISSUE_COLUMNS), strict=True):
        faults.append({"image": row, "kind": kind, "score": round(score, 4)})
        if other >= 0:
            faults[-1]["other"] = other
    left_out = flagged - int(ranked["flagged"].sum()) + len(issues) - len(shown)
    return [*drawn, *labels[:flagged], *faults, *labels[flagged:]], left_out


def _images(inspection: Inspection, offers: list["Offer"], report: str | None) -> list["Shown"]:
    """Returns every image that the page shows, and renumbers the offers' rows to places in that list."""
    advised = {offer["image"] for offer in offers if offer["kind"] != "random"}
    neighbours = {
        row: [each for each in inspection.neighbours[row, :_NEIGHBOURS].tolist() if each >= 0]
        for row in advised
    }
    large = {offer["image"] for offer in offers} | {offer["other"] for offer in offers if "other" in offer}
    rows = sorted(large.union(*neighbours.values()))
    place = {row: number for number, row in enumerate(rows)}
    number_of = {name: number for number, name in enumerate(inspection.class_names)}
    table, config, side = inspection.images.loc[rows], inspection.chosen.config.data, side_for(len(large))
    contents = content_cells(inspection.data, table["position"].to_numpy())
    content_of = dict(zip(rows, contents, strict=True))
    files = {row: config.file_of(path) for row, path in zip(rows, table["path"], strict=True) if row in large}

    def drawn(row: int, stored: np.ndarray) -> str:
        if row in large:
            return picture(stored, side, files[row], inspection.data.pixel_range)
        return picture(stored, NEIGHBOUR_SIDE)

    pictures: list[str] = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:  # Pillow releases Python's lock
        for first in range(0, len(rows), _AT_ONCE):
            some = rows[first : first + _AT_ONCE]
            pixels = inspection.pixels(np.array(some))
            pictures += [""] * len(some) if pixels is None else threads.map(drawn, some, pixels)

    images: list[Shown] = []
    columns = (table[name].tolist() for name in ("path", "label", "suggested", "side"))
    for row, uri, path, label, suggested, its_side in zip(rows, pictures, *columns, strict=True):
        image: Shown = {
            "path": path,
            "content": content_of[row],
            "label": number_of[label],
            "side": its_side,
            "picture": uri,
        }
        if row in advised:  # a suggestion would sway the labels that are to measure the model
            image["suggested"] = number_of[suggested]
            image["neighbours"] = [place[each] for each in neighbours[row]]
        if report and (file := files.get(row)):
            image["original"] = "./" + quote(os.fsencode(os.path.relpath(file, report)))
        images.append(image)
    for offer in offers:
        offer["image"] = place[offer["image"]]
        if "other" in offer:
            offer["other"] = place[offer["other"]]
    return images


def _earlier_rows(inspection: Inspection) -> tuple[list[str], list["EarlierRow"]]:
    """Returns the headings of the user's own columns in the corrections file, and its rows."""
    data, file = inspection.data, inspection.chosen.config.data.corrections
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
