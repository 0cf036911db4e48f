"""The one exception that users are meant to see."""


class StudyError(Exception):
    """A fault in a study, its data or its store. The message names the place and needs no traceback."""
