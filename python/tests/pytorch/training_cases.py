"""Training on 3 ranks. Each returns weights that must be the same on any backend."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, DTensor
from torch.nn.parallel import DistributedDataParallel


def network(rank):
    torch.manual_seed(rank)  # the ranks start apart, so DDP's first broadcast matters
    return nn.Sequential(
        nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)
    )


def train(model, rank, steps=6, batch=lambda: torch.randn(16, 8)):
    torch.manual_seed(100 + rank)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(batch()) - 1).square().mean().backward()
        optimizer.step()
    return [weight.detach() for weight in model.parameters()]


def ddp(rank):
    model = network(rank).append(nn.BatchNorm1d(2))
    return train(DistributedDataParallel(model, bucket_cap_mb=0.001), rank)


def ddp_with_unused_weights(rank):
    model = network(rank)
    model.unused = nn.Parameter(torch.randn(3))
    return train(
        DistributedDataParallel(
            model, find_unused_parameters=True, gradient_as_bucket_view=True
        ),
        rank,
    )


def ddp_with_uneven_inputs(rank):
    model = DistributedDataParallel(network(rank))
    with model.join():
        return train(model, rank, steps=2 + rank)


def ddp_with_sparse_gradients(rank):
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Embedding(40, 8, sparse=True), nn.Linear(8, 2))
    return train(
        DistributedDataParallel(model), rank, batch=lambda: torch.randint(40, (9,))
    )


def ddp_with_a_python_hook(rank):
    model = DistributedDataParallel(network(rank))
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    return train(model, rank)


def ddp_with_a_hook_that_waits_in_its_callbacks(rank):
    model = DistributedDataParallel(network(rank))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return train(model, rank)


def fsdp2(rank):
    model, mesh = network(0), init_device_mesh("cpu", (dist.get_world_size(),))
    for part in model[0], model[2], model:
        fully_shard(part, mesh=mesh)
    return [weight.full_tensor() for weight in train(model, rank)]


def device_mesh(rank):
    mesh = init_device_mesh(
        "cpu", (1, dist.get_world_size()), mesh_dim_names=("a", "b")
    )["b"]
    tensor = DTensor.from_local(torch.arange(18.0).view(6, 3) * rank, mesh, [Partial()])
    pieces = []
    for placement in Shard(0), Shard(1), Replicate():
        tensor = tensor.redistribute(mesh, [placement])
        pieces.append(tensor.to_local() + 0)
    return pieces


CASES = {
    case.__name__: case
    for case in (
        ddp,
        ddp_with_unused_weights,
        ddp_with_uneven_inputs,
        ddp_with_sparse_gradients,
        ddp_with_a_python_hook,
        ddp_with_a_hook_that_waits_in_its_callbacks,
        fsdp2,
        device_mesh,
    )
}
