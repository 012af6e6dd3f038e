"""What counts as an array, and what is refused."""

import array
import ctypes
import select
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from thread_ranks import PATIENCE, devices, on_ranks

import zcoll

NUMBERS = [*"bhiqBHIQefdFD", ml_dtypes.bfloat16]


class DLPackOnly:
    def __init__(self, content):
        self.content = content

    def __dlpack__(self, **versions):
        return self.content.__dlpack__(**versions)


class OldDLPack(DLPackOnly):
    def __dlpack__(self):
        return self.content.__dlpack__()


@pytest.fixture(scope="module")
def second_of_two():
    with devices(2) as job:
        yield job[1].world


def test_every_number_type_is_summed_and_compared_as_itself():
    @on_ranks(2)
    def _(world):
        for dtype in NUMBERS:
            inputs = np.array([[1, 2, -3], [10, 20, 30]]).astype(dtype)
            mine = inputs[world.rank].copy()
            world.allreduce(mine)
            assert_array_equal(mine, inputs[0] + inputs[1])
            if mine.dtype.kind != "c":
                world.allreduce(inputs[world.rank], "max", out=mine)
                assert_array_equal(mine, np.maximum(*inputs))


@pytest.mark.parametrize(
    "op, expected",
    {
        "sum": 22,
        "prod": 120,
        "min": 10,
        "max": 12,
        "avg": 11,
        "and": 8,
        "or": 14,
        "xor": 6,
    }.items(),
)
def test_op(op, expected):
    @on_ranks(2)
    def _(world):
        number = np.array([12, 10][world.rank])
        world.allreduce(number, op="".join(op))  # a string that is not interned
        assert number == expected


def test_bool_sum_is_or():
    @on_ranks(2)
    def _(world):
        flags = np.array([True, world.rank == 0, False])
        world.allreduce(flags)
        assert flags.tobytes() == b"\1\1\0"


@pytest.mark.parametrize("dtype", ["U3", ">i4", "M8[s]", [("Odd", "i2"), ("x", "f8")]])
def test_other_types_move_but_are_not_reduced(dtype):
    @on_ranks(2)
    def _(world):
        expected = np.arange(5).astype(dtype)
        out = np.zeros(5, dtype)
        world.allgather(
            expected[:3] if world.rank == 0 else expected[3:], out, counts=[3, 2]
        )
        assert_array_equal(out, expected)
        with pytest.raises(zcoll.InvalidError, match="cannot be reduced"):
            world.allreduce(out)


def test_buffers_of_the_standard_library():
    @on_ranks(2)
    def _(world):
        for numbers in (
            array.array("d", [1, 2]),
            (ctypes.c_int16 * 2)(1, 2),
            bytearray([1, 2]),
        ):
            world.allreduce(numbers)
            assert list(numbers) == [2, 4]
        text = b"hello" if world.rank == 0 else bytearray(5)
        world.broadcast(text)
        assert text == b"hello"


@pytest.mark.parametrize("wrap", [np.asarray, DLPackOnly, OldDLPack])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.complex128])
def test_ranks_may_differ_in_layout(wrap, dtype):
    @on_ranks(3)
    def _(world):
        content = np.arange(24, dtype=dtype).reshape(2, 3, 4)
        padded = np.full((2, 3, 5), -1, dtype)
        mine = [content.copy(), content.copy("F"), padded[:, ::-1, 1:]][world.rank]
        mine[:] = content
        references = sys.getrefcount(mine)
        world.allreduce(wrap(mine))
        assert sys.getrefcount(mine) == references
        assert_array_equal(mine, 3 * content)
        assert_array_equal(padded[..., 0], -1)


@pytest.mark.parametrize("wrap", [np.asarray, DLPackOnly])
def test_flat_arrays_are_not_copied(wrap):
    with devices(2) as (sender, receiver):
        out = np.zeros(3)
        request = receiver.world.recv(wrap(out), async_op=True)
        sender.world.send(np.ones(3), 1)
        assert has_ended(request)
        assert_array_equal(out, 1)


def has_ended(request):
    """Without request.wait() or done(), which would copy a packed output back."""
    return select.select([request], [], [], PATIENCE)[0]


