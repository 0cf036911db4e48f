"""Keeps a study's TensorBoard logs equal to the curves in the store."""

import io
import json
import time
import unicodedata
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.summary.writer.record_writer import RecordWriter

from search_spaces.paths import Tree, leaves
from search_spaces.ranges import in_words

from ..store.facts import CellFacts, Stage, Status
from ..store.folders import DamagedFileError, Folder, Store
from ..store.manifest import Manifest, RunEntry, open_study, trial_in_words
from ..store.records import RESOLVED_FILE, JobKind, Result, Row, short_hash
from ..store.scores import reported, scoring_of

Scalar = bool | int | float | str

_MARKER = "source.json"  # in each log's folder: the run that it shows, and that run's result if it has ended
_NAMES_FILE = ".names.json"  # beside the logs: what each name of a log first showed
_LAYOUT = 6  # raised when the content of a log changes, so that older logs are written again
_FROM_TRUTH = ("test", "selected/test", "fit/", "selection/", "knn_acc")  # how such measures' names begin
_EVENTS = "events.out.tfevents."
_COLUMNS = f"{_EVENTS}0.columns."  # with a hash of its content, the file that declares the HParams tab
_FIRST_EVENT = Event(wall_time=time.time(), file_version="brain.Event:2")
_SHOWN = 5  # how many settings the HParams tab opens on


@dataclass
class _Log:
    """One TensorBoard run."""

    name: str
    key: str
    source: Folder
    tags: dict[str, str]  # shown as settings: the labels of its cell, and its role and its trial
    cell: CellFacts | None = None  # if it is a final run, which is shown as this cell's table reports it
    is_trial: bool = False  # or the encoder of one
    file: str | None = None  # the events file that this process is adding to
    rows: list[Row] = field(default_factory=list)  # the epochs that are in that file
    is_final: bool = False

    def scalars(self, measures: Row) -> Event:
        """Returns those of an epoch that it may show. No one should pick a trial by test or true labels."""
        hidden = _FROM_TRUTH if self.is_trial else ()
        shown = [tag for tag in measures if tag != "epoch" and not tag.startswith(hidden)]
        values = [Summary.Value(tag=tag, simple_value=measures[tag]) for tag in shown]
        return _event(Summary(value=values), measures["epoch"])


