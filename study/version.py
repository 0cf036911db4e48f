"""Which release this is."""

from functools import cache
from importlib import metadata

version = cache(metadata.version)
"""Returns an installed package's version. Reading one takes as long as an epoch of a stacked head."""


def release() -> str:
    try:
        return version("noisestudy")
    except metadata.PackageNotFoundError:  # run from a checkout
        return "unknown"
