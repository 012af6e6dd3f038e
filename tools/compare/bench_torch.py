"""One rank of a timed all-reduce, or DDP step, through torch.distributed."""

import sys
from typing import Any

import torch
import torch.distributed as dist
from python_timing import Library, Loop, make_parser, report, seconds_a_call, sweep
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel

LAYERS, WIDTH, BATCH = 6, 1024, 16


def maximum(number: float) -> float:
    tensor = torch.tensor(number, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return float(tensor)


def allreduce_loop(array: Any) -> Loop:
    tensor = torch.from_numpy(array)

    def loop(calls: int) -> None:
        for _ in range(calls):
            dist.all_reduce(tensor)

    return loop


def time_ddp(library: Library, seconds: float, communicates: bool) -> None:
    torch.manual_seed(library.rank)
    layers = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    if not communicates:
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(BATCH, WIDTH)

    def loop(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    loop(3)  # DDP rebuilds its buckets after the first step
    step = seconds_a_call(library, loop, seconds)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    weights_of_first = weights.clone()
    dist.broadcast(weights_of_first, 0)
    if communicates and not torch.equal(weights, weights_of_first):
        sys.exit(f"{library.name} left the ranks with different weights")
    report(library, "DDP step", {weights.nbytes: step})


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("backend")
    parser.add_argument("work", choices=("allreduce", "ddp", "ddp-silent"))
    options = parser.parse_args()
    dist.init_process_group(options.backend)
    name = f"{options.backend} in torch {torch.__version__}"
    library = Library(
        name,
        dist.get_rank(),
        dist.get_world_size(),
        dist.barrier,
        maximum,
        allreduce_loop,
    )
    if options.work == "allreduce":
        sweep(library, options)
    else:
        time_ddp(library, options.time, communicates=options.work == "ddp")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
