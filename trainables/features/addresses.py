"""Names each vector by its image's content, so that labels, paths and order play no part.

An address has 64 bits. A plain image's is the digest of its pixels. A view's is that digest, mixed with the
view's number and the settings that draw it.
"""

import json
from typing import NamedTuple

import numpy as np

from ..baseline import departures
from ..data.decoded import Decoded, Part
from ..data.listed.checked import Listed
from ..data.noise.images import converted
from ..data.sides import digest_of
from ..run_config import RunConfig

UNUSED = 0
"""Stands for an address in a row that the run never reads."""

_KEPT_DIGESTS = 16
_digests: dict[tuple[str, str], np.ndarray] = {}  # by the data's fingerprint and the part's name


class AddressTable(NamedTuple):
    """One array of pixels, with the addresses of its vectors."""

    parts: list[str]  # the splits whose images it holds
    pixels: np.ndarray
    addresses: np.ndarray  # (rows, 1 + views); an image without views has its own address in every slot


def address_tables(run: RunConfig, decoded: Decoded) -> list[AddressTable]:
    """Returns the addresses of all that `run` reads. Only images of the training split have views."""
    parts = decoded.parts()
    if decoded.second_test:
        second = decoded.second_test.parts()["test"]
        parts["second"] = second._replace(pixels=converted(second.pixels, parts["train"].pixels.shape[1:]))
    salts, tables = _view_salts(run), {}
    for name in sorted(parts, key="train".__eq__):  # last, because a test image may share a row with it
        part = parts[name]
        rows, digests = _rows_and_digests(decoded, name, part)
        if name == "train":
            kept = np.concatenate([*decoded.sides(run.data), np.arange(len(part.rows), len(rows))])
            rows, digests = rows[kept], digests[kept]
        if id(part.pixels) not in tables:
            blank = np.full((len(part.pixels), len(salts)), UNUSED, np.uint64)
            tables[id(part.pixels)] = AddressTable([], part.pixels, blank)
        table = tables[id(part.pixels)]
        table.parts.append(name)
        table.addresses[rows] = digests[:, None] ^ (salts if name == "train" else salts[:1])
    return list(tables.values())


def needed_addresses(tables: list[AddressTable]) -> np.ndarray:
    """Returns each address of these tables once, in ascending order."""
    addresses = np.unique(np.concatenate([table.addresses.ravel() for table in tables]))
    return addresses[addresses != UNUSED]


def _view_salts(run: RunConfig) -> np.ndarray:
    unused = run.augment.unused_fields(run.data.info.shape[0])
    used = {name: value for name, value in departures(run.augment).items() if name not in unused}
    settings = json.dumps(used, sort_keys=True)
    salts = [digest_of(f"{settings} {view}".encode()) for view in range(run.stored_views)]
    return np.array([0, *salts], np.uint64)


def _rows_and_digests(decoded: Decoded, name: str, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Returns the part's rows, followed by any outliers', and the digest of the pixels in each."""
    if isinstance(decoded, Listed) and name in decoded.splits:
        return part.rows, decoded.splits[name]["digest"]
    outliers = decoded.outlier_count if name == "train" else 0
    rows = np.append(part.rows, np.arange(len(part.pixels) - outliers, len(part.pixels)))
    key = decoded.fingerprint, name
    if key not in _digests:
        if len(_digests) >= _KEPT_DIGESTS:
            del _digests[next(iter(_digests))]
        pixels = np.asarray(part.pixels)
        _digests[key] = np.array([digest_of(pixels[row].tobytes()) for row in rows.tolist()], np.uint64)
    return rows, _digests[key]
