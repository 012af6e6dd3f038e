"""zcoll as a guest: signals, forks, exits and pyzmq. The test is rank 0, and a script rank 1."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from thread_ranks import PATIENCE, on_ranks

import zcoll

PRELUDE = """
import os, signal, sys, threading, zcoll
device = zcoll.Device()
world = device.world
"""


class Job:
    def __init__(self, stack):
        self.stack = stack
        self.broker = stack.enter_context(zcoll.Broker())

    def join(self):
        device = zcoll.Device(
            rank=0, size=2, broker=self.broker.address, token=self.broker.token
        )
        return self.stack.enter_context(device).world

    def start(self, source, before=""):
        settings = {
            "BROKER": self.broker.address,
            "TOKEN": self.broker.token,
            "RANK": "1",
            "SIZE": "2",
        }
        process = subprocess.Popen(
            [
                sys.executable,
                "-u",
                "-Wignore::DeprecationWarning",
                "-c",
                before + PRELUDE + textwrap.dedent(source),
            ],
            env=os.environ
            | {f"ZCOLL_{name}": value for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


@pytest.fixture
def job():
    with ExitStack() as stack:
        yield Job(stack)


def ending(process):
    output, errors = process.communicate(timeout=PATIENCE)
    return process.returncode, output, errors


def wait_until_blocked(process):
    """The script prints a line, and then sleeps nowhere but in its call."""
    assert process.stdout.readline() == "calling\n"
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with open(f"/proc/{process.pid}/stat") as status:
            if status.read().rpartition(")")[2].split()[0] == "S":
                return
        time.sleep(0.005)
    pytest.fail("the script never blocked")


def test_one_column():
    @on_ranks(2)
    def _(world):
        table = np.arange(6.0).reshape(3, 2) + 10 * world.rank
        neighbour = table[:, 1].copy()
        world.broadcast(table[:, 0], root=1)
        assert_array_equal(table[:, 0], [10, 12, 14])
        world.allreduce(table[:, 0])
        assert_array_equal(table[:, 0], [20, 24, 28])
        assert_array_equal(table[:, 1], neighbour)


@pytest.mark.parametrize("joined", [False, True], ids=["joining", "joined"])
@pytest.mark.parametrize(
    "handler, call, number, status",
    [
        ("", "world.barrier()", signal.SIGINT, -signal.SIGINT),
        ("", "world.barrier(async_op=True).wait()", signal.SIGINT, -signal.SIGINT),
        ("", "world.barrier()", signal.SIGTERM, -signal.SIGTERM),
        ("sys.exit(7)", "world.barrier()", signal.SIGTERM, 7),
        ("(device.close(), sys.exit(8))", "world.barrier()", signal.SIGTERM, 8),
    ],
)
def test_signal_ends_a_blocked_rank(job, joined, handler, call, number, status):
    script = job.start(f"""
        if {bool(handler)}:
            signal.signal(signal.SIGTERM, lambda *_: {handler or None})
        if {joined}:
            world.barrier()
        print("calling")
        {call}
    """)
    world = job.join() if joined else None
    if world:
        world.barrier(timeout=PATIENCE)
    wait_until_blocked(script)
    script.send_signal(number)
    returncode, _, errors = ending(script)
    assert returncode == status
    assert (
        errors.endswith("KeyboardInterrupt\n")
        if number == signal.SIGINT
        else not errors
    )
    if world:
        with pytest.raises(zcoll.Error, match="rank 1"):
            world.recv(bytearray(1), 1, timeout=PATIENCE)


def test_call_goes_on_after_a_handler_that_returns(job):
    script = job.start("""
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        print("calling")
        world.barrier()
    """)
    wait_until_blocked(script)
    script.send_signal(signal.SIGUSR1)
    assert script.stdout.readline() == "handled\n"
    job.join().barrier(timeout=PATIENCE)
    assert ending(script) == (0, "", "")


def test_forked_child_is_refused_and_exits_without_harm(job):
    script = job.start("""
        world.barrier()
        request = world.recv(bytearray(1), async_op=True)
        if os.fork() == 0:
            for call in world.barrier, request.wait:
                try:
                    call()
                except zcoll.InvalidError as error:
                    print("fork" in str(error))
            device.close()
            sys.exit()
        print(os.wait()[1])
        world.barrier()
        print(request.wait())
    """)
    world = job.join()
    world.barrier(timeout=PATIENCE)
    world.barrier(timeout=PATIENCE)
    world.send(b"x", 1)
    assert ending(script) == (0, "True\nTrue\n0\n0\n", "")


def test_sleeping_child_does_not_hide_its_parents_death(job):
    script = job.start("""
        world.barrier()
        if os.fork() == 0:
            print("forked")
        sys.stdin.read()
    """)
    world = job.join()
    world.barrier(timeout=PATIENCE)
    assert script.stdout.readline() == "forked\n"
    script.kill()
    with pytest.raises(zcoll.PeerError, match="rank 1"):
        world.barrier(timeout=PATIENCE)


@pytest.mark.parametrize("last_words", ["device.close()", "", "os._exit(0)"])
def test_root_broadcasts_and_leaves_at_once(job, last_words):
    script = job.start(f"""
        world.barrier()
        content = bytes(range(256)) * (1 << 18)
        print("calling")
        world.broadcast(content, root=1)
        {last_words}
    """)
    world, content = job.join(), bytearray(64 << 20)
    world.barrier(timeout=PATIENCE)
    wait_until_blocked(script)
    world.broadcast(content, root=1, timeout=PATIENCE)
    assert ending(script) == (0, "", "")
    assert content == bytes(range(256)) * (1 << 18)


def test_exit_with_calls_pending(job):
    script = job.start("""
        world.barrier()
        request = world.allreduce(bytearray(1 << 20), async_op=True)
        world.recv(bytearray(1), async_op=True)
        threading.Thread(target=world.recv, args=[bytearray(1)], daemon=True).start()
    """)
    job.join().barrier(timeout=PATIENCE)
    assert ending(script) == (0, "", "")


@pytest.mark.parametrize(
    "before", ["", "import zmq"], ids=["zcoll first", "pyzmq first"]
)
def test_beside_pyzmq(job, before):
    source = """
        import zmq
        with zmq.Context() as context:
            with context.socket(zmq.PAIR) as near, context.socket(zmq.PAIR) as far:
                far.connect(f"tcp://127.0.0.1:{near.bind_to_random_port('tcp://127.0.0.1')}")
                far.send(b"both")
                world.broadcast(near.recv(), root=1)
        world.barrier()
    """
    script, world, word = job.start(source, before), job.join(), bytearray(4)
    world.broadcast(word, root=1, timeout=PATIENCE)
    world.barrier(timeout=PATIENCE)
    assert (word, ending(script)) == (b"both", (0, "", ""))
