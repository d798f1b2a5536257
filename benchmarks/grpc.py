"""`score` through gRPC, beside the wire and beside HTTP."""

import tempfile
from collections.abc import Iterator
from functools import partial

import lossd
from benchmarks import floors, workloads
from benchmarks.harness import AtMost, Comparison, Within, compare
from benchmarks.memory import peak_growth
from tests.servers import Server


def comparisons() -> Iterator[Comparison]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.grpc_url) as client,
        lossd.Client(server.url) as over_http,
    ):
        # First, since it needs a server that has done nothing yet.
        upload = partial(client.score, *workloads.overlapping_predictions(20_000, 50_257))
        work = "the server's growth in one 4 GB request (20,000 × 50,257), gRPC"
        growth = peak_growth(server.process.pid, upload)
        yield Comparison(work, growth, target=AtMost(256e6), unit="bytes")

        logits, labels = workloads.predictions(50_000, 1_000)
        with floors.bare_socket() as send:
            yield compare(
                "`client.score`, 200 MB (50,000 × 1,000), gRPC",
                partial(client.score, logits, labels),
                "a bare socket",
                partial(send, logits),
                Within(3.5),
                rounds=15,
            )

        for size, shape in {"1 MB (2,500 × 100)": (2_500, 100), "32 × 10": (32, 10)}.items():
            arrays = workloads.predictions(*shape)
            yield compare(
                f"`client.score`, {size}, gRPC",
                partial(client.score, *arrays),
                "the same over HTTP",
                partial(over_http.score, *arrays),
                rounds=21,
            )
