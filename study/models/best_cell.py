"""Chooses the cell of a study that `suspects`, `labels` and `export` work from, and loads its networks.

They are rebuilt with the plug-ins and published models that ran, from the store's copies if need be.
"""

import base64
import hashlib
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import torch
from pydantic import ValidationError

from search_spaces.paths import Tree, patched, read
from trainables.config import InputError
from trainables.data.cache import cache_folder
from trainables.data.examples import Examples
from trainables.data.load import load
from trainables.inference.predictor import OwnPredictor, Predictor, has_own_predict
from trainables.networks.hub_files import CONFIG, PROCESSORS, settings_texts
from trainables.plugins import loader
from trainables.run_config import FILE_PATHS, RunConfig
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning

from ..config.cells import Cell
from ..errors import StudyError
from ..jobs.features import FrozenEncoder, StoredFeatures, pretrained_weights
from ..jobs.run import run_key
from ..store import upgrade
from ..store.facts import Status
from ..store.folders import Folder, Store
from ..store.history import MODELS_FILE
from ..store.job_files import load_tensors
from ..store.kept_arrays import arrays_in, restore_arrays
from ..store.manifest import CellEntry, Manifest, RunEntry, open_study, result_of
from ..store.records import PLUGINS_FILE, RESOLVED_FILE, VERSIONS_FILE, JobKind, ResolvedCell, weights_file

_CPU = torch.device("cpu")
_MOST_LISTED = 20
_PATHS = ("network.name", "data.dataset", "noise.kind", "pretrain.objective", "method.name")
_Cell = TypeVar("_Cell", Cell, CellEntry)  # as a study file gives it, or as the store does


@dataclass(frozen=True)
class Chosen:
    """One cell of a stored study, with the settings that it was trained with."""

    store: Store
    manifest: Manifest
    cell: CellEntry
    config: RunConfig
    runs: list[RunEntry]  # its finished seeds, the best on validation first if they share a split

    @property
    def folder(self) -> Folder:
        return self.store.folder("studies", self.manifest.name)

    def frozen_encoder(self, run: RunEntry) -> FrozenEncoder:
        """Returns the encoder whose features the run was trained on."""
        assert run.features
        return FrozenEncoder(
            self.store, run.features, self.config.for_seed(run.seed), tuple(self.cell.shape), run.encoder
        )

    def weights(self, run: RunEntry) -> dict[str, torch.Tensor]:
        """Loads the state of one of `runs`, at the epoch that validation chose."""
        assert run.key
        folder = self.store.folder(JobKind.RUN, run.key)
        # Without validation every prediction is taken at the last epoch, so weights.pt serves them all.
        has_own_epoch = self.cell.ensemble and self.cell.validation
        name = weights_file("ensemble" if has_own_epoch else "")
        weights = load_tensors(folder, name, _CPU)
        if weights is None:
            raise StudyError(f"{folder.path} has lost its {name}; delete that folder and run the study again")
        return weights

    def predictor(self, run: RunEntry) -> Predictor:
        """Returns the networks with those `weights`. On features, they are its heads."""
        shape = (
            [self.frozen_encoder(run).checksum_and_dimension()[1], 1, 1] if run.features else self.cell.shape
        )
        return Predictor(self.config, self.weights(run), shape, len(self.cell.class_names))

    def scored_model(self, run: RunEntry) -> torch.nn.Module:
        """Returns a module that gives the probabilities that the run was scored on."""
        if has_own_predict(self.config):
            return self._own_predictor(run)
        if (name := self.config.network.hub_name) and self.folder.read(MODELS_FILE) is None:
            self._training_data(run, f"the study kept no copy of the settings of {name}, so they are checked")
        return self.predictor(run)

    def _training_data(self, run: RunEntry, reason: str) -> Examples:
        """Returns the run's data. Refuses unless it and all else that the run was made of are unchanged."""
        config = self.config.for_seed(run.seed)
        data = examples_for(config.data, config.noise)
        # The first corrections may have been made since the run.
        for each in [] if data is None else [data, data.uncorrected()]:
            if run_key(config, each, run.seed) == run.key:
                return each
        raise StudyError(
            f"{reason} on the training data, but that is not on this machine, or it or the network's files "
            "have changed; run the study again"
        )

    def _own_predictor(self, run: RunEntry) -> OwnPredictor:
        """Builds the run's method again on its training data, and checks that it scores as the run did."""
        config = self.config.for_seed(run.seed)
        reason = f"{loader.shown(config.method.name)} has a predict() of its own, so it is rebuilt"
        data = self._training_data(run, reason)
        encoder, features = None, None
        if run.features:
            features = StoredFeatures(self.frozen_encoder(run), data, _CPU).arrays()
        elif run.encoder:
            encoder = pretrained_weights(self.store, run.encoder)
        method = finetuning(config, data, run.seed, _CPU, encoder, features).loop.method
        predictor = OwnPredictor(method, config, self.weights(run))
        result = result_of(self.store, run)
        stored = (result.of_ensemble() if config.ensemble else result).test_acc
        if stored is not None:
            predictor.require_accuracy(
                load(data, config.data, config.noise, run.seed, _CPU, features)[1].test, stored
            )
        return predictor


