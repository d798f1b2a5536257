"""What several commands have in common: where they work, and how they print JSON."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Option

from lossd_service import embedded

if TYPE_CHECKING:
    from lossd import Client

Url: TypeAlias = Annotated[
    str | None, Option("--url", metavar="URL", help="Work on this server, and not in process.")
]
DataDir: TypeAlias = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="The store, when in process. Also LOSSD_DATA_DIR.",
        show_default="lossd-data",
    ),
]
AsJson: TypeAlias = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]


def connect(url: str | None, data_dir: Path | None, *, stores: bool = False) -> "Client":
    """In process, the data directory is only made by a command that `stores` something."""
    with _uncollected():
        return _client(url, data_dir, stores)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Looking for garbage among torch's modules, as they load and at exit, takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _client(url: str | None, data_dir: Path | None, stores: bool) -> "Client":
    from lossd import Client, InvalidInput

    if url is not None:
        if data_dir is not None or not url:
            raise InvalidInput("Give --url a server's address, and no --data-dir beside it.")
        return Client(url, retries=2)

    from lossd_service.settings import Settings

    settings = Settings.parse({"data_dir": data_dir})
    if settings.database_url and data_dir is None:
        return embedded(database_url=settings.database_url)
    directory = settings.data_dir
    return embedded(directory if stores or _has_store(directory) else None)


def _has_store(directory: Path) -> bool:
    try:
        return (directory / "lossd.db").exists()
    except OSError:
        return True  # another user's, perhaps: opening it says what is wrong


def print_json(value: Any) -> None:
    """In ASCII, so that no terminal or locale can make anything else of it."""
    print(json.dumps(value, allow_nan=False))


def as_data(result: Any) -> Any:
    return json.loads(result.model_dump_json())


def listed(text: str) -> list[str]:
    """A,B,C, where a name with a comma in it goes in double quotes."""
    import csv

    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
