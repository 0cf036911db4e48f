"""Runs a study, or only embeds its images. The command line is a thin layer over these functions."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from rich.console import Console

from trainables.data.cache import join_command, one_command
from trainables.data.noise.label_files import labels_identity
from trainables.head import FeaturesConfig
from trainables.networks.weights import has_starting_weights
from trainables.runtime.compute import settings_for

from .config.loading import Study, StudySource, as_study
from .disks import naming_full_disks
from .errors import StudyError, for_users
from .execution.dispatcher import Dispatcher, Executor
from .execution.inline import InlineExecutor
from .execution.job_queue import JobQueue
from .execution.node_checks import require_fit
from .execution.processes import refuse_windows
from .execution.progress import Progress
from .execution.study_files import record_study, record_winners, source_of
from .execution.worker_setup import WorkerSetup
from .jobs.resources import Allocation, Capacity
from .jobs.run import RunJob
from .models.best_cell import cells_named
from .models.feature_file import checked_target, save_features
from .on_ray.addresses import check_address
from .on_ray.internals import submitted_job
from .on_ray.launch import run_on_ray
from .planning.changed_defaults import changed_defaults_notice
from .planning.checks import check_plugins, check_study, plan_warnings
from .planning.cost import tally
from .planning.data_summary import describe_data
from .planning.packing import allocate_for, gpu_warnings
from .planning.plan import CellPlan, Plan
from .results.output_file import check_no_input
from .results.report import StudyResult, report_study
from .store.facts import Status
from .store.folders import Store
from .store.history import record_embedding
from .store.leases import PRUNING, Lease, Watch, leased
from .store.records import texts_in


@naming_full_disks()
@one_command()
def run_study(
    study: Study | StudySource,
    out: str | Path = "results",
    *,
    address: str | None = None,
    inline: bool | Executor = False,
    quiet: bool = False,
) -> StudyResult:
    """Runs whatever `out` lacks, then writes the report.

    A run that fails does not raise: see `complete` and `runs` of the result. `address` is a Ray cluster that
    this machine belongs to. With `inline`, the study runs in this process, and no Ray is started. An
    `Executor` there takes the place of the one that works through the jobs one after another.
    """
    refuse_windows()
    study, store = as_study(study), Store(out)
    if address and inline:
        raise StudyError("--inline runs without Ray, so it takes no --address")
    if address:
        check_address(address)
    console = _console(quiet)
    check_study(study, store)
    with _at_work(store, study.name, console) as lease:
        join_command(lease.token)
        plan = Plan(study, store)
        check_plugins(plan)
        left = tally(plan)
        # A finished study can be reported on any machine, whatever resources it asked for.
        runs_here = left.new_jobs and not address
        allocations, machine_warnings = _prepare_this_machine(plan, bool(inline)) if runs_here else ({}, [])
        folder = store.folder("studies", study.name)
        changed_defaults = changed_defaults_notice(plan, left)
        replaced = record_study(plan, bool(changed_defaults))
        lease.has_manifest = True

        for block in describe_data(plan):
            console.print(block)
        runs, encoders = left.span(lambda each: each.new_runs), left.span(lambda each: each.new_encoders)
        console.print(
            f"{study.name}: {runs} run(s) and {encoders} encoder(s) to train, "
            f"{left.cached_runs} run(s) cached"
        )
        if left.new_scorings:
            console.print(f"{left.new_scorings} finished run(s) to score from their kept weights")
        if left.new_vectors:
            console.print(f"{left.new_vectors:,} image(s) to embed, {left.cached_vectors:,} cached")
        if allocations:
            console.print("; ".join(f"{kind} get {each}" for kind, each in allocations.items()))
        for warning in filter(None, [changed_defaults, replaced, *plan_warnings(plan), *machine_warnings]):
            console.print(f"warning: {warning}")
        logs = (folder / "tensorboard").path
        logs = logs if store.is_local else unquote(logs.partition("?")[0])
        console.print(f"Watch with: tensorboard --logdir {shlex.quote(logs)}")
        setup = WorkerSetup.of(plan, lease.token, address)
        with Progress(store, study.name, console, lease) as progress:
            try:
                if left.new_jobs and inline:
                    executor = InlineExecutor() if inline is True else inline
                    queue = JobQueue(plan, executor.slots, progress, token=lease.token)
                    executor.run(Dispatcher(queue, allocations, setup))
                elif left.new_jobs:
                    run_on_ray(plan, setup, progress)
            except KeyboardInterrupt:
                record_winners(plan.study, store)
                raise
        record_winners(plan.study, store)
        return report_study(folder.path, redraw=False)


@naming_full_disks()
@one_command()
def embed_study(
    study: Study | StudySource,
    to: str | Path,
    out: str | Path = "results",
    *,
    cell: str | None = None,
    quiet: bool = False,
) -> str:
    """Writes the study's frozen features and labels as a file for `dataset: arrays`, and returns its path.

    What `out` lacks is embedded in this process and kept there. `cell` picks among cells that differ in
    their encoder, images or labels. It replaces an earlier file of its own, but no other.
    """
    refuse_windows()
    study, store, target = as_study(study), Store(out), checked_target(to)
    check_no_input(target, store, (study.folder / each for each in texts_in(study.document)))
    cells_named(study.cells, cell)  # refuses an unknown name before a download
    plan = Plan(study, store, download=True)
    named = cells_named(plan.study.cells, cell)
    job, planned = _reader_for([each for each in plan.cells if each.cell in named])
    assert planned.data
    console = _console(quiet)
    for note in planned.data.notes:
        console.print(f"warning: {note}")
    if not (planned.cell.config.features or planned.cell.config.freeze_encoder):
        console.print("warning: these are the features before fine-tuning, which `embed` leaves out")
    with for_users(), _at_work(store, f".embed {study.name}", console) as lease:
        save_features(target, job.config, planned.data, _embedded(plan, job, planned, lease, console))
    return str(target)


def _reader_for(cells: list[CellPlan]) -> tuple[RunJob, CellPlan]:
    """Returns a run on the plain features of these cells. Refuses cells that differ in features or labels."""
    readers: dict[object, tuple[RunJob, CellPlan]] = {}
    for planned in cells:
        assert planned.data
        config = planned.cell.configure(planned.chosen)
        if config.on_vectors and not config.features:
            raise StudyError("this study's data are vectors already, so there is nothing to embed")
        if planned.cell.encoder_space and len(planned.searches) < 2 and not planned.finals:
            raise StudyError("a search has yet to choose this study's encoder; run the study first")
        is_random = not (config.pretrain or has_starting_weights(config.network, planned.data.info.shape))
        if is_random and not config.features:
            raise StudyError(
                f"the cell {planned.cell.title} trains from scratch, so its frozen features would be random. "
                "For the trained network's, run `export --encoder --to encoder.pt` on the finished study, "
                "and add `--set base.network.weights=encoder.pt` here. For random ones, set `features: {}`"
            )
        job = RunJob.of(config.model_copy(update={"features": FeaturesConfig()}), planned.data, seed=0)
        noise = config.noise
        labels = labels_identity(noise.path, noise.key) if noise.kind == "file" and noise.path else None
        readers.setdefault(
            (job.features, planned.data.fingerprint, config.data.limit, labels), (job, planned)
        )
    if len(readers) > 1:
        titles = "".join(f"\n  {planned.cell.title}" for _, planned in list(readers.values())[:20])
        raise StudyError(
            f"the cells differ in their encoder, images or labels; name one with --cell:{titles}"
        )
    return next(iter(readers.values()))


def _embedded(plan: Plan, job: RunJob, planned: CellPlan, lease: Lease, console: Console) -> list[np.ndarray]:
    """Returns the features that `job` reads. What the store lacks is pretrained and embedded on all cores."""
    assert planned.data
    record_embedding(plan.store, source_of(plan.study, plan.store))
    tasks, asked, here = plan.inputs_of(job, planned), plan.study.spec.resources, Capacity.of_this_machine()
    allocations = {task.job.kind: task.job.allocation(asked, here, inline=True) for task in tasks}
    executor = InlineExecutor()
    with Progress(plan.store, None, console, lease) as progress:
        queue = JobQueue(plan, executor.slots, progress, tasks, lease.token)
        executor.run(Dispatcher(queue, allocations, WorkerSetup.of(plan, lease.token)))
    for each in [*job.inputs(), *(task.job for task in tasks)]:
        if (result := plan.results[each.key]).status != Status.DONE:
            raise StudyError(f"the {each.as_input.format(key=each.key)} {result.status}: {result.error}")
    with settings_for(int(here.cpus)):  # any vectors that the store has lost are embedded again
        device = executor.device_for(job.allocation(asked, here, inline=True))
        return job.stored_features(plan.store, planned.data, device).arrays()


@contextmanager
def _at_work(store: Store, name: str, console: Console) -> Iterator[Lease]:
    """Takes a lease, and waits for any `prune` that began before it and so knows nothing of this command."""
    with leased(store, name, submitted_job()) as lease:
        for looks, _ in enumerate(Watch(store).await_end(PRUNING)):
            if not looks:
                console.print("waiting for `prune` to finish")
        yield lease


def _console(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _prepare_this_machine(plan: Plan, inline: bool) -> tuple[dict[str, Allocation], list[str]]:
    """Returns what each kind of job gets here, and warnings. Refuses a machine that cannot do the work."""
    capacity = Capacity.of_this_machine()
    allocations = allocate_for(plan, capacity, inline)
    warnings = require_fit(allocations.values(), "this machine", plan.store, drives=True)
    return allocations, warnings + gpu_warnings(plan, capacity, inline)
