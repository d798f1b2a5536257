"""One Dask worker and two, on 8 GB of Parquet, beside two plain processes as the ceiling.

The files are made in a temporary directory, or kept in the one that SCALING_DATA names.
"""

import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import lossd_service
from benchmarks.files import write_predictions
from benchmarks.harness import AtMost, CannotRun, Comparison, Faster, medians, timed
from benchmarks.memory import peak_growth
from lossd import Client
from tests.servers import Server

_FILES = 8
_FILE_BYTES = 10**9


def comparisons() -> Iterator[Comparison]:
    if find_spec("distributed") is None or len(os.sched_getaffinity(0)) < 2:
        raise CannotRun("it needs the dask extra and two cores")
    with tempfile.TemporaryDirectory() as directory:
        paths = made(Path(os.environ.get("SCALING_DATA", directory)))
        yield from on_workers(paths, Path(directory))
        yield ceiling(paths[:2])


def made(directory: Path) -> list[Path]:
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{number}.parquet" for number in range(_FILES)]
    if not paths[-1].exists():
        write_predictions(paths[0], _FILE_BYTES)
        for path in paths[1:]:
            shutil.copyfile(paths[0], path)
    return paths


def on_workers(paths: list[Path], directory: Path) -> Iterator[Comparison]:
    from lossd_service.cluster import evaluate_files
    from tests.clusters import local_cluster

    reports, shards = [], []

    def job(files: list[Path], **options: Any) -> None:
        shards.clear()
        reports.append(evaluate_files(files, dask, progress=lambda *_: shards.append(1), **options))

    with local_cluster(2) as dask:
        job(paths[:1])
        # The scheduler runs in this process too, so its memory counts as the driver's.
        small, large = (peak_growth(os.getpid(), partial(job, p)) for p in (paths[:1], paths))
        two = timed(partial(job, paths))
        with Server(directory / "server") as server, Client(server.url) as client:
            job(paths[:1], client=client, run="warm")
            yield _into_run(server, timed(partial(job, paths[:1], client=client, run="r")), reports)
        dask.retire_workers([*dask.nthreads()][:1], close_workers=True)
        assert len(dask.nthreads()) == 1
        one = timed(partial(job, paths))
    first, last = reports[0], reports[-1]
    assert last.count == _FILES * first.count
    np.testing.assert_allclose(last.loss, first.loss, rtol=1e-9)
    gigabytes = sum(path.stat().st_size for path in paths) / 1e9
    work = f"{gigabytes:.1f} GB, {last.count:,} × {last.class_count}, {len(shards)} shards"
    yield Comparison(f"two workers, {work}", two, "one worker", one, Faster(1.7))
    yield Comparison("driver's growth, all files", large, "one file", small, AtMost(32e6), "bytes")


def _into_run(server: Server, seconds: float, reports: list[Any]) -> Comparison:
    """Beside the time in which the server took the records, as its log has it."""
    taken = [
        float(line.partition("ms=")[2].split()[0]) / 1000
        for line in server.log.splitlines()
        if "operation=add_records" in line
    ]
    work = f"two workers into a run, {reports[-1].count:,} rows"
    return Comparison(work, seconds, "the server's share", sum(taken[len(taken) // 2 :]))


def ceiling(paths: list[Path]) -> Comparison:
    """What a second core is worth to this work here, with nothing to coordinate."""
    cores, spawn = sorted(os.sched_getaffinity(0))[:2], multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, os.sched_setaffinity, (0, cores[:1])) as first,
        ProcessPoolExecutor(1, spawn, os.sched_setaffinity, (0, cores[1:])) as second,
    ):

        def on(*pools: ProcessPoolExecutor) -> None:
            for future in [p.submit(_evaluate, path) for p, path in zip(pools, paths, strict=True)]:
                future.result()

        on(first, second)
        sides = partial(on, first, second), partial(on, first, first)
        two, one = medians(*sides, rounds=2, warm_up=False)
    return Comparison(f"two plain processes, {len(paths)} of the files", two, "one process", one)


@cache
def _client() -> Client:
    return lossd_service.embedded(device="cpu", threads=1)


def _evaluate(path: Path) -> int:
    return _client().evaluate_file(path).count