def choose(study_dir: str | Path, named: str | None) -> Chosen:
    """Returns the cell with the best mean noisy validation accuracy, among those that `named` fits."""
    store, manifest = open_study(study_dir)
    folder = store.folder("studies", manifest.name)
    resolved: list[ResolvedCell] = folder.read_json(RESOLVED_FILE)
    by_labels = {tuple(each["labels"].values()): each["config"] for each in resolved}
    settings = {cell.title: by_labels[tuple(cell.labels.values())] for cell in manifest.cells}
    candidates = _without_uncorrected_twins(cells_named(manifest.cells, named), settings)
    _check_comparable(candidates, settings)
    scored = [(cell, results) for cell in candidates if (results := _finished(store, cell, settings))]
    if not scored:
        raise StudyError(f"{study_dir} has no finished final run{f' for {named!r}' if named else ''}")
    if len(scored) > 1 and not all(cell.validation for cell, _ in scored):
        raise StudyError("without validation no cell is preferred; name one with --cell")
    cell, results = max(scored, key=lambda each: fmean(score for score, _ in each[1]))
    if not cell.shape:
        raise StudyError(
            "run this study once more, which trains nothing, to record its classes and image size"
        )
    trained = _as_trained(patched(settings[cell.title], cell.runs[-1].values), store, folder)
    try:
        # "stored" lets settings through that a new study may not have, but that this run was trained with.
        config = RunConfig.model_validate(trained, context={"stored": True})
    except ValidationError as error:
        raise StudyError(f"cannot rebuild {cell.title}: {error.errors()[0]['msg']}") from None
    # Seeds that hold out different images do not compare, so they stay in the order of their numbers.
    has_one_split = config.data.for_seed(0) == config.data.for_seed(1)
    runs = [run for _, run in sorted(results, key=lambda each: -each[0] if has_one_split else each[1].seed)]
    return Chosen(store, manifest, cell, config, runs)


def _without_uncorrected_twins(cells: list[CellEntry], settings: dict[str, Tree]) -> list[CellEntry]:
    """Leaves out the `before` of a study of before against after, since one goes on from the corrections."""

    def data_of(cell: CellEntry) -> tuple[Tree, Tree]:
        own = settings[cell.title]
        return own["data"] | {"corrections": None, "trusted_validation": False}, own["noise"]

    corrected = [data_of(cell) for cell in cells if cell.uncorrected_task]
    return [cell for cell in cells if cell.uncorrected_task or data_of(cell) not in corrected]


def _check_comparable(cells: list[CellEntry], settings: dict[str, Tree]) -> None:
    """Refuses cells whose validation scores are of different data, noise or measures."""
    groups: dict[tuple[str, object], list[CellEntry]] = defaultdict(list)
    for cell in cells:
        groups[cell.task, read(settings[cell.title], "select.by") == "balanced"].append(cell)
    if len(groups) == 1:
        return
    differing = [axis for axis in cells[0].labels if len({cell.labels[axis] for cell in cells}) > 1]
    choices = []
    for first, *others in groups.values():
        shared = [
            axis for axis in differing if all(each.labels[axis] == first.labels[axis] for each in others)
        ]
        choice = ",".join(f"{axis}={first.labels[axis]}" for axis in shared)
        is_exact = all(cell in (first, *others) for cell in cells if _fits(cell, choice))
        choices.append(f"\n  --cell {shlex.quote(choice if shared and is_exact else first.title)}")
    raise StudyError(
        "these cells differ in their data, noise or validation measure, so their scores cannot say which is "
        f"best. Choose with --cell, as in:{''.join(choices[:_MOST_LISTED])}"
    )


