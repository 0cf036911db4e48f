"""The commands that plan and start a study."""

import shlex
import signal
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

import study

from .. import recipes as packaged
from ..on_ray.addresses import DASHBOARD
from .terminal import print_columns, print_safely, show, time_unit

if TYPE_CHECKING:
    from ..results.report import StudyResult

app = typer.Typer()

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="A YAML file, or a recipe's name.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The store for all results: a folder, or s3://...")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="PATH=VALUE", help="Overrides a value, as in base.epochs=5. May be repeated."
    ),
]


@app.command()
def run(
    source: StudyFile,
    out: Out = "results",
    overrides: Overrides = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="A", help="A Ray cluster that this is a node of: auto, or HOST:PORT."),
    ] = None,
    inline: Annotated[bool, typer.Option("--inline", help="Run in this process, without Ray.")] = False,
    before_after: Annotated[
        bool, typer.Option("--before-after", help="Compare each cell with and without data.corrections.")
    ] = False,
) -> None:
    """Run whatever is missing, then write the report."""
    from ..on_ray.launch import started_early

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with nullcontext() if inline else started_early(out, address):
        load = study.before_and_after if before_after else study.load_study
        result = study.run_study(load(source, overrides or []), out, address=address, inline=inline)
        show(result)
    if not result.complete:
        _explain_gaps(result, out)
        raise typer.Exit(1)


@app.command()
def submit(
    source: StudyFile,
    out: Annotated[str, typer.Option(metavar="DIR", help="s3://..., or a mount that the nodes share.")],
    overrides: Overrides = None,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard.")] = DASHBOARD,
) -> None:
    """Start a study on a cluster as a Ray job, and return at once."""
    job = study.submit_study(source, out, overrides or [], address)
    typer.echo(f"Submitted {job}")
    typer.echo(f"Follow it with: ray job logs --follow --address {shlex.quote(address)} {job}")


@app.command()
def plan(source: StudyFile, out: Out = "results", overrides: Overrides = None) -> None:
    """Validate a study, and show what is cached and what would run."""
    planned = study.plan_study(study.load_study(source, overrides or []), out, timed=True)
    for block in planned.data:
        print_safely(f"{block}\n")
    rows = [
        [title, cell.cached_runs, cell.span(lambda each: each.new_runs)]
        for title, cell in planned.cells.items()
    ]
    print_columns(["cell", "cached", "new"], rows)
    total = planned.total
    typer.echo(f"\nCells: {len(planned.cells)}")
    typer.echo(f"Encoders: {total.cached_encoders} cached, {total.span(lambda each: each.new_encoders)} new")
    if total.cached_vectors or total.new_vectors:
        typer.echo(f"Images to embed: {total.cached_vectors:,} cached, {total.new_vectors:,} new")
    typer.echo(f"Runs: {total.cached_runs} cached, {total.span(lambda each: each.new_runs)} new")
    if total.new_scorings:
        typer.echo(f"Finished runs to score from their kept weights: {total.new_scorings}")
    if total.cached_theory or total.new_theory:
        typer.echo(f"Encoders to measure: {total.cached_theory} cached, {total.new_theory} new")
    is_open = total.least and total.least.new_jobs < total.new_jobs
    cost = f"Cost: {'' if is_open else 'at most '}{total.span(lambda each: each.epochs, ',')} epoch"
    cost += "" if total.epochs == 1 else "s"
    if total.flop > total.head_flop or not total.flop:
        flop = total.span(lambda each: (each.flop - each.head_flop) / 1e12, ",.2f")
        cost += f", about {flop} TFLOP of {'work' if total.new_vectors else 'training'}"
    typer.echo(cost)
    if seconds := planned.seconds:
        unit, name = time_unit(seconds)
        spelt = total.span(
            lambda each: seconds / unit * (each.flop / total.flop if total.flop else 1), ",.1f"
        )
        typer.echo(f"Time: about {spelt} {name} on this machine")
    if is_open:
        typer.echo("The least is if each open contrast closes at its next look, the most if none does")
    for kind, allocation in planned.allocations.items():
        typer.echo(f"On this machine, {kind} get {allocation}")
    for dataset in planned.absent_data:
        typer.echo(f"{dataset} was not found: `run` will download it, and until then its runs count as new")
    for warning in planned.warnings:
        print_safely(f"warning: {warning}")


@app.command()
def embed(
    source: StudyFile,
    to: Annotated[str, typer.Option(metavar="FILE", help="The .npz file to write.")],
    out: Out = "results",
    overrides: Overrides = None,
    cell: Annotated[
        str | None,
        typer.Option(metavar="LABELS", help="Needed if cells differ in encoder, images or labels."),
    ] = None,
) -> None:
    """Write the frozen features and labels as a file that `dataset: arrays` reads."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    place = study.embed_study(study.load_study(source, overrides or []), to, out, cell=cell)
    print_safely(f"Wrote the features to {place}")


@app.command()
def recipes(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the packaged studies, or print one to edit."""
    if name:
        typer.echo(packaged.text(name), nl=False)
    else:
        print_columns(["recipe", "about"], [[each, packaged.summary(each)] for each in packaged.names()])


def _explain_gaps(result: "StudyResult", out: str) -> None:
    from ..store.facts import Status
    from ..store.folders import Store
    from ..store.records import JobKind

    runs = result.runs
    failed = runs[runs["status"] == Status.FAILED]
    for error, group in list(failed.groupby("error", sort=False))[:5]:
        folder = Store(out).folder(JobKind.RUN, group["key"].iloc[0]).path
        typer.echo(f"error: {len(group)} run(s) failed: {error} (see {folder})", err=True)
    for fault in result.theory_faults:
        typer.echo(f"error: {fault}", err=True)
    if missing := int((runs["status"] == Status.MISSING).sum()):
        typer.echo(
            f"error: {missing} run(s) are missing, because no trial of their search ran to its end", err=True
        )
