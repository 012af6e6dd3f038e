"""The backend on CUDA tensors. The same steps on the CPU keep this test itself in order."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from torch_ranks import run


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
