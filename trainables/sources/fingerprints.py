"""The three recipes for a table's fingerprints. Stored keys depend on each, byte for byte.

Each returns the table with the fingerprint of its training inputs, and that of everything. An encoder depends
on the first, which therefore also says which splits must be held out. A new source takes `of_table`.
"""

import hashlib
from dataclasses import replace

import numpy as np

from ..data.examples import SPLIT_NAMES, Examples, Side


def of_official_files(table: Examples, arrays: list[np.ndarray]) -> Examples:
    digest, found = hashlib.sha256(), []
    for array in map(np.ascontiguousarray, arrays):
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
        found.append(digest.hexdigest()[:32])
    return replace(table, images_fingerprint=found[0], fingerprint=found[-1])


def of_image_files(table: Examples, by_content: bool) -> Examples:
    parts = _parts(table, SPLIT_NAMES | {Side.ADDED: "second"})
    digest = hashlib.sha256(parts["train"].digest.tobytes() + str(["val" in parts, "test" in parts]).encode())
    if by_content:
        digest.update(parts["train"].content.tobytes())
    of_images, names = digest.hexdigest()[:32], table.class_names
    for split, part in sorted(parts.items()):
        pairs = zip(part.given.tolist(), part.true.tolist(), strict=True)
        labels = [(split, names[given], names[true] if true >= 0 else None) for given, true in pairs]
        digest.update(part.digest.tobytes() + repr(labels).encode())
    return replace(table, images_fingerprint=of_images, fingerprint=digest.hexdigest()[:32])


def of_table(table: Examples, by_content: bool) -> Examples:
    parts = _parts(table, SPLIT_NAMES)
    digest = hashlib.sha256(repr((table.info.shape, list(parts))).encode())
    digest.update(parts["train"].digest.tobytes())
    if by_content and not np.array_equal(table.content, table.digest):
        digest.update(parts["train"].content.tobytes())
    of_images = digest.hexdigest()[:32]
    digest.update(repr((table.class_names, [len(part) for part in parts.values()])).encode())
    for part in parts.values():
        for column in (part.digest, part.given, part.true.clip(min=-1)):
            digest.update(column.tobytes())
    return replace(table, images_fingerprint=of_images, fingerprint=digest.hexdigest()[:32])


def _parts(table: Examples, names: dict[Side, str]) -> dict[str, Examples]:
    return {name: table.where(table.split == side) for side, name in names.items() if table.count(side)}
