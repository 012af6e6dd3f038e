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
        request = self._set.allreduce(
            tensor,
            _op(options),
            timeout=self._seconds(options),
            async_op=options.asyncOp,
        )
        return self._work(request, tensors)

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
        request = self._set.allreduce(tensors, _op(options), **self._settings(options))
        return self._work(request, tensors)

    def reduce(self, tensors: list[Tensor], options: Any) -> Work | None:
        root = self._world_rank(options.rootRank)
        request = self._set.reduce(
            _only(tensors), _op(options), root, **self._settings(options)
        )
        return self._work(request, tensors)

    def broadcast(self, tensors: list[Tensor], options: Any) -> Work | None:
        root = self._world_rank(options.rootRank)
        return self._work(
            self._set.broadcast(_only(tensors), root, **self._settings(options)),
            tensors,
        )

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
        return self._work(
            self._set.allgather(block, output, **self._settings(options)), [output]
        )

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], blocks: list[Tensor], options: Any
    ) -> Work:
        settings = self._settings(options)
        pairs = zip(blocks, outputs, strict=True)
        return self._track(
            [self._set.allgather(*pair, **settings) for pair in pairs], outputs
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
            _only(blocks), room, counts=counts, **self._settings(options)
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
        return self._work(
            self._set.gather(block, output, root, **self._settings(options)), [output]
        )

    def gather(
        self, lists: list[list[Tensor]], blocks: list[Tensor], options: Any
    ) -> Work | None:
        outputs = lists[0] if lists else []
        room = packing.room_for(outputs) if outputs else None
        root = self._world_rank(options.rootRank)
        request = self._set.gather(_only(blocks), room, root, **self._settings(options))
        finish = None if room is None else partial(packing.spread, room, outputs)
        return self._work(request, outputs, finish)

    def scatter(
        self, outputs: list[Tensor], lists: list[list[Tensor]], options: Any
    ) -> Work | None:
        blocks = packing.joined(lists[0]) if lists and lists[0] else None
        root = self._world_rank(options.rootRank)
        request = self._set.scatter(
            blocks, _only(outputs), root, **self._settings(options)
        )
        return self._work(request, outputs)

    def reduce_scatter_single(
        self, output: Tensor, blocks: Tensor, options: Any
    ) -> Work | None:
        request = self._set.reduce_scatter(
            blocks, output, _op(options), **self._settings(options)
        )
        return self._work(request, [output])

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], options: Any
    ) -> Work:
        op, settings = _op(options), self._settings(options)
        requests = [
            self._set.reduce_scatter(blocks, output, op, **settings)
            for blocks, output in zip(inputs, outputs, strict=True)
        ]
        return self._track(requests, outputs)

    def reduce_scatter(
        self, outputs: list[Tensor], lists: list[list[Tensor]], options: Any
    ) -> Work | None:
        blocks, counts = (
            packing.joined(lists[0]),
            packing.uneven_lengths(lists[0], len(self._ranks)),
        )
        request = self._set.reduce_scatter(
            blocks,
            _only(outputs),
            _op(options),
            counts=counts,
            **self._settings(options),
        )
        return self._work(request, outputs)

    def all_to_all_single(
        self,
        output: Tensor,
        blocks: Tensor,
        output_rows: list[int],
        rows: list[int],
        options: Any,
    ) -> Work | None:
        # Always the uneven form: one rank may give lists where another gives none.
        request = self._set.alltoall(
            blocks,
            output,
            counts=packing.row_counts(blocks, rows, len(self._ranks)),
            out_counts=packing.row_counts(output, output_rows, len(self._ranks)),
            **self._settings(options),
        )
        return self._work(request, [output])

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
            _only(tensors), peer, tag, timeout=self._timeout, async_op=True
        )
        return Work([request], tensors, None, self._completer.apart)

    def recv(self, tensors: list[Tensor], source: int | None, tag: int) -> Work:
        peer = None if source is None else self._world_rank(source)
        request = self._set.recv(
            _only(tensors), peer, tag, timeout=self._timeout, async_op=True
        )
        return Receive(request, tensors, self._completer.apart, self._ranks)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _world_rank(self, rank: int) -> int:
        if not 0 <= rank < len(self._ranks):
            raise zcoll.InvalidError(
                f"there is no rank {rank} in a group of {len(self._ranks)}"
            )
        return self._ranks[rank]
