"""The commands that find and mend wrong labels."""

from typing import Annotated

import typer

import study

from ..errors import StudyError
from .results import CellName, StudyDir
from .terminal import print_safely, time_unit, warn

app = typer.Typer()

DataSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="data.NAME=VALUE", help="How to read the data, as in data.label_column=breed."
    ),
]
EncoderName = Annotated[
    str | None, typer.Option(metavar="NAME", help="A Hub id or a model's folder; by default DINOv2-small.")
]


@app.command()
def init(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A folder of class folders, a CSV file or an .npz file.")
    ],
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="The study file; by default named after DATA.")
    ] = None,
    overrides: DataSettings = None,
    encoder: EncoderName = None,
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
    source: Annotated[
        str,
        typer.Argument(
            metavar="STUDY_DIR|DATA",
            help="OUT/studies/NAME; or with --to a folder, a CSV file or an .npz file.",
        ),
    ],
    to: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where the findings go; by default the study's report.")
    ] = None,
    cell: CellName = None,
    test: Annotated[
        bool, typer.Option("--test", help="Rank the test images too. Mending them flatters the score.")
    ] = False,
    sample: Annotated[
        int, typer.Option(metavar="N", help="Also offer N random validation images, to measure by.")
    ] = 0,
    overrides: DataSettings = None,
    encoder: EncoderName = None,
) -> None:
    """Find wrong labels and other faults, and write a page on which to review them."""
    if _is_study(source, to):
        if overrides or encoder:
            raise StudyError("--set and --encoder are for data without a study; a study has its own settings")
        found = study.find_suspects(source, cell, test, sample, to)
    elif cell or sample:
        raise StudyError("--cell and --sample need a study's models; write a study with `noisestudy init`")
    else:
        found = study.inspect_files(source, str(to), overrides or [], encoder=encoder, test=test)
    warn(found.warnings)
    print_safely(found.suspects.summary())
    print_safely(f"See suspects.csv, issues.csv and the other files in {found.report}")
    print_safely(f"To review the images, open {found.review}")


def _is_study(source: str, to: str | None) -> bool:
    from ..store.manifest import open_study

    try:
        open_study(source)
    except StudyError as error:
        if not to:
            raise StudyError(
                f"{error}\nFor data without a study, add --to and a folder for the findings"
            ) from None
        return False
    return True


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
