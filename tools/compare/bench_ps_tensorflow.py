"""bench_ps_tensorflow.py --serve=SOCKET: one task of TF_CONFIG, under ParameterServerStrategy."""

import os
import timeit
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from ps_work import RATE, Servers, Steps
from serving import Case, serve


class Shard:
    """One server's rows of a tensor. A worker keeps them apart, to spare a split and a join."""

    def __init__(self, server: int, values: Any, first: int, rows: Any) -> None:
        with tf.device(f"/job:ps/task:{server}"):
            self.variable = tf.Variable(tf.zeros(values.shape))
        self.variable.assign(values)
        self._rows = None
        if rows is not None:
            self._rows = rows[(rows >= first) & (rows < first + len(values))] - first

    def pull(self) -> Any:
        if self._rows is None:
            values = self.variable.read_value()
        else:
            values = self.variable.sparse_read(self._rows)
        # Costs no copy, but runs on the worker, where an identity would be optimised away.
        return tf.ensure_shape(values, values.shape)

    def push(self, gradient: Any) -> None:
        if self._rows is None:
            tf.raw_ops.ResourceApplyGradientDescent(
                var=self.variable.handle, alpha=RATE, delta=gradient
            )
        else:
            self.variable.scatter_sub(tf.IndexedSlices(RATE * gradient, self._rows))


class TensorFlowSteps(Steps):
    def __init__(self, library: "TensorFlow", case: Case) -> None:
        super().__init__(case)
        self._coordinator = library.coordinator
        parts = np.array_split(self.initial, library.servers)
        firsts = np.cumsum([0, *map(len, parts)])
        with library.coordinator.strategy.scope():
            self._tensors = [
                [Shard(i, part, firsts[i], self.rows) for i, part in enumerate(parts)]
                for _ in range(library.workers)
            ]
        self._functions = min(map(self._compile, (False, True)), key=self._seconds)

    def _compile(self, unrolled: bool) -> list[Any]:
        """All steps in one function, as with steps_per_execution, so the coordinator rests."""

        def steps(shards: list[Shard]) -> Any:
            def step(done: Any, pulled: list[Any]) -> tuple[Any, list[Any]]:
                for shard, gradient in zip(shards, pulled, strict=True):
                    shard.push(gradient)
                return done + 1, [shard.pull() for shard in shards]

            state = 0, [shard.pull() for shard in shards]
            if unrolled:
                for _ in range(self.count):
                    state = step(*state)
            else:
                state = tf.while_loop(lambda done, _: done < self.count, step, state)
            return [tf.reshape(values, [-1])[:1] for values in state[1]]

        return [
            tf.function(partial(steps, shards), autograph=False).get_concrete_function()
            for shards in self._tensors
        ]

    def _seconds(self, functions: list[Any]) -> float:
        """The best of an even number of calls, which leaves the values as they were."""
        self._functions = functions
        return min(timeit.repeat(self.run, number=1, repeat=4))

    def run(self) -> None:
        for function in self._functions:
            self._coordinator.schedule(function)
        self._coordinator.join()

    def stored(self) -> list[Any]:
        return [
            np.concatenate([shard.variable.numpy() for shard in shards])
            for shards in self._tensors
        ]


class TensorFlow(Servers):
    def __init__(self, resolver: Any) -> None:
        self.name = f"TensorFlow {tf.__version__}"
        self.servers = resolver.cluster_spec().num_tasks("ps")
        self.workers = resolver.cluster_spec().num_tasks("worker")
        strategy = tf.distribute.ParameterServerStrategy(resolver)
        self.coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

    def barrier(self) -> None:
        self.coordinator.join()

    def steps(self, case: Case) -> Steps:
        return TensorFlowSteps(self, case)


def main() -> None:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type == "chief":
        serve(TensorFlow(resolver))
        os._exit(0)  # its threads have no clean way to stop
    tf.distribute.Server(
        resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc"
    ).join()


if __name__ == "__main__":
    main()
