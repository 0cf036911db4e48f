"""Keeps in the store the arrays that a program gave in memory, for other nodes and later commands."""

from trainables.data.cache import replacing, writing
from trainables.sources.in_memory import FILE, REFERENCE, cached_file

from .folders import Store

ARRAYS = "arrays"  # their folder in the store


def arrays_in(settings: object) -> list[str]:
    """Returns the key of each array that the settings refer to."""
    return sorted(set(REFERENCE.findall(str(settings))))


def keep_arrays(store: Store, keys: list[str]) -> None:
    for key in keys:
        folder, file = store.root / ARRAYS / key, cached_file(key)
        if file.is_file() and folder.sizes().get(FILE) != file.stat().st_size:
            folder.write(FILE, file.read_bytes())


def restore_arrays(store: Store, keys: list[str]) -> None:
    """Copies those that this machine's cache lacks into it, if the store has them."""
    for key in keys:
        folder, file = store.root / ARRAYS / key, cached_file(key)
        with writing(file.parent):
            if not file.is_file() and (content := folder.read(FILE)):
                with replacing(file) as partial:
                    partial.write_bytes(content)
