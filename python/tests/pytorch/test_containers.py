"""Ranks in network namespaces, which share a host name but no loopback interface."""

import ctypes
import os
import subprocess

import pytest
import torch
import torch.distributed as dist
from torch_ranks import PATIENCE, run

CLONE_NEWNET = 0x40000000

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0,
    reason="network namespaces need root",
)


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def move_into_container(me):
    """The connection to the test's store stays in the namespace where it was made."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    if me.rank == 0:
        ip(
            f"link add wire0 type veth peer name wire1 netns {me.store.get('pid').decode()}"
        )
        me.store.set("wired", "")
    else:
        me.store.set("pid", str(os.getpid()))
        me.store.wait(["wired"])
    ip(f"address add 10.9.0.{me.rank + 1}/24 dev wire{me.rank}")
    ip(f"link set wire{me.rank} up")
    ip("link set lo up")
    me.store.set(f"up {me.rank}", "")
    me.store.wait(["up 0", "up 1"])


def sum_across(me, server, name_on_server):
    move_into_container(me)
    host = name_on_server if me.rank == server else f"10.9.0.{server + 1}"
    store = dist.TCPStore(host, 29500, is_master=me.rank == server, timeout=PATIENCE)
    dist.init_process_group(
        "zcoll", store=store, rank=me.rank, world_size=2, timeout=PATIENCE
    )
    total = torch.ones(1)
    dist.all_reduce(total, group=dist.new_group())
    return total.item()


@pytest.mark.parametrize(
    "server, name_on_server", [(0, "10.9.0.1"), (0, "127.0.1.1"), (1, "10.9.0.2")]
)
def test_ranks_find_the_broker(server, name_on_server):
    assert run(2, sum_across, server, name_on_server) == [2, 2]
