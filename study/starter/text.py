"""The text of a first study file."""

import json
import os
import re
import shlex
from pathlib import Path

from search_spaces.paths import Tree
from trainables.networks.hub_files import is_folder

from .data_section import PATH_SETTINGS
from .encoder import Encoding

_COMMENTS = {
    "split_seed": "each seed holds out other images, so the table's ± covers the split",
    "corrections": "put the file that review.html saves here",
}
_COMMENT_COLUMN = 44
_TINY = 16  # pixels; the default shift of 2 is too much for smaller images


def next_commands(file: str, name: str) -> list[str]:
    return [
        shlex.join(["noisestudy", "run", file]),
        shlex.join(["noisestudy", "suspects", f"results/studies/{name}"]),
    ]


def study_text(file: Path, name: str, data: Tree, side: int, encoding: Encoding | None, ratio: float) -> str:
    """`side` is 0 for vectors. `ratio` is the largest class over the smallest, or 0 if they are alike."""
    run, suspects = next_commands(file.name if file.name.isprintable() else "STUDY", name)
    lines = [
        (f"# 1. {run}", ""),
        (f"# 2. {suspects}, and review what it finds in review.html", ""),
        (f"# 3. {run} --before-after, to train on your corrections and see what they gain", ""),
        (f"name: {_value(name)}", ""),
        ("base:", ""),
        ("  data:", ""),
    ]
    for setting, value in data.items():
        shown = _near(value, file.parent) if setting in PATH_SETTINGS and value else value
        lines.append((f"    {setting}: {_value(shown)}", _COMMENTS.get(setting, "")))
    methods = "probe, ce, gce, elr"
    if encoding:
        encoder = encoding.name
        if is_folder(encoder):  # with ./ in front, no one takes it for a Hub id
            encoder = os.path.join(".", _near(encoder, file.parent))  # noqa: PTH118
        lines += [
            ("  network:", ""),
            (f"    name: {_value(encoder)}", "a pretrained encoder"),
            (f"    size: {encoding.size}", encoding.reason),
            ("  features: {}", "embed each image once, and train only linear heads"),
        ]
    elif side:
        methods = "ce, gce, elr"
        lines.append(
            ("  network: convnet4", "from scratch; a pretrained encoder is far better on photographs")
        )
        if side < _TINY:
            lines.append(("  augment: {pad: 0}", "these images are too small to be shifted"))
    table = "baseline: {method: ce}"
    if ratio:
        table += ", measure: balanced"
        lines += [
            ("  balance: logit", f"the largest class has {ratio:.0f} times the images of the smallest"),
            (
                "  select: {by: balanced}",
                "so every class counts alike, in training, validation and the table",
            ),
        ]
    lines += [
        ("axes:", ""),
        (f"  method: [{methods}]", "ce trusts every label; the others resist wrong ones"),
        ("seeds: [0, 1, 2]", ""),
        (f"table: {{{table}}}", ""),
    ]
    return "".join(f"{line:{_COMMENT_COLUMN}}  # {note}\n" if note else f"{line}\n" for line, note in lines)


def _near(path: str, folder: Path) -> str:
    """Returns the path relative to the study's folder, so that both can move, unless they are far apart."""
    relative = os.path.relpath(Path(path).parent.resolve() / Path(path).name, folder.resolve())
    return path if relative.startswith(("../../", "~")) else relative


def _value(value: object) -> str:
    """Returns a value as YAML. Text is quoted unless it is plainly a word or a path."""
    is_word = isinstance(value, str) and re.fullmatch(r"(\.\.?/)?[A-Za-z][\w./-]*", value)
    if is_word and str(value).lower() not in ("true", "false", "null", "none", "yes", "no", "on", "off"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
