"""Which release this is."""

from importlib.metadata import PackageNotFoundError, version


def release() -> str:
    try:
        return version("noisestudy")
    except PackageNotFoundError:  # run from a checkout
        return "unknown"
