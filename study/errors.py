"""The exceptions that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class StudyError(Exception):
    """A fault in a study, its data or its store. The message names the place and needs no traceback."""


class StoreError(StudyError):
    """The store cannot be read or written, as when its disk is full. No run is at fault."""


class LeaseLostError(StoreError):
    """Another driver has ended this one's lease. This driver and its workers must stop, and not try again."""


class NodeError(StudyError):
    """A node of the cluster lacks something that every job needs."""


@contextmanager
def for_users() -> Iterator[None]:
    """Turns an InputError into a StudyError, because `trainables` cannot raise the latter itself."""
    from trainables.config import InputError

    try:
        yield
    except InputError as error:
        raise StudyError(str(error)) from None
