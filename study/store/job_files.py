"""Writes a job's curves, checkpoints and result to its folder."""

import io
import logging
import time
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch

from trainables.training.loop import Checkpoint, Row, selected_row

from .facts import Status
from .folders import DamagedFileError, Folder
from .records import CHECKPOINT_FILE, FORMAT, RESULT_FILE, Accuracies, Result

_logger = logging.getLogger(__name__)


def save_tensors(folder: Folder, name: str, tensors: Mapping[str, object]) -> None:
    buffer = io.BytesIO()
    torch.save(tensors, buffer)
    folder.write(name, buffer.getvalue())


def load_tensors(folder: Folder, name: str, device: torch.device) -> Any:
    """Returns what `save_tensors` wrote, or None if there is no such file."""
    content = folder.read(name)
    if content is None:
        return None
    try:
        # torch writes a checksum for each tensor, but does not compare it when it reads.
        if altered := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise zipfile.BadZipFile(f"wrong checksum for {altered}")
        return torch.load(io.BytesIO(content), device, weights_only=True)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise DamagedFileError(
            f"{(folder / name).path} is cut short or damaged. Copy it again, or delete the folder "
            f"{folder.path} and run the study again, which redoes only that work"
        ) from error


class StoreJournal:
    """Keeps a run's curves and checkpoint in its folder. Only one worker of a run writes.

    It saves after a span of time, not after every epoch, so that fast epochs are not slowed.
    """

    def __init__(self, folder: Folder, device: torch.device, checkpoint_seconds: float, writes: bool) -> None:
        self._folder = folder
        self._device = device
        self._checkpoint_seconds = checkpoint_seconds
        self._writes = writes
        self._checkpointed = time.monotonic()
        self._curves_due = 0.0

    def restore(self) -> Checkpoint | None:
        try:
            saved = cast(Checkpoint | None, load_tensors(self._folder, CHECKPOINT_FILE, self._device))
        except DamagedFileError:
            _logger.warning("The checkpoint in %s is unreadable, so the run starts again", self._folder.path)
            saved = None
        # This drops any epochs that a crash left ahead of the checkpoint.
        self.publish(saved["curves"] if saved else [])
        return saved

    def record(self, curves: list[Row], checkpoint: Callable[[], Checkpoint], pausing: bool) -> None:
        now = time.monotonic()
        if self._writes and (pausing or now - self._checkpointed >= self._checkpoint_seconds):
            save_tensors(self._folder, CHECKPOINT_FILE, checkpoint())
            self._checkpointed = time.monotonic()
        self.publish_if_due(curves)

    def publish_if_due(self, curves: list[Row]) -> None:
        if time.monotonic() >= self._curves_due:
            self.publish(curves)

    def publish(self, curves: list[Row]) -> None:
        if self._writes:
            started = time.monotonic()
            self._folder.write_json("curves.json", curves, indent=None)
            # However slow the store is, showing progress takes at most a fiftieth of the time.
            self._curves_due = started + max(0.5, 50 * (time.monotonic() - started))


def write_result(folder: Folder, status: Status, error: str | None = None, **more: float) -> Result:
    """Writes result.json, which ends a job. Only a run that trained as far as intended gets accuracies."""
    curves = folder.curves()
    seconds = round(sum(row["seconds"] for row in curves), 3)
    facts = folder.read_json("facts.json") or {}
    result = Result(format=FORMAT, status=status, epochs_run=len(curves), seconds=seconds, **facts | more)
    if error:
        result.error = error
    if result.status.is_scored and curves:
        result = result.model_copy(update=_accuracies(curves, "").model_dump(exclude_unset=True))
        if "test_acc/ensemble" in curves[-1]:
            result.ensemble = _accuracies(curves, "/ensemble")
    folder.write_json(RESULT_FILE, result.as_json())
    if result.status.is_settled:
        for name in folder.files():
            if name == CHECKPOINT_FILE or name.startswith("."):  # a killed worker's unfinished writes
                folder.remove(name)
    return result


def _accuracies(curves: list[Row], suffix: str) -> Accuracies:
    selected, last = selected_row(curves, f"val_acc{suffix}"), curves[-1]
    measures = {
        "selected_epoch": selected["epoch"],
        "val_acc": selected.get(f"val_acc{suffix}"),
        "val_score": selected.get(f"val_score{suffix}"),
        "test_acc": selected.get(f"test_acc{suffix}"),
        "test_acc_last": last.get(f"test_acc{suffix}"),
        "test_acc_knn": selected.get("test_acc/knn"),
        "knn_acc": last.get("knn_acc"),
    }
    return Accuracies(**{name: value for name, value in measures.items() if value is not None})
