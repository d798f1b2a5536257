"""Comparisons, their targets, and how two ways of doing one job are timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

Unit: TypeAlias = Literal["seconds", "bytes"]
Work: TypeAlias = Callable[[], object]

_TURN_SECONDS = 0.05
_REST_SECONDS = 0.01  # torch's threads spin for a while after their work, at the next side's cost


class CannotRun(Exception):
    """This machine lacks something that a topic needs."""


@dataclass(frozen=True)
class Faster:
    """At least this many times as fast as a peer."""

    times: float


@dataclass(frozen=True)
class Within:
    """At most this many times a floor."""

    times: float


@dataclass(frozen=True)
class AtMost:
    """At most this amount, in the comparison's unit."""

    amount: float


Target: TypeAlias = Faster | Within | AtMost | None


@dataclass(frozen=True)
class Comparison:
    """One row of the table. `theirs` is the figure of the peer or floor named by `against`."""

    work: str
    ours: float
    against: str = ""
    theirs: float | None = None
    target: Target = None
    unit: Unit = "seconds"

    @property
    def missed(self) -> bool:
        match self.target, self.theirs:
            case None, _:
                return False
            case AtMost(amount), _:
                return self.ours > amount
            case Faster(times), float(theirs) | int(theirs):
                return self.ours * times > theirs
            case Within(times), float(theirs) | int(theirs):
                return self.ours > theirs * times
        raise ValueError(f"{self.work}: a ratio as the target needs a figure to compare with.")


def timed(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*sides: Work, rounds: int = 9, warm_up: bool = True) -> list[float]:
    """Each side's median seconds. The sides take turns, so that noise falls on all alike."""
    for side in sides if warm_up else ():
        side()
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, seconds in zip(sides, samples, strict=True):
            time.sleep(_REST_SECONDS)
            end = time.perf_counter() + _TURN_SECONDS
            seconds.append(timed(side))
            while time.perf_counter() < end:
                seconds.append(timed(side))
    return [statistics.median(seconds) for seconds in samples]


def compare(
    work: str,
    ours: Work,
    against: str,
    theirs: Work,
    target: Target = None,
    *,
    rounds: int = 9,
    warm_up: bool = True,
) -> Comparison:
    """Times `ours` and `theirs` side by side."""
    our_seconds, their_seconds = medians(ours, theirs, rounds=rounds, warm_up=warm_up)
    return Comparison(work, our_seconds, against, their_seconds, target)
