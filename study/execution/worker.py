"""Trains one job. The same function runs inline, in a Tune actor and on Ray Train's workers."""

import contextlib
import gc
import platform
import time
import traceback
from importlib.metadata import version

import numpy as np
import torch

from trainables import distributed
from trainables.data.examples import Examples
from trainables.measures.examiner import restored
from trainables.networks.stored_names import with_published_names
from trainables.plugins.tracebacks import described
from trainables.runtime.compiling import graph_compiler
from trainables.runtime.compute import precision_on, settings_for
from trainables.runtime.seeding import seeded
from trainables.sources.registry import examples_for
from trainables.theory.measure import measure
from trainables.training.finetune import Assembly, finetuning
from trainables.training.loop import REPORTABLE, Outcome, State, selected_row
from trainables.training.pretrain import pretraining

from ..disks import naming_full_disks
from ..errors import StoreError, StudyError
from ..planning.jobs import EmbeddingJob, EncoderJob, Job, RunJob, ScoreJob, TheoryJob
from ..planning.machine import usable_cpus
from ..planning.resources import Allocation
from ..store.evidence import PARTS_FILE
from ..store.features import FrozenEncoder, StoredFeatures, pretrained_weights
from ..store.folders import Folder, Store
from ..store.job_files import StoreJournal, load_tensors, save_tensors, write_result
from ..store.records import ERROR_FILE, Environment, JobKind, Row, Status, weights_file
from ..store.scores import CONFUSION_FILE, LAST, SCORES_FILE
from ..version import release
from .setbacks import Setback, SetbackError, as_setback, broken_gpu


def work(
    job: Job, store: Store, allocation: Allocation, device: torch.device, until: int | None = None
) -> None:
    """Trains a job to its end and writes the result, or pauses it at a checkpoint after `until` epochs.

    An exception in the job is recorded as its result. A fault of the store, of another worker or of the GPU
    is raised instead, and leaves the job unfinished. After a `SetbackError` this process must train nothing
    more, because a CUDA fault lasts for the life of the process.
    """
    setback = _attempt(job, store, allocation, device, until)
    if device.type == "cuda":
        _free_gpu_memory()
    if setback:
        raise SetbackError(setback)


def _attempt(
    job: Job, store: Store, allocation: Allocation, device: torch.device, until: int | None
) -> Setback | None:
    folder = job.folder(store)
    spare_core = usable_cpus() > allocation.cpus * allocation.workers
    try:
        with settings_for(allocation.cpus, allocation.precision, spare_core), naming_full_disks():
            if isinstance(job, TheoryJob):
                _measure(job, store, device)
            elif isinstance(job, ScoreJob):
                _score(job, store, device)
            elif isinstance(job, EmbeddingJob):
                _embed(job, store, allocation, device)
            else:
                _train(job, store, allocation, device, until)
    except StoreError:
        raise
    except Exception as error:
        setback = as_setback(error) or broken_gpu(error, device)
        if setback is None and distributed.is_lost_peer(error):
            raise
        folder.write(ERROR_FILE, traceback.format_exc().encode())
        if setback:
            return setback  # not raised from here, where the traceback keeps the job's tensors alive
        if distributed.world_size() > 1:
            raise  # the other workers wait in a collective until Ray Train ends them
        write_result(folder, Status.FAILED, described(error))
    return None


def _free_gpu_memory() -> None:
    """Gives torch's cached memory back to the card, which other jobs may share."""
    gc.collect()
    with contextlib.suppress(RuntimeError):  # a broken card refuses this too
        torch.cuda.empty_cache()


