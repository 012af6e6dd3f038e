"""Tensors given straight to the package."""

import pytest
import torch
from thread_ranks import on_ranks

import zcoll


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16, torch.complex64])
def test_one_column(dtype):
    @on_ranks(2)
    def _(world):
        table = torch.arange(6).view(3, 2).to(dtype)
        world.allreduce(table[:, 1], async_op=True).wait()
        assert table.tolist() == [[0, 2], [2, 6], [4, 10]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(1).expand(3),
        lambda: torch.ones(3, device="meta"),
        lambda: torch.ones(3).to_sparse(),
        lambda: torch.ones(3, dtype=torch.complex64).conj(),
    ],
    ids=["expanded", "meta", "sparse", "conjugated"],
)
def test_tensor_without_plain_memory_is_refused(make):
    with zcoll.Device() as device, pytest.raises((RuntimeError, BufferError)):
        device.world.allreduce(make())
