"""Every collective, blocking and asynchronous, on flat and on strided arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from thread_ranks import devices, on_each

SIZE = 3
COUNTS = [2, 0, 5]


def values(rank, length):
    return np.arange(length, dtype=np.int64) * 7 + 1000 * rank + 1


def total(length):
    return sum(values(rank, length) for rank in range(SIZE))


def block(array, counts, rank):
    return np.split(array, np.cumsum(counts))[rank]


class Rank:
    """A world that makes its arrays in one layout, and its calls in one mode."""

    def __init__(self, world, step, async_op):
        self.world, self.rank, self.step, self.async_op = (
            world,
            world.rank,
            step,
            async_op,
        )

    def array(self, content):
        array = np.zeros(len(content) * abs(self.step), np.int64)[:: self.step]
        array[:] = content
        return array

    def input(self, length):
        array = self.array(values(self.rank, length))
        array.flags.writeable = False
        return array

    def output(self, length):
        return self.array([-1] * length)

    def call(self, name, *args, **keywords):
        result = getattr(self.world, name)(*args, async_op=self.async_op, **keywords)
        return result.wait() if self.async_op else result


def allreduce(me):
    array, out = me.array(values(me.rank, 20_000)), me.output(5)
    me.call("allreduce", array)
    assert_array_equal(array, total(20_000))
    me.call("allreduce", me.input(5), "max", out=out, reproducible=True, key="k")
    assert_array_equal(out, values(2, 5))
    me.call("allreduce", me.input(5), out=out, hint="ring", subdiv_offsets=[0, 1])
    assert_array_equal(out, total(5))


def allreduce_of_lists(me):
    arrays = [me.array(values(me.rank, count)) for count in COUNTS]
    outs = [me.output(count) for count in COUNTS]
    me.call("allreduce", arrays, out=outs)
    me.call("allreduce", arrays, op="min")
    me.call("allreduce", [])
    for array, out, count in zip(arrays, outs, COUNTS):
        assert_array_equal(out, total(count))
        assert_array_equal(array, values(0, count))


def reduce(me):
    array, out = me.array(values(me.rank, 4)), me.output(4)
    me.call("reduce", me.input(4), root=2, out=out)
    me.call("reduce", array, "sum", 1)
    assert_array_equal(out, total(4) if me.rank == 2 else -1)
    assert_array_equal(array, total(4) if me.rank == 1 else values(me.rank, 4))


def broadcast(me):
    arrays = [
        me.input(count) if me.rank == 1 else me.output(count) for count in (4, 3, 9)
    ]
    me.call("broadcast", arrays[0], root=1)
    me.call("broadcast", arrays[1:], 1)
    for array in arrays:
        assert_array_equal(array, values(1, len(array)))


def allgather(me):
    for counts, given in ([4] * SIZE, None), (COUNTS, COUNTS):
        expected = np.concatenate([values(*pair) for pair in enumerate(counts)])
        out = me.output(sum(counts))
        me.call("allgather", me.input(counts[me.rank]), out, counts=given)
        assert_array_equal(out, expected)

        out = me.output(sum(counts))
        mine = block(out, counts, me.rank)
        mine[:] = values(me.rank, len(mine))
        me.call("allgather", mine, out, counts=given)
        assert_array_equal(out, expected)


def allgather_discover(me):
    blocks = me.call("allgather_discover", me.input(COUNTS[me.rank]))
    assert blocks == [values(*pair).tobytes() for pair in enumerate(COUNTS)]


def reduce_scatter(me):
    for counts, given in ([4] * SIZE, None), (COUNTS, COUNTS):
        out = me.output(counts[me.rank])
        me.call("reduce_scatter", me.input(sum(counts)), out, counts=given)
        assert_array_equal(out, block(total(sum(counts)), counts, me.rank))


def gather_and_scatter(me):
    for counts, given in ([4] * SIZE, None), (COUNTS, COUNTS):
        whole = me.output(sum(counts)) if me.rank == 2 else None
        me.call("gather", me.input(counts[me.rank]), whole, 2, counts=given)
        if me.rank == 2:
            assert_array_equal(
                whole, np.concatenate([values(*p) for p in enumerate(counts)])
            )
        out = me.output(counts[me.rank])
        me.call("scatter", whole, out, root=2, counts=given)
        assert_array_equal(out, values(me.rank, len(out)))


def alltoall(me):
    array = me.array(values(me.rank, 6))
    me.call("alltoall", array)
    assert_array_equal(
        array, np.ravel([values(r, 6).reshape(3, 2)[me.rank] for r in range(SIZE)])
    )

    out_counts = [COUNTS[me.rank]] * SIZE
    out = me.output(sum(out_counts))
    me.call("alltoall", me.input(7), out, counts=COUNTS, out_counts=out_counts)
    assert_array_equal(
        out, np.ravel([block(values(r, 7), COUNTS, me.rank) for r in range(SIZE)])
    )


def messages(me):
    previous, out = (me.rank - 1) % SIZE, me.output(3)
    me.call("send", me.input(3), (me.rank + 1) % SIZE, tag=2**64 - 1)
    me.call("send", me.array([9, 8, 7]), destination=(me.rank + 1) % SIZE)
    assert me.call("recv", out, previous) == previous
    assert_array_equal(out, [9, 8, 7])
    assert me.call("recv", out, tag=2**64 - 1) == previous
    assert_array_equal(out, values(previous, 3))


@pytest.mark.parametrize("async_op", [False, True], ids=["blocking", "async"])
@pytest.mark.parametrize("step", [1, -3], ids=["flat", "strided"])
@pytest.mark.parametrize(
    "case",
    [
        allreduce,
        allreduce_of_lists,
        reduce,
        broadcast,
        allgather,
        allgather_discover,
        reduce_scatter,
        gather_and_scatter,
        alltoall,
        messages,
    ],
)
def test_collective(case, step, async_op):
    with devices(SIZE) as job:
        on_each([Rank(device.world, step, async_op) for device in job], case)


def test_barrier_waits_for_all():
    with devices(2) as (first, second):
        request = first.world.barrier(async_op=True)
        assert not request.done()
        second.world.barrier()
        assert request.wait() is None
