"""bench_tensorflow.py --serve=SOCKET: one worker of TF_CONFIG, with TensorFlow's ring."""

import os
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf
from serving import Action, Case, Library, Refused, serve

ALIGNMENT = 64  # which TensorFlow demands of memory that it borrows
GROUP_KEY = 1000  # beyond those that the strategy uses


class TensorFlow(Library):
    def __init__(self) -> None:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        self.name = f"TensorFlow {tf.__version__}"
        self.rank = strategy.cluster_resolver.task_id
        self.size = strategy.num_replicas_in_sync
        self._strategy = strategy
        self._instances = count(GROUP_KEY)
        self._output: Any = None
        self._barrier = self._compile("allreduce", tf.zeros(1), 0)

    def barrier(self) -> None:
        self._barrier()

    def empty(self, count: int, dtype: str, alloc: bool) -> Any:
        size = count * np.dtype(dtype).itemsize
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype)

    def bind(self, case: Case, send: Any, recv: Any) -> Action:
        """A call always makes a new tensor, so that also stands for one in place."""
        if case.asynchronous or not case.size:
            raise Refused("TensorFlow has no such call")
        borrowed = tf.experimental.dlpack.from_dlpack(send.__dlpack__())
        call = self._compile(
            case.collective, tf.bitcast(borrowed, case.type), case.root
        )

        def call_and_keep() -> None:
            self._output = None
            self._output = call()

        return call_and_keep

    def collect(self, recv: Any) -> None:
        recv[:] = self._output.numpy().view(recv.dtype)
        self._output = None

    def _compile(self, collective: str, tensor: Any, root: int) -> Action:
        ops = tf.raw_ops
        keys = {
            "group_size": self.size,
            "group_key": GROUP_KEY,
            "instance_key": next(self._instances),
            "communication_hint": "ring",
        }
        if collective not in ("allreduce", "allgather", "broadcast"):
            raise Refused("TensorFlow is timed on all-reduce, all-gather and broadcast")
        if tensor.dtype == tf.bfloat16 and collective != "allreduce":
            raise Refused("TensorFlow has no such call")

        def graph(data: Any) -> Any:
            if collective == "allreduce":
                return ops.CollectiveReduceV2(
                    input=data, ordering_token=[], merge_op="Add", final_op="Id", **keys
                )
            if collective == "allgather":
                return ops.CollectiveGatherV2(input=data, ordering_token=[], **keys)
            if self.rank == root:
                return ops.CollectiveBcastSendV2(input=data, **keys)
            return ops.CollectiveBcastRecvV2(shape=data.shape, T=data.dtype, **keys)

        traced = tf.function(graph, autograph=False).get_concrete_function(tensor)
        return lambda: traced(tensor)


if __name__ == "__main__":
    serve(TensorFlow())
    os._exit(0)  # its server has no clean way to stop
