"""The SDK against servers that misbehave."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest

import lossd
from lossd.transports.http import _proxy

SCORE = (
    b'{"loss": 1.5, "count": 1, "weight_sum": 1, "infinite_rows": 0, "finite_loss": 1.5,'
    b' "device": "cpu"}'
)
HANG_UP = None


@contextmanager
def scripted(*answers):
    """A server that gives these (status, headers, body) in turn, and the bodies that it got."""
    script, bodies = iter(answers), []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            if (answer := next(script)) is not HANG_UP:
                status, headers, body = answer
                self.send_response_only(status)
                for header in {**headers, "content-length": len(body)}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_DELETE = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            with lossd.Client(f"http://127.0.0.1:{server.server_port}", retries=3) as client:
                yield client, bodies
        finally:
            server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("lossd.transports.retry.time.sleep", taken.append)
    return taken


def test_a_streamed_body_is_sent_whole_on_every_retry(pauses):
    answers = HANG_UP, (502, {}, b""), (429, {"retry-after": "7"}, b""), (200, {}, SCORE)
    with scripted(*answers) as (client, bodies):
        assert client.score(np.arange(2e5).reshape(-1, 2).T, [0, 1]).loss == 1.5
    assert len(bodies) == 4
    assert len(set(bodies)) == 1
    assert 0 < pauses[0] <= pauses[1] < 1 < 7 < pauses[2]


def test_retries_come_to_an_end(pauses):
    with scripted(*[(503, {}, b"")] * 4) as (client, bodies), pytest.raises(lossd.Unavailable):
        client.score([[2, 3]], [0])
    assert len(bodies) == 4


@pytest.mark.parametrize("answer", [HANG_UP, (504, {}, b"")])
def test_a_delete_that_may_have_happened_is_not_repeated(pauses, answer):
    with scripted(answer) as (client, _), pytest.raises(lossd.Unavailable):
        client.weights.delete("w")
    assert not pauses


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((200, {}, b"<html>"), lossd.LossdError),
        (
            (200, {"content-type": "application/x-safetensors"}, b"\2\0\0\0\0\0\0\0{}"),
            lossd.LossdError,
        ),
        ((413, {}, b"<html>"), lossd.TooLarge),
        ((403, {"content-type": "application/problem+json"}, b"{}"), lossd.Unauthorized),
        ((301, {"location": "/elsewhere"}, b""), lossd.LossdError),
    ],
)
def test_what_is_not_lossd_is_named_as_such(answer, error):
    with scripted(answer) as (client, _), pytest.raises(error, match="check the URL"):
        client.score([[2, 3]], [0])


def test_an_absent_or_silent_server_is_explained(pauses):
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        with lossd.Client(url, timeout=0.2) as client:
            with pytest.raises(lossd.Unavailable, match="lossd serve"):
                client.weights.list()
            sock.listen()
            with pytest.raises(lossd.Unavailable, match="timeout"):
                client.weights.list()


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": "localhost:8400"},
        {"url": "http://[::1"},
        {"url": "http://me:secret@localhost"},
        {"token": "two\nlines"},
    ],
)
def test_a_bad_address_or_token_is_refused_at_once(arguments):
    with pytest.raises(lossd.InvalidInput):
        lossd.Client(**arguments)


def test_the_environments_proxy_is_used_except_for_loopback(monkeypatch):
    with scripted((200, {}, SCORE)) as (proxy, bodies):
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("http_proxy", proxy._transport._address)
        with scripted((200, {}, SCORE)) as (local, _):
            local.score([[2, 3]], [0])
        assert not bodies
        assert _proxy(httpx.URL("http://lossd.example")) == proxy._transport._address
        monkeypatch.setenv("no_proxy", "example")
        assert _proxy(httpx.URL("http://lossd.example")) is None