def _train(job: Job, store: Store, allocation: Allocation, device: torch.device, until: int | None) -> None:
    folder, writes = job.folder(store), distributed.rank() == 0
    is_trial = isinstance(job, RunJob) and job.search is not None
    assembly = _assemble(_without_own_measures(job) if is_trial else job, store, device)
    if allocation.compile:
        assembly.loop.compiler = graph_compiler(device)
    if writes:
        inputs = {"encoder": job.encoder} | ({"features_key": job.features} if job.features else {})
        folder.write_json("config.json", {"seed": job.seed, **inputs, **job.settings()})
        folder.write_json("environment.json", _environment(allocation, device))
        sizes = assembly.examiner.sizes() if assembly.examiner else {}
        folder.write_json("facts.json", {**assembly.facts, **sizes})
        if assembly.noise_matrix:
            folder.write_json("noise.json", {"counts": assembly.noise_matrix}, indent=None)
    journal = StoreJournal(folder, device, allocation.checkpoint_seconds, writes)
    outcome = assembly.loop.run(journal, until)
    journal.publish(outcome.curves)
    if not writes or outcome.status == "paused":
        return
    if outcome.status == "diverged":
        write_result(
            folder, Status.DIVERGED, f"a loss or weight was not finite in epoch {len(outcome.curves) + 1}"
        )
        return
    if is_trial:  # nothing ever reads a trial's weights
        _save_trial_swings(folder, assembly, outcome)
    else:
        _keep(job, folder, assembly, outcome)
    write_result(folder, Status.DONE)


def _without_own_measures(job: Job) -> Job:
    """A trial takes no measure of the user's, so that not even a fault in one can steer the search."""
    return job.model_copy(update={"config": job.config.model_copy(update={"measures": ()})})


def _keep(job: Job, folder: Folder, assembly: Assembly, outcome: Outcome) -> None:
    """Saves the weights of each chosen epoch, and for a run their confusion matrices."""
    rows = {
        head: selected_row(outcome.curves, REPORTABLE[head]) for head in REPORTABLE if head in outcome.kept
    }
    states = {head: outcome.kept[head] for head in rows}
    if isinstance(job, RunJob) and job.config.measures and outcome.curves[-1] not in rows.values():
        states[LAST] = assembly.loop.method.state_dict()  # an edited measure is then scored there too
    for head, state in states.items():
        stored = with_published_names(assembly.loop.method, state)
        save_tensors(folder, weights_file(head), {name: value.cpu() for name, value in stored.items()})
    if assembly.examiner:
        # The last state comes first, because restoring another overwrites it.
        by_epoch = {len(outcome.curves): assembly.loop.method.state_dict()}
        by_epoch |= {row["epoch"]: states[head] for head, row in rows.items()}
        _save_swings(folder, assembly, by_epoch, outcome.curves)
        _save_confusions(folder, assembly, {head: (states[head], row) for head, row in rows.items()})


def _save_swings(folder: Folder, assembly: Assembly, states: dict[int, State], curves: list[Row]) -> None:
    """Saves how each test measure depends on the choice of test rows, at the epochs that have a state."""
    assert assembly.examiner
    loop, rows = assembly.loop, []
    for epoch, state in states.items():
        with seeded(loop.device, loop.seed, "score", epoch):
            rows.append(
                {"epoch": epoch, **assembly.examiner.kept_swings(loop.method, state, curves[epoch - 1])}
            )
    folder.write_json(PARTS_FILE, rows, indent=None)


def _save_trial_swings(folder: Folder, assembly: Assembly, outcome: Outcome) -> None:
    """Saves how a trial's score depends on the choice of validation rows, to pair it with other trials."""
    assert assembly.validator
    loop, epoch = assembly.loop, selected_row(outcome.curves)["epoch"]
    with seeded(loop.device, loop.seed, "score", epoch):
        swings = assembly.validator.swings(restored(loop.method, outcome.weights), loop.select.config.by)
    folder.write_json(PARTS_FILE, [{"epoch": epoch, **swings}], indent=None)


def _save_confusions(folder: Folder, assembly: Assembly, kept: dict[str, tuple[State, Row]]) -> None:
    assert assembly.examiner
    loop, confusions = assembly.loop, {}
    for head, (state, row) in kept.items():
        with seeded(loop.device, loop.seed, "score", row["epoch"]):
            confusions[head] = assembly.examiner.kept_confusion(loop.method, state, row, head)
    folder.write_json(CONFUSION_FILE, confusions, indent=None)


