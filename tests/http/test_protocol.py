"""Connections whose bodies bypass the HTTP parser must stay usable, whatever happens to them."""

import pytest

from tests.http.wire import body_of, connection, head, predictions, response_on

LOGITS, LABELS, LOSS = predictions(6000, 1000)
BODY = body_of(labels=LABELS, logits=LOGITS)
REFUSED_EARLY = body_of(labels=LABELS - 1000, logits=LOGITS)
SMALL = body_of(labels=[0], logits=[[0.0, -1000.0]])


def assert_scored(sock, loss=LOSS):
    status, score = response_on(sock)
    assert (status, score.get("loss")) == (200, pytest.approx(loss))


def test_large_and_small_requests_share_a_connection(server):
    with connection(server) as sock:
        for body, loss in ((BODY, LOSS), (SMALL, 0), (BODY, LOSS), (BODY, LOSS), (SMALL, 0)):
            sock.sendall(head(len(body)) + body)
            assert_scored(sock, loss)


@pytest.mark.parametrize("rows", [60, 70, 300, 330, 1049, 1100])
def test_sizes_around_each_threshold(server, rows):
    logits, labels, loss = predictions(rows, 1000)
    body = body_of(labels=labels, logits=logits)
    with connection(server) as sock:
        for _ in range(3):
            sock.sendall(head(len(body)) + body)
            assert_scored(sock, loss)


def test_pipelined_requests_are_answered_in_order(server):
    with connection(server) as sock:
        first = b"".join(head(len(body)) + body for body in (SMALL, BODY, BODY, REFUSED_EARLY))
        sock.sendall(first + head(len(SMALL), extra="Connection: close\r\n") + SMALL)
        replies = b"".join(iter(lambda: sock.recv(65536), b""))
    statuses = [reply[:3] for reply in replies.split(b"HTTP/1.1 ")[1:]]
    assert statuses == [b"200", b"200", b"200", b"422", b"200"]


@pytest.mark.parametrize("path", ["/v1/score", "/v1/score?loss=unknown", "/v1/nowhere"])
def test_an_early_error_reaches_a_client_that_is_still_sending(server, path):
    with connection(server) as sock:
        sock.sendall(head(len(REFUSED_EARLY), path) + REFUSED_EARLY)
        assert response_on(sock)[0] in (404, 422)
        sock.sendall(head(len(BODY)) + BODY)
        assert_scored(sock)


@pytest.mark.parametrize("path", ["/v1/score", "/v1/nowhere"])
def test_an_early_error_reaches_a_client_that_asked_to_close(server, path):
    with connection(server) as sock:
        large = body_of(labels=[-5] * 60_000, logits=LOGITS.repeat(2).reshape(60_000, -1))
        sock.sendall(head(len(large), path, extra="Connection: close\r\n") + large)
        assert response_on(sock)[0] in (404, 422)
        assert sock.recv(1) == b""


def test_expect_continue(server):
    with connection(server) as sock:
        sock.sendall(head(len(BODY), extra="Expect: 100-continue\r\n"))
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(BODY)
        assert_scored(sock)


def test_other_calls_are_answered_in_the_middle_of_an_upload(server, http):
    with connection(server) as sock:
        sock.sendall(head(len(BODY)) + BODY[:9_000_000])
        assert http.get("/healthz").json() == {"status": "ok"}
        assert http.post("/v1/score", json={"logits": [0, 0], "labels": 1}).status_code == 200
        sock.sendall(BODY[9_000_000:])
        assert_scored(sock)


def test_endless_headers_are_cut_off(server):
    with connection(server) as sock, pytest.raises(ConnectionError):
        sock.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: " + b"a" * 50_000_000)


@pytest.mark.parametrize(
    "line", [b"hello there", b"GET /?" + b"a" * 70_000 + b" HTTP/1.1"], ids=len
)
def test_a_request_that_cannot_be_parsed_gets_a_problem_document(server, line):
    with connection(server) as sock:
        sock.sendall(line + b"\r\nHost: localhost\r\n\r\n")
        status, problem = response_on(sock)
    assert (status, problem["code"]) == (400, "invalid_input")