def floats(length):
    return np.zeros(length, np.float32)


READ_ONLY = np.frombuffer(bytes(16), np.float32)
SHARED = floats(4)
REFUSALS = {
    "output is read-only": lambda w: w.allreduce(READ_ONLY),
    "is read-only": lambda w: w.broadcast(DLPackOnly(READ_ONLY), root=0),
    "read-only": lambda w: w.recv(b"abc"),
    "several elements in one place": lambda w: w.allreduce(
        np.lib.stride_tricks.as_strided(floats(1), (3,), (0,))
    ),
    "Python objects": lambda w: w.broadcast(np.array([None])),
    "of Python objects": lambda w: w.broadcast(
        np.zeros(1, [("t", "M8[s]"), ("o", "O")])
    ),
    "elements have no bytes": lambda w: w.alltoall(np.zeros(2, "V0")),
    "float32 and int32": lambda w: w.allreduce(floats(2), out=np.zeros(2, np.int32)),
    "out has 3 elements, but needs 2": lambda w: w.allreduce(floats(2), out=floats(3)),
    "out has 3 elements, but needs 4": lambda w: w.allgather(floats(2), floats(3)),
    "array has 2 elements, but needs 1": lambda w: w.allgather(
        floats(2), floats(3), counts=[2, 1]
    ),
    "array has 5 elements, but needs 4": lambda w: w.reduce_scatter(
        floats(5), floats(2)
    ),
    "out has 2 elements, but needs 3": lambda w: w.alltoall(
        floats(2), floats(2), counts=[1, 1], out_counts=[2, 1]
    ),
    "3 counts for 2 ranks": lambda w: w.allgather(
        floats(1), floats(3), counts=[1, 1, 1]
    ),
    "count 0 is out of range": lambda w: w.allgather(
        floats(4), floats(3), counts=[-1, 4]
    ),
    "count 1 is out of range": lambda w: w.allgather(
        np.zeros(1, "U9"), np.zeros(1, "U9"), counts=[1, 2**62]
    ),
    "not this rank's block": lambda w: w.allgather(SHARED[:2], SHARED),
    "overlap": lambda w: w.allreduce(SHARED[:3], out=SHARED[1:]),
    "this rank needs out": lambda w: w.gather(floats(1), root=1),
    "do not divide among 2": lambda w: w.alltoall(floats(3)),
    "need out, counts and out_counts": lambda w: w.alltoall(floats(2), counts=[1, 1]),
    "different lengths": lambda w: w.allreduce([floats(1)], out=[]),
    "only the ops sum and avg": lambda w: w.allreduce(np.zeros(1, complex), "prod"),
    "the op is 'mean'": lambda w: w.allreduce(floats(1), "mean"),
    "op xor does not apply": lambda w: w.allreduce(floats(1), "xor"),
    "world rank 2": lambda w: w.broadcast(floats(1), root=2),
    "4294967296 is out of range": lambda w: w.broadcast(floats(1), root=2**32),
    "the tag is -1": lambda w: w.send(floats(1), 0, tag=-1),
    "the timeout is -1": lambda w: w.barrier(timeout=-1, async_op=True),
    "one of auto, ring, nccl": lambda w: w.barrier(hint="tree"),
    "bf16_wire": lambda w: w.allreduce(np.zeros(1), bf16_wire=True),
}
MISUSES = {
    "expected an array": lambda w: w.allreduce(1.5),
    "needs the argument 'array'": lambda w: w.allreduce(),
    "at most 0 positional": lambda w: w.barrier(1),
    "argument 'root'": lambda w: w.allreduce(floats(1), root=0),
    "argument 'op'": lambda w: w.allreduce(floats(1), "sum", op="sum"),
    "argument 'colour'": lambda w: w.barrier(colour=1),
}


@pytest.mark.parametrize("message", [*REFUSALS, *MISUSES])
def test_refused_before_anything_is_sent(second_of_two, message):
    with pytest.raises(
        TypeError if message in MISUSES else zcoll.InvalidError, match=message
    ):
        (REFUSALS | MISUSES)[message](second_of_two)
