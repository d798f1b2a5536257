"""How far a process's memory rises while it works."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.harness import Work

_SAMPLE_SECONDS = 0.002


def peak_growth(pid: int, work: Work) -> int:
    """The most bytes by which the resident memory of process `pid` grew during `work`."""
    process, done = psutil.Process(pid), threading.Event()
    before = process.memory_info().rss

    def watch() -> int:
        peak = before
        while not done.wait(_SAMPLE_SECONDS):
            peak = max(peak, process.memory_info().rss)
        return int(max(peak, process.memory_info().rss) - before)

    with ThreadPoolExecutor(1) as pool:
        growth = pool.submit(watch)
        try:
            work()
        finally:
            done.set()
        return growth.result()
