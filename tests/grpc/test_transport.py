"""The SDK over gRPC: what the suite that runs through every door does not reach."""

import socket
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import torch

import lossd
from lossd.tensors import HostTensor
from lossd.transports.grpc import status
from tests.http.wire import predictions

LOGITS, LABELS, LOSS = predictions(3000, 1000)


def test_large_results_come_back_whole_and_writable(remote, embedded, name):
    for logits in (LOGITS, LOGITS[:3], LOGITS[:0]):
        log_probs = remote.log_softmax(logits)
        np.testing.assert_array_equal(log_probs, embedded.log_softmax(logits), strict=True)
        assert log_probs.flags.writeable
    remote.similarities.ordinal(name, 1500, 0.5)
    distance = np.abs(np.subtract.outer(np.arange(1500), np.arange(1500)))
    np.testing.assert_allclose(remote.similarities.matrix(name), 0.5**distance, atol=1e-30)


def test_a_million_class_names_go_and_a_large_entry_comes_back(remote, name):
    names = [f"class-{number}" for number in range(1_000_000)]
    logits = np.zeros((1, len(names)), np.float16)
    assert remote.score(logits, names[-1:], classes=names).loss == pytest.approx(np.log(1e6))
    counts = np.arange(250_000)
    remote.weights.from_counts(name, counts, classes=names[:250_000])
    entry = remote.weights.get(name)
    assert (entry.classes, entry.definition["counts"]) == (names[:250_000], counts.tolist())
    assert (entry.values[0], len(entry.values)) == (None, 250_000)


def test_a_streamed_batch_goes_on_after_a_request_that_fails_halfway(remote):
    broken = LOGITS.copy()
    broken[1500] = np.nan
    requests = [{"logits": x, "labels": LABELS, "reduction": "none"} for x in (broken, LOGITS) * 2]
    results = remote.score_many(requests)
    assert [result.row for result in results[::2]] == [1500, 1500]
    assert [result.losses.mean() for result in results[1::2]] == pytest.approx([LOSS, LOSS])


@pytest.mark.parametrize("rows", [40, 3000])
def test_a_report_is_the_embedded_one_down_to_its_order(remote, embedded, rows):
    slices = {"z": [f"é{row % 3}" for row in range(rows)], "ids": np.arange(rows) % 2 == 0}
    slices["half"] = torch.arange(rows).remainder(2).bfloat16()
    for ids in (None, [f"row {row}" for row in range(rows)], np.arange(rows)):
        arguments = {"logits": LOGITS[:rows], "labels": LABELS[:rows], "ids": ids, "slices": slices}
        ours, theirs = remote.evaluate(**arguments), embedded.evaluate(**arguments)
        assert (str(ours), list(ours.slices)) == (str(theirs), list(theirs.slices))
        assert (ours.worst.id, ours.notes) == (theirs.worst.id, theirs.notes)
    assert not any("top" in key for key in remote.evaluate(**arguments, top_k=[]).metrics)


def test_large_files_are_streamed(remote, tmp_path):
    np.save(tmp_path / "logits.npy", LOGITS)
    np.save(tmp_path / "labels.npy", LABELS)
    report = remote.evaluate_file([tmp_path / "logits.npy"] * 3, [tmp_path / "labels.npy"] * 3)
    assert (report.count, report.loss) == (9000, pytest.approx(LOSS))


def test_entries_are_the_same_through_both_doors(remote, server, name):
    similarities, classes = remote.similarities, ["7", "é"]
    entries = [
        similarities.ordinal(name, [3, 2**62], 0),
        similarities.from_matrix(name, np.eye(2), classes=classes),
        similarities.from_embeddings(name, np.eye(700, 900, dtype=np.float32), lower_bound=0.5),
        similarities.from_groups(name, ["a", 1, "a"], similarity=0),
        similarities.from_tree(name, [("root", 0), ("root", "inner"), ("inner", 1)]),
    ]
    with lossd.Client(server.url) as http:
        for entry in entries:
            expected = http.similarities.get(entry.ref).model_dump_json(exclude={"versions"})
            assert entry.model_dump_json(exclude={"versions"}) == expected


def test_a_large_array_is_sent_without_a_whole_copy(remote):
    logits = np.broadcast_to(LOGITS[0], (25_000, 1000))
    tracemalloc.start()
    try:
        assert remote.score(logits, np.zeros(25_000, int)).count == 25_000
        assert tracemalloc.get_traced_memory()[1] < logits.nbytes / 5
    finally:
        tracemalloc.stop()


