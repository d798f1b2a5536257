"""The time for a call when many clients call at once. They are threads of this process."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import lossd
from benchmarks import workloads
from benchmarks.harness import Comparison, medians
from lossd.tensors import Array
from tests.servers import Server

_COUNTS = 1, 8, 64
_CALLS = 256  # in one turn, shared between the clients
_SIZES = {"37 × 13": (37, 13), "1 MB": (257, 1021)}


def comparisons() -> Iterator[Comparison]:
    with ExitStack() as stack:
        server = stack.enter_context(Server(stack.enter_context(tempfile.TemporaryDirectory())))
        threads = stack.enter_context(ThreadPoolExecutor(max(_COUNTS)))

        def turn(clients: Sequence[lossd.Client], arrays: tuple[Array, Array]) -> None:
            calls = range(_CALLS // len(clients))
            list(threads.map(lambda client: [client.score(*arrays) for _ in calls], clients))

        for door, url in {"HTTP": server.url, "gRPC": server.grpc_url}.items():
            clients = [stack.enter_context(lossd.Client(url)) for _ in range(max(_COUNTS))]
            for size, shape in _SIZES.items():
                arrays = workloads.predictions(*shape)
                turns = (partial(turn, clients[:count], arrays) for count in _COUNTS)
                alone, *together = (seconds / _CALLS for seconds in medians(*turns, rounds=3))
                for count, seconds in zip(_COUNTS[1:], together, strict=True):
                    work = f"{count} clients, {size}, {door}: the time from one answer to the next"
                    yield Comparison(work, seconds, "one client", alone)
