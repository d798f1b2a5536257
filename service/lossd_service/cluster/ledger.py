"""Which shards a run has, as their batch ids tell, and adding the others in order."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import distributed

from lossd.errors import Conflict
from lossd.models.files import FILE_BATCH, SHARD_BATCH, added_otherwise
from lossd.models.runs import Receipt
from lossd.runs import Run
from lossd_service.cluster.messages import Part
from lossd_service.cluster.session import Session

_AHEAD_PER_THREAD = 3  # shards that are being scored, or wait on a worker's disk for their turn


class BatchId(NamedTuple):
    place: str
    mark: str
    stamp: str  # covers how the file was read, too
    span: str

    def __str__(self) -> str:
        return SHARD_BATCH + ":".join(self)


def changed(run: str, part: Part) -> Conflict:
    return Conflict(
        f"Run {run!r} has rows of {part.file.scores.name}, but the file has changed since, or is "
        "now read or cut in another way. Put it back as it was, or use another run."
    )


def add_parts(
    session: Session,
    run: Run,
    parts: Sequence[Part],
    reading_hash: str,
    advance: Callable[[Part], None],
) -> str:
    """Returns a line on what was done."""
    done, doubtful, new = _sorted_out(run, parts, reading_hash)
    for part in done:
        advance(part)
    rows = added = 0
    # The doubtful come first, so that a changed file is found before any of it is added.
    for part, receipt in _in_turn(session, [*doubtful, *new]):
        if receipt and not receipt.already_stored:
            rows, added = rows + receipt.count, added + 1
        advance(part)
    return (
        f"run {run.name}: added {rows:,} rows from {added:,} of {len(parts):,} shards; "
        f"skipped {len(done):,} unread"
    )


def _sorted_out(
    run: Run, parts: Sequence[Part], reading_hash: str
) -> tuple[list[Part], list[tuple[Part, BatchId]], list[tuple[Part, BatchId]]]:
    """Those that the run has, those that it has unless their file has changed, and the new.

    A doubtful one goes again under its old id, for the server to compare the scores' hashes.
    """
    by_place, by_mark = defaultdict(list), defaultdict(set)
    stored: dict[tuple[str, str], BatchId] = {}
    for text in run.batch_ids():
        if text.startswith(FILE_BATCH):
            raise added_otherwise(run.name, "without")
        if text.startswith(SHARD_BATCH) and text.count(":") == len(BatchId._fields):
            old = BatchId(*text.split(":")[1:])
            stored[old.place, old.span] = old
            by_place[old.place].append(old)
            by_mark[old.mark].add(old.span)
    spans = defaultdict(set)
    for part in parts:
        spans[part.identity.mark].add(part.span)
    done, doubtful, new = [], [], []
    for part in parts:
        place, mark = part.identity.place, part.identity.mark
        marks, cuts = {old.mark for old in by_place.pop(place, ())}, by_mark.pop(mark, set())
        if marks - {mark} or cuts - spans[mark]:
            raise changed(run.name, part)
        now = BatchId(place, mark, part.identity.stamp + reading_hash, part.span)
        if (earlier := stored.get((place, part.span))) is None:
            new.append((part, now))
        elif earlier == now:
            done.append(part)
        else:
            doubtful.append((part, earlier))
    return done, doubtful, new


def _in_turn(
    session: Session, work: Sequence[tuple[Part, BatchId]]
) -> Iterator[tuple[Part, Receipt | None]]:
    """Shards are scored side by side but sent one by one, so a run's rows have the files' order."""
    unsent = enumerate(work)
    running: deque[tuple[Part, str, Any]] = deque()
    while True:
        room = _AHEAD_PER_THREAD * max(sum(session.dask.nthreads().values()), 1) - len(running)
        for at, (part, batch_id) in islice(unsent, max(room, 0)):
            turn = f"{session.name}-turn-{at}"
            future = session.submit("add", part.name, part, str(batch_id), turn, priority=-at)
            running.append((part, turn, future))
        if not running:
            return
        part, turn, future = running.popleft()
        event = distributed.Event(turn, session.dask)
        event.set()
        try:
            receipt = session.result(future)
        finally:
            event.clear()
        future.release()  # or Dask would score it again if its worker were lost
        yield part, receipt
