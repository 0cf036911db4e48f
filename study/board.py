"""Keeps a study's TensorBoard logs equal to the curves in the store."""

import io
import json
import re
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from search_spaces.paths import leaves

from .manifest import Manifest, RunEntry
from .store import Folder, Kind, Store

_MARKER = "source.json"
_EVENTS = "events.out.tfevents."


@dataclass
class _Log:
    """One TensorBoard run."""

    name: str
    source: Folder
    tags: dict[str, Any]
    file: str | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)
    is_final: bool = False


class Board:
    """The logs are derived from the store, so cached runs appear too and a resumed run repeats no step."""

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        self.root = store.folder("studies", study_name) / "tensorboard"
        self._logs: dict[str, dict[str, _Log]] = defaultdict(dict)  # by key, then by name

    def knows(self, key: str) -> bool:
        return key in self._logs

    def register(self, manifest: Manifest) -> None:
        taken: set[str] = set()
        for position, cell in enumerate(manifest.cells):
            folder = (
                re.sub(r"[^\w +=,.%()-]", "_", cell.title).encode()[:150].decode(errors="ignore").strip(". ")
            )
            if folder.lower() in taken:
                folder += f" (cell {position})"
            taken.add(folder.lower())
            labels = {f"axis/{axis}": label for axis, label in cell.labels.items()}
            for run in cell.runs:
                if run.key:
                    self._add("runs", run.key, f"{folder}/{_run_name(run)}", labels | {"role": run.role})
                if run.encoder:
                    self._add(
                        "encoders",
                        run.encoder,
                        f"encoders/{cell.dataset} {run.encoder[:8]}",
                        {"role": "encoder"},
                    )

    def _add(self, kind: Kind, key: str, name: str, tags: dict[str, Any]) -> None:
        self._logs[key].setdefault(name, _Log(name, self._store.folder(kind, key), tags))

    def synchronise(self, manifest: Manifest) -> None:
        """Brings every run up to date, and removes the logs of runs that the study no longer has."""
        self.register(manifest)
        current = {(name, key) for key, logs in self._logs.items() for name in logs}
        for name, _, file in (path.rpartition("/") for path in self.root.files()):
            if file == _MARKER and (name, _read_marker(self.root / name).get("key")) not in current:
                _clear(self.root / name)
                for emptied in (name, name.rpartition("/")[0]):
                    (self.root / emptied).remove_if_empty()
        for key in self._logs:
            self.update(key)

    def update(self, key: str) -> None:
        for log in self._logs.get(key, {}).values():
            if not log.is_final:
                self._update(key, log)

    def _update(self, key: str, log: _Log) -> None:
        folder = self.root / log.name
        result = log.source.result()  # before the curves: once there is a result they are whole
        marker = {"key": key, "result": result}
        if not result or _read_marker(folder) != marker:
            rows = log.source.curves()
            if not rows:
                return
            events = []
            if log.file is None or rows[: len(log.rows)] != log.rows:
                _clear(folder)
                log.file, log.rows = f"{_EVENTS}{time.time():.6f}.{uuid.uuid4().hex[:8]}", []
                events = [Event(wall_time=time.time(), file_version="brain.Event:2"), _hyperparameters(log)]
                folder.write_json(_MARKER, {"key": key})
            events += [_scalars(row, row["epoch"]) for row in rows[len(log.rows) :]]
            if result and "test_acc" in result:
                chosen = {
                    f"selected/{name}": result[name] for name in ("val_acc", "test_acc") if name in result
                }
                events.append(_scalars(chosen, result["selected_epoch"]))
            records = io.BytesIO()
            for event in events:
                RecordWriter(records).write(event.SerializeToString())
            if events:
                file, log.file = log.file, None  # if the write is cut short, the log starts afresh
                folder.append(file, records.getvalue())
                log.file, log.rows = file, rows
            if result:
                folder.write_json(_MARKER, marker)
        if result and result["status"] != "failed":
            log.is_final, log.rows = True, []


def _run_name(run: RunEntry) -> str:
    if run.role == "final":
        return f"seed {run.seed}"
    if run.role == "audit":
        return f"trial {run.trial:02} audit"
    return f"{'pretrain ' if run.stage == 'pretrain' else ''}trial {run.trial:02}"


def _read_marker(folder: Folder) -> dict[str, Any]:
    try:
        return json.loads(folder.read(_MARKER) or b"{}")
    except ValueError:
        return {}


def _clear(folder: Folder) -> None:
    for name in folder.files():
        if name == _MARKER or name.startswith(_EVENTS):
            folder.remove(name)


def _scalars(row: dict[str, Any], step: int) -> Event:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in row.items() if tag != "epoch"]
    return Event(wall_time=time.time(), step=step, summary=Summary(value=values))


def _hyperparameters(log: _Log) -> Event:
    """Every setting, by its path. TensorBoard takes only scalars, so lists and null become text."""
    settings = log.tags | dict(leaves(log.source.read_json("config.json") or {}))
    scalars = {
        path: value if isinstance(value, int | float | str) else json.dumps(value)
        for path, value in settings.items()
    }
    return Event(wall_time=time.time(), summary=hparams.hparams_pb(scalars, trial_id=log.name))