def _score(job: ScoreJob, store: Store, device: torch.device) -> None:
    """Takes every measure at each epoch whose weights the run kept. It changes no file of the run's."""
    run, folder = store.folder(JobKind.RUN, job.run_key), job.folder(store)
    result, curves, assembly = run.result(), run.curves(), _assemble(job, store, device)
    assert result and assembly.examiner
    epochs = {"": result.selected_epoch, "ensemble": result.ensemble and result.ensemble.selected_epoch}
    states: dict[int, State] = {}
    for head, epoch in (epochs | {LAST: len(curves)}).items():
        if epoch and epoch not in states and (state := load_tensors(run, weights_file(head), device)):
            states[epoch] = state
    if result.selected_epoch not in states:
        raise StudyError(
            f"{run.path} has lost its {weights_file()}; delete that folder to train the run again"
        )
    rows = []
    for epoch, state in states.items():
        with seeded(device, job.seed, "score", epoch):
            measures = assembly.examiner.kept_measures(assembly.loop.method, state, curves[epoch - 1])
        rows.append({"epoch": epoch, **measures})
    kept = {head: (states[epoch], curves[epoch - 1]) for head, epoch in epochs.items() if epoch in states}
    _save_swings(folder, assembly, states, curves)
    _save_confusions(folder, assembly, kept)
    folder.write_json(SCORES_FILE, rows, indent=None)
    write_result(folder, Status.DONE)


def _embed(job: EmbeddingJob, store: Store, allocation: Allocation, device: torch.device) -> None:
    """Embeds what is missing of a shard. Its curves have a row for each step of progress."""
    folder, curves, last_step = job.folder(store), list[Row](), time.monotonic()
    journal = StoreJournal(folder, device, allocation.checkpoint_seconds, writes=True)

    def report(done: int) -> None:
        nonlocal last_step
        for step in range(len(curves) + 1, done * job.epochs // len(job.addresses) + 1):
            curves.append({"epoch": step, "seconds": time.monotonic() - last_step})
            last_step = time.monotonic()
        journal.publish_if_due(curves)

    folder.write_json("environment.json", _environment(allocation, device))
    _features(job, store, _data(job), device).embed(job.addresses, allocation.checkpoint_seconds, report)
    journal.publish(curves)
    write_result(folder, Status.DONE)


def _measure(job: TheoryJob, store: Store, device: torch.device) -> None:
    folder = job.folder(store)
    folder.write_json(
        "config.json", {"encoder": job.encoder, "theory": job.theory.model_dump(), **job.settings()}
    )
    data = _data(job)
    measures = measure(job.config, job.theory, data, device, *_start(job, store, data, device))
    folder.write_json("measures.json", measures, indent=None)
    write_result(folder, Status.DONE)


def _assemble(job: Job, store: Store, device: torch.device) -> Assembly:
    if isinstance(job, EncoderJob):
        return Assembly(pretraining(job.config, _data(job), device), {})
    data = _data(job)
    return finetuning(job.config, data, job.seed, device, *_start(job, store, data, device))


def _data(job: Job) -> Examples:
    data = examples_for(job.config.data, job.config.noise)
    if data is None or job.key_for(data) != job.key:
        raise StudyError(
            "the data, the weights or the method's file changed after the study started; run it again"
        )
    return data


def _start(
    job: Job, store: Store, data: Examples, device: torch.device
) -> tuple[dict[str, torch.Tensor] | None, list[np.ndarray] | None]:
    """Returns the pretrained weights that the job starts from, or else its frozen features."""
    if job.features:
        return None, _features(job, store, data, device).arrays()
    return pretrained_weights(store, job.encoder) if job.encoder else None, None


def _features(job: Job, store: Store, data: Examples, device: torch.device) -> StoredFeatures:
    assert job.features
    encoder = FrozenEncoder(store, job.features, job.config, data.info.shape, job.encoder)
    return StoredFeatures(encoder, data, device)


def _environment(allocation: Allocation, device: torch.device) -> Environment:
    return {
        "noisestudy": release(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "transformers": version("transformers"),
        "timm": version("timm"),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(),
        "precision": precision_on(device, allocation.precision),
        "threads": allocation.cpus,
        "workers": distributed.world_size(),
        "engine": allocation.engine,
        "compiled": allocation.compile,
        "host": platform.node(),
    }
