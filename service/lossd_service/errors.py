"""Finer kinds of error that a door tells apart. A client sees each as its parent."""

from lossd.errors import Unauthorized, Unavailable


class Forbidden(Unauthorized):
    """No token would help: this one may only read, or the request came from a foreign site."""


class Overloaded(Unavailable):
    """Nothing was done, and there will soon be room."""

    retry_after_seconds = 1


class InDoubt(Unavailable):
    """The database failed in the middle of a commit. Only a repeatable request may be retried."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The store failed, and the change may or may not be saved: {cause}.")


class Stalled(Unavailable):
    """The client stopped sending or reading."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"No bytes moved for {seconds:g} seconds, so the request was dropped.")


class Disconnected(Unavailable):
    """The client went away before its request was complete."""

    def __init__(self) -> None:
        super().__init__("The connection ended before the request did.")
