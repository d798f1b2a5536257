"""What commands print. Users' text is never markup, and never anything that a terminal obeys."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: str) -> None:
    """A result, on standard output."""
    _write(sys.stdout, text)


def say(text: str) -> None:
    """Anything else, on standard error."""
    _write(sys.stderr, text)


def _write(stream: TextIO, text: str) -> None:
    text = _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [header, *([str(cell).replace("\n", r"\n") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextmanager
def progress(
    action: str, total: int, *, of_bytes: bool = True
) -> Iterator[Callable[[int], None] | None]:
    """A bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    amount = bars.DownloadColumn() if of_bytes else bars.TaskProgressColumn()
    columns = action, bars.BarColumn(), amount, bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task, done = bar.add_task(action, total=total), 0

        def advance(nbytes: int) -> None:
            nonlocal done
            done += nbytes
            bar.update(task, completed=min(done, total))  # a file's first rows are read twice

        yield advance
