"""How long pages take in Chromium, from the address to the first frame, on large stores."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lossd_service
from benchmarks.harness import AtMost, CannotRun, Comparison, timed
from lossd import Client
from tests.browser import CHROMIUM, DESKTOP, chromium
from tests.servers import Server

PAGES = {
    "list of 1,000 runs": "/",
    "run of 10 million rows, 10 classes": "/runs/long",
    "rows of one of its cells": "/runs/long/rows?label=3&prediction=5",
    "rows of one of its slices": "/runs/long/rows?slice=fold&value=2",
    "comparison of it with itself": "/compare?baseline=long&candidate=long",
    "binary run of 10 million rows": "/runs/binary",
    "run of 50,000 classes": "/runs/wide",
    "rows of one of its classes": "/runs/wide/rows?label=c7",
    "similarity of 50,000 classes": "/registry/similarities/wide",
    "run of 100 classes, with its heat map": "/runs/hundred",
}


def fill(client: Client) -> None:
    random = np.random.default_rng(0)

    def predictions(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
        labels, logits = random.integers(classes, size=rows), random.random((rows, classes), "f")
        logits[np.arange(rows), labels] += 0.5
        return 6 * logits, labels

    for number in range(996):
        tags = {"model": f"m{number % 5}"}
        run = client.runs.create(f"run-{number}", tags=tags, step=number // 5)
        run.add(*predictions(50, 10))
    client.runs.create("hundred").add(*predictions(10_000, 100))
    for name, classes in ("long", 10), ("binary", 2):
        run = client.runs.create(name)
        for _ in range(10):
            run.add(*predictions(10**6, classes), slices={"fold": np.arange(10**6) % 5})
    names = [f"c{number}" for number in range(50_000)]
    client.similarities.from_groups("wide", np.arange(50_000) // 8, classes=names)
    # Windows on one vector, so that every class occurs without 10 GB of scores.
    scores = np.lib.stride_tricks.sliding_window_view(random.random(100_000, "f") * 6, 50_000)
    client.runs.create("wide", similarity="wide").add(scores[:50_000], np.arange(50_000))


def measure(directory: Path) -> Iterator[Comparison]:
    with Server(directory) as server, chromium() as browser:
        page = browser.new_page(viewport=DESKTOP)
        for work, path in PAGES.items():
            seconds = [timed(partial(_show, page, server.url + path)) for _ in range(3)]
            yield Comparison(f"page: {work}", statistics.median(seconds), target=AtMost(1))


def comparisons() -> Iterator[Comparison]:
    if CHROMIUM is None:
        raise CannotRun("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as directory:
        with lossd_service.embedded(Path(directory) / "data", device="cpu") as client:
            fill(client)
        yield from measure(Path(directory))


def _show(page: Any, url: str) -> None:
    if not page.goto(url).ok:
        raise RuntimeError(f"{url}: {page.inner_text('main')}")
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
