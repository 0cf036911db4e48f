"""Decides how long a request to a remote store is tried again, and tells the user about the wait."""

import logging
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..errors import causes

PATIENCE_SECONDS = 600.0
FIRST_CONTACT_SECONDS = 10.0  # an address that has never answered is more likely wrong than down
BRIEF_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 10.0
_NOTICE_SECONDS = 60.0
_FORGOTTEN_SECONDS = 180.0  # a failure this long after the last one starts a new outage

_brief = ContextVar("brief", default=False)
_jitter = random.Random()  # not the global generator, which a run may have seeded
_logger = logging.getLogger(__name__)


@contextmanager
def without_waiting() -> Iterator[None]:
    """Makes this thread's requests give up within seconds. It is for threads that try again by themselves."""
    before = _brief.set(True)
    try:
        yield
    finally:
        _brief.reset(before)


def in_a_hurry() -> bool:
    """Returns whether this thread is inside `without_waiting`, or is cleaning up after Ctrl-C."""
    return _brief.get() or any(isinstance(each, KeyboardInterrupt) for each in causes(sys.exception()))


class Outage:
    """How long one server has been failing.

    All of a process's requests share it. Once one has given up, the next does not wait the whole time again.
    """

    def __init__(self, name: str) -> None:
        self.has_answered = False
        self._name = name
        self._lock = threading.Lock()
        self._since: float | None = None
        self._latest = 0.0
        self._announced: float | None = None

    def end(self) -> None:
        """Records a request that succeeded."""
        with self._lock:
            if self._announced is not None:
                _logger.warning("%s answers again", self._name)
            self.has_answered, self._since, self._announced = True, None, None

    def wait(self, first_failure: float, patience: float, cause: str) -> bool:
        """Records a failed attempt, and pauses before the next. Returns False when it is time to give up."""
        now = time.monotonic()
        with self._lock:
            if self._since is None or now - self._latest > _FORGOTTEN_SECONDS:
                self._since = now
            self._latest, lasted = now, now - min(self._since, first_failure)
            is_due = self._announced is None or now - self._announced >= _NOTICE_SECONDS
            if is_due and lasted >= BRIEF_SECONDS:
                self._announced = now
                text = f"{self._name} has been failing for {lasted:.0f} s ({cause})"
                _logger.warning("%s. Trying again; Ctrl-C stops", text)
        if lasted >= patience:
            return False
        # Each pause is about as long as all before it, and varies so that workers do not return together.
        pause = min(max(now - first_failure, 0.1), LONGEST_PAUSE_SECONDS) * _jitter.uniform(0.5, 1)
        time.sleep(min(pause, patience - lasted))
        return True
