"""`score` through both doors and embedded, beside the wire, plain FastAPI and plain torch."""

import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import numpy as np
import torch

import lossd
import lossd_service
from benchmarks import floors, workloads
from benchmarks.harness import AtMost, Comparison, Faster, Within, Work, compare, medians, timed
from benchmarks.memory import peak_growth
from tests.servers import Server

_PROMPT = AtMost(0.1)  # compiling one kernel takes seconds
_SLICE_BYTES = 1 << 20


def comparisons() -> Iterator[Comparison]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.url) as client,
        httpx.Client(timeout=60) as http,
    ):
        # These two come first: they need a server that has done nothing yet.
        yield _first_requests(client)
        yield _growth(client, server, "HTTP")
        yield from _health_while_busy(client, server, http)
        yield _big_request(client, "HTTP", Within(1.4))
        with floors.plain_fastapi() as peer:
            yield _small_request(client, http, peer)
            yield _big_json(http, server.url, peer)
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.grpc_url) as client,
    ):
        yield _growth(client, server, "gRPC")
        yield _big_request(client, "gRPC", Within(3.5))
    with lossd_service.embedded(device="cpu") as client:
        yield from _embedded(client)


def _first_requests(client: lossd.Client) -> Comparison:
    logits, labels = workloads.predictions(32, 10)
    client.similarities.ordinal("near", 10, 0.5)
    calls = [
        partial(client.score, torch.from_numpy(logits).to(dtype), labels, similarity=similarity)
        for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)
        for similarity in (None, "near")
    ]
    first, again = (max(map(timed, calls)) for _ in range(2))
    work = "the slowest first request after `/readyz`, over four dtypes and two losses"
    return Comparison(work, first, "the same requests again", again, _PROMPT)


def _huge_request(client: lossd.Client) -> Work:
    return partial(client.score, *workloads.overlapping_predictions(20_000, 50_257))


def _growth(client: lossd.Client, server: Server, door: str) -> Comparison:
    growth = peak_growth(server.process.pid, _huge_request(client))
    work = f"the server's growth in one 4 GB request (20,000 × 50,257), {door}"
    return Comparison(work, growth, target=AtMost(256e6), unit="bytes")


def _health_while_busy(
    client: lossd.Client, server: Server, http: httpx.Client
) -> Iterator[Comparison]:
    def probe() -> None:
        http.get(f"{server.url}/healthz").raise_for_status()

    (idle,) = medians(probe, rounds=3)
    busy = []
    with ThreadPoolExecutor(1) as pool:
        uploading = pool.submit(_huge_request(client))
        while not uploading.done():
            busy.append(timed(probe))
            time.sleep(0.01)
        uploading.result()
    during = "`/healthz` during that request"
    yield Comparison(f"{during}, median", statistics.median(busy), "an idle server", idle)
    yield Comparison(f"{during}, slowest", max(busy), target=_PROMPT)


def _big_request(client: lossd.Client, door: str, target: Within) -> Comparison:
    logits, labels = workloads.predictions(50_000, 1_000)
    with floors.bare_socket() as send:
        return compare(
            f"`client.score`, 200 MB (50,000 × 1,000), {door}",
            partial(client.score, logits, labels),
            "a bare socket",
            partial(send, logits),
            target,
            rounds=15,
        )


def _small_request(client: lossd.Client, http: httpx.Client, peer: str) -> Comparison:
    return compare(
        "`client.score`, 32 × 10, HTTP",
        partial(client.score, *workloads.predictions(32, 10)),
        "an empty FastAPI route, with httpx",
        lambda: http.post(f"{peer}/empty").raise_for_status(),
        Within(2),
        rounds=21,
    )


def _big_json(http: httpx.Client, url: str, peer: str) -> Comparison:
    logits, labels = workloads.predictions(10_000, 100)
    body = json.dumps({"logits": logits.tolist(), "labels": labels.tolist()}).encode()
    # httpx copies one large `bytes` again and again, which would hide the servers' time.
    slices = [body[start : start + _SLICE_BYTES] for start in range(0, len(body), _SLICE_BYTES)]
    headers = {"content-type": "application/json", "content-length": str(len(body))}

    def post(to: str) -> float:
        return float(http.post(to, content=slices, headers=headers).json()["loss"])

    return _compare_losses(
        "20 MB of JSON (10,000 × 100), already encoded",
        partial(post, f"{url}/v1/score"),
        "FastAPI, pydantic lists into torch",
        partial(post, f"{peer}/score"),
        Faster(3),
    )


def _embedded(client: lossd.Client) -> Iterator[Comparison]:
    def score(*arrays: torch.Tensor, **options: str) -> float:
        return client.score(*arrays, **options).loss or math.nan

    for rows, classes in (200_000, 100), (50_000, 1_000), (2_048, 50_257):
        logits, labels = map(torch.from_numpy, workloads.predictions(rows, classes))
        yield _compare_losses(
            f"embedded cross-entropy, {rows:,} × {classes:,}",
            partial(score, logits, labels),
            "`F.cross_entropy`",
            partial(workloads.eager_cross_entropy, logits, labels),
            Faster(4),
        )
        if classes <= 1_000:
            matrix = workloads.dense_similarity(classes)
            client.similarities.from_matrix("dense", matrix)
            yield _compare_losses(
                f"embedded SimLoss, dense matrix, {rows:,} × {classes:,}",
                partial(score, logits, labels, similarity="dense"),
                "its formula in torch",
                partial(workloads.eager_simloss, logits, labels, torch.from_numpy(matrix)),
                Faster(8),
            )


def _compare_losses(
    work: str, ours: Callable[[], float], against: str, theirs: Callable[[], float], target: Faster
) -> Comparison:
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4, err_msg=work)
    return compare(work, ours, against, theirs, target, warm_up=False)