class TensorBoardLogs:
    """Writes a log for each run and encoder of a study.

    The logs are derived from the store, so cached runs appear too and a resumed run repeats no step.
    """

    def __init__(self, store: Store, study_name: str) -> None:
        self._store = store
        self._study = store.folder("studies", study_name)
        self.root = self._study / "tensorboard"
        self._logs: dict[str, dict[str, _Log]] = defaultdict(dict)  # by key, then by name
        self._first: dict[str, object] = {}  # as in `_NAMES_FILE`
        self._configs: dict[tuple[str, ...], Tree] = {}  # each cell's settings, by its labels
        self._measure = self._column = ""  # that the table shows, and its column of runs.csv

    def _register(self) -> Manifest:
        """Names a log for each run and encoder whose key the stored manifest has, and returns that."""
        _, manifest = open_study(self._study.path)
        self._measure, self._column = manifest.layout.measure, manifest.layout.shown.column
        resolved = self._study.read_json(RESOLVED_FILE) or []
        self._configs = {tuple(each["labels"].values()): each["config"] for each in resolved}
        with suppress(DamagedFileError):  # it is then written anew
            self._first = self.root.read_json(_NAMES_FILE) or {}
        named = len(self._first)
        taken: set[str] = set()
        for position, cell in enumerate(manifest.cells):
            folder = _folder_name(cell.title)
            if folder.casefold() in taken:  # some file systems ignore case
                folder += f" (cell {position})"
            taken.add(folder.casefold())
            labels = {f"axis/{axis}": label for axis, label in cell.labels.items()}
            for run in cell.runs:
                if run.key:
                    tags = labels | {"role": run.role, "trial": _run_name(run)}
                    reporter = cell if run.role in ("final", "sensitivity") else None
                    self._add(
                        JobKind.RUN, run.key, f"{folder}/{_run_name(run)}", tags, reporter, not reporter
                    )
                if run.encoder and run.encoder not in self._logs:
                    name = self._encoder_name(cell, run)
                    self._add(
                        JobKind.ENCODER,
                        run.encoder,
                        name,
                        {"role": "encoder"},
                        None,
                        run.stage == Stage.PRETRAIN,
                    )
        if len(self._first) > named:
            self.root.write_json(_NAMES_FILE, self._first)
        return manifest

    def _encoder_name(self, cell: CellFacts, run: RunEntry) -> str:
        path, config = "pretrain.objective", self._configs.get(tuple(cell.labels.values()), {})
        objective = run.values.get(path) or _as_scalars(config).get(path, "encoder")
        name = f"{str(objective).rpartition(':')[2]} on {cell.dataset} {(run.encoder or '')[:8]}"
        if run.stage == Stage.PRETRAIN:
            name += f" {trial_in_words(run.stage, run.trial or 0, run.values)}"
        return f"encoders/{_folder_name(name)}"

    def _add(
        self, kind: str, key: str, name: str, tags: dict[str, str], cell: CellFacts | None, is_trial: bool
    ) -> None:
        """An open TensorBoard keeps the settings that it first read under a name, so each has one use."""
        shows = key[:8] + (" ensemble" if cell and cell.ensemble else "")
        if cell and cell.measures:
            shows += " " + short_hash(" ".join(each.version for each in cell.measures.values()).encode())[:4]
        if self._first.setdefault(name, shows) != shows:
            name += f" ({shows})"
        self._logs[key].setdefault(name, _Log(name, key, self._store.folder(kind, key), tags, cell, is_trial))

    def synchronise(self) -> None:
        """Brings every run up to date, and removes the logs of runs that the study no longer has."""
        columns = _experiment(self._register(), list(self._configs.values()))
        columns_file = _COLUMNS + short_hash(columns.SerializeToString())
        if columns_file not in (paths := self.root.files()):
            self.root.write(columns_file, _records([_FIRST_EVENT, _event(columns)]))
        current = {name for logs in self._logs.values() for name in logs}
        for path in paths:
            name, _, file = path.rpartition("/")
            if file == _MARKER and name not in current:
                _clear(self.root / name)
                for emptied in (name, name.rpartition("/")[0]):
                    (self.root / emptied).remove_if_empty()
            elif path.startswith(_COLUMNS) and path != columns_file:
                self.root.remove(path)
        self.update(set(self._logs))

    def update(self, keys: set[str]) -> None:
        """Brings the logs of these jobs up to date."""
        if not keys <= self._logs.keys():
            self._register()
        logs = [log for key in keys for log in self._logs.get(key, {}).values() if not log.is_final]
        self._store.read_each(self._update, logs)

    def _update(self, log: _Log) -> None:
        folder = self.root / log.name
        result = log.source.result()  # read first, because the curves are whole once there is a result
        scored = self._is_scored(log, result) if result else None
        marker = json.dumps([log.key, result and result.as_json(), scored, self._column, _LAYOUT]).encode()
        if not result or folder.read(_MARKER) != marker:
            rows, scores = self._measures(log, result or Result(status=Status.MISSING))
            if not rows:
                return
            events = []
            if log.file is None or rows[: len(log.rows)] != log.rows:
                _clear(folder)
                log.file, log.rows = f"{_EVENTS}{time.time():.6f}.{uuid.uuid4().hex[:8]}", []
                events = [_FIRST_EVENT]
                folder.write_json(_MARKER, [log.key])
            events += [log.scalars(row) for row in rows[len(log.rows) :]]
            if result:  # TensorBoard reads a run's settings only once, and they include its status
                config = _as_scalars(log.source.read_json("config.json") or {})
                settings = {**log.tags, "status": result.status.value, **config}
                events.append(_event(hparams.hparams_pb(settings, trial_id=log.name)))
            if "selected/test_acc" in scores:
                events.append(log.scalars(scores))
            if events:
                file, log.file = log.file, None  # if the write is cut short, the log starts afresh
                folder.append(file, _records(events))
                log.file, log.rows = file, rows
            if result:
                folder.write(_MARKER, marker)
        if result and result.status.is_settled:
            log.file, log.rows = None, []
            # A stopped trial may yet go on, and a finished run be scored.
            log.is_final = result.status != Status.PRUNED and scored is not False

    def _is_scored(self, log: _Log, result: Result) -> bool | None:
        """Returns whether a run has been scored from its kept weights, or None if it never will be."""
        if log.cell and (log.cell.measures or self._measure != "accuracy"):
            return scoring_of(self._store, log.key, result, log.cell.measures).result() is not None
        return None

    def _measures(self, log: _Log, result: Result) -> tuple[list[Row], Row]:
        """Returns a job's curves and its scores by tag. A final run's are those that its table reports."""
        names = {"epoch": "selected_epoch", "selected/val_acc": "val_acc", "selected/test_acc": "test_acc"}
        if log.cell:
            columns, rows = reported(self._store, log.key, result, log.cell.ensemble, log.cell.measures)
            names[_tag_of(self._column)] = self._column
        else:
            columns, rows = result.as_json(), log.source.curves()
        names["selected/val_score"] = "val_acc" if columns.get("val_score") is None else "val_score"
        return rows, {tag: columns[name] for tag, name in names.items() if columns.get(name) is not None}


