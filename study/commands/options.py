"""The arguments and options that several commands take."""

from typing import Annotated

import typer

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="A YAML file, or a recipe's name.")]
StudyDir = Annotated[str, typer.Argument(metavar="STUDY_DIR", help="OUT/studies/NAME")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The store for all results: a folder, or s3://...")]
CellName = Annotated[
    str | None, typer.Option(metavar="LABELS", help="As in variant=ELR. By default, the best on validation.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="PATH=VALUE", help="Overrides a value, as in base.epochs=5. May be repeated."
    ),
]
