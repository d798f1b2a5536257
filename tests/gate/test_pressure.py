"""A server with tight limits, under clients that stall, vanish and crowd it."""

import json
import signal
import threading
import time
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import lossd
from tests.http.wire import (
    BINARY,
    JSON,
    body_of,
    connection,
    head,
    predictions,
    response_on,
    with_header,
)
from tests.servers import Server

LOGITS, LABELS, LOSS = predictions(5000, 1000)
BODY = body_of(labels=LABELS, logits=LOGITS)
HALF = len(BODY) // 2


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """Room for one large upload, and for one more to wait."""
    with Server(
        tmp_path_factory.mktemp("tight"),
        memory_bytes="100MiB",
        queue_length=1,
        stall_seconds=2,
        max_json_bytes=100_000,
        max_classes=2000,
        max_dense_classes=50,
        max_batch_requests=3,
        max_spool_bytes="35MB",
        log_format="json",
    ) as server:
        yield server
        assert "Traceback" not in server.log


def figure(server, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    samples = [s for family in families for s in family.samples if s.name == f"lossd_{name}"]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_idle(server):
    eventually(lambda: figure(server, "admitted_bytes") + figure(server, "spooled_bytes") == 0)


@pytest.mark.parametrize("sent", [20, HALF])
def test_a_stalled_upload_times_out(tight, sent):
    with connection(tight) as sock:
        sock.sendall(head(len(BODY)) + BODY[:sent])
        status, problem = response_on(sock)
        assert (status, problem["code"]) == (408, "unavailable")
        assert sock.recv(1) == b""
    assert_idle(tight)


def test_a_slow_upload_that_keeps_moving_is_served(tight):
    with connection(tight) as sock:
        sock.sendall(head(len(BODY)) + BODY[:-5])
        for byte in BODY[-5:]:
            time.sleep(0.6)
            sock.sendall(bytes([byte]))
        assert response_on(sock)[1]["loss"] == pytest.approx(LOSS)


def test_a_client_that_never_reads_its_reply_is_dropped(tight):
    body, accept = body_of(logits=LOGITS), "Accept: application/x-safetensors\r\n"
    with connection(tight) as sock:
        sock.sendall(head(len(body), "/v1/log-softmax", extra=accept) + body)
        assert figure(tight, "admitted_bytes") > 0
        assert_idle(tight)


def test_a_client_that_vanishes_frees_its_memory_and_its_spool(tight):
    body = body_of(logits=np.zeros((8500, 1000), np.float32), labels=np.zeros(8500, np.int16))
    with connection(tight) as sock:
        sock.sendall(head(len(body)) + body[:20_000_000])
        eventually(lambda: figure(tight, "spooled_bytes") > 0)
    assert_idle(tight)


def test_overload_queues_then_refuses_while_small_calls_go_on(tight):
    with ExitStack() as stack:
        running, waiting, refused = (stack.enter_context(connection(tight)) for _ in range(3))
        client = stack.enter_context(lossd.Client(tight.url))
        running.sendall(head(len(BODY)) + BODY[:HALF])
        waiting.sendall(head(len(BODY)))
        eventually(lambda: figure(tight, "queued_requests", lane="large") == 1)

        refused.sendall(head(len(BODY)))
        answer = refused.recv(1000)
        assert answer.startswith(b"HTTP/1.1 429")
        assert b"retry-after: 1" in answer
        assert client.score(LOGITS[:9], LABELS[:9]).count == 9

        def finish():
            running.sendall(BODY[HALF:])
            waiting.sendall(BODY)

        later = threading.Timer(0.5, finish)
        later.start()
        assert client.score(LOGITS, LABELS).loss == pytest.approx(LOSS)  # refused, then retried
        later.join()
        assert response_on(running)[0] == response_on(waiting)[0] == 200
    assert_idle(tight)


def claim(**shapes):
    """The header of a body of float32 tensors, and the length that the whole would have."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * int(np.prod(shape))
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    return with_header(header), len(with_header(header)) + end


@pytest.mark.parametrize(
    ("shapes", "limit"),
    [
        ({"logits": [10**9, 1000], "labels": [10**9]}, "LOSSD_MAX_SPOOL_BYTES"),
        ({"labels": [], "logits": [10**11]}, "LOSSD_MAX_CLASSES"),
    ],
)
def test_a_huge_claim_is_refused_before_its_bytes_come(tight, shapes, limit):
    header, length = claim(**shapes)
    with connection(tight) as sock:
        sock.sendall(head(length) + header + bytes(4))
        status, problem = response_on(sock)
    assert (status, problem["code"]) == (413, "too_large")
    assert limit in problem["detail"]


def test_json_past_the_limit_is_refused_with_or_without_a_length(tight):
    with connection(tight) as sock:
        sock.sendall(head(10**12, content_type="application/json"))
        assert response_on(sock)[0] == 413
    chunked = httpx.post(f"{tight.url}/v1/score", content=iter([b" " * 200_000]), headers=JSON)
    assert "LOSSD_MAX_JSON_BYTES" in chunked.json()["detail"]
    reply = httpx.post(
        f"{tight.url}/v1/log-softmax", content=body_of(logits=LOGITS[:9]), headers=BINARY
    )
    assert (reply.status_code, "Accept" in reply.json()["detail"]) == (413, True)


def test_each_limit_names_its_setting(tight, name):
    with lossd.Client(tight.url) as client:
        client.similarities.ordinal(name, 51, 0.5)
        for limit, attempt in {
            "MAX_CLASSES": lambda: client.similarities.ordinal(name, 10**15, 0.5),
            "MAX_DENSE_CLASSES": lambda: client.similarities.matrix(name),
            "MAX_DENSE": lambda: client.similarities.from_matrix(name, np.eye(51)),
            "MAX_BATCH_REQUESTS": lambda: client.score_many([{"logits": [2, 3], "labels": 0}] * 4),
        }.items():
            with pytest.raises(lossd.TooLarge, match=f"LOSSD_{limit}"):
                attempt()


def test_a_request_is_one_log_line_and_shows_in_the_metrics(tight):
    def counts():
        names = ("requests_total", "request_seconds_count", "rows_total", "received_bytes_total")
        return np.array([figure(tight, name, operation="score") for name in names])

    before = counts()
    headers = BINARY | {"x-request-id": "job-17"}
    response = httpx.post(f"{tight.url}/v1/score", content=[memoryview(BODY)], headers=headers)
    assert response.headers["x-request-id"] == "job-17"
    assert list(counts() - before) == [1, 1, 5000, len(BODY)]
    assert figure(tight, "device_info", device="cpu") == 1
    [line] = [
        line for line in map(json.loads, tight.log.splitlines()) if line.get("id") == "job-17"
    ]
    assert (line["operation"], line["status"], line["rows"]) == ("score", "200", 5000)
    forged = httpx.get(f"{tight.url}/healthz", headers={"x-request-id": "a status=200"})
    assert " " not in forged.headers["x-request-id"]


def test_sigterm_finishes_what_it_can_and_keeps_its_deadline(tmp_path):
    with (
        Server(tmp_path, drain_seconds=2) as server,
        connection(server) as finishing,
        connection(server) as stuck,
    ):
        for sock in (finishing, stuck):
            sock.sendall(head(len(BODY)) + BODY[:HALF])
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "Draining" in server.log)
        finishing.sendall(BODY[HALF:])
        assert response_on(finishing)[1]["loss"] == pytest.approx(LOSS)
        assert response_on(stuck)[0] == 503
        assert server.process.wait(20) == 0
        assert "Traceback" not in server.log