def _tag_of(column: str) -> str:
    return f"{'selected' if column in ('val_acc', 'val_score', 'test_acc') else 'table'}/{column}"


def _folder_name(title: str) -> str:
    """Returns a cell's title as one folder's name. What a path cannot safely hold is written as in a URL."""
    safe = "".join(
        each if each.isprintable() and not each.isascii() else quote(each, safe=" +=,%()")
        for each in unicodedata.normalize("NFC", title)
    )
    return safe.encode()[:150].decode(errors="ignore").strip(". ")


def _run_name(run: RunEntry) -> str:
    if run.role == "final":
        return f"seed {run.seed}"
    if run.varied:
        return _folder_name(f"{in_words({run.varied: run.values[run.varied]})} seed {run.seed}")
    if run.role == "audit":
        return f"trial {run.trial:02} audit"
    return f"{'pretrain ' if run.stage == 'pretrain' else ''}trial {run.trial:02}"


def _clear(folder: Folder) -> None:
    for name in folder.files():
        if name == _MARKER or name.startswith(_EVENTS):
            folder.remove(name)


def _event(summary: Summary, step: int = 0) -> Event:
    return Event(wall_time=time.time(), step=step, summary=summary)


def _records(events: list[Event]) -> bytes:
    records = io.BytesIO()
    for event in events:
        RecordWriter(records).write(event.SerializeToString())
    return records.getvalue()


def _as_scalars(settings: Tree) -> dict[str, Scalar]:
    """Returns every setting by its path. TensorBoard takes only scalars, so lists and null become text."""
    return {path: _scalar(value) for path, value in leaves(settings)}


def _scalar(value: object) -> Scalar:
    return value if isinstance(value, int | float | str) else json.dumps(value)


def _experiment(manifest: Manifest, configs: list[Tree]) -> Summary:
    """Returns the summary that declares the HParams tab's columns. `configs` has each cell's settings.

    Left alone, the tab opens on the first five settings and measures in the alphabet, and its plots drop
    every run that lacks one of them. So it must open on columns that every trial and final run has.
    """
    cells = [_as_scalars(config) for config in configs]
    values: dict[str, list[Scalar]] = defaultdict(list)
    values |= {f"axis/{axis}": list(labels) for axis, labels in manifest.axes.items()}
    values["status"] = [status.value for status in Status if status != Status.MISSING]
    values["role"] = ["search", "audit", "sensitivity", "final", "encoder"]
    values["seed"] = [0]
    values["trial"] = [""]
    for settings in cells:
        for path, value in settings.items():
            values[path].append(value)
    for cell in manifest.cells:
        for path, (_, options) in cell.space.items():
            values[path] += map(_scalar, options)
    searched = [path for cell in manifest.cells for path in cell.space if all(path in each for each in cells)]
    axes = [f"axis/{axis}" for axis, labels in manifest.axes.items() if len(labels) > 1]
    common = dict.fromkeys([*axes, "trial", *searched, "status", "role", "epochs", "method.name"])
    shown = list(common)[:_SHOWN]

    measures = ["val_acc"] if all(cell.validation for cell in manifest.cells) else []
    if any(cell.space for cell in manifest.cells):  # a trial shows what ranks it, and no test score
        measures = ["val_score", *measures] if measures else []
    else:
        measures.append(manifest.layout.shown.column)
    declared = api_pb2.Experiment(
        hparam_infos=[_column(path, each, path in shown) for path, each in values.items()],
        metric_infos=[api_pb2.MetricInfo(name=api_pb2.MetricName(tag=_tag_of(m))) for m in measures],
    )
    about = metadata.create_summary_metadata(HParamsPluginData(experiment=declared))
    value = Summary.Value(tag=metadata.EXPERIMENT_TAG, metadata=about, tensor=metadata.NULL_TENSOR)
    return Summary(value=[value])


def _column(path: str, values: list[Scalar], is_shown: bool) -> api_pb2.HParamInfo:
    column = api_pb2.HParamInfo(name=path, differs=is_shown)  # the tab puts those that "differ" first
    if all(isinstance(value, bool) for value in values):
        column.type = api_pb2.DATA_TYPE_BOOL
        column.domain_discrete.extend([False, True])
    elif all(isinstance(value, int | float) for value in values):
        column.type = api_pb2.DATA_TYPE_FLOAT64
    else:
        column.type = api_pb2.DATA_TYPE_STRING
        # Else no filter could suit every value. A later look adds seeds, which a filter would hide.
        if path != "trial" and all(isinstance(value, str) for value in values):
            column.domain_discrete.extend(dict.fromkeys(values))
    return column
