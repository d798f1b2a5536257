"""64 clients mix small, large and bad requests on both doors, and check every answer.

python -m tests.stress.soak [SECONDS]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

import httpx
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

import lossd
from tests.http.wire import body_of, connection, head, predictions
from tests.servers import Server

PROCESSES, THREADS = 4, 16
PAUSE_SECONDS = 0.1  # a client's mean pause between calls
KINDS = {"small": 80, "similar": 10, "bad": 7, "large": 2, "large bad": 0.5, "vanish": 0.5}
FAULTS = {"500", "502", "503", "504", "INTERNAL", "UNKNOWN", "UNAVAILABLE"}


class Address:
    def __init__(self, server):
        self.url, self.grpc_url = server.url, server.grpc_url


def one_call(kind, client, address, small, large):
    logits, labels, loss = large if "large" in kind else small
    if kind == "vanish":
        body = body_of(labels=large[1][:2000], logits=large[0][:2000])
        with connection(address) as sock:
            sock.sendall(head(len(body)) + body[:3_000_000])
    elif "bad" in kind:
        row = random.randrange(len(labels))
        try:
            client.score(logits, np.where(np.arange(len(labels)) == row, -7, labels))
        except lossd.InvalidInput as error:
            return error.row == row
        return False
    else:
        similarity = "identity" if kind == "similar" else None
        return abs(client.score(logits, labels, similarity=similarity).loss - loss) < 1e-6 * loss
    return True


def run_clients(address, seconds, process):
    large = predictions(10_000, 1000, process)  # 40 MB

    def run_client(number):
        door = ("http", "grpc")[number % 2]
        small, calls = predictions(32, 10, process * THREADS + number), []
        end = time.monotonic() + seconds
        with lossd.Client(address.url if door == "http" else address.grpc_url) as client:
            while time.monotonic() < end:
                time.sleep(random.expovariate(1 / PAUSE_SECONDS))
                [kind] = random.choices(list(KINDS), list(KINDS.values()))
                start = time.perf_counter()
                right = one_call(kind, client, address, small, large)
                calls.append((door, kind, right, time.perf_counter() - start))
        return calls

    with ThreadPoolExecutor(THREADS) as pool:
        return [call for calls in pool.map(run_client, range(THREADS)) for call in calls]


def statuses(server):
    counts = Counter()
    for family in text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text):
        for sample in family.samples:
            if sample.name == "lossd_requests_total":
                counts[sample.labels["status"]] += int(sample.value)
    return counts


def main(seconds=300):
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        ProcessPoolExecutor(PROCESSES, spawn) as pool,
    ):
        with lossd.Client(server.url) as client:
            client.similarities.ordinal("identity", 10, 0.0)
        running = [pool.submit(run_clients, Address(server), seconds, n) for n in range(PROCESSES)]
        memory = []
        while wait(running, timeout=0.5).not_done:
            memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        calls = [call for future in running for call in future.result()]
        answered = statuses(server)

    wrong = sum(not right for _, _, right, _ in calls)
    print(f"{len(calls):,} calls, {wrong} wrong: {dict(Counter(call[1] for call in calls))}")
    print(f"statuses: {dict(answered)}")
    fifths = [round(np.median(part)) for part in np.array_split(memory, 5)]
    print(f"server memory, median of each fifth: {fifths} MB; peak {max(memory):.0f} MB")
    for door in ("http", "grpc"):
        small = [1000 * call[3] for call in calls if call[:2] == (door, "small")]
        print(
            "small calls over {}: p50 {:.1f} ms, p99 {:.1f} ms".format(
                door, *np.percentile(small, [50, 99])
            )
        )
    if wrong or FAULTS & answered.keys() or fifths[-1] > 1.15 * fifths[1]:
        sys.exit("failed")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
