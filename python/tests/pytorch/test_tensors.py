"""What Gloo cannot vouch for: tensors given straight to the package, and calls that it lacks."""

import pytest
import torch
import torch.distributed as dist
from thread_ranks import on_ranks
from torch_ranks import run

import zcoll


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16, torch.complex64])
def test_one_column(dtype):
    @on_ranks(2)
    def _(world):
        table = torch.arange(6).view(3, 2).to(dtype)
        world.allreduce(table[:, 1], async_op=True).wait()
        assert table.tolist() == [[0, 2], [2, 6], [4, 10]]


def test_shape_that_changes_during_a_call():
    @on_ranks(2)
    def _(world):
        transposed = torch.arange(6).view(2, 3).t()
        request = world.allreduce(transposed, async_op=True)
        transposed.t_()
        request.wait()
        assert transposed.tolist() == [[0, 2, 4], [6, 8, 10]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(1).expand(3),
        lambda: torch.ones(3, device="meta"),
        lambda: torch.ones(3).to_sparse(),
        lambda: torch.ones(3, dtype=torch.complex64).conj(),
        lambda: torch.ones(3, dtype=torch.complex64).conj().imag,
    ],
    ids=["expanded", "meta", "sparse", "conjugated", "negated"],
)
def test_tensor_without_plain_memory_is_refused(make):
    with zcoll.Device() as device, pytest.raises((RuntimeError, BufferError)):
        device.world.allreduce(make())


def call_unevenly(me):
    me.init()
    blocks, mine = [torch.zeros(1), torch.zeros(2)], torch.ones(1 + me.rank)
    dist.all_gather(blocks, mine + me.rank)
    dist.reduce_scatter(mine, blocks)
    return mine.tolist()


def test_uneven_lists():
    assert run(2, call_unevenly) == [[2], [4, 4]]


def gather_into_one_tensor(me):
    me.init()
    whole = torch.zeros(2)
    dist.gather_single(torch.ones(1) + me.rank, whole, dst=1)
    return whole.tolist()


@pytest.mark.skipif(torch.__version__ < "2.16", reason="torch does not pass it on")
def test_gather_single():
    assert run(2, gather_into_one_tensor) == [[0, 0], [1, 2]]
