"""The device, the kernel that suits it, and the threads that feed it."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch

from lossd.allocator import keep_freed_memory
from lossd.errors import InvalidInput, Unavailable
from lossd.tensors import BFLOAT16
from lossd_service.engine.kernels.compiling import compile_loops
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.engine.kernels.fused import FusedKernel
from lossd_service.engine.kernels.rows import Kernel, Question, Survey
from lossd_service.engine.similarities import Groups
from lossd_service.engine.stacks import Stack

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # memory, not arithmetic, is the limit beyond this


def choose_kernel(device: str) -> Kernel:
    """For `auto`, `cpu`, `cuda` or `cuda:N`."""
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return FusedKernel()
    match = re.fullmatch(r"auto|cuda(?::([0-9]{1,3}))?", device)
    if not match:
        raise InvalidInput(f"The device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    index, found = int(match[1] or 0), torch.cuda.device_count()
    if index >= found:
        cause = f"torch finds {found} CUDA GPUs"
        if torch.version.cuda is None:
            cause = f"torch {torch.__version__} was built without CUDA"
        raise Unavailable(f"Device {device} is not available: {cause}. Use device cpu or auto.")
    return TorchKernel(torch.device("cuda", index))


class Backend:
    def __init__(self, kernel: Kernel, threads: int | None = None) -> None:
        self.kernel = kernel
        self.device = kernel.device
        self._threads = threads or min(_usable_cores(), _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads, "lossd-kernel")
        keep_freed_memory()

    def map(
        self, work: Callable[[T], R], items: Iterable[T], most_in_hand: int | None = None
    ) -> Iterator[R]:
        """Results in order, with only a few items in hand at once. The first error wins."""

        def run(item: T) -> R:
            # Infinities are results here, and broken rows are refused by name.
            with np.errstate(all="ignore"):
                return work(item)

        items, most = iter(items), most_in_hand or 2 * self._threads + 1
        opening = list(islice(items, min(most, 2)))
        alone, items = len(opening) < 2, chain(iter(opening), items)
        del opening
        if alone:
            yield from map(run, items)
            return
        running: deque[Future[R]] = deque()
        try:
            for item in items:
                running.append(self._pool.submit(run, item))
                if len(running) >= most:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            wait([future for future in running if not future.cancel()])

    def warm_up(self) -> None:
        """Compiles and loads all that a request could need, so that none has to wait for it."""
        compile_loops()
        labels = np.zeros(1, np.int64)
        groups = Groups(torch.arange(2, device=self.device), 0.5)
        for dtype in (np.float64, np.float32, np.float16, BFLOAT16):
            scores = np.zeros((1, 2), dtype)
            for question in (
                Question(linear=False),
                Question(linear=False, similarity=groups),
                Question(linear=False, survey=Survey(bins=1)),
                Question(linear=False, stack=Stack([], groups, [0.5])),
            ):
                self.kernel(scores, labels, question)
            self.kernel(scores, labels, Question(linear=False), np.ones(2))

    def close(self) -> None:
        self._pool.shutdown()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
