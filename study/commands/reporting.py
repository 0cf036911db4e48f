"""The commands that read a study's results, and those that keep its store."""

from collections import defaultdict
from typing import Annotated

import typer
from rich.filesize import decimal

import study

from ..errors import StudyError
from .options import StudyDir
from .terminal import plain_errors, print_columns, print_safely, show, warn

app = typer.Typer()

_LISTED = 20  # folders of each kind, unless all are asked for


@app.command()
def report(
    study_dirs: Annotated[
        list[str], typer.Argument(metavar="STUDY_DIR...", help="OUT/studies/NAME, or a bundle.")
    ],
    to: Annotated[
        str | None, typer.Option("--to", metavar="DIR", help="Write it here, not in the store.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="NAME", help="In place of the study's table.metric.")
    ] = None,
    measure: Annotated[
        str | None, typer.Option("--measure", metavar="NAME", help="In place of the study's table.measure.")
    ] = None,
) -> None:
    """Rebuild the report from the store, also for an unfinished study. Several studies give one table."""
    with plain_errors():
        if len(study_dirs) == 1:
            show(study.report_study(study_dirs[0], to, metric, measure=measure))
        elif to:
            show(study.report_studies(study_dirs, to, metric, measure=measure))
        else:
            raise StudyError("a report over several studies needs a folder of its own: add --to DIR")


@app.command()
def bundle(
    study_dir: StudyDir,
    to: Annotated[str, typer.Option("--to", metavar="DIR", help="A new or empty folder, or s3://...")],
    with_images: Annotated[
        bool, typer.Option("--with-images", help="Also copy your pictures that `suspects` shows.")
    ] = False,
) -> None:
    """Copy one study into an anonymous store of its own, with its file, plug-ins and packages' versions."""
    with plain_errors():
        made = study.bundle_study(study_dir, to, with_images=with_images)
    warn(made.warnings)
    for path, place in made.moved.items():
        print_safely(f"In the bundle, {path} is called {place}")
    plugins = f", and the plug-ins {', '.join(made.plugins)}" if made.plugins else ""
    print_safely(f"Bundled {made.runs} run(s) in {decimal(made.size)}{plugins}.\nBundle: {made.directory}")


@app.command()
def prune(
    out: Annotated[str, typer.Argument(metavar="OUT", help="The store: a folder, or s3://...")],
    yes: Annotated[bool, typer.Option("--yes", help="Remove what is listed.")] = False,
    cache_days: Annotated[
        int, typer.Option("--cache-days", metavar="N", help="A cache is old after so many days without use.")
    ] = 30,
    every: Annotated[bool, typer.Option("--all", help="List every folder, not only the largest.")] = False,
) -> None:
    """List what no study in the store uses, and this machine's old caches. Only --yes removes them."""
    with plain_errors():
        found = study.prune_store(out, remove=yes, cache_days=cache_days)
    print_safely(f"Studies in the store: {', '.join(found.studies) or 'none'}")
    by_kind: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for stored in found.unused:
        by_kind[stored.kind].append((stored.size, stored.path))
    for cache in found.caches:
        by_kind["caches"].append((cache.size, f"{cache.path} (not used for {cache.days} days)"))
    rows = []
    for kind, entries in by_kind.items():
        entries.sort(key=lambda entry: -entry[0])
        shown = len(entries) if every else _LISTED
        rows += [[decimal(size), name] for size, name in entries[:shown]]
        if rest := entries[shown:]:
            rows.append(
                [decimal(sum(size for size, _ in rest)), f"{len(rest)} more {kind}; --all lists them"]
            )
    if rows:
        print_columns(["size", "removed" if yes else "unused"], rows)
    for note in found.notes:
        print_safely(note)
    if not rows:
        print_safely("There is nothing to remove.")
    elif yes:
        print_safely(f"Removed {decimal(found.size)}.")
    else:
        print_safely(f"Nothing was removed. With --yes, this frees {decimal(found.size)}.")
