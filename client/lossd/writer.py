"""Uploading a run's batches while the next ones are being computed."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from lossd.arguments import score_call
from lossd.calls import Call
from lossd.errors import InvalidInput, LossdError
from lossd.models.runs import BatchOptions, Receipt
from lossd.tensors import HostTensor

_MOST_PENDING = 1024


class Writer:
    """Batch n has the id `name:n`, so a rerun that adds the same batches changes nothing.

    The first failure stops all later uploads, and is raised by `add`, `flush` or `close`. A writer
    belongs to one thread.
    """

    def __init__(
        self, send: Callable[[Call[BatchOptions], str], Receipt], name: str, max_pending_bytes: int
    ) -> None:
        self._send = send
        self._name = name
        self._room = max_pending_bytes
        self._uploader = ThreadPoolExecutor(1, "lossd-writer")
        self._pending: deque[tuple[Future[None], int]] = deque()
        self._failure: Exception | None = None
        self._closed = False
        self._process = os.getpid()
        self.batches = 0

    def add(self, logits: Any = None, labels: Any = None, **arguments: Any) -> None:
        """Takes what `Run.add` does, but for `batch_id`. The arrays may be reused at once."""
        if self._closed:
            raise InvalidInput("This writer is closed; make a new one, under another name.")
        if self._process != os.getpid():
            raise InvalidInput("This writer is another process's; make one here, named apart.")
        call = score_call(BatchOptions, {"logits": logits, "labels": labels, **arguments})
        nbytes = sum(tensor.nbytes for tensor in call.tensors.values())
        while self._pending and (
            nbytes > self._room or len(self._pending) >= _MOST_PENDING or self._pending[0][0].done()
        ):
            self._await_oldest()
        self._raise_failure()
        copies = {name: HostTensor(tensor.whole().copy()) for name, tensor in call.tensors.items()}
        batch_id = f"{self._name}:{self.batches}"
        upload = self._uploader.submit(self._upload, Call(call.options, copies), batch_id)
        self._pending.append((upload, nbytes))
        self._room -= nbytes
        self.batches += 1

    def flush(self) -> None:
        """Returns once every batch so far is on the server's disk."""
        while self._pending:
            self._await_oldest()
        self._raise_failure()

    def close(self) -> None:
        self._closed = True
        try:
            self.flush()
        finally:
            self._uploader.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not isinstance(error, Exception):
            self._pending.clear()  # Ctrl-C does not wait
        try:
            self.close()
        except Exception as failure:
            if error is None:
                raise
            if failure is not error:
                error.add_note(f"An upload to lossd failed too: {failure}")

    def _upload(self, call: Call[BatchOptions], batch_id: str) -> None:
        if self._failure is None:
            try:
                self._send(call, batch_id)
            except LossdError as error:
                self._failure = type(error)(f"Batch {batch_id}: {error}", error.row)
            except Exception as error:
                self._failure = error

    def _await_oldest(self) -> None:
        self._pending[0][0].result()
        self._room += self._pending.popleft()[1]

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
