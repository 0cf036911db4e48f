"""The `noisestudy` command. `commands/` has its subcommands."""

import atexit
import gc
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .commands import labels, results, running, setting_up
from .disks import naming_full_disks
from .errors import StudyError
from .version import release


class _WithPlainErrors(TyperGroup):
    """Ends any command with a message in place of a traceback, unless the error is the program's own."""

    def invoke(self, ctx: Any) -> Any:
        try:
            with naming_full_disks():
                return super().invoke(ctx)
        except BrokenPipeError:  # as with `| head`, for which typer ends quietly
            raise
        except (StudyError, OSError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            typer.echo("Interrupted. The same command goes on from here.", err=True)
            raise typer.Exit(130) from None


app = typer.Typer(
    cls=_WithPlainErrors,
    help="Studies of learning from noisy labels: one YAML file, from pretraining to the table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (running, results, labels, setting_up):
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
