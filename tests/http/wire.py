"""HTTP by hand, for what a well-behaved client would never do."""

import json
import socket
from contextlib import contextmanager
from http.client import HTTPResponse
from urllib.parse import urlsplit

import numpy as np

from lossd import wire
from lossd.tensors import HostTensor

BINARY = {"content-type": "application/x-safetensors"}
JSON = {"content-type": "application/json"}


def predictions(rows, classes, seed=0):
    """Logits, labels, and their cross-entropy worked out in float64."""
    random = np.random.default_rng(seed)
    logits = random.standard_normal((rows, classes), np.float32) * 3
    labels = random.integers(classes, size=rows)
    wide = logits.astype(np.float64)
    loss = np.mean(np.log(np.exp(wide).sum(axis=1)) - wide[np.arange(rows), labels])
    return logits, labels, loss


def body_of(metadata=None, **arrays):
    """A safetensors body with the arrays in the order given."""
    tensors = {name: HostTensor(np.asarray(array)) for name, array in arrays.items()}
    return b"".join(wire.Body(tensors, metadata or {}))


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def head(length, path="/v1/score", content_type="application/x-safetensors", extra=""):
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {length}\r\n{extra}\r\n"
    ).encode()


@contextmanager
def connection(server):
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30) as sock:
        yield sock


def response_on(sock):
    """The next response's status and JSON."""
    with HTTPResponse(sock) as response:
        response.begin()
        return response.status, json.loads(response.read())
