"""Writes a first study for a user's data, with an empty corrections file, and says how long it will take."""

import itertools
import json
import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from search_spaces.paths import Tree
from trainables.config import InputError
from trainables.data.cache import one_command
from trainables.data.corrections import HEADER, read_corrections
from trainables.data.examples import SPLIT_NAMES
from trainables.networks.hub_files import is_folder
from trainables.sources.files.images import shown

from ..config.loading import load_study
from ..disks import naming_full_disks
from ..errors import StudyError, for_users
from ..planning.cell_facts import imbalance_warning
from ..planning.checks import plan_warnings
from ..planning.cost import tally
from ..planning.data_summary import describe_data
from ..planning.estimate import estimate_seconds
from ..planning.plan import CellPlan, Plan
from ..store.folders import Store
from .data_section import PATH_SETTINGS, look_at
from .encoder import ENCODER, Encoding, choose_encoding

_UNEQUAL = 3  # times as many images in the largest class as in the smallest
_LONGEST_NAME = 50  # letters, each of up to four bytes
_COMMENTS = {
    "split_seed": "each seed holds out other images, so the table's ± covers the split",
    "corrections": "put the file that review.html saves here",
}
_COMMENT_COLUMN = 44
_TINY = 16  # pixels; the default shift of 2 is too much for smaller images


@dataclass(frozen=True)
class FirstStudy:
    """What `init_study` found and wrote."""

    file: Path
    corrections: Path | None
    text: str  # of the study file
    data: list[str]  # what was read, in words
    warnings: list[str]
    seconds: float | None  # that the study takes on this machine
    commands: list[str]  # to run next


@naming_full_disks()
@one_command()
def init_study(
    data: str | Path,
    to: str | Path | None = None,
    overrides: Iterable[str] = (),
    *,
    encoder: str | None = None,
    from_scratch: bool = False,
) -> FirstStudy:
    """Writes a study that suits a folder, a CSV file or an .npz file, and this machine. It replaces no file.

    `to` is by default named after the data. `overrides` are settings such as "data.label_column=breed".
    `encoder` is a Hub id or a model's folder.
    """
    if encoder and from_scratch:
        raise StudyError("--from-scratch trains without a pretrained encoder, so it takes no --encoder")
    place = Path(data).expanduser().absolute()
    file = _target(to, place)
    name = _name_for(file.stem)
    with for_users():
        section = look_at(place, [overrides] if isinstance(overrides, str) else overrides)
        if encoder and not section.side:
            raise StudyError(f"{data} holds vectors, which need no --encoder")
        embeds = section.side and not from_scratch
        encoding = choose_encoding(encoder or ENCODER, section.images, section.side) if embeds else None
    settings = dict(section.settings)
    named = settings.setdefault("corrections", str(_unused_corrections(file.absolute(), name)))
    corrections = Path(named) if named else None
    text = _study_text(file, name, settings, section.side, encoding, ratio=0)

    written = []
    try:
        for path, content in {corrections: ",".join(HEADER) + "\n", file: text}.items():
            if path and (path == file or not path.exists()):
                path.parent.mkdir(parents=True, exist_ok=True)
                written.append(path)
                path.write_text(content, encoding="utf-8")
        plan = Plan(load_study(file), Store("results"))
        if ratio := _class_ratio(plan.cells[0]):  # known only now that the study has read its data
            text = _study_text(file, name, settings, section.side, encoding, ratio)
            file.write_text(text, encoding="utf-8")
            plan = Plan(load_study(file), Store("results"))
    except BaseException:
        for path in written:  # a study that cannot run would only stand in the way of the next try
            path.unlink(missing_ok=True)
        raise
    seconds, commands = estimate_seconds(plan, tally(plan).work), _next_commands(str(file), name)
    return FirstStudy(file, corrections, text, describe_data(plan), plan_warnings(plan), seconds, commands)


def _target(to: str | Path | None, data: Path) -> Path:
    usual = f"{_name_for(data.resolve().name if data.is_dir() else data.stem)}.yaml"
    if "://" in str(to):
        raise StudyError(f"--to {to}: give a path on this machine")
    file = Path(to or usual).expanduser()
    if file.is_dir() or str(to).endswith("/"):
        file /= usual
    if shown(str(data)) != str(data):
        raise StudyError(f"{shown(str(data))}: a study file cannot name a path that is not UTF-8; rename it")
    if file.exists() and file.stat().st_size:
        raise StudyError(f"{file} exists, so it is left as it is. Give another name with --to, or delete it")
    return file


def _unused_corrections(file: Path, name: str) -> Path:
    """Returns a corrections file without rows. An earlier study's rows may be about other data."""
    for number in itertools.count(1):
        path = file.with_name(f"{name}-corrections-{number}.csv" if number > 1 else f"{name}-corrections.csv")
        with suppress(InputError):
            if not path.exists() or (table := read_corrections(path)) is None or not table.rows:
                break
    return path


def _name_for(stem: str) -> str:
    """Returns the stem, without what a study's name may not hold."""
    name = re.sub(r"[^\w .+-]+", "-", unicodedata.normalize("NFC", stem))
    if len(name.encode()) > 4 * _LONGEST_NAME:
        name = name[:_LONGEST_NAME]
    return name.strip(" .+-") or "study"


def _class_ratio(planned: CellPlan) -> float:
    """Returns how many times as large as the smallest class the largest is, or 0 if they are alike."""
    data = planned.data
    assert data
    sizes = {
        name: np.unique(data.on(side).given, return_counts=True)[1] for side, name in SPLIT_NAMES.items()
    }
    ratios = {name: float(each.max() / each.min()) for name, each in sizes.items() if len(each)}
    if ratios["train"] >= _UNEQUAL:
        return ratios["train"]
    return ratios.get("test", ratios["train"]) if imbalance_warning(planned.cell.config, data) else 0


def _next_commands(file: str, name: str) -> list[str]:
    return [
        shlex.join(["noisestudy", "run", file]),
        shlex.join(["noisestudy", "suspects", f"results/studies/{name}"]),
    ]


def _study_text(file: Path, name: str, data: Tree, side: int, encoding: Encoding | None, ratio: float) -> str:
    """`side` is 0 for vectors. `ratio` is the largest class over the smallest, or 0 if they are alike."""
    run, suspects = _next_commands(file.name if file.name.isprintable() else "STUDY", name)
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
