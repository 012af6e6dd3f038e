"""Deaths, timeouts and bad calls."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import run
from training_cases import network

import zcoll

MOMENT = timedelta(milliseconds=50)


def die_in_backward(me):
    me.init()
    model = DistributedDataParallel(network(me.rank))
    for _ in range(2):
        model(torch.ones(1, 8)).sum().backward()
    loss = model(torch.ones(1, 8)).sum()
    dist.all_reduce(torch.ones(1))
    if me.rank == 1:
        me.store.wait(["ready 0", "ready 2"])
        loss.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    me.store.set(f"ready {me.rank}", "")
    with pytest.raises(RuntimeError, match="rank 1 "):
        loss.backward()
    return "raised"


def test_rank_killed_in_backward_is_named():
    assert run(3, die_in_backward) == ["raised", None, "raised"]


def time_out(me):
    me.init()
    groups = [dist.new_group() for _ in range(4)]
    dist.barrier()
    if me.rank == 0:
        for group in groups[:3]:
            group.set_timeout(MOMENT)
        with pytest.raises(zcoll.TimedOutError, match="rank 1"):
            dist.all_reduce(torch.ones(1), group=groups[0])
        with pytest.raises(RuntimeError, match="timed out.*rank 1"):
            dist.all_reduce(
                torch.ones(1), group=groups[1], async_op=True
            ).get_future().wait()
        with pytest.raises(zcoll.TimedOutError, match="rank 1"):
            dist.recv(torch.ones(1), 1, group=groups[2])
        with pytest.raises(zcoll.TimedOutError, match="rank 1"):
            dist.monitored_barrier(groups[3], MOMENT)

    # A wait that runs out leaves its call running, and the world has outlived its groups.
    total = torch.ones(1)
    if me.rank == 1:
        me.store.wait(["waited"])
    work = dist.all_reduce(total, async_op=True)
    if me.rank == 0:
        with pytest.raises(zcoll.TimedOutError, match="still running"):
            work.wait(MOMENT)
        me.store.set("waited", "")
    work.wait()
    return total.item()


def test_timeouts():
    assert run(2, time_out) == [2, 2]


def call_badly(me):
    me.init()
    with pytest.raises(ValueError, match="out has 3 elements, but needs 4"):
        dist.all_gather_single(torch.ones(3), torch.ones(2))
    with pytest.raises(ValueError, match="only the op SUM"):
        dist.all_reduce(torch.ones(2).to_sparse(), dist.ReduceOp.MAX)
    with pytest.raises(zcoll.MismatchError, match="rank 1"):
        dist.all_reduce(torch.ones(2 + me.rank))
    return "raised"


def test_bad_calls():
    assert run(2, call_badly) == ["raised"] * 2


def abort(me):
    me.init()
    if me.rank == 1:
        me.store.wait(["ready"])
        dist.distributed_c10d._abort_process_group()
        return "aborted"
    me.store.set("ready", "")
    with pytest.raises(zcoll.Error, match="rank 1"):
        dist.barrier()
    return "raised"


def test_abort():
    assert run(2, abort) == ["raised", "aborted"]


def wait_for_nobody(me, present):
    if me.rank == present:
        with pytest.raises(RuntimeError, match="rank 0 has not|greeting of rank 1"):
            me.init(timeout=MOMENT)
        return "raised"


@pytest.mark.parametrize("present", [0, 1])
def test_init_names_the_missing_rank(present):
    assert run(2, wait_for_nobody, present)[present] == "raised"
