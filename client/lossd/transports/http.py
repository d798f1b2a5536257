"""Calls over HTTP, with arrays streamed as safetensors."""

import os
import ssl
import weakref
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import getproxies, proxy_bypass

import httpx
import numpy as np

from lossd import wire
from lossd.api import Operation, ResultT
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput, LossdError, Unauthorized, Unavailable
from lossd.models.base import Options
from lossd.tensors import Array
from lossd.transports import http_format
from lossd.transports.http_format import JSON, PROBLEM, SAFETENSORS, Problem
from lossd.transports.link import Link, is_loopback
from lossd.transports.retry import Transient, with_retries

_CONNECT_SECONDS = 10.0
_SINGLE_WRITE_BYTES = 128 << 10
_BUSY_STATUSES = (408, 429, 503)  # the request was turned away before it did anything
_GATEWAY_STATUSES = (502, 504)  # it may have been carried out
_ERRORS = {status: error for error, status in http_format.STATUS.items()} | {403: Unauthorized}


class HttpTransport:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._address = link.url
        self._locate = lru_cache(256)(lambda path: httpx.URL(link.url + path))  # parsing is slow
        self._retries = link.retries
        self._headers = {"accept": f"{SAFETENSORS}, {JSON}"}
        if link.token:
            self._headers["authorization"] = f"Bearer {link.token}"
        waits = httpx.Timeout(link.timeout, connect=min(link.timeout, _CONNECT_SECONDS))
        self._extensions = {"timeout": waits.as_dict()}
        self._open()

    def _open(self) -> None:
        base = httpx.URL(self._link.url)
        trust = _trust(base, self._link.ca_file)
        # Not an httpx.Client, whose cookies and redirects would be a tenth of a small call.
        self._http = httpx.HTTPTransport(verify=trust, proxy=_proxy(base))
        self._close = weakref.finalize(self, self._http.close)  # few callers close a client
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return HttpTransport, (self._link,)

    def call(
        self,
        operation: Operation[OptionsT, ResultT],
        request: Call[OptionsT] | list[Call[OptionsT]],
    ) -> ResultT:
        if not self._close.alive:
            raise Unavailable("This client is closed; make a new one.")
        if self._process != os.getpid():
            self._open()  # on connections shared by a fork, one process gets another's answers
        path, headers = operation.path, self._headers
        content: wire.Body | bytes | None = None
        if isinstance(request, list):
            content = _body({f"{position}.": call for position, call in enumerate(request)})
        else:
            path = path.format_map({k: quote(v, safe="@") for k, v in request.address.items()})
            if operation.has_body:
                content = _body({"": request})
            elif query := http_format.options_as_text(request.options):
                path += f"?{urlencode(query)}"
        if isinstance(content, wire.Body):
            headers = {
                **headers,
                "content-type": SAFETENSORS,
                "content-length": str(content.nbytes),
            }
            if content.nbytes <= _SINGLE_WRITE_BYTES:
                content = b"".join(content)
        prepared = httpx.Request(
            operation.method,
            self._locate(path),
            headers=headers,
            extensions=self._extensions,
            content=content,  # type: ignore[arg-type]  # it takes memoryviews too
        )
        return with_retries(partial(self._attempt, operation, prepared), self._retries)

    def close(self) -> None:
        self._close()

    def _attempt(self, operation: Operation[Any, ResultT], request: httpx.Request) -> ResultT:
        repeatable = operation.repeatable
        try:
            response = self._http.handle_request(request)
            try:
                if response.is_success:
                    return self._result(operation.result, response)
                error = self._error(response)
            finally:
                response.close()
        except (httpx.ConnectError, httpx.ConnectTimeout) as cause:
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                distrust = f"The certificate of {self._address} is not trusted ({cause})."
                raise Unavailable(f"{distrust} Name its authority in LOSSD_CA_FILE.") from cause
            advice = "Start it with `lossd serve`, or point LOSSD_URL at it."
            unreached = Unavailable(f"Cannot reach lossd at {self._address} ({cause}). {advice}")
            raise Transient(unreached) from cause
        except httpx.TimeoutException as cause:
            advice = "Give the client a longer timeout, or send less at once."
            raise Unavailable(
                f"lossd at {self._address} did not answer in time. {advice}"
            ) from cause
        except httpx.RequestError as cause:
            if "illegal request line" in str(cause):
                advice = "If that is its gRPC port, write grpc://."
                raise Unavailable(f"{self._address} does not speak HTTP/1. {advice}") from cause
            broken = Unavailable(f"The connection to lossd at {self._address} broke ({cause}).")
            raise (Transient(broken) if repeatable else broken) from cause
        status = response.status_code
        if status in _BUSY_STATUSES or (repeatable and status in _GATEWAY_STATUSES):
            wait = response.headers.get("retry-after", "")
            raise Transient(error, float(wait) if wait.isdecimal() else 0.0)
        raise error

    def _result(self, model: type[ResultT], response: httpx.Response) -> ResultT:
        try:
            if response.headers.get("content-type") != SAFETENSORS:
                return model.model_validate_json(response.read() or b"{}")
            return http_format.unpack_result(model, _content(response))
        except (ValueError, LookupError) as cause:
            raise LossdError(
                f"{self._address} did not answer as lossd does; check the URL."
            ) from cause

    def _error(self, response: httpx.Response) -> LossdError:
        body = response.read()
        if response.headers.get("content-type") == PROBLEM:
            try:
                return Problem.model_validate_json(body).error()
            except ValueError:
                pass  # a proxy's own problem document
        status = response.status_code
        gone = status in _BUSY_STATUSES + _GATEWAY_STATUSES
        return (Unavailable if gone else _ERRORS.get(status, LossdError))(
            f"{self._address} answered {status} {response.reason_phrase}, and not as lossd does; "
            "check the URL and any proxy in between."
        )


def _content(response: httpx.Response) -> Array:
    """The body as writable bytes. Made at its full size, it takes far fewer page faults."""
    headers = response.headers
    if "content-length" not in headers or "content-encoding" in headers:  # a proxy's doing
        return np.frombuffer(bytearray(response.read()), np.uint8)
    content = np.empty(int(headers["content-length"]), np.uint8)
    room = content.data
    for chunk in response.iter_raw():
        room[: len(chunk)] = chunk
        room = room[len(chunk) :]
    return content


def _proxy(url: httpx.URL) -> str | None:
    """The environment's proxy, which could never reach a server on this machine."""
    if is_loopback(url.host) or proxy_bypass(url.host):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _trust(url: httpx.URL, ca_file: str | None) -> ssl.SSLContext | bool:
    if url.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, so spare it the authorities
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise InvalidInput(f"Cannot read certificates from {ca_file}: {error}.") from error


def _body(calls: Mapping[str, Call[Options]]) -> wire.Body:
    """One body for calls, each under its own prefix."""
    tensors, metadata = {}, {}
    for prefix, call in calls.items():
        tensors.update({prefix + name: tensor for name, tensor in call.tensors.items()})
        metadata.update(http_format.options_as_text(call.options, prefix))
    return wire.Body(tensors, metadata)
