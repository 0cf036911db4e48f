"""The command that checks a plug-in."""

from typing import Annotated, Any

import typer

from ..errors import StudyError, for_users
from .terminal import plain_errors, print_safely, warn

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

    with plain_errors(), own_packages_first(), for_users():
        from trainables import ConformanceError, check_plugin

        from ..config.validation_errors import first_problem

        try:
            typed = dict(map(_setting, settings or []))
            checked = check_plugin(plugin, typed, kind=kind, channels=channels, size=size, classes=classes)
        except ValidationError as error:
            problem = first_problem(error, [])
            raise StudyError(f"--set {'.'.join(map(str, problem.place)) or 'KEY=VALUE'}: {problem}") from None
        except ConformanceError as error:
            typer.echo(f"{plugin} fails the check: {error}", err=True)
            raise typer.Exit(1) from None
    warn(checked.warnings)
    print_safely(f"The {checked.kind} plug-in {plugin} passes. It {' and '.join(checked.findings)}.")


def _setting(text: str) -> tuple[str, Any]:
    from ..config.yaml_file import parse_yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise StudyError(f"--set {text}: expected KEY=VALUE, as in depth=3")
    return key.strip(), parse_yaml(value.encode(), f"--set {text}")[0]
