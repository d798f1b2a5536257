"""The `lossd` command. Each subcommand imports what it needs when it runs, to start quickly."""

from typing import Annotated

import typer

from lossd_service.cli import compare, registry, runs, score, serve, terminal

# Help is plain text, since loading Rich would double the time that it takes.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(score.score)
app.add_typer(runs.runs, name="runs")
app.add_typer(registry.similarities, name="similarities")
app.add_typer(registry.weights, name="weights")
app.command()(compare.compare)
app.command()(serve.serve)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("lossd", version("lossd"))
        raise typer.Exit


@app.callback()
def lossd(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Scores predictions: NLL, cross-entropy and SimLoss."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="lossd")
    except Exception as error:
        raise SystemExit(_reported(error)) from None


def _reported(error: Exception) -> int:
    """The exit status. Python's own for an exception is 1, which here means that a gate failed."""
    import traceback

    from lossd import errors

    if not isinstance(error, errors.LossdError):
        traceback.print_exception(error)
        return 3
    terminal.say(f"lossd: {error}")
    return 3 if isinstance(error, errors.Unavailable) or type(error) is errors.LossdError else 2
