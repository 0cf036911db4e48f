"""Tells the masks that lie beside photographs from the photographs."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from .images import open_picture

_MARK = re.compile(r"(?i)[ ._-]*(masks?|gt|seg(mentations?)?|labels?|ann(otations?)?)$")
_SAMPLED = 15
_FLAT = 0.9  # the share of a mask's pixels that its few most common colours cover, at least
_COLOURS = 4


def masks_among(root: Path, paths: list[str]) -> set[str]:
    """Returns the files named after a photograph, as `x.png` or `x_mask.png`, that hold flat areas."""
    namesakes = defaultdict(list)
    for path in paths:
        *folders, name = path.split("/")
        stem, dot, extension = name.rpartition(".")
        marks = "".join(match[0] for each in [*folders[1:], stem] if (match := _MARK.search(each)))
        plain = [_MARK.sub("", each) for each in folders[1:] if not _MARK.fullmatch(each)]
        namesakes[*folders[:1], *plain, _MARK.sub("", stem)].append(
            (marks.lower() + dot + extension.lower(), path)
        )
    kinds = defaultdict(list)  # the files of one kind are all masks or none, so a sample decides
    for files in namesakes.values():
        for kind, path in files if len(files) > 1 else []:
            kinds[kind].append(path)
    flat = {kind for kind, files in kinds.items() if _are_flat(root, files)}
    return {
        path
        for files in namesakes.values()
        for kind, path in files
        if kind in flat and any(other not in flat for other, _ in files)
    }


def _are_flat(root: Path, paths: list[str]) -> bool:
    shares = []
    for path in paths[:: max(1, len(paths) // _SAMPLED)]:
        try:
            image = open_picture(root / path).rgb().point(lambda value: value // 4)  # as JPEG blurs them
        except Exception:  # the full check names the file
            continue
        counts = sorted(count for count, _ in image.getcolors(2**18) or [])
        shares.append(sum(counts[-_COLOURS:]) / sum(counts))
    return bool(shares) and bool(np.median(shares) >= _FLAT)
