"""bench_numpy.py zcoll|mpi4py --serve=SOCKET: one rank, with NumPy arrays."""

import sys
import weakref
from functools import partial
from typing import Any

import numpy as np
from serving import REDUCING, Action, Case, Library, Refused, serve


class Zcoll(Library):
    def __init__(self) -> None:
        import zcoll

        self._zcoll: Any = zcoll
        self._world: Any = zcoll.Device().world
        self.name = f"zcoll {zcoll.__version__}"
        self.rank, self.size = self._world.rank, self._world.size

    def barrier(self) -> None:
        self._world.barrier()

    def empty(self, count: int, dtype: str, alloc: bool) -> Any:
        return (self._zcoll if alloc else np).empty(count, dtype)

    def bind(self, case: Case, send: Any, recv: Any) -> Action:
        if case.type == "bfloat16":
            from ml_dtypes import bfloat16

            send, recv = send.view(bfloat16), recv.view(bfloat16)
        if case.collective == "sendrecv":
            return partial(self._pass_to_next, send, recv)
        is_root = self.rank == case.root
        arguments = {
            "allreduce": (send,),
            "reduce": (send, "sum", case.root),
            "broadcast": (send, case.root),
            "barrier": (),
            "gather": (send, recv if is_root else None, case.root),
            "scatter": (send if is_root else None, recv, case.root),
        }.get(case.collective, (send, recv))
        call = partial(getattr(self._world, case.collective), *arguments)
        if case.collective in ("allreduce", "reduce") and not case.in_place:
            call = partial(call, out=recv)
        return (lambda: call(async_op=True).wait()) if case.asynchronous else call

    def _pass_to_next(self, send: Any, recv: Any) -> None:
        receive = self._world.recv(recv, (self.rank - 1) % self.size, async_op=True)
        self._world.send(send, (self.rank + 1) % self.size)
        receive.wait()


class Mpi4py(Library):
    def __init__(self) -> None:
        import mpi4py

        mpi4py.rc.thread_level = "single"  # spares MPI its locks
        from mpi4py import MPI

        self._mpi, self._world = MPI, MPI.COMM_WORLD
        vendor, version = MPI.get_vendor()
        release = ".".join(map(str, version))
        self.name = f"mpi4py {mpi4py.__version__} on {vendor} {release}"
        self.rank, self.size = self._world.rank, self._world.size

    def barrier(self) -> None:
        self._world.Barrier()

    def empty(self, count: int, dtype: str, alloc: bool) -> Any:
        if not alloc or not count:
            return np.empty(count, dtype)
        memory = self._mpi.Alloc_mem(count * np.dtype(dtype).itemsize)
        array = np.frombuffer(memory, dtype)
        weakref.finalize(array, self._mpi.Free_mem, memory)
        return array

    def bind(self, case: Case, send: Any, recv: Any) -> Action:
        mpi, root = self._mpi, case.root
        if case.type == "bfloat16" and case.collective in REDUCING:
            raise Refused("mpi4py does not reduce bfloat16")
        if case.collective == "sendrecv":
            after, before = (self.rank + 1) % self.size, (self.rank - 1) % self.size
            return partial(self._world.Sendrecv, send, after, 0, recv, before)
        has_output = case.collective == "allreduce" or self.rank == root
        source = mpi.IN_PLACE if case.in_place and has_output else send
        calls: dict[str, tuple[Any, ...]] = {
            "allreduce": ("allreduce", source, recv),
            "reduce": ("reduce", source, recv if has_output else None, mpi.SUM, root),
            "broadcast": ("bcast", send, root),
            "barrier": ("barrier",),
            "reduce_scatter": ("reduce_scatter_block", send, recv),
            "gather": ("gather", send, recv, root),
            "scatter": ("scatter", send, recv, root),
        }
        name, *arguments = calls.get(case.collective, (case.collective, send, recv))
        method = f"I{name}" if case.asynchronous else name.capitalize()
        call = partial(getattr(self._world, method), *arguments)
        return (lambda: call().Wait()) if case.asynchronous else call


if __name__ == "__main__":
    serve(Zcoll() if sys.argv[1] == "zcoll" else Mpi4py())
