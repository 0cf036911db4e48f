"""The `noisestudy` command. `commands/` has its subcommands."""

import atexit
import gc
from typing import Annotated

import typer

from .commands import labels, machines, models, plugins, reporting, running, searching
from .version import release

app = typer.Typer(
    help="Studies of learning from noisy labels: one YAML file, from pretraining to the table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (running, searching, reporting, labels, models, plugins, machines):
    app.add_typer(group.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"noisestudy {release()}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    atexit.register(gc.freeze)  # Python would spend up to two seconds collecting torch's modules
