"""Arrays from zcoll_alloc()."""

import gc
from pathlib import Path

import numpy as np
import pytest
from thread_ranks import on_ranks

import zcoll


def mappings(permissions):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return sum("zcoll-buffers" in line and permissions in line for line in lines)


@pytest.mark.parametrize(
    "shape", [5, (), (0, 3), [300, 200], np.int64(7), np.array(5), np.array([2, 3])]
)
def test_an_array_is_shaped_as_numpy_would(shape):
    array, usual = zcoll.empty(shape, "float32"), np.empty(shape, "float32")
    assert (array.shape, array.dtype) == (usual.shape, usual.dtype)
    assert array.flags.writeable and array.flags.c_contiguous


def test_the_memory_lives_as_long_as_any_view():
    zcoll.Memory(100_000)  # the first one also maps what they all share
    gc.collect()
    before = mappings("rw-s")
    view = zcoll.empty(100_000)[10:]
    gc.collect()
    view[:] = 1
    assert mappings("rw-s") == before + 1
    del view
    assert mappings("rw-s") == before


def test_bad_requests_are_refused():
    with pytest.raises(zcoll.InvalidError, match="negative"):
        zcoll.empty((-2, -2))
    with pytest.raises(zcoll.InvalidError, match="negative"):
        zcoll.Memory(-1)
    with pytest.raises(zcoll.InvalidError, match="objects"):
        zcoll.empty(3, object)
    with pytest.raises(zcoll.ResourceError, match="more than this machine has"):
        zcoll.empty(2**50)


def test_ranks_read_each_others_arrays():
    @on_ranks(3)
    def _(world):
        array = zcoll.empty((1000, 100), np.int32)
        array[:] = np.arange(100) * (world.rank + 1)
        world.allreduce(array)
        assert (array == np.arange(100) * 6).all()
        assert mappings("r--s") >= 2
