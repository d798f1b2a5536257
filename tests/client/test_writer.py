"""The writer for inference loops."""

import threading

import numpy as np
import pytest
import torch

from lossd import Conflict, InvalidInput
from lossd.writer import Writer
from tests.predictions import predictions
from tests.report_oracle import assert_same

LOGITS, LABELS = predictions((6, 10))


def test_a_rerun_counts_once_and_buffers_may_be_reused(client, name):
    run, buffer = client.runs.create(name), torch.empty(10, 7, dtype=torch.float64)
    for batches in (4, 6):
        with run.writer("rank-0") as writer:
            for logits, labels in zip(LOGITS[:batches], LABELS, strict=False):
                writer.add(buffer.copy_(torch.from_numpy(logits)), labels)
                buffer.fill_(np.nan)
    assert run.batch_ids() == [f"rank-0:{number}" for number in range(6)]
    assert_same(run.report(), client.evaluate(LOGITS.reshape(60, 7), LABELS.ravel()))
    with pytest.raises(InvalidInput, match="closed"):
        writer.add(LOGITS[0], LABELS[0])
    with pytest.raises(Conflict, match="Batch rank-0:0: "), run.writer("rank-0") as writer:
        writer.add(LOGITS[1], LABELS[1])


def test_a_failure_stops_the_later_batches_and_is_raised(embedded, name):
    run = embedded.runs.create(name)

    def loop():
        with run.writer("w") as writer:
            for number in range(6):
                writer.add(LOGITS[number], LABELS[number] + 9 * (number == 2))

    with pytest.raises(InvalidInput, match="Batch w:2: labels, row 0"):
        loop()
    assert run.batch_ids() == ["w:0", "w:1"]


def test_the_loops_own_error_is_not_hidden(embedded, name):
    run = embedded.runs.create(name)

    def loop():
        with run.writer("w") as writer:
            writer.add(LOGITS[0], LABELS[0])
            writer.add(LOGITS[1], LABELS[1] + 9)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError, match="An upload to lossd failed too: Batch w:1"):
        loop()
    assert run.batch_ids() == ["w:0"]


def test_adding_waits_only_once_the_pending_batches_fill_their_room():
    may_finish, sent = threading.Event(), []

    def send(call, batch_id):
        may_finish.wait()
        sent.append(batch_id)

    with Writer(send, "w", 2 * (LOGITS[0].nbytes + LABELS[0].nbytes)) as writer:
        writer.add(LOGITS[0], LABELS[0])
        writer.add(LOGITS[1], LABELS[1])
        third = threading.Thread(target=writer.add, args=(LOGITS[2], LABELS[2]))
        third.start()
        third.join(0.1)
        waited = third.is_alive()
        may_finish.set()
        third.join()
        writer.add(LOGITS, LABELS)  # larger than all of the room
    assert waited
    assert sent == ["w:0", "w:1", "w:2", "w:3"]
