"""The backend on CUDA tensors. The same steps on the CPU keep this test itself in order."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from torch_ranks import run

from zcoll.torch import _packing


def work_on(me, kind):
    me.init()
    device, stream = torch.device("cpu"), contextlib.nullcontext()
    if kind == "cuda":
        device = torch.device("cuda", me.rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        stream = torch.cuda.stream(torch.cuda.Stream())
    with stream:
        ramp = torch.arange(100_000, device=device)
        total = ramp * (me.rank + 1)
        dist.all_reduce(total)
        assert torch.equal(total, 3 * ramp)

        blocks = [torch.empty_like(ramp), torch.empty_like(ramp)]
        dist.all_gather(blocks, ramp + me.rank, async_op=True).get_future().wait()
        assert torch.equal(blocks[1], ramp + 1)

        sparse = torch.eye(3, device=device).to_sparse()
        dist.all_reduce(sparse)
        assert sparse.to_dense().sum() == 6

        model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Linear(4, 1, bias=False, device=device)
        )
        model(torch.full((1, 4), 2.0 * me.rank, device=device)).sum().backward()
        return model.module.weight.grad.tolist()


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_calls_and_ddp_on_a_stream(kind):
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    assert run(2, work_on, kind) == [[[1, 1, 1, 1]]] * 2


def use_channels_last(me, kind):
    me.init()
    if kind == "cpu":
        _packing._is_strided_on_gpu = lambda tensor: not tensor.is_contiguous()
    ramp = torch.arange(48.0, device=kind).view(2, 2, 3, 4)

    def last(tensor):
        return tensor.clone(memory_format=torch.channels_last)

    # Only rank 1 has that layout here, so elements must meet by index, not by address.
    total = last(ramp) if me.rank else ramp.clone()
    result = dist.all_reduce(total, async_op=True).get_future().wait()
    assert torch.equal(total, 2 * ramp) and result[0].data_ptr() == total.data_ptr()

    def output(call, shape=ramp.shape):
        tensor = last(torch.zeros(shape, device=kind))
        call(tensor)
        return tensor

    own, both = last(ramp + me.rank), torch.cat([ramp, ramp + 1])
    shared, reduced = last(own), last(own)
    dist.broadcast(shared, 1)
    dist.reduce(reduced, 1)
    assert torch.equal(shared, ramp + 1)
    assert torch.equal(reduced, 2 * ramp + 1 if me.rank else ramp)
    assert torch.equal(
        output(lambda out: dist.all_gather_into_tensor(out, own), both.shape), both
    )
    assert torch.equal(
        output(lambda out: dist.reduce_scatter_tensor(out, last(both))), 2 * own
    )
    assert torch.equal(
        output(lambda out: dist.reduce_scatter(out, [own, own])), 2 * ramp + 1
    )
    blocks = None if me.rank else list(both.chunk(2))
    assert torch.equal(output(lambda out: dist.scatter(out, blocks, 0)), own)

    # One rank may give lists of rows where another gives none.
    rows = [1, 1] if me.rank else None
    swapped = output(lambda out: dist.all_to_all_single(out, own, rows, rows))
    assert torch.equal(swapped, torch.stack([ramp[me.rank], ramp[me.rank] + 1]))
    if me.rank:
        dist.send(own, 0)
    else:
        assert torch.equal(output(lambda out: dist.recv(out, 1)), ramp + 1)


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_strided_tensors_go_through_a_copy(kind):
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    run(2, use_channels_last, kind)
