"""Keeps a study's TensorBoard logs equal to the curves in the store."""

import hashlib
import io
import json
import re
import time
import unicodedata
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import quote

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from ..store.folders import Folder, Kind, Store
from ..store.manifest import Manifest, RunEntry
from ..store.records import RESOLVED_FILE, JobKind, Row, Stage
from ..store.search_records import trial_in_words
from .tensorboard_columns import as_scalars, experiment

_MARKER = "source.json"  # in each log's folder: the run that it shows, and that run's result if it has ended
_LAYOUT = 3  # raised when the content of a log changes, so that older logs are written again
_FROM_TRUTH = ("test", "selected/test", "fit/", "selection/")  # how such measures' names begin
_EVENTS = "events.out.tfevents."
_COLUMNS = f"{_EVENTS}0.columns."


@dataclass
class _Log:
    """One TensorBoard run."""

    name: str
    source: Folder
    tags: dict[str, str]  # shown as settings: the labels of its cell, and its role
    file: str | None = None  # the events file that this process is adding to
    rows: list[Row] = field(default_factory=list)  # the epochs that are in that file
    is_final: bool = False

    def shown(self, measures: Row) -> Row:
        """Returns the measures that it may show. No one should pick a trial by test or true labels."""
        hidden = _FROM_TRUTH if self.tags["role"] in ("search", "audit") else ()
        return {tag: value for tag, value in measures.items() if not tag.startswith(hidden)}


class TensorBoardLogs:
    """Writes a log for each run and encoder of a study.

    The logs are derived from the store, so cached runs appear too and a resumed run repeats no step.
    """

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        self.root = store.folder("studies", study_name) / "tensorboard"
        self._logs: dict[str, dict[str, _Log]] = defaultdict(dict)  # by key, then by name

    def knows(self, key: str) -> bool:
        return key in self._logs

    def register(self, manifest: Manifest) -> None:
        """Names a log for each run and encoder whose key the manifest has."""
        taken: set[str] = set()
        for position, cell in enumerate(manifest.cells):
            folder = _folder_name(cell.title)
            if folder.casefold() in taken:  # some file systems ignore case
                folder += f" (cell {position})"
            taken.add(folder.casefold())
            labels = {f"axis/{axis}": label for axis, label in cell.labels.items()}
            drawn: dict[str, str] = {}  # the encoders that trials of pretraining made, with their names
            for run in cell.runs:
                if run.encoder and run.stage == Stage.PRETRAIN:
                    drawn[run.encoder] = " " + _folder_name(
                        trial_in_words(run.stage, run.trial or 0, run.values)
                    )
                if run.key:
                    self._add(JobKind.RUN, run.key, f"{folder}/{_run_name(run)}", labels | {"role": run.role})
                if run.encoder:
                    self._add(
                        JobKind.ENCODER,
                        run.encoder,
                        f"encoders/{cell.dataset} {run.encoder[:8]}{drawn.get(run.encoder, '')}",
                        {"role": "encoder"},
                    )

    def _add(self, kind: Kind, key: str, name: str, tags: dict[str, str]) -> None:
        self._logs[key].setdefault(name, _Log(name, self._store.folder(kind, key), tags))

    def synchronise(self, manifest: Manifest) -> None:
        """Brings every run up to date, and removes the logs of runs that the study no longer has."""
        self.register(manifest)
        current = {(name, key) for key, logs in self._logs.items() for name in logs}
        paths = self.root.files()
        self._declare_columns(manifest, paths)
        names = [path.removesuffix(f"/{_MARKER}") for path in paths if path.endswith(f"/{_MARKER}")]
        markers = self._store.read_each(lambda name: _read_marker(self.root / name), names)
        for name, marker in zip(names, markers, strict=True):
            if (name, marker.get("key")) not in current:
                _clear(self.root / name)
                for emptied in (name, name.rpartition("/")[0]):
                    (self.root / emptied).remove_if_empty()
        self._store.read_each(self.update, list(self._logs))

    def _declare_columns(self, manifest: Manifest, paths: list[str]) -> None:
        """Writes the columns of the HParams tab to a top-level events file, named by its content."""
        resolved = self._store.folder("studies", manifest.name).read_json(RESOLVED_FILE) or []
        summary = experiment(manifest, [cell["config"] for cell in resolved])
        name = _COLUMNS + hashlib.sha256(summary.SerializeToString()).hexdigest()[:8]
        if name not in paths:
            self.root.write(name, _records([_first_event(), Event(wall_time=time.time(), summary=summary)]))
        for path in paths:
            if path.startswith(_COLUMNS) and path != name:
                self.root.remove(path)

    def update(self, key: str) -> None:
        for log in self._logs.get(key, {}).values():
            if not log.is_final:
                self._update(key, log)

    def _update(self, key: str, log: _Log) -> None:
        folder = self.root / log.name
        result = log.source.result()  # read first, because the curves are whole once there is a result
        marker = {"key": key, "result": result.as_json() if result else None, "layout": _LAYOUT}
        if not result or _read_marker(folder) != marker:
            rows = log.source.curves()
            if not rows:
                return
            events = []
            if log.file is None or rows[: len(log.rows)] != log.rows:
                _clear(folder)
                log.file, log.rows = f"{_EVENTS}{time.time():.6f}.{uuid.uuid4().hex[:8]}", []
                events = [_first_event()]
                folder.write_json(_MARKER, {"key": key})
            events += [_scalars(log.shown(row), row["epoch"]) for row in rows[len(log.rows) :]]
            if result:  # TensorBoard reads a run's settings only once, and they include its status
                events.append(_hyperparameters(log, result.status.value))
            if result and result.test_acc is not None and result.selected_epoch:
                scores = {"selected/val_acc": result.val_acc, "selected/test_acc": result.test_acc}
                known = {tag: score for tag, score in scores.items() if score is not None}
                events.append(_scalars(log.shown(known), result.selected_epoch))
            if events:
                file, log.file = log.file, None  # if the write is cut short, the log starts afresh
                folder.append(file, _records(events))
                log.file, log.rows = file, rows
            if result:
                folder.write_json(_MARKER, marker)
        if result and result.status.is_settled:
            log.is_final, log.rows = True, []


