"""Tensors from zcoll_alloc()."""

import gc

import pytest
import torch
from thread_ranks import on_ranks

import zcoll.torch


@pytest.mark.parametrize("shape", [5, (), (0, 3), torch.Size([300, 200])])
def test_a_tensor_is_shaped_as_torch_would(shape):
    tensor, usual = zcoll.torch.empty(shape), torch.empty(shape)
    assert (tensor.shape, tensor.dtype) == (usual.shape, usual.dtype)


def test_lengths_may_come_one_by_one():
    tensor = zcoll.torch.empty(2, 3, dtype=torch.int16)
    assert (tensor.shape, tensor.dtype) == ((2, 3), torch.int16)


def test_a_wrong_dtype_is_named():
    with pytest.raises(zcoll.InvalidError, match=r"torch\.dtype, not 'float32'"):
        zcoll.torch.empty(2, 3, dtype="float32")
    with pytest.raises(zcoll.InvalidError, match=r"torch\.int16 .* dtype="):
        zcoll.torch.empty((2, 3), torch.int16)


def test_a_view_keeps_its_memory_and_is_reduced():
    @on_ranks(2)
    def _(world):
        view = zcoll.torch.empty((3, 100_000), dtype=torch.bfloat16)[1]
        gc.collect()
        world.allreduce(view.fill_(world.rank + 1))
        assert (view == 3).all()
