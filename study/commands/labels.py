"""The commands that find and mend wrong labels."""

from typing import Annotated

import typer

import study

from .options import CellName, StudyDir
from .terminal import print_safely, time_unit, warn

app = typer.Typer()


@app.command()
def init(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A folder of class folders, a CSV file or an .npz file.")
    ],
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="The study file; by default named after DATA.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="data.NAME=VALUE", help="How to read the data, as in data.label_column=breed."
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Hub id or a model's folder; by default DINOv2-small."),
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Train a small network, and download nothing.")
    ] = False,
) -> None:
    """Look at your data, and write a study that suits it and this machine."""
    first = study.init_study(data, to, overrides or [], encoder=encoder, from_scratch=from_scratch)
    for block in first.data:
        print_safely(f"{block}\n")
    warn(first.warnings)
    print_safely(f"Wrote {first.file}:\n\n{first.text}")
    if first.corrections:
        print_safely(f"Corrections go into {first.corrections}")
    if seconds := first.seconds:
        unit, name = time_unit(seconds)
        typer.echo(f"Time: about {seconds / unit:,.1f} {name} on this machine")
    print_safely("\n  ".join(["Next:", *first.commands]))


@app.command()
def suspects(
    study_dir: StudyDir,
    cell: CellName = None,
    test: Annotated[
        bool, typer.Option("--test", help="Rank the test images too. Mending them flatters the score.")
    ] = False,
    sample: Annotated[
        int, typer.Option(metavar="N", help="Also offer N random validation images, to measure by.")
    ] = 0,
) -> None:
    """Find wrong labels and other faults, and write a page on which to review them."""
    result = study.find_suspects(study_dir, cell, test, sample)
    assert result.findings.suspects
    warn(result.warnings)
    print_safely(result.findings.suspects.summary())
    print_safely(f"See suspects.csv, issues.csv and index.html in {result.report}")
    print_safely(f"To review the images, open {result.review}")


@app.command()
def labels(
    study_dir: StudyDir,
    to: Annotated[str, typer.Option(metavar="FILE", help="The CSV file to write.")],
    cell: CellName = None,
) -> None:
    """Write every image's label, with the corrections applied."""
    written = study.write_labels(study_dir, to, cell)
    print_safely(
        f"Wrote {written.images:,} labels to {written.file}: {written.relabelled:,} corrected, "
        f"and {written.dropped:,} dropped image(s) left out"
    )
