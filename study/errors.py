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


def causes(error: BaseException | None) -> list[BaseException]:
    """Returns an exception and those behind it, the earliest last."""
    chain = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


@contextmanager
def for_users() -> Iterator[None]:
    """Turns an InputError into a StudyError, because `trainables` cannot raise the latter itself."""
    from trainables.config import InputError

    try:
        yield
    except InputError as error:
        raise StudyError(str(error)) from None
