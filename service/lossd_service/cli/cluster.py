"""`lossd score --dask`"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lossd_service.cli import terminal

if TYPE_CHECKING:
    from lossd import Client
    from lossd.models.files import FileReport

_THOUSANDTHS = 1000


def score(
    address: str,
    files: list[str],
    labels: list[str] | None,
    client: "Client",
    run: str | None,
    options: Mapping[str, Any],
) -> "FileReport":
    from lossd_service.cluster import evaluate_files

    shown = 0
    with (
        _reached(address) as dask,
        terminal.progress("Scoring", _THOUSANDTHS, of_bytes=False) as advance,
    ):

        def progress(done: int, total: int) -> None:
            nonlocal shown
            before, shown = shown, _THOUSANDTHS * done // max(total, 1)
            if advance:
                advance(shown - before)

        return evaluate_files(
            files, dask, labels, client=client, run=run, progress=progress, **options
        )


def _reached(address: str) -> Any:
    import distributed

    from lossd.errors import InvalidInput, Unavailable, brief

    try:
        if not address:
            raise ValueError("it is empty")
        return distributed.Client(address, set_as_default=False)
    except OSError as error:
        raise Unavailable(f"Cannot reach a Dask scheduler at {brief(address)}: {error}") from error
    except (ValueError, TypeError) as error:
        raise InvalidInput(
            f"--dask takes a scheduler's address, such as tcp://127.0.0.1:8786: {error}."
        ) from error
