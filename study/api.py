"""Runs a study. The command line is a thin layer over these functions."""

import shlex
from pathlib import Path
from urllib.parse import unquote

from rich.console import Console

from trainables.data.cache import join_command, one_command

from .config.loading import Study, StudySource, as_study
from .disks import naming_full_disks
from .errors import StudyError, for_users
from .execution.embedding import embed_here, reader_for
from .execution.inline import run_inline
from .execution.node_checks import require_this_machine_fit
from .execution.processes import refuse_windows
from .execution.progress import Progress
from .execution.study_files import record_study, record_winners
from .models.best_cell import cells_named
from .models.feature_file import checked_target, save_features
from .on_ray.addresses import check_address
from .on_ray.launch import run_on_ray
from .planning.changed_defaults import changed_defaults_notice
from .planning.cost import tally
from .planning.data_summary import describe_data
from .planning.packing import allocate_for, gpu_warnings
from .planning.plan import Plan
from .planning.plan_warnings import plan_warnings
from .planning.rehearsal import check_plugins
from .planning.resources import Allocation, Capacity
from .results.output_file import check_no_input
from .results.report import StudyResult, report_study
from .store.driver_lock import exclusive
from .store.folders import Store
from .store.history import texts_in
from .store.records import JobKind


@naming_full_disks()
@one_command()
def run_study(
    study: Study | StudySource,
    out: str | Path = "results",
    *,
    address: str | None = None,
    inline: bool = False,
    quiet: bool = False,
) -> StudyResult:
    """Runs whatever `out` lacks, then writes the report.

    A run that fails does not raise: see `complete` and `runs` of the result. `address` is a Ray cluster that
    this machine belongs to. With `inline`, the study runs in this process, and no Ray is started.
    """
    refuse_windows()
    study, store = as_study(study), Store(out)
    if address and inline:
        raise StudyError("--inline runs without Ray, so it takes no --address")
    if address:
        check_address(address)
    console = _console(quiet)
    # This refuses bad data and code before anything is written. Only plug-ins with work left are tried.
    check_plugins(Plan(study, store, download=True, with_results=bool(study.plugins)))
    with exclusive(store) as token:
        join_command(token)
        plan = Plan(study, store)
        left = tally(plan)
        # A finished study can be reported on any machine, whatever resources it asked for.
        runs_here = left.new_jobs and not address
        allocations, machine_warnings = _prepare_this_machine(plan, inline) if runs_here else ({}, [])
        folder = store.folder("studies", study.name)
        changed_defaults = changed_defaults_notice(plan, left)
        name_taken = record_study(plan, bool(changed_defaults))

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
        for warning in filter(None, [changed_defaults, name_taken, *plan_warnings(plan), *machine_warnings]):
            console.print(f"warning: {warning}")
        logs = (folder / "tensorboard").path
        logs = logs if store.is_local else unquote(logs.partition("?")[0])
        console.print(f"Watch with: tensorboard --logdir {shlex.quote(logs)}")
        with Progress(store, study.name, console) as progress:
            try:
                if left.new_jobs and inline:
                    run_inline(plan, allocations, progress, token)
                elif left.new_jobs:
                    run_on_ray(plan, token, address, progress)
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
    job, planned = reader_for([each for each in plan.cells if each.cell in named])
    assert planned.data
    console = _console(quiet)
    for note in planned.data.notes:
        console.print(f"warning: {note}")
    with for_users(), exclusive(store):
        save_features(target, job.config, planned.data, embed_here(plan, job, planned, console))
    return str(target)


def _console(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _prepare_this_machine(plan: Plan, inline: bool) -> tuple[dict[JobKind, Allocation], list[str]]:
    """Returns what each kind of job gets here, and warnings. Refuses a machine that cannot do the work."""
    capacity = Capacity.of_this_machine()
    allocations = allocate_for(plan, capacity, inline)
    warnings = require_this_machine_fit(allocations.values(), plan.store)
    return allocations, warnings + gpu_warnings(plan, capacity, inline)
