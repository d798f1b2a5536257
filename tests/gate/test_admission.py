import asyncio

import pytest

from lossd_service.errors import Overloaded
from lossd_service.gate.admission import Admission
from lossd_service.settings import Settings

MIB = 1 << 20


def scenario(**settings):
    def decorate(coroutine):
        def test():
            admission = Admission(Settings(memory_bytes=80 * MIB, **settings))
            asyncio.run(asyncio.wait_for(coroutine(admission), 10))
            assert admission.used == admission.large.running == len(admission.large.waiting) == 0

        return test

    return decorate


async def queued(admission, nbytes):
    task = asyncio.create_task(admission.admit(nbytes))
    await asyncio.sleep(0)
    assert not task.done()
    return task


@scenario()
async def test_requests_wait_their_turn_and_small_ones_pass(admission):
    first = await admission.admit(60 * MIB)
    second = await queued(admission, 65 * MIB)
    third = await queued(admission, 8 * MIB)  # would fit, but must not starve the second
    admission.release(await admission.admit(MIB))
    admission.release(first)
    ticket = await second
    assert not third.done()
    admission.release(ticket)
    admission.release(await third)


@scenario()
async def test_a_request_larger_than_the_budget_runs_alone(admission):
    small = await admission.admit(MIB)
    huge = await admission.admit(10_000 * MIB)
    waiting = await queued(admission, 5 * MIB)
    for ticket in (small, huge):
        admission.release(ticket)
    admission.release(await waiting)


@scenario(queue_length=1, queue_seconds=0.05)
async def test_the_queue_is_bounded_in_length_and_in_time(admission):
    running = await admission.admit(70 * MIB)
    waiting = await queued(admission, 70 * MIB)
    with pytest.raises(Overloaded, match="full"):
        await admission.admit(70 * MIB)
    with pytest.raises(Overloaded, match="stayed busy"):
        await waiting
    admission.release(running)


@scenario()
async def test_a_waiter_that_leaves_keeps_nothing(admission):
    running = await admission.admit(60 * MIB)
    left_early, behind = await queued(admission, 60 * MIB), await queued(admission, 8 * MIB)
    left_early.cancel()
    admission.release(await behind)
    left_late = await queued(admission, 60 * MIB)
    admission.release(running)  # admits it, before it has had a chance to run
    left_late.cancel()
    await asyncio.wait([left_late])


@scenario()
async def test_a_need_found_midway_is_refused_if_others_hold_the_memory(admission):
    other, ticket = await admission.admit(60 * MIB), await admission.admit(MIB)
    with pytest.raises(Overloaded):
        admission.extend(ticket, 30 * MIB)
    admission.release(other)
    admission.extend(ticket, 30 * MIB)
    assert admission.used == 31 * MIB
    admission.release(ticket)
