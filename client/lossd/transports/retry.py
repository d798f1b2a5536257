"""Trying again, politely."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from lossd.errors import LossdError

T = TypeVar("T")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 30.0
# Its own generator: a retry must not disturb the caller's seeded experiment.
_jitter = random.SystemRandom()


class Transient(Exception):
    """An attempt failed with `error`, and another is both safe and worth making."""

    def __init__(self, error: LossdError, wait: float = 0.0) -> None:
        self.error = error
        self.wait = wait  # the least pause, in seconds, that the server asked for


def with_retries(attempt: Callable[[], T], retries: int) -> T:
    pause = _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except Transient as failure:
            if retries <= 0:
                raise failure.error from failure.__cause__
            time.sleep(min(failure.wait + pause * _jitter.uniform(0.5, 1), _LONGEST_PAUSE))
        retries -= 1
        pause = min(pause * 2, _LONGEST_PAUSE)
