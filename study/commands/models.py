"""The commands that save a trained model and use it."""

from typing import Annotated

import typer

import study

from .options import CellName, StudyDir
from .terminal import plain_errors

app = typer.Typer()


@app.command()
def export(
    study_dir: StudyDir,
    cell: CellName = None,
    to: Annotated[
        str | None, typer.Option("--to", metavar="FILE", help="By default STUDY_DIR/model.pt2.")
    ] = None,
) -> None:
    """Save the selected model in a form that plain PyTorch loads."""
    with plain_errors():
        place, source = study.export_model(study_dir, to, cell)
    typer.echo(f"Exported {source} to {place}")


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file from `export`.")],
    images: Annotated[list[str], typer.Argument(metavar="IMAGES...", help="Files, folders or NumPy files.")],
) -> None:
    """Print each image's predicted label, as CSV."""
    from ..imports import own_analysis

    with plain_errors():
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
