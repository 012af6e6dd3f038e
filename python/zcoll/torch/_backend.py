"""Each call of torch.distributed, as a call of zcoll. torch gives ranks within the group."""

from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.distributed import ReduceOp

import zcoll
from zcoll.torch import _packing as packing
from zcoll.torch._group import Group
from zcoll.torch._work import Receive, Work, wait_for

if TYPE_CHECKING:
    from zcoll._native import Op

OPS: "dict[Any, Op]" = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "avg",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}


def _op(options: Any) -> "Op":
    try:
        return OPS[options.reduceOp.op]
    except KeyError:
        raise zcoll.InvalidError(
            f"zcoll has no op {options.reduceOp.op.name}"
        ) from None


def _only(tensors: list[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise zcoll.InvalidError(
            f"zcoll takes one tensor from each rank, not {len(tensors)}"
        )
    return tensors[0]


class Backend(Group):
    """A torch.distributed backend for CPU and CUDA tensors."""

    def _settings(self, options: Any) -> dict[str, Any]:
        return {"timeout": self._seconds(options), "async_op": options.asyncOp}

    def allreduce(self, tensors: list[Tensor], options: Any) -> Work | None:
        tensor = _only(tensors)
        if tensor.is_sparse:
            return self.allreduce_sparse(tensors, options)
        room = packing.dense(tensor)
        request = self._set.allreduce(
            room,
            _op(options),
            timeout=self._seconds(options),
            async_op=options.asyncOp,
        )
        finish = None if room is tensor else packing.copy_back([room], tensors)
        return self._work(request, tensors, finish)

    def allreduce_sparse(self, tensors: list[Tensor], options: Any) -> Work | None:
        if _op(options) != "sum":
            raise zcoll.InvalidError("sparse tensors have only the op SUM")
        entries = _only(tensors).detach().coalesce()
        indices, values = (
            self._set.allgather_discover(
                part, timeout=self._seconds(options), async_op=True
            )
            for part in (
                entries.indices().t().contiguous(),
                entries.values().contiguous(),
            )
        )

        def add_up() -> None:
            packing.sum_sparse(tensors[0], indices.wait(), values.wait())

        return self._track([indices, values], tensors, add_up)

    def allreduce_coalesced(self, tensors: list[Tensor], options: Any) -> Work | None:
        rooms = [*map(packing.dense, tensors)]
        request = self._set.allreduce(rooms, _op(options), **self._settings(options))
        return self._work(request, tensors, packing.copy_back(rooms, tensors))

    def reduce(self, tensors: list[Tensor], options: Any) -> Work | None:
        root = self._world_rank(options.rootRank)
        room = packing.dense(_only(tensors))
        request = self._set.reduce(room, _op(options), root, **self._settings(options))
        finish = packing.copy_back([room], tensors)
        return self._work(request, tensors, finish if self._is_root(options) else None)

    def broadcast(self, tensors: list[Tensor], options: Any) -> Work | None:
        root = self._world_rank(options.rootRank)
        room = packing.dense(_only(tensors))
        request = self._set.broadcast(room, root, **self._settings(options))
        finish = packing.copy_back([room], tensors)
        return self._work(request, tensors, None if self._is_root(options) else finish)

    def barrier(self, options: Any) -> Work | None:
        complete_earlier_calls = partial(wait_for, self._in_flight.works())
        return self._work(
            self._set.barrier(**self._settings(options)), [], complete_earlier_calls
        )

    def monitored_barrier(self, options: Any, _wait_all_ranks: bool) -> None:
        self._set.barrier(timeout=self._seconds(options))

    def all_gather_single(
        self, output: Tensor, block: Tensor, options: Any
    ) -> Work | None:
        room = packing.dense(output)
        request = self._set.allgather(
            packing.dense(block), room, **self._settings(options)
        )
        return self._work(request, [output], packing.copy_back([room], [output]))

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], blocks: list[Tensor], options: Any
    ) -> Work:
        settings = self._settings(options)
        rooms = [*map(packing.dense, outputs)]
        pairs = zip(map(packing.dense, blocks), rooms, strict=True)
        return self._track(
            [self._set.allgather(*pair, **settings) for pair in pairs],
            outputs,
            packing.copy_back(rooms, outputs),
        )

    def allgather(
        self, lists: list[list[Tensor]], blocks: list[Tensor], options: Any
    ) -> Work | None:
        outputs = lists[0]
        room, counts = (
            packing.room_for(outputs),
            packing.uneven_lengths(outputs, len(self._ranks)),
        )
        request = self._set.allgather(
            packing.dense(_only(blocks)), room, counts=counts, **self._settings(options)
        )
        return self._work(request, outputs, partial(packing.spread, room, outputs))

    def allgather_coalesced(
        self, lists: list[list[Tensor]], blocks: list[Tensor], options: Any
    ) -> Work | None:
        outputs = [output for of_rank in lists for output in of_rank]
        room = packing.room_for(outputs)
        request = self._set.allgather(
            packing.joined(blocks), room, **self._settings(options)
        )
        return self._work(request, outputs, partial(packing.spread, room, outputs))

    def gather_single(self, output: Tensor, block: Tensor, options: Any) -> Work | None:
        root = self._world_rank(options.rootRank)
        room = packing.dense(output)
        request = self._set.gather(
            packing.dense(block), room, root, **self._settings(options)
        )
        return self._work(request, [output], packing.copy_back([room], [output]))

    def gather(
        self, lists: list[list[Tensor]], blocks: list[Tensor], options: Any
    ) -> Work | None:
        outputs = lists[0] if lists else []
        room = packing.room_for(outputs) if outputs else None
        root = self._world_rank(options.rootRank)
        request = self._set.gather(
            packing.dense(_only(blocks)), room, root, **self._settings(options)
        )
        finish = None if room is None else partial(packing.spread, room, outputs)
        return self._work(request, outputs, finish)

    def scatter(
        self, outputs: list[Tensor], lists: list[list[Tensor]], options: Any
    ) -> Work | None:
        blocks = packing.joined(lists[0]) if lists and lists[0] else None
        root = self._world_rank(options.rootRank)
        room = packing.dense(_only(outputs))
        request = self._set.scatter(blocks, room, root, **self._settings(options))
        return self._work(request, outputs, packing.copy_back([room], outputs))

    def reduce_scatter_single(
        self, output: Tensor, blocks: Tensor, options: Any
    ) -> Work | None:
        room = packing.dense(output)
        request = self._set.reduce_scatter(
            packing.dense(blocks), room, _op(options), **self._settings(options)
        )
        return self._work(request, [output], packing.copy_back([room], [output]))

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], options: Any
    ) -> Work:
        op, settings = _op(options), self._settings(options)
        rooms = [*map(packing.dense, outputs)]
        requests = [
            self._set.reduce_scatter(packing.dense(blocks), room, op, **settings)
            for blocks, room in zip(inputs, rooms, strict=True)
        ]
        return self._track(requests, outputs, packing.copy_back(rooms, outputs))

    def reduce_scatter(
        self, outputs: list[Tensor], lists: list[list[Tensor]], options: Any
    ) -> Work | None:
        blocks, counts = (
            packing.joined(lists[0]),
            packing.uneven_lengths(lists[0], len(self._ranks)),
        )
        room = packing.dense(_only(outputs))
        request = self._set.reduce_scatter(
            blocks,
            room,
            _op(options),
            counts=counts,
            **self._settings(options),
        )
        return self._work(request, outputs, packing.copy_back([room], outputs))

    def all_to_all_single(
        self,
        output: Tensor,
        blocks: Tensor,
        output_rows: list[int],
        rows: list[int],
        options: Any,
    ) -> Work | None:
        # Always the uneven form: one rank may give lists where another gives none.
        room = packing.dense(output)
        request = self._set.alltoall(
            packing.dense(blocks),
            room,
            counts=packing.row_counts(blocks, rows, len(self._ranks)),
            out_counts=packing.row_counts(output, output_rows, len(self._ranks)),
            **self._settings(options),
        )
        return self._work(request, [output], packing.copy_back([room], [output]))

    def alltoall(
        self, outputs: list[Tensor], blocks: list[Tensor], options: Any
    ) -> Work | None:
        room = packing.room_for(outputs)
        request = self._set.alltoall(
            packing.joined(blocks),
            room,
            counts=packing.lengths(blocks),
            out_counts=packing.lengths(outputs),
            **self._settings(options),
        )
        return self._work(request, outputs, partial(packing.spread, room, outputs))

    def send(self, tensors: list[Tensor], destination: int, tag: int) -> Work:
        peer = self._world_rank(destination)
        request = self._set.send(
            packing.dense(_only(tensors)),
            peer,
            tag,
            timeout=self._timeout,
            async_op=True,
        )
        return Work([request], tensors, None, self._completer.apart)

    def recv(self, tensors: list[Tensor], source: int | None, tag: int) -> Work:
        peer = None if source is None else self._world_rank(source)
        room = packing.dense(_only(tensors))
        request = self._set.recv(room, peer, tag, timeout=self._timeout, async_op=True)
        finish = packing.copy_back([room], tensors)
        return Receive(request, tensors, finish, self._completer.apart, self._ranks)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _is_root(self, options: Any) -> bool:
        return bool(options.rootRank == self.rank())

    def _world_rank(self, rank: int) -> int:
        if not 0 <= rank < len(self._ranks):
            raise zcoll.InvalidError(
                f"there is no rank {rank} in a group of {len(self._ranks)}"
            )
        return self._ranks[rank]
