"""The commands that check a plug-in or a machine, and set up a cluster."""

from typing import Annotated

import typer

import study

from ..errors import StudyError, for_users
from .terminal import print_safely, warn

app = typer.Typer()


@app.command()
def check(
    plugin: Annotated[str, typer.Argument(metavar="PLUG-IN", help="file.py:name, or package.module:name.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One of its settings. Repeatable.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(help="network, data, noise, objective, method or measure; by default it is found."),
    ] = None,
    channels: Annotated[int, typer.Option(min=1, max=3, help="Of the images that a network is given.")] = 3,
    size: Annotated[int, typer.Option(min=8, max=1024, help="The side of those images.")] = 32,
    classes: Annotated[int, typer.Option(min=2, max=1000, help="For a noise or a measure.")] = 10,
) -> None:
    """Run the conformance check on a plug-in of any kind."""
    from pydantic import ValidationError

    from ..imports import own_packages_first

    own_packages_first()
    with for_users():
        from trainables import ConformanceError, check_plugin

        from ..config.validation_errors import first_problem
        from ..config.yaml_file import read_override

        try:
            typed = dict(read_override(each, "KEY=VALUE, as in depth=3") for each in settings or [])
            checked = check_plugin(plugin, typed, kind=kind, channels=channels, size=size, classes=classes)
        except ValidationError as error:
            problem = first_problem(error, [])
            raise StudyError(f"--set {'.'.join(map(str, problem.place)) or 'KEY=VALUE'}: {problem}") from None
        except ConformanceError as error:
            typer.echo(f"{plugin} fails the check: {error}", err=True)
            raise typer.Exit(1) from None
    warn(checked.warnings)
    print_safely(f"The {checked.kind} plug-in {plugin} passes. It {' and '.join(checked.findings)}.")


@app.command()
def doctor(
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The store to check: a folder, or s3://...")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="A", help="Check every node of this Ray cluster: auto, or HOST:PORT."),
    ] = None,
    speed: Annotated[bool, typer.Option("--speed", help="Also time a step, eagerly and replayed.")] = False,
) -> None:
    """Check this machine or a cluster, and a store, before a study."""
    diagnosis = study.diagnose(out, address=address, speed=speed)
    print_safely(str(diagnosis))
    if diagnosis.failures:
        raise typer.Exit(1)


@app.command()
def aws_template() -> None:
    """Print the CloudFormation template of the roles and the bucket that a cluster on AWS needs."""
    from ..aws.cluster_file import template

    typer.echo(template(), nl=False)


@app.command()
def cluster_file(
    region: Annotated[str, typer.Option(metavar="R", help="An AWS region, such as us-west-2.")],
    stack: Annotated[
        str, typer.Option(metavar="NAME", help="The stack made from `aws-template`.")
    ] = "noisestudy",
    workers: Annotated[int, typer.Option(metavar="N", help="The most GPU workers at once.")] = 8,
    disk: Annotated[int, typer.Option(metavar="GIB", help="The size of each node's disk.")] = 200,
    data: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="A folder of the bucket, copied to /data on each node."),
    ] = None,
) -> None:
    """Print a cluster.yaml for `ray up`, with your region's image and your stack's roles and bucket."""
    from ..aws.cluster_file import cluster_file as for_account

    text, notes = for_account(region, stack, workers, disk, data)
    typer.echo(text, nl=False)
    for note in notes:
        typer.echo(note, err=True)