def test_an_early_error_reaches_a_client_that_is_still_sending(remote):
    endless = np.broadcast_to(LOGITS[0], (1_000_000, 1000))
    with pytest.raises(lossd.InvalidInput, match="row 0") as caught:
        remote.score(endless, np.full(len(endless), 1000, np.int16))
    assert caught.value.row == 0


def test_an_array_that_cannot_be_read_raises_its_own_error(remote):
    class Failing(HostTensor):
        def read(self, start, stop):
            if start:
                raise OSError("the disk is gone")
            return super().read(start, stop)

    with pytest.raises(OSError, match="disk is gone"):
        remote.score(Failing(LOGITS), LABELS)


def test_what_protobuf_cannot_hold_is_bad_input(remote):
    with pytest.raises(lossd.InvalidInput, match="classes"):
        remote.score([[0, -1]], [0], classes=["\ud800", "b"])


@pytest.mark.parametrize("url", ["grpc://", "grpc://127.0.0.1:1/v1", "grpc://a:b@127.0.0.1:1"])
def test_a_bad_url(url):
    with pytest.raises(lossd.InvalidInput, match="URL"):
        lossd.Client(url)


def test_a_server_that_is_absent_or_speaks_http_and_a_closed_client(server):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        absent = f"grpc://127.0.0.1:{reserved.getsockname()[1]}"
        for url in (absent, server.url.replace("http", "grpc")):
            with lossd.Client(url, retries=1) as client:
                for logits in (LOGITS, LOGITS[:2]):
                    with pytest.raises(lossd.Unavailable, match="gRPC port"):
                        client.score(logits, LABELS[: len(logits)])
    with pytest.raises(lossd.Unavailable, match="closed"):
        client.weights.list()


@contextmanager
def impostor(handle, **options):
    """A client of a server whose every method is `handle(requests, context)`."""

    class Everything(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.stream_unary_rpc_method_handler(handle)

    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads, [Everything()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            with lossd.Client(f"grpc://127.0.0.1:{port}", **options) as client:
                yield client
        finally:
            server.stop(0).wait()


def test_only_what_is_safe_is_retried():
    calls = []

    def gone(requests, context):
        calls.append(sum(map(len, requests)))
        context.abort(grpc.StatusCode.UNAVAILABLE, "upstream reset")

    with impostor(gone, retries=2) as client:
        with pytest.raises(lossd.Unavailable, match="broke"):
            client.score(LOGITS, LABELS)
        assert calls == [calls[0]] * 3
        assert calls[0] > LOGITS.nbytes
        with pytest.raises(lossd.Unavailable, match="broke"):
            client.weights.delete("w")
        assert len(calls) == 4


def test_the_retry_hint_is_honoured_and_a_long_message_survives(monkeypatch):
    pauses, error = [], lossd.Unavailable("€" * 10_000)

    def busy(requests, context):
        message, details = status.describe(error, grpc.StatusCode.RESOURCE_EXHAUSTED)
        context.set_trailing_metadata([(status.DETAILS, details), (status.RETRY_AFTER, "7000")])
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)

    monkeypatch.setattr("lossd.transports.retry.time", type("", (), {"sleep": pauses.append}))
    with impostor(busy, retries=2) as client, pytest.raises(lossd.Unavailable, match=r"^€{1000}"):
        client.weights.delete("w")
    assert [int(pause) for pause in pauses] == [7, 7]


@pytest.mark.parametrize("rows", [2, 3000])
def test_silence_times_out(rows):
    def silent(requests, context):
        over = threading.Event()
        context.add_callback(over.set)
        over.wait(20)
        return b""

    with impostor(silent, timeout=0.3) as client, pytest.raises(lossd.Unavailable, match="in time"):
        client.score(LOGITS[:rows], LABELS[:rows])


def test_a_stream_that_keeps_moving_outlasts_the_timeout(server):
    class Slow(HostTensor):
        def read(self, start, stop):
            time.sleep(0.5)
            return super().read(start, stop)

    with lossd.Client(server.grpc_url, timeout=1.4, retries=0) as client:
        assert client.score(Slow(LOGITS), LABELS).loss == pytest.approx(LOSS)


def test_another_service_is_not_taken_for_lossd():
    with impostor(lambda requests, context: b"\xff") as client:
        for rows in (2, 3000):
            with pytest.raises(lossd.LossdError, match="as lossd does"):
                client.score(LOGITS[:rows], LABELS[:rows])


def test_grpc_is_imported_only_for_a_grpc_url_and_is_missed_clearly():
    script = """
import sys, lossd
lossd.Client()
assert not {"grpc", "google.protobuf"} & set(sys.modules)
sys.modules["grpc"] = None
lossd.Client("grpc://127.0.0.1:8401")
"""
    run = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert "InvalidInput: A gRPC URL needs the client's grpc extra" in run.stderr
