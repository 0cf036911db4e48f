"""The exceptions that users are meant to see."""


class StudyError(Exception):
    """A fault in a study, its data or its store. The message names the place and needs no traceback."""


class StoreError(StudyError):
    """The store cannot be read or written, as when its disk is full. No run is at fault."""


class NodeError(StudyError):
    """A node of the cluster lacks something that every job needs."""
