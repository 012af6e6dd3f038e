"""torch.distributed on a device that regroups: a new default group for each generation."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist

import zcoll
from zcoll.elastic import State, run
from zcoll.torch._work import failure_behind


@contextmanager
def process_group(
    device: zcoll.Device, timeout: timedelta | None = None
) -> Iterator[None]:
    """Within the block, torch's default group is the device's present world.

    A failure leaves the block as a zcoll.Error, also where torch has made a RuntimeError of it.
    """
    if (
        dist.get_debug_level() == dist.DebugLevel.DETAIL
        or os.environ.get("TORCH_DIST_INIT_BARRIER") == "1"
    ):
        raise zcoll.InvalidError(
            "the ranks of an elastic job share no store; "
            "unset TORCH_DISTRIBUTED_DEBUG=DETAIL and TORCH_DIST_INIT_BARRIER"
        )
    world = device.world
    world.barrier()  # a newcomer has no rank to tell torch
    # A DDP of the last generation keeps its hooks on the parameters until it is collected.
    if device.generation:
        gc.collect()
    excepthook = sys.excepthook  # which each init wraps once more
    dist.init_process_group(
        "zcoll",
        store=dist.HashStore(),
        rank=world.rank,
        world_size=world.size,
        timeout=timeout,
        pg_options=device,
    )
    try:
        yield
    except BaseException as error:
        # Not destroyed, which would wait for calls that their peers may never make.
        if dist.is_initialized():
            dist.distributed_c10d._abort_process_group()
        if failure := failure_behind(error):
            raise failure from error
        raise
    else:
        if dist.is_initialized():
            dist.destroy_process_group()
    finally:
        sys.excepthook = excepthook


def run_elastic(
    function: Callable[[State], object],
    state: State,
    device: zcoll.Device | None = None,
    *,
    call_timeout: timedelta | None = None,
    timeout: float | None = None,
    attempts: int = 5,
) -> int:
    """As zcoll.elastic.run(), but it calls function(state) inside a process_group()."""
    own = device or zcoll.Device()

    def in_group(_world: zcoll.ProcessSet, state: State) -> None:
        with process_group(own, call_timeout):
            function(state)

    return run(in_group, state, own, timeout=timeout, attempts=attempts)
