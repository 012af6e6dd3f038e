"""Asynchronous calls, and the lives of their arrays."""

import asyncio
import select
import weakref

import numpy as np
import pytest
from thread_ranks import PATIENCE, devices

import zcoll


@pytest.fixture
def worlds():
    with devices(2) as job:
        yield [device.world for device in job]


@pytest.mark.parametrize("dropped", [False, True])
def test_array_lives_until_the_call_ends(worlds, dropped):
    array = np.full(100_000, 2.0)
    alive = weakref.ref(array)
    request = worlds[0].send(array, 1, async_op=True)
    del array
    if dropped:
        del request
    assert alive() is not None

    out = np.zeros(100_000)
    worlds[1].recv(out)
    assert (out == 2).all()
    if dropped:
        worlds[1].send(b"", 0)
        worlds[0].recv(bytearray())
        worlds[0].barrier(async_op=True)
    else:
        request.wait()
    assert alive() is None


def test_keys_match_in_any_order(worlds):
    arrays = {
        (rank, key): np.array([number])
        for rank in (0, 1)
        for key, number in (("a", 1), ("b", 5))
    }
    order = [(0, "a"), (0, "b"), (1, "b"), (1, "a")]
    for request in [
        worlds[r].allreduce(arrays[r, key], key=key, async_op=True) for r, key in order
    ]:
        request.wait()
    assert [arrays[place].item() for place in order] == [2, 10, 10, 2]


def test_failure_is_raised_by_every_wait(worlds):
    request = worlds[0].barrier(timeout=0.01, async_op=True)
    for _ in range(2):
        with pytest.raises(zcoll.TimedOutError, match="timed out"):
            request.wait()
    assert request.done()


def test_cancelling_an_unmatched_receive_does_no_harm(worlds):
    request = worlds[0].recv(bytearray(1), async_op=True)
    request.cancel()
    with pytest.raises(zcoll.AbortedError, match="cancelled"):
        request.wait()
    worlds[1].send(b"x", 0)
    assert worlds[0].recv(bytearray(1)) == 1


def test_await_leaves_the_loop_running(worlds):
    async def main():
        out = bytearray(2)
        request = worlds[0].recv(out, async_op=True)
        waiters = [asyncio.ensure_future(request) for _ in range(3)]
        await asyncio.sleep(0)
        waiters.pop().cancel()
        await worlds[1].send(b"hi", 0, async_op=True)
        assert await asyncio.wait_for(asyncio.gather(*waiters), PATIENCE) == [1, 1]
        assert out == b"hi"
        with pytest.raises(zcoll.TimedOutError):
            await worlds[0].barrier(timeout=0.01, async_op=True)

    asyncio.run(main())


def test_closing_wakes_those_who_await():
    async def main(device):
        waiter = asyncio.ensure_future(device.world.barrier(async_op=True))
        await asyncio.sleep(0)
        device.close()
        with pytest.raises(zcoll.AbortedError):
            await asyncio.wait_for(waiter, PATIENCE)

    with devices(2) as job:
        asyncio.run(main(job[0]))


def test_request_outlives_its_device():
    with zcoll.Device() as device:
        request = device.world.allgather_discover(b"abc", async_op=True)
        assert select.select([request], [], [], PATIENCE)[0]
    assert request.wait() == [b"abc"]
    with pytest.raises(zcoll.InvalidError, match="closed"):
        request.fileno()
