"""Works out which of a store's jobs and searches a study uses, from the store alone.

A study uses each key that its manifest names, and each key that those folders name in turn.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from trainables.sources import in_memory

from ..jobs.base import Job, job_kinds
from ..store import upgrade
from ..store.folders import Folder, Store
from ..store.history import KEY, keys_of
from ..store.kept_arrays import ARRAYS
from ..store.manifest import Manifest
from ..store.records import CHECKPOINT_FILE, RESULT_FILE

SEARCH_FILE = "trials.json"
_INNER_JOB = r"((\w+/)?[0-9a-f]{16}/)?"  # a job may have its folder inside that of its key
_CUT_SHORT = re.compile(r"\.([^/]+)\.[0-9a-f]{32}$")  # an unfinished write of the file in the group


class Kind(NamedTuple):
    """One of the store's folders of keys. `Job` explains the fields."""

    name: str
    files: tuple[str, ...]
    about: str = ""
    unbundled: tuple[str, ...] = ()


def kinds() -> list[Kind]:
    """Returns every kind. Each comes before those that it needs."""
    common = (*Job.files, r"\.(deadline|claim)")
    return [
        *(Kind(job.kind, (*common, *job.files), job.about, job.unbundled) for job in job_kinds()),
        Kind("searches", (r"trials(\.\d+)?\.json", r"\.claim"), SEARCH_FILE),
        Kind(ARRAYS, (re.escape(in_memory.FILE),), unbundled=("",)),
    ]


@dataclass(frozen=True, eq=False)
class Stored:
    """The folder of one job or search."""

    of: Kind
    key: str
    folder: Folder
    sizes: dict[str, int]  # of its files, by their paths in it

    @property
    def kind(self) -> str:
        return self.of.name

    @property
    def path(self) -> str:
        return f"{self.kind}/{self.key}"

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def is_ours(self, name: str) -> bool:
        """Returns whether noisestudy writes a file of this name in such a folder."""
        return bool(re.fullmatch(f"{_INNER_JOB}({'|'.join(self.of.files)})", _CUT_SHORT.sub(r"\1", name)))

    def results_first(self) -> list[str]:
        """Returns its files in an order in which they can be removed, and in reverse be written.

        Wherever that stops, nothing that is left says that a missing file is there.
        """
        return sorted(
            sorted(self.sizes),
            key=lambda name: (not name.endswith(RESULT_FILE), name != CHECKPOINT_FILE, name == self.of.about),
        )


class Inventory:
    """Every job and search in a store, as it was listed once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        sizes: dict[tuple[Kind, str], dict[str, int]] = defaultdict(dict)
        for kind in kinds():
            for path, size in sorted((store.root / kind.name).sizes().items()):
                key, _, name = path.partition("/")
                if name and KEY.fullmatch(key):
                    sizes[kind, key][name] = size
        self.folders = [
            Stored(kind, key, store.folder(kind.name, key), each) for (kind, key), each in sizes.items()
        ]
        # Of two folders with one key, such as a run's and its scores', the one that names its inputs counts.
        described_last = sorted(self.folders, key=lambda each: each.of.about in each.sizes)
        self._by_key = {each.key: each for each in described_last}
        self._inputs: dict[str, set[str]] = {}

    def ended(self) -> set[str]:
        """Returns the keys of the jobs that have a result."""
        return {each.key for each in self.folders if RESULT_FILE in each.sizes}

    def used_by(self, manifest: Manifest) -> set[str]:
        """Returns the stored keys that a study needs."""
        return self.with_inputs(keys_of(manifest) | upgrade.searches_of(self._store, manifest))

    def perhaps_used_by(self, unknown: Collection[tuple[str, int]]) -> set[str]:
        """Returns what may belong to runs of these data sets and seeds, which waited for a search.

        The manifest is saved only now and then, so a killed study has done more than it says. Every search
        counts, and every job on the study's data set, except runs with other seeds.
        """
        if not unknown:
            return set()
        datasets = {dataset for dataset, _ in unknown}

        def may_belong(stored: Stored) -> bool:
            config = stored.folder.read_json(Job.about) if Job.about in stored.sizes else None
            dataset = config.get("data", {}).get("dataset") if isinstance(config, dict) else None
            if config is None or dataset is None:
                return True
            # A plug-in's path is no part of a key, so it may have been another when the job ran.
            fitting = datasets if ":" in str(dataset) else datasets & {str(dataset)}
            if "method" not in config:  # only a run has one, and a seed that the manifest names
                return bool(fitting)
            return any((each, config.get("seed")) in unknown for each in fitting)

        verdicts = self._store.read_each(may_belong, self._by_key.values())
        return self.with_inputs(key for key, belongs in zip(self._by_key, verdicts, strict=True) if belongs)

    def with_inputs(self, keys: Iterable[str]) -> set[str]:
        """Returns those of the keys that are stored, with all that their folders name."""
        found: set[str] = set()
        new = self._by_key.keys() & set(keys)
        while new:
            found |= new
            unread = sorted(new - self._inputs.keys())
            self._inputs |= zip(unread, self._store.read_each(self._named_by, unread), strict=True)
            new = {each for key in new for each in self._inputs[key] if each in self._by_key} - found
        return found

    def _named_by(self, key: str) -> set[str]:
        stored = self._by_key[key]
        text = stored.folder.read(stored.of.about) if stored.of.about in stored.sizes else None
        return set(KEY.findall((text or b"").decode("latin-1")))
