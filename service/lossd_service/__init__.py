"""The lossd service. `embedded()` runs it inside the calling process."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lossd import Client

__all__ = ["embedded"]


def embedded(data_dir: str | os.PathLike[str] | None = None, **settings: object) -> "Client":
    """The same `Client`, with no server and no socket. Without `data_dir`, nothing is kept.

    `settings` are the server's, such as `device="cpu"`. With `database_url`, which is never taken
    from the environment, the store is that database.
    """
    # Imported here, so that the command line starts without them.
    from lossd import Client
    from lossd_service.operations import Operations
    from lossd_service.settings import Settings

    if data_dir is not None:
        settings["data_dir"] = data_dir
    parsed = Settings.parse(settings)
    if not settings.get("database_url"):
        parsed = parsed.model_copy(update={"database_url": None})
    return Client(transport=Operations(parsed, temporary=data_dir is None))
