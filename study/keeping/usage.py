"""Works out which of a store's jobs and searches a study uses, from the store alone.

A study uses each key that its manifest names, and each key that those folders name in turn.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..store import upgrade
from ..store.folders import Folder, Store
from ..store.history import KEY, keys_of
from ..store.kept_arrays import ARRAYS
from ..store.manifest import Manifest
from ..store.records import RESULT_FILE, JobKind

SEARCHES = "searches"
KINDS = (
    JobKind.SCORES.value,
    JobKind.RUN.value,
    JobKind.THEORY.value,
    JobKind.FEATURES.value,
    JobKind.ENCODER.value,
    SEARCHES,
    ARRAYS,
)
"""The store's folders of keys. Each comes before those that its jobs need. Scores have their run's key."""

OUR_FILE = re.compile(
    r"((shards/)?[0-9a-f]{16}/)?\.?"
    r"((config|environment|facts|noise|curves|result|measures|trials|encoder|scores|confusion|parts)\.json"
    r"|(checkpoint|encoder|weights(\.ensemble|\.last)?)\.pt|array\.npy|error\.txt|\.deadline"
    r"|vectors/\.?[0-9a-f-]{33}\.(vectors|addresses)\.npy)"
    r"(\.[0-9a-f]{32})?"  # a write that was cut short
)
"""The files that noisestudy writes in such a folder."""

_CONFIG, _TRIALS = "config.json", "trials.json"
_NAME_THEIR_INPUTS = (_CONFIG, "encoder.json", _TRIALS)


@dataclass(frozen=True, eq=False)
class Stored:
    """The folder of one job or search."""

    kind: str
    key: str
    folder: Folder
    sizes: dict[str, int]  # of its files, by their paths in it

    @property
    def path(self) -> str:
        return f"{self.kind}/{self.key}"

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def results_first(self) -> list[str]:
        """Returns its files in an order in which they can be removed, and in reverse be written.

        Wherever that stops, nothing that is left says that a missing file is there.
        """
        first = (RESULT_FILE, ".addresses.npy", "checkpoint.pt")

        def rank(name: str) -> int:
            if name in _NAME_THEIR_INPUTS:
                return len(first) + 1
            return next((place for place, end in enumerate(first) if name.endswith(end)), len(first))

        return sorted(self.sizes, key=lambda name: (rank(name), name))


class Inventory:
    """Every job and search in a store, as it was listed once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        sizes: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for kind in KINDS:
            for path, size in sorted((store.root / kind).sizes().items()):
                key, _, name = path.partition("/")
                if name and KEY.fullmatch(key):
                    sizes[kind, key][name] = size
        self.folders = [
            Stored(kind, key, store.root / kind / key, each) for (kind, key), each in sizes.items()
        ]
        self._by_key = {each.key: each for each in self.folders}  # a run's own, where it has scores too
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
            config = stored.folder.read_json(_CONFIG) if _CONFIG in stored.sizes else None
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
        texts = [stored.folder.read(name) or b"" for name in _NAME_THEIR_INPUTS if name in stored.sizes]
        return set(KEY.findall(b" ".join(texts).decode("latin-1")))
