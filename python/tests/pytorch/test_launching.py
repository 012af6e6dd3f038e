"""Finding the broker, starting again, and leaving."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch_ranks import PATIENCE, new_store, run

import zcoll

ROOT = Path(__file__).parents[3]

# No import of zcoll, and no destroy_process_group().
RESTARTING_SCRIPT = """
import os, torch, torch.distributed as dist
dist.init_process_group("zcoll")
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
if attempt == "0" and dist.get_rank() == 1:
    os._exit(3)
total = dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0]
os.write(1, f"attempt {attempt}: {total.item()}\\n".encode())
"""


def count_ranks(group=None):
    total = torch.ones(1)
    dist.all_reduce(total, group=group, async_op=True).get_future().wait()
    return total.item()


def count_descriptors():
    return len(os.listdir("/proc/self/fd"))


def init_again_and_again(me):
    counts, first = [], None
    for _ in range(4):
        me.init()
        counts += [count_ranks(), count_ranks(dist.new_group())]
        dist.destroy_process_group()
        first = first or count_descriptors()
    # ZeroMQ closes an actor's pipe on a thread of its own, a moment later.
    give_up = time.monotonic() + 10
    while count_descriptors() > first and time.monotonic() < give_up:
        os.sched_yield()
    return counts, max(count_descriptors() - first, 0), threading.active_count()


def test_destroy_then_init_leaves_nothing_behind():
    assert run(2, init_again_and_again) == [([2] * 8, 0, 1)] * 2


def init_and_die(me):
    me.init()
    me.store.set(f"formed {me.rank}", "")
    me.store.wait(["formed 0", "formed 1"])
    os.kill(os.getpid(), signal.SIGKILL)


def init_after(me, first):
    if me.rank == first:
        threading.Timer(0.1, new_client_sets, [me.store.port, "go"]).start()
    else:
        me.store.wait(["go"])
    me.init()
    return count_ranks()


def new_client_sets(port, key):
    dist.TCPStore("127.0.0.1", port).set(key, "")


@pytest.mark.parametrize("first", [0, 1])
def test_keys_of_a_dead_attempt_are_ignored(first):
    store = new_store()
    run(2, init_and_die, store=store)
    assert run(2, init_after, first, store=store) == [2, 2]


def init_with(me, variables):
    os.environ.update(variables)
    me.init()
    return count_ranks()


def stored(store):
    return b" ".join(store.get(key) for key in store.list_keys()).decode()


def test_no_home_is_needed():
    assert run(2, init_with, {"HOME": "/dev/null", "ZCOLL_LINK": "tcp"}) == [2, 2]


def init_with_checks(me):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    me.init()
    dist.barrier()
    return count_ranks()


def test_debug_level_detail():
    assert run(2, init_with_checks) == [2, 2]


def test_token_that_is_set_stays_out_of_the_store():
    store = new_store()
    assert run(2, init_with, {"ZCOLL_TOKEN": "our secret"}, store=store) == [2, 2]
    assert "127.0.0.1" in stored(store) and "our secret" not in stored(store)


def test_broker_that_is_set_is_used():
    with zcoll.Broker() as broker:
        assert run(
            2, init_with, {"ZCOLL_BROKER": broker.address, "ZCOLL_TOKEN": broker.token}
        ) == [2, 2]
        with pytest.raises(AssertionError, match="AuthError"):
            run(
                1, init_with, {"ZCOLL_BROKER": broker.address, "ZCOLL_TOKEN": "another"}
            )


def beside_gloo(me):
    me.init("gloo")
    group = dist.new_group([1, 2], backend="zcoll")
    return (
        count_ranks(group)
        if me.rank
        else count_ranks(dist.new_group([0], use_local_synchronization=True))
    )


def test_group_in_a_gloo_world():
    assert run(3, beside_gloo) == [1, 2, 2]


def group_without_rank_0(me):
    me.init()
    if me.rank == 0:
        me.store.set("leaving", "")
        dist.destroy_process_group()
        return None
    me.store.wait(["leaving"])
    return count_ranks(dist.new_group([1, 2]))


def test_rank_0_may_finish_first():
    assert run(3, group_without_rank_0) == [None, 2, 2]


def drop_a_tensor(me):
    me.init()
    tensor = torch.ones(3)
    storage = weakref.ref(tensor.untyped_storage())
    dist.all_reduce(tensor, async_op=True).wait()
    dist.all_reduce(tensor, async_op=True).get_future().wait()
    count_ranks()
    del tensor
    return storage() is None


def test_tensors_are_not_kept():
    assert run(1, drop_a_tensor) == [True]


def torchrun(*arguments):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        *arguments,
    ]
    finished = subprocess.run(
        command, capture_output=True, text=True, timeout=2 * PATIENCE.total_seconds()
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_torchrun_restarts(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(RESTARTING_SCRIPT)
    output = torchrun(
        "--standalone", "--local-addr=127.0.0.1", "--max-restarts=1", script
    )
    assert output == "attempt 1: 2.0\n" * 2


def test_digits_example_learns():
    output = torchrun(
        "--standalone", "--local-addr=127.0.0.1", ROOT / "examples/ddp_digits.py"
    )
    assert float(re.search(r"epoch 10: ([\d.]+)%", output)[1]) > 93
