"""bench_torch.py zcoll|gloo|silent STORE --serve=SOCKET: one rank of torch.distributed."""

import os
import sys
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from cases import DDP
from scores import SILENT
from serving import Action, Case, Library, Work, serve
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel

LAYERS, WIDTH, BATCH = 6, 1024, 16


class TrainingStep:
    def __init__(self, communicates: bool) -> None:
        torch.manual_seed(dist.get_rank())
        layers = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self._model = DistributedDataParallel(torch.nn.Sequential(*layers))
        self._communicates = communicates
        if not communicates:
            self._model.register_comm_hook(None, noop_hook)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=0.01)
        self._batch = torch.randn(BATCH, WIDTH)
        for _ in range(3):  # DDP rebuilds its buckets after the first step
            self.call()

    def call(self) -> None:
        self._optimizer.zero_grad()
        self._model(self._batch).square().mean().backward()
        self._optimizer.step()

    def refresh(self) -> None:
        pass

    def count_wrong(self) -> int:
        """The weights that differ from rank 0's."""
        weights = torch.nn.utils.parameters_to_vector(self._model.parameters()).detach()
        of_first = weights.clone()
        dist.broadcast(of_first, 0)
        return int((weights != of_first).sum()) if self._communicates else 0


class Torch(Library):
    def __init__(self, backend: str, store: str) -> None:
        self._backend = backend
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if backend == "zcoll":
            import zcoll.torch  # noqa: F401
        dist.init_process_group(
            "gloo" if backend == SILENT else backend,
            store=dist.FileStore(store, self.size),
            rank=self.rank,
            world_size=self.size,
        )
        self.name = f"{backend} in torch {torch.__version__}"

    def barrier(self) -> None:
        dist.barrier()

    def empty(self, count: int, dtype: str, alloc: bool) -> Any:
        if alloc and self._backend == "zcoll":
            return sys.modules["zcoll"].empty(count, dtype)
        return super().empty(count, dtype, alloc)

    def prepare(self, case: Case) -> tuple[Work, int]:
        if case.collective != DDP:
            return super().prepare(case)
        step = TrainingStep(communicates=self._backend != SILENT)
        return step, step.count_wrong()

    def bind(self, case: Case, send: Any, recv: Any) -> Action:
        dtype, root = getattr(torch, case.type), case.root
        send, recv = (torch.from_numpy(array).view(dtype) for array in (send, recv))
        if case.collective == "sendrecv":
            return partial(self._pass_to_next, send, recv)

        def blocks_at_root(tensor: Any) -> list[Any] | None:
            return list(tensor.tensor_split(self.size)) if self.rank == root else None

        calls: dict[str, partial[Any]] = {
            "allreduce": partial(dist.all_reduce, send),
            "reduce": partial(dist.reduce, send, root),
            "broadcast": partial(dist.broadcast, send, root),
            "barrier": partial(dist.barrier),
            "allgather": partial(dist.all_gather_into_tensor, recv, send),
            "reduce_scatter": partial(dist.reduce_scatter_tensor, recv, send),
            "gather": partial(dist.gather, send, blocks_at_root(recv), root),
            "scatter": partial(dist.scatter, recv, blocks_at_root(send), root),
            "alltoall": partial(dist.all_to_all_single, recv, send),
        }
        call = calls[case.collective]
        return (lambda: call(async_op=True).wait()) if case.asynchronous else call

    def _pass_to_next(self, send: Any, recv: Any) -> None:
        receive = dist.irecv(recv, (self.rank - 1) % self.size)
        dist.send(send, (self.rank + 1) % self.size)
        receive.wait()


if __name__ == "__main__":
    serve(Torch(*sys.argv[1:3]))
    dist.destroy_process_group()
