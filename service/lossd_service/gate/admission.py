"""One budget of bytes for the whole server, and a bounded queue in front of it."""

import asyncio
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from lossd_service.errors import Overloaded
from lossd_service.settings import Settings

_SMALL_BYTES = 4 << 20
_SMALL_SHARE = 8  # large requests leave one part in this many of the budget to small ones
_THREADS_PER_LANE = 16


@dataclass(eq=False)
class Lane:
    """Small and large requests queue apart and have their own threads."""

    name: str
    ceiling: int  # of the budget in use, up to which this lane's requests are let in
    running: int = 0
    waiting: "deque[tuple[int, asyncio.Future[Ticket]]]" = field(default_factory=deque)
    threads: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(_THREADS_PER_LANE, "lossd-request")
    )


@dataclass(eq=False)
class Ticket:
    lane: Lane
    nbytes: int


class Admission:
    """For the event loop's thread, except `extend`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        budget = int(settings.memory_bytes)
        self.small = Lane("small", budget)
        self.large = Lane("large", budget - budget // _SMALL_SHARE)
        self.used = 0
        self._lock = threading.Lock()

    async def admit(self, nbytes: int) -> Ticket:
        """Waits for room. A request that needs more than there is at all gets to run alone."""
        lane = self.small if nbytes <= _SMALL_BYTES else self.large
        nbytes = min(nbytes, self.large.ceiling)
        if not lane.waiting and (ticket := self._take(lane, nbytes)):
            return ticket
        if len(lane.waiting) >= self._settings.queue_length:
            raise Overloaded("The server's queue is full; try again shortly.")
        turn: asyncio.Future[Ticket] = asyncio.get_running_loop().create_future()
        lane.waiting.append((nbytes, turn))
        try:
            await asyncio.wait([turn], timeout=self._settings.queue_seconds)
            if not turn.done():
                raise Overloaded("The server stayed busy; try again shortly.")
        except BaseException:
            if turn.done():
                self.release(turn.result())
            else:
                lane.waiting.remove((nbytes, turn))
                self._let_in()
            raise
        return turn.result()

    def extend(self, ticket: Ticket, nbytes: int) -> None:
        """For a need that shows only mid-request. It never waits: two that did would deadlock."""
        nbytes = min(nbytes, self.large.ceiling - ticket.nbytes)
        with self._lock:
            if self.used + nbytes > self.small.ceiling:
                raise Overloaded("The server has no memory free for this now; try again shortly.")
            self.used += nbytes
            ticket.nbytes += nbytes

    def release(self, ticket: Ticket) -> None:
        with self._lock:
            self.used -= ticket.nbytes
        ticket.lane.running -= 1
        self._let_in()

    def _let_in(self) -> None:
        for lane in (self.small, self.large):
            while lane.waiting and (ticket := self._take(lane, lane.waiting[0][0])):
                lane.waiting.popleft()[1].set_result(ticket)

    def _take(self, lane: Lane, nbytes: int) -> Ticket | None:
        with self._lock:
            # Small requests may never all end at once, so they cannot keep a lone large one out.
            fits = self.used + nbytes <= lane.ceiling or not lane.running
            if not fits or lane.running >= _THREADS_PER_LANE:
                return None
            self.used += nbytes
        lane.running += 1
        return Ticket(lane, nbytes)
