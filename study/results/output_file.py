"""Writes a command's one file where `--to` says. It replaces that command's earlier file, and no other."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from ..errors import StudyError
from ..store.folders import Store
from ..store.history import STUDY_FILE, Source, embedded_for
from ..store.records import RESOLVED_FILE, texts_in


def target_of(to: str | Path, usual_name: str) -> Path:
    """Returns the file that `--to` means. A folder gets the usual file name."""
    if "://" in str(to):
        raise StudyError(f"--to {to}: give a path on this machine")
    path = Path(to).expanduser()
    return path / usual_name if path.is_dir() or str(to).endswith(os.sep) else path


def check_replaceable(file: Path, place: str, is_ours: Callable[[Path], bool], what: str) -> None:
    """Refuses unless the file is absent, empty or ours. `what` says in words what ours are."""
    if file.exists() and not (file.is_file() and (file.stat().st_size == 0 or is_ours(file))):
        raise StudyError(
            f"{place} exists and is not {what}, so it is left as it is. "
            "Give another name with --to, or delete it"
        )


def check_no_input(file: Path, store: Store, further: Iterable[Path] = ()) -> None:
    """Refuses a file that a study reads, even if this command wrote it. `further` are inputs too."""
    if file.is_file() and file.resolve() in inputs_of(store, further):
        raise StudyError(
            f"{file} is an input of a study in {store.root.path}, so it is left as it is. "
            "Give another name with --to"
        )


def inputs_of(store: Store, further: Iterable[Path] = ()) -> set[Path]:
    """Returns the files that the store's studies read in their last run, or that their files name now.

    Every text is tried as a path, so that a plug-in's settings count too.
    """
    paths, named = list(further), [(source, b"") for source in embedded_for(store)]
    for name in store.keys("studies"):
        with suppress(StudyError, ValueError):  # a damaged study must not stop the others
            study = store.folder("studies", name)
            paths += [Path(each) for each in set(texts_in(study.read_json(RESOLVED_FILE))) if each[:1] == "/"]
            named.append((Source.of(study), study.read(STUDY_FILE) or b""))
    for source, as_run in named:
        for file in source.files(store):
            with suppress(OSError, yaml.YAMLError):
                for text in (as_run, file.read_bytes()):
                    typed = (each.value for each in yaml.scan(text) if isinstance(each, yaml.ScalarToken))
                    paths += [file.parent / os.path.expanduser(os.path.expandvars(each)) for each in typed]  # noqa: PTH111
    return {each.resolve() for each in paths if os.path.isfile(each)}  # noqa: PTH113 (it takes any text)


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a file to write, which then replaces `file`. So a full disk never costs the earlier one."""
    file = file.resolve()  # a link stays a link
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".export-") as staging:
            yield Path(staging, "new")
            Path(staging, "new").replace(file)
    except OSError as error:
        raise StudyError(f"cannot write {file}: {error.strerror}") from None
