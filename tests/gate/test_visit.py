"""Which requests are scored on the event loop, where any wait would hold up all others."""

import asyncio
import threading

import numpy as np
import pytest

import lossd_service
from lossd.api.scoring import SCORE
from lossd.calls import make_call
from lossd_service.gate import Gate, Visit


@pytest.fixture(scope="module")
def gate():
    with lossd_service.embedded(device="cpu") as client:
        client.similarities.ordinal("near", 4, 0.5)
        client.weights.put("even", [1] * 4)
        yield Gate.before(client._transport)


@pytest.mark.parametrize(
    ("shape", "options", "is_json", "on_the_loop"),
    [
        ((2, 4), {}, True, True),
        ((250, 1000), {}, False, True),
        ((250, 1000), {}, True, False),
        ((500, 1000), {}, False, False),
        ((50_000, 4), {}, False, False),
        ((2, 4), {"similarity": "near"}, False, False),
        ((2, 4), {"similarities": ["near"]}, False, False),
        ((2, 4), {"weights": "even"}, False, False),
    ],
)
def test_only_brief_work_stays_on_the_event_loop(gate, shape, options, is_json, on_the_loop):
    logits = np.zeros(shape, np.float32)
    call = make_call(SCORE.options, {"logits": logits, "labels": [0] * shape[0], **options})

    async def thread_that_replies():
        with Visit(gate, "http", None) as visit:
            return await visit.perform(
                SCORE,
                lambda: call,
                lambda score: threading.current_thread(),
                length=logits.nbytes,
                in_hand=True,
                extra_bytes=logits.nbytes * is_json,
            )

    assert (asyncio.run(thread_that_replies()) is threading.current_thread()) == on_the_loop