def cells_named(cells: Sequence[_Cell], named: str | None) -> list[_Cell]:
    """Returns the cells that `--cell` fits, or all if it is not given."""
    fitting = [cell for cell in cells if named is None or _fits(cell, named)]
    if not fitting:
        titles = "".join(f"\n  {cell.title}" for cell in cells[:_MOST_LISTED])
        raise StudyError(f"no cell is called {named!r}; there are:{titles}")
    return fitting


def _fits(cell: Cell | CellEntry, named: str) -> bool:
    """Whether `named` is the cell's title, or some of its labels with or without their axes."""
    names = {*cell.labels.values(), *(f"{axis}={label}" for axis, label in cell.labels.items())}
    parts = (part.strip().replace(" = ", "=") for part in named.split(","))
    return named in {cell.title, *names} or all(part in names for part in parts)


def _finished(store: Store, cell: CellEntry, settings: dict[str, Tree]) -> list[tuple[float, RunEntry]]:
    """Returns the cell's finished final runs, each with the validation score that chose its epoch.

    Plain accuracy stands in for a soft one, which also depends on the shape of a method's scores.
    """
    score = attrgetter("val_acc" if read(settings[cell.title], "select.by") == "soft" else "score")
    results = [(result_of(store, run), run) for run in cell.runs if run.role == "final"]
    reported = [(result.of_ensemble() if cell.ensemble else result, run) for result, run in results]
    return [(score(result) or 0.0, run) for result, run in reported if result.status == Status.DONE]


def _as_trained(settings: Tree, store: Store, study: Folder) -> Tree:
    """Returns a cell's stored settings, naming the store's copy of whatever is gone or has been edited."""

    def located(name: str) -> str:  # a bundle names its files from its own folder
        return f"{store.root.path}/{name[2:]}" if name.startswith("./") else name

    restore_arrays(store, arrays_in(settings))
    named = {path: name for path in (*FILE_PATHS, *_PATHS) if isinstance(name := read(settings, path), str)}
    found = {path: located(name) for path, name in named.items()}
    versions: dict[str, str] = study.read_json(VERSIONS_FILE) or {}
    plugins = [found[path] for path, name in named.items() if name in versions or ".py:" in name]
    upgrade.recognise_plugins(store, study, plugins)
    for path, name in named.items():
        if name in versions:
            found[path] = _with_version(found[path], versions[name], study)
    if texts := (study.read_json(MODELS_FILE) or {}).get(named["network.name"]):
        found["network.name"] = _with_settings(found["network.name"], texts)
    return patched(settings, found | {"measures": []})  # a measure is no part of the model


def _with_version(name: str, version: str, study: Folder) -> str:
    """Returns the plug-in's name, or else its stored copy's."""
    for each in chain([name], _stored_copies(name, study)):
        with suppress(InputError):
            if loader.version(each) == version:
                return each
    raise StudyError(f"{name} is gone, or has changed since this study ran; run the study again")


def _with_settings(name: str, texts: dict[str, str]) -> str:
    """Returns the published model's name, or else a folder with the settings that it had."""
    with suppress(InputError, OSError, ValueError):
        if settings_texts(name) == texts:
            return name
    files = {file: texts[file].encode() for file in (CONFIG, *PROCESSORS) if file in texts}
    return str(_unpacked(files))


def _unpacked(files: dict[str, bytes]) -> Path:
    """Returns a folder of the cache with just these files."""
    folder = Store(cache_folder()).root / "code" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    for name, content in files.items():
        folder.write(name, content)
    return Path(folder.path)


def _stored_copies(name: str, study: Folder) -> Iterator[str]:
    """Unpacks into the cache each of the study's plug-ins, the likeliest first, and yields its name there."""
    file, _, attribute = name.rpartition(":")
    stem = Path(loader.shown(name).rpartition(":")[0]).stem
    saved: dict[str, dict[str, str]] = study.read_json(PLUGINS_FILE) or {}
    for _, texts in sorted(saved.items(), key=lambda each: stem not in each[0]):
        endings = [each for each in loader.ENDINGS if each in texts]
        folder = _unpacked({Path(file).name + each: base64.b64decode(texts[each]) for each in endings})
        yield f"{folder / Path(file).name}:{attribute}"
