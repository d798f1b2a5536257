"""What differs between the databases that can hold the store."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Protocol

import sqlalchemy as sa


class Use(IntEnum):
    """What a connection is taken for. A thread that holds one may take only a later kind.

    Each kind has its own share of the connections, so those who wait can never form a circle.
    """

    READING = 0
    WRITING = 1
    LOOKING_UP = 2


class Driver(Protocol):
    place: str  # for the log, so it has no password
    engine: sa.Engine  # keeps no connections, and they begin no transaction by themselves
    begin_reading: str
    begin_writing: str
    shares: Mapping[Use, int]  # the most connections at once, where there is a limit
    wait_seconds: float | None  # for one of them

    def lock(self, connection: sa.Connection, name: str) -> None:
        """Waits for any other write that has locked `name`, in whichever process."""

    def cause(self, error: sa.exc.DBAPIError) -> str:
        """As much of it as a client may know."""

    def shrink(self, connection: sa.Connection) -> bool:
        """Gives some of the room of deleted rows back to the disk, and says if there is more."""
        return False

    def in_doubt(self, error: sa.exc.DBAPIError) -> bool:
        """Whether a commit that failed in this way may still have happened."""
        return True

    def confirm(self) -> None:
        """Raises `Unavailable` if a commit would succeed and still not last."""
        return
