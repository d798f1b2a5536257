"""The options that make a command a gate for CI."""

from typing import Annotated, TypeAlias

from typer import Exit, Option

from lossd_service.cli import terminal

Require: TypeAlias = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="Exit 1 unless it holds, as in 'accuracy>=0.9'. Repeatable."),
]


def enforce(failures: list[str]) -> None:
    for reason in failures:
        terminal.say(f"Gate failed: {reason}")
    if failures:
        raise Exit(1)