def _folder_name(title: str) -> str:
    """Returns a cell's title as one folder's name. What a path cannot safely hold is written as in a URL."""
    safe = "".join(
        each
        if re.fullmatch(r"[\w +=,.%()-]", each) or (each.isprintable() and not each.isascii())
        else quote(each, safe="")
        for each in unicodedata.normalize("NFC", title)
    )
    return safe.encode()[:150].decode(errors="ignore").strip(". ")


def _run_name(run: RunEntry) -> str:
    if run.role == "final":
        return f"seed {run.seed}"
    if run.role == "audit":
        return f"trial {run.trial:02} audit"
    return f"{'pretrain ' if run.stage == 'pretrain' else ''}trial {run.trial:02}"


def _read_marker(folder: Folder) -> dict[str, object]:
    try:
        return json.loads(folder.read(_MARKER) or b"{}")
    except ValueError:
        return {}


def _clear(folder: Folder) -> None:
    for name in folder.files():
        if name == _MARKER or name.startswith(_EVENTS):
            folder.remove(name)


def _first_event() -> Event:
    return Event(wall_time=time.time(), file_version="brain.Event:2")


def _records(events: list[Event]) -> bytes:
    records = io.BytesIO()
    for event in events:
        RecordWriter(records).write(event.SerializeToString())
    return records.getvalue()


def _scalars(row: Row, step: int) -> Event:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in row.items() if tag != "epoch"]
    return Event(wall_time=time.time(), step=step, summary=Summary(value=values))


def _hyperparameters(log: _Log, status: str) -> Event:
    settings = {**log.tags, "status": status, **as_scalars(log.source.read_json("config.json") or {})}
    return Event(wall_time=time.time(), summary=hparams.hparams_pb(settings, trial_id=log.name))
