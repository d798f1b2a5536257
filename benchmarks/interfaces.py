"""Other inputs and outputs through each door, on shapes that nothing was tuned to."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import lossd
from benchmarks import floors, workloads
from benchmarks.harness import Comparison, compare, medians
from lossd.tensors import Array
from tests.servers import Server

# What is asked, of which method, with which arguments, and the bytes that cross in both directions.
Case = tuple[str, Callable[..., object], dict[str, Any], int]


def comparisons() -> Iterator[Comparison]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.url) as http,
        lossd.Client(server.grpc_url) as grpc,
    ):
        doors = {"HTTP": http, "gRPC": grpc}
        with floors.bare_socket() as send:
            for work, method, arguments, nbytes in _large():
                floor = partial(send, np.ones(nbytes, np.uint8))
                calls = (partial(method, client, **arguments) for client in doors.values())
                *ours, theirs = medians(*calls, floor, rounds=3)
                for door, seconds in zip(doors, ours, strict=True):
                    against = f"{nbytes / 1e6:.0f} MB through a bare socket"
                    yield Comparison(f"{work}, {door}", seconds, against, theirs)
        with floors.plain_fastapi() as peer:
            yield _curl(server.url, peer)
        yield from _small(doors)


def _large() -> Iterator[Case]:
    score, evaluate = lossd.Client.score, lossd.Client.evaluate
    logits, labels = workloads.predictions(261, 128_256)
    halves = torch.from_numpy(logits).bfloat16()
    yield "bfloat16, 261 × 128,256", score, {"logits": halves, "labels": labels}, halves.nbytes

    logits, labels = workloads.predictions(63 * 111 * 113, 21)
    pixels = {"logits": logits.reshape(63, 21, 111, 113), "labels": labels.reshape(63, 111, 113)}
    yield "(63, 21, 111, 113)", score, pixels, logits.nbytes + labels.nbytes

    logits, labels = workloads.predictions(1_000_003, 13)
    per_row = {"logits": logits, "labels": labels, "reduction": "none"}
    yield "per-row output, 1,000,003 × 13", score, per_row, logits.nbytes + 2 * labels.nbytes

    logits, labels = workloads.predictions(16_411, 1021)
    work = "`evaluate`, string labels and ids, 16,411 × 1,021"
    yield work, evaluate, _named(logits, labels), logits.nbytes
    work = "`log_softmax`, 16,411 × 1,021"
    yield work, lossd.Client.log_softmax, {"logits": logits}, 2 * logits.nbytes


def _small(doors: dict[str, lossd.Client]) -> Iterator[Comparison]:
    logits, labels = workloads.predictions(37, 13)
    halves, named = torch.from_numpy(logits).bfloat16(), _named(logits, labels)
    for door, client in doors.items():
        cases = {
            "bfloat16 with per-row output": partial(client.score, halves, labels, reduction="none"),
            "`evaluate`, string labels and ids": partial(client.evaluate, **named),
        }
        plain, *ours = medians(partial(client.score, logits, labels), *cases.values(), rounds=5)
        for work, seconds in zip(cases, ours, strict=True):
            yield Comparison(f"{work}, 37 × 13, {door}", seconds, "a plain `score`", plain)


def _named(logits: Array, labels: Array) -> dict[str, Any]:
    classes = [f"class {number}" for number in range(logits.shape[1])]
    names, ids = [classes[label] for label in labels], [f"{n}.png" for n in range(len(labels))]
    return {"logits": logits, "labels": names, "classes": classes, "ids": ids}


def _curl(url: str, peer: str) -> Comparison:
    logits, labels = workloads.predictions(37, 13)
    body = json.dumps({"logits": logits.tolist(), "labels": labels.tolist()})

    def post(to: str) -> None:
        options = ["--fail", "--noproxy", "*", "-H", "content-type: application/json", "-d", body]
        subprocess.run(["curl", *options, to], check=True, capture_output=True)

    ours, empty = partial(post, f"{url}/v1/score"), partial(post, f"{peer}/empty")
    return compare("curl with JSON, 37 × 13", ours, "curl to an empty FastAPI route", empty)
