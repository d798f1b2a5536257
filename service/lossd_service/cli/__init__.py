"""The `lossd` command. Each subcommand imports what it needs when it runs, to start quickly."""

import sys

import typer

from lossd.errors import InvalidInput, LossdError
from lossd_service.cli import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(serve.serve)


@app.callback()
def lossd() -> None:
    """Scores predictions: NLL, cross-entropy and SimLoss."""


def main() -> None:
    try:
        app()
    except LossdError as error:
        print(f"lossd: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 3)
