"""Arrays on a GPU. The stand-in for its driver is loaded into a process of their own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from gpu_arrays import STAND_IN, ByDLPack, ByExchange, ByInterface, Gpu
from thread_ranks import PATIENCE, devices, on_ranks

import zcoll

RAMP = np.arange(60_000, dtype=np.float32).reshape(3, -1)


@pytest.fixture(scope="module")
def apart():
    if not STAND_IN.exists():
        pytest.skip(f"{STAND_IN} is not built; tools/dev test python does that")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result(PATIENCE)


def make_calls(kind):
    @on_ranks(2)
    def _(world):
        gpu = Gpu()
        array = kind(gpu, RAMP * (world.rank + 1))
        world.allreduce(array)
        assert np.array_equal(array.read(), 3 * RAMP)
        on_cpu = np.empty((2, *RAMP.shape), np.float32)
        world.allgather(array, on_cpu)
        assert np.array_equal(on_cpu, [3 * RAMP, 3 * RAMP])
        arrays = [array, kind(gpu, np.full(5, world.rank, np.float32))]
        world.allreduce(arrays, "max", async_op=True).wait()
        assert arrays[1].read().tolist() == [1] * 5


@pytest.mark.parametrize("kind", [ByInterface, ByDLPack, ByExchange])
def test_calls(apart, kind):
    apart(make_calls, kind)


def follow_stream(kind):
    gpu = Gpu()
    stream = None if kind is ByDLPack else gpu.new_stream()
    held, free = kind(gpu, RAMP, stream), kind(gpu, RAMP, gpu.new_stream())
    release = gpu.hold(stream)
    try:
        with devices(1) as (device,), pytest.raises(zcoll.TimedOutError):
            if kind is not ByDLPack:
                device.world.allreduce(free, timeout=PATIENCE / 2)
            request = device.world.allreduce(held, timeout=0.05, async_op=True)
            request.wait()
    finally:
        release.set()
    assert request.done()
    assert kind is not ByDLPack or held.asked[-1] == 1


@pytest.mark.parametrize("kind", [ByInterface, ByDLPack, ByExchange])
def test_a_call_waits_for_the_stream_of_its_array(apart, kind):
    apart(follow_stream, kind)


def reduce_each_type():
    @on_ranks(2)
    def _(world):
        gpu = Gpu()
        for code in "?bBhHiIlLefdFD":
            values = np.arange(1, 5).astype(code)
            array = ByInterface(gpu, values, strides=values.strides)
            world.allreduce(array)
            assert np.array_equal(array.read(), values + values)


def test_types(apart):
    apart(reduce_each_type)


def refuse_what_cannot_be_used():
    gpu = Gpu()
    faults = [
        ("contiguous", {"strides": (4, 12)}),
        ("read-only", {"data": (ByInterface(gpu, RAMP).address, True)}),
        ("does not know its address", {"data": (RAMP.ctypes.data, False)}),
        ("mask", {"mask": RAMP}),
        ("cannot be reduced", {"typestr": ">f4"}),
        ("'typestr'", {"typestr": "|O8"}),
        ("'typestr'", {"typestr": 4}),
        ("'shape'", {"shape": (-1, -1)}),
        ("'shape'", {"shape": (2**40, 2**40)}),
        ("'shape'", {"shape": None}),
        ("'strides'", {"strides": (4,)}),
        ("'data'", {"data": 7}),
        ("'data'", {"data": ("here", False)}),
        ("'stream'", {"stream": "mine"}),
    ]
    with zcoll.Device() as device:
        for phrase, changes in faults:
            with pytest.raises(zcoll.InvalidError, match=phrase):
                device.world.allreduce(ByInterface(gpu, RAMP, **changes))
        with pytest.raises(zcoll.InvalidError, match="different CUDA streams"):
            device.world.allreduce(
                ByInterface(gpu, RAMP), out=ByInterface(gpu, RAMP, gpu.new_stream())
            )
        device.world.barrier()


def test_refusals(apart):
    apart(refuse_what_cannot_be_used)


def test_without_a_driver_an_array_that_claims_a_gpu_is_refused():
    class Claim:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (4,), "typestr": "<f4", "data": (4096, False)}

    with zcoll.Device() as device, pytest.raises(zcoll.InvalidError, match="driver"):
        device.world.allreduce(Claim())
