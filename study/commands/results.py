"""The commands that read a study's results, use its models, and keep its store."""

from collections import defaultdict
from typing import Annotated

import typer
from rich.filesize import decimal

import study

from ..errors import StudyError
from .terminal import print_columns, print_safely, show, warn

app = typer.Typer()

StudyDir = Annotated[str, typer.Argument(metavar="STUDY_DIR", help="OUT/studies/NAME")]
CellName = Annotated[
    str | None, typer.Option(metavar="LABELS", help="As in variant=ELR. By default, the best on validation.")
]
_LISTED = 20  # folders of each kind, unless all are asked for


@app.command()
def status(
    place: Annotated[str, typer.Argument(metavar="OUT|STUDY_DIR", help="A store, or OUT/studies/NAME.")],
) -> None:
    """List a store's studies, or show one's cells, with each trial's values and score."""
    from ..results.status import status_of

    for part in status_of(place):
        if isinstance(part, str):
            print_safely(part)
        else:
            print_columns(part[0], part[1:])


@app.command()
def best(study_dir: StudyDir) -> None:
    """Print a study file without a search, with each cell's winner written in."""
    text = study.best_study(study_dir)
    typer.echo(text.encode(), nl=False)  # a study file is UTF-8, whatever the terminal's encoding


@app.command()
def report(
    study_dirs: Annotated[
        list[str], typer.Argument(metavar="STUDY_DIR...", help="OUT/studies/NAME, or a bundle.")
    ],
    to: Annotated[str | None, typer.Option(metavar="DIR", help="Write it here, not in the store.")] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the study's table.metric.")
    ] = None,
    measure: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the study's table.measure.")
    ] = None,
) -> None:
    """Rebuild the report from the store, also for an unfinished study. Several studies give one table."""
    if len(study_dirs) == 1:
        show(study.report_study(study_dirs[0], to, metric, measure=measure))
    elif to:
        show(study.report_studies(study_dirs, to, metric, measure=measure))
    else:
        raise StudyError("a report over several studies needs a folder of its own: add --to DIR")


@app.command()
def bundle(
    study_dir: StudyDir,
    to: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder, or s3://...")],
    with_images: Annotated[
        bool, typer.Option("--with-images", help="Also copy your pictures that `suspects` shows.")
    ] = False,
) -> None:
    """Copy one study into an anonymous store of its own, with its file, plug-ins and packages' versions."""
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
        int, typer.Option(metavar="N", help="A cache is old after so many days without use.")
    ] = 30,
    every: Annotated[bool, typer.Option("--all", help="List every folder, not only the largest.")] = False,
) -> None:
    """List what no study in the store uses, and this machine's old caches. Only --yes removes them."""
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


@app.command()
def export(
    study_dir: StudyDir,
    cell: CellName = None,
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default STUDY_DIR/model.pt2, or encoder.pt.")
    ] = None,
    encoder: Annotated[
        bool, typer.Option("--encoder", help="Save only the encoder's weights, for `network.weights`.")
    ] = False,
) -> None:
    """Save the selected model in a form that plain PyTorch loads."""
    place, source = study.export_model(study_dir, to, cell, encoder=encoder)
    typer.echo(f"Exported {source} to {place}")


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file from `export`.")],
    images: Annotated[list[str], typer.Argument(metavar="IMAGES...", help="Files, folders or NumPy files.")],
) -> None:
    """Print each image's predicted label, as CSV."""
    from ..imports import own_analysis

    rows = study.predict_images(model, images)
    for note in rows.attrs["notes"]:
        typer.echo(note, err=True)
    failed = rows["error"].notna()
    typer.echo(
        own_analysis().as_text_cells(rows[~failed].drop(columns="error")).to_csv(index=False), nl=False
    )
    for path, error in rows.loc[failed, ["path", "error"]].to_numpy():
        typer.echo(f"error: {path}: {error}", err=True)
    if failed.any():
        raise typer.Exit(1)
