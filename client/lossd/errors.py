"""Everything that lossd raises, on either side of the wire."""

import reprlib
from collections.abc import Callable, Collection
from itertools import islice
from typing import ClassVar, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class LossdError(Exception):
    """The root of the tree. `code` is stable; `row` counts from 0, where one row is at fault."""

    code: ClassVar[str] = "internal"

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class InvalidInput(LossdError, ValueError):
    """The request is wrong, and sending it again will not help."""

    code = "invalid_input"


class NotFound(LossdError):
    """Nothing has that name or version."""

    code = "not_found"


class Conflict(LossdError):
    """The request contradicts what is stored."""

    code = "conflict"


class Unauthorized(LossdError):
    """The token is missing, wrong, or not allowed to do this."""

    code = "unauthorized"


class TooLarge(LossdError):
    """The request is past one of the server's limits."""

    code = "too_large"


class Unavailable(LossdError):
    """The server cannot be reached, or cannot do the work now."""

    code = "unavailable"


BY_CODE = {error.code: error for error in LossdError.__subclasses__()}


def attempt(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | LossdError:
    """The function's result or its error, for batches in which each item fails alone."""
    try:
        return function(*args, **kwargs)
    except LossdError as error:
        # A traceback would keep the failed item's arrays alive.
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
_SHORT.maxlevel = 2


def brief(value: object) -> str:
    """A user's value for a message: quoted, on one line, and never long."""
    return _SHORT.repr(value)


def listing(values: Collection[object], most: int = 8) -> str:
    """The first few of a user's values, for a message."""
    shown = ", ".join(brief(value) for value in islice(values, most))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
