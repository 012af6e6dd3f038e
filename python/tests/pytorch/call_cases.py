"""Calls of torch.distributed on 3 ranks. Each returns what must be the same on any backend."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch_ranks import FULL_WORK, PATIENCE

SIZE = 3
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def in_each_mode(function):
    """The case gets `call`, which makes a collective call and completes it."""
    modes = {
        "blocking": lambda call, *args, **kw: call(*args, **kw),
        "waited": lambda call, *args, **kw: call(*args, **kw, async_op=True).wait(),
    }
    for mode, call in modes.items():
        CASES[f"{function.__name__}-{mode}"] = lambda rank, call=call: function(
            rank, call
        )


def numbers(rank, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order and type."""
    generator = torch.Generator().manual_seed(rank + 10 * sum(shape))
    return torch.randint(0, 6, shape, generator=generator).to(dtype)


def blanks(count, *shape):
    return [torch.full(shape, -1.0) for _ in range(count)]


@in_each_mode
def all_reduce(rank, call):
    common = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    integers = [torch.int8, torch.uint8, torch.int32, torch.int64]
    pairs = [(dtype, op) for dtype in floats for op in [*common, ReduceOp.AVG]]
    pairs += [
        (dtype, op)
        for dtype in integers
        for op in [*common, ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    ]
    pairs += [(torch.complex64, ReduceOp.SUM), (torch.bool, ReduceOp.MIN)]
    tensors = [numbers(rank, 4, 5, dtype=dtype) for dtype, _ in pairs]
    for tensor, (_, op) in zip(tensors, pairs):
        call(dist.all_reduce, tensor, op)
    return tensors


@in_each_mode
def all_reduce_of_odd_tensors(rank, call):
    tensors = [
        numbers(rank),
        numbers(rank, 0),
        numbers(rank, 300_001),
        numbers(rank, 9)[4:],
        numbers(rank, 3, 4).t(),
        numbers(rank, 2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.nn.Parameter(numbers(rank, 3)),
    ]
    for tensor in tensors:
        call(dist.all_reduce, tensor)
    return [tensor.detach() for tensor in tensors]


@in_each_mode
def sparse_all_reduce(rank, call):
    tensors = [
        (numbers(rank, 6, 4) * (numbers(rank, 6, 1) > 2) * rank).to_sparse(1),
        (numbers(rank, 5, 3) - 1).relu().to_sparse(),
        torch.zeros(4).to_sparse(),
    ]
    for tensor in tensors:
        call(dist.all_reduce, tensor)
    return [tensor.to_dense() for tensor in tensors]


@in_each_mode
def reduce_and_broadcast(rank, call):
    reduced, sent = numbers(rank, 7), numbers(rank, 2, 3, dtype=torch.bfloat16)
    call(dist.reduce, reduced, 1, ReduceOp.MAX)
    call(dist.broadcast, sent, 2)
    call(dist.barrier)
    return reduced if rank == 1 else None, sent


@in_each_mode
def all_gather(rank, call):
    listed, flat, in_place = (
        blanks(SIZE, 2, 3),
        torch.zeros(SIZE * 2, 3),
        numbers(rank, SIZE * 4),
    )
    call(dist.all_gather, listed, numbers(rank, 2, 3))
    call(dist.all_gather_single, flat, numbers(rank, 2, 3))
    call(dist.all_gather_single, in_place, in_place.chunk(SIZE)[rank])
    return listed, flat, in_place


@in_each_mode
def gather_and_scatter(rank, call):
    gathered, piece = blanks(SIZE, 2, 2) if rank == 1 else None, torch.zeros(5)
    call(dist.gather, numbers(rank, 2, 2), gathered, dst=1)
    call(
        dist.scatter, piece, list(numbers(rank, SIZE, 5)) if rank == 2 else None, src=2
    )
    return gathered, piece


@in_each_mode
def reduce_scatter(rank, call):
    listed, flat = blanks(2, 4)
    call(dist.reduce_scatter, listed, list(numbers(rank, SIZE, 4)))
    call(dist.reduce_scatter_single, flat, numbers(rank, SIZE * 4), ReduceOp.MIN)
    return listed, flat


@in_each_mode
def all_to_all(rank, call):
    listed, even, uneven = (
        blanks(SIZE, 2),
        torch.zeros(6, 2),
        torch.zeros(SIZE * rank, 2),
    )
    call(dist.all_to_all, listed, list(numbers(rank, SIZE, 2)))
    call(dist.all_to_all_single, even, numbers(rank, 6, 2))
    call(dist.all_to_all_single, uneven, numbers(rank, 3, 2), [rank] * SIZE, [0, 1, 2])
    return listed, even, uneven


@case
def coalesced(rank):
    summed = [numbers(rank, 3), numbers(rank, 2, 2)]
    gathered = [[torch.zeros(3), torch.zeros(2, 2)] for _ in range(SIZE)]
    dist.all_gather_coalesced(gathered, summed)
    dist.all_reduce_coalesced(summed, async_op=True).wait()
    wholes, parts = blanks(2, SIZE * 2), blanks(2, 2)
    with dist._coalescing_manager():
        for number, whole in enumerate(wholes):
            dist.all_gather_single(whole, numbers(rank + number, 2))
    with dist._coalescing_manager():
        for number, part in enumerate(parts):
            dist.reduce_scatter_single(part, numbers(rank + number, SIZE * 2))
    return summed, gathered, wholes, parts


@case
def objects(rank):
    mine = {"rank": rank, "padding": [0] * rank * 50}
    everyone, gathered, piece = (
        [None] * SIZE,
        [None] * SIZE if rank == 0 else None,
        [None],
    )
    told, passed = [mine, rank], [mine]
    dist.all_gather_object(everyone, mine)
    dist.gather_object(mine, gathered)
    dist.broadcast_object_list(told, src=2)
    dist.scatter_object_list(piece, everyone[::-1] if rank == 1 else None, src=1)
    if rank == 2:
        dist.send_object_list(passed, 0)
    if rank == 0:
        dist.recv_object_list(passed, 2)
    return everyone, gathered, told, piece, passed


@case
def send_and_receive(rank):
    following, previous = (rank + 1) % SIZE, (rank - 1) % SIZE
    first, second, third = blanks(3, 50_000)
    sends = [
        dist.isend(numbers(rank + tag, 50_000), following, tag=tag) for tag in (1, 2)
    ]
    dist.recv(second, previous, tag=2)
    dist.irecv(first, previous, tag=1).wait()
    batch = [
        dist.P2POp(dist.isend, first, following),
        dist.P2POp(dist.irecv, third, previous),
    ]
    for work in sends + dist.batch_isend_irecv(batch):
        work.wait()
    return first, second, third


@case
def futures(rank):
    tensor, listed = numbers(rank, 8), blanks(SIZE, 8)
    doubled = (
        dist.all_reduce(tensor, async_op=True)
        .get_future()
        .then(lambda f: 2 * f.value()[0])
    )
    gathered = dist.all_gather(listed, numbers(rank, 8), async_op=True).get_future()
    return doubled.wait(), gathered.wait(), listed


@case
def barrier_completes_earlier_calls(rank):
    listed = blanks(SIZE, 100_000)
    dist.all_gather(listed, numbers(rank, 100_000), async_op=True)
    dist.barrier()
    dist.monitored_barrier(timeout=PATIENCE)
    return listed


@case
def groups(rank):
    results = []
    for ranks, sort in (
        ([1, 2], True),
        ([2, 1], True),
        ([0, 1, 2], True),
        ([1], True),
        ([2, 0], False),
    ):
        group = dist.new_group(ranks, sort_ranks=sort)
        if rank in ranks:
            sent, listed = numbers(rank, 3), blanks(len(ranks), 3)
            dist.all_gather(listed, sent, group)
            dist.broadcast(sent, ranks[0], group)
            results.append((group.rank(), sent, listed))
            dist.destroy_process_group(group)
    return results


@case
def functional_collectives(rank):
    world, tensor = dist.group.WORLD, numbers(rank, 6)
    results = [
        functional.all_reduce(tensor, "sum", world),
        functional.all_gather_single(tensor, 0, world),
        functional.reduce_scatter_single(tensor, "sum", 0, world),
        functional.all_to_all_single(tensor, None, None, world),
    ]
    return [result.wait() for result in results]


if FULL_WORK:

    @case
    def receive_from_any_rank(rank):
        group, tensor = dist.new_group([1, 2]), numbers(rank, 3)
        if rank == 2:
            dist.send(tensor, 1, group)
        return dist.recv(tensor, group=group) if rank == 1 else None, tensor

    @case
    def polling(rank):
        work = dist.all_reduce(numbers(rank, 3), async_op=True)
        while not work.is_completed():
            pass
        return work.result()
