"""DDP through failures, and what eviction means for a job that is not elastic."""

import ctypes
import os
import re
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from elastic_jobs import launch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import PATIENCE, run

import zcoll.torch
from zcoll.elastic import State

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/elastic_ddp.py"
STEPS = 6


def new_state(seed):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    scale = torch.ones(1, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([*network.parameters(), scale], lr=0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    return State(
        step=0, network=network, scale=scale, optimizer=optimizer, schedule=schedule
    )


def take_step(model, state, rank, size, on_loss=lambda loss: None):
    """The same for any number of ranks. It relies on finding no gradients."""
    dice = torch.Generator().manual_seed(state.step)
    share = torch.randn(6, 4, generator=dice, dtype=torch.float64)[rank::size]
    loss = (model(share) - share[:, :1]).square().mean() + state.scale.square()
    on_loss(loss)
    loss.backward()
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.schedule.step()
    state.step += 1


def weights_of(state):
    return nn.utils.parameters_to_vector([*state.network.parameters(), state.scale])


def train_through_a_death(me, job, victim):
    state, founder = new_state(me.rank), me.rank < 3
    place = {"rank": me.rank, "size": 3} if founder else {"size": 0}
    if not founder:
        me.store.wait(["room"])

    def die_in_backward(loss):
        if me.rank == victim and state.step == 2:
            loss.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))

    def train(state):
        rank, size = dist.get_rank(), dist.get_world_size()
        model = DistributedDataParallel(state.network)
        last = dist.new_group([size - 1])
        if rank == size - 1:
            dist.barrier(last)
        while state.step < STEPS:
            if state.step == 4 and size == 2:
                me.store.set("room", "")
                dist.recv(torch.ones(1), 1 - rank)  # until the newcomer asks
            take_step(model, state, rank, size, die_in_backward)
            state.commit()

    device = zcoll.Device(**job, **place, elastic=True)
    rank = zcoll.torch.run_elastic(train, state, device, call_timeout=PATIENCE)
    assert not dist.is_initialized()
    return rank, weights_of(state).tolist()


@pytest.mark.parametrize("victim", [0, 2])
def test_training_is_as_without_the_death_and_the_newcomer(victim):
    with zcoll.Broker() as broker:
        job = {"broker": broker.address, "token": broker.token}
        results = run(4, train_through_a_death, job, victim)
    assert results.pop(victim) is None
    ranks, weights = zip(*results, strict=True)
    assert ranks == (0, 1, 2) and weights[0] == weights[1] == weights[2]
    alone = new_state(0)
    for _ in range(STEPS):
        take_step(alone.network, alone, 0, 1)
    assert weights[0] == pytest.approx(weights_of(alone).tolist(), abs=1e-7)


def restore_tensors(_me):
    table = torch.arange(6.0).reshape(2, 3)
    tensors = [
        table.t(),
        table[1, 1],
        table.bfloat16(),
        table > 2,
        torch.complex(table, table).conj(),
        table.to_sparse(),
        table[:0],
    ]
    state, calls = State(tensors=tensors), []

    def fail_once(state):
        calls.append(1)
        if len(calls) == 1:
            state.tensors = None
            raise zcoll.AbortedError("once")

    zcoll.torch.run_elastic(fail_once, state, zcoll.Device(elastic=True))
    torch.testing.assert_close(state.tensors, tensors, rtol=0, atol=0)

    def own_error(_state):
        calls.append(1)
        torch.ones(2) @ torch.ones(3)

    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        zcoll.torch.run_elastic(own_error, State())
    with pytest.raises(zcoll.InvalidError, match="Parameter inside another value"):
        zcoll.torch.run_elastic(print, State(all=[nn.Parameter(table)]))
    return len(calls)


def test_tensors_are_restored_and_errors_of_torch_are_raised():
    assert run(1, restore_tensors) == [3]


def test_example_outlives_rank_0():
    killer = f"""
import os, runpy, sys, zcoll.elastic
commit = zcoll.elastic.State.commit
def commit_or_die(state):
    if state.step == 20 and os.environ["ZCOLL_RANK"] == "0": os.kill(os.getpid(), 9)
    commit(state)
zcoll.elastic.State.commit = commit_or_die
sys.argv = ["example", "--steps", "150"]
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""
    ended = launch("-n 2", "-c", killer)
    assert ended.returncode == 0, ended.stderr
    assert re.search(r"rank 0 of 1 from step (19|20)", ended.stdout)
    assert float(re.search(r"step 150: ([\d.]+)%", ended.stdout)[1]) > 85


# ---- Jobs that are not elastic, whose broker is a thread of rank 0 ----

PEER_TIMEOUT = 1


def hold_the_gil(me):
    os.environ["ZCOLL_PEER_TIMEOUT"] = str(PEER_TIMEOUT)
    me.init()
    if me.rank < 2:
        ctypes.PyDLL(None).sleep(2 * PEER_TIMEOUT)
    total = torch.ones(1)
    dist.all_reduce(total, group=dist.new_group())
    return total.item()


def test_ranks_that_hold_the_gil_are_not_evicted():
    assert run(3, hold_the_gil) == [3] * 3


def freeze(me, victim):
    os.environ["ZCOLL_PEER_TIMEOUT"] = str(PEER_TIMEOUT)
    me.init()
    pids = [None] * me.size
    dist.all_gather_object(pids, os.getpid())
    if me.rank == victim:
        os.kill(os.getpid(), signal.SIGSTOP)
    try:
        with pytest.raises(zcoll.PeerError, match=f"rank {victim} "):
            dist.barrier()
        me.store.set(f"told {me.rank}", "")
        me.store.wait([f"told {rank}" for rank in range(me.size) if rank != victim])
    finally:
        os.kill(pids[victim], signal.SIGKILL)
    return "named"


@pytest.mark.parametrize("victim", [0, 1])
def test_frozen_rank_is_named(victim):
    assert run(3, freeze, victim).count("named") == 2
