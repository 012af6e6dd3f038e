"""Settings, failures, closing, and the broker."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from thread_ranks import PATIENCE, devices, on_each, on_ranks

import zcoll


def test_with_nothing_set_it_is_a_world_of_one():
    with zcoll.Device() as device:
        assert (device.world.rank, device.world.size) == (0, 1)
        assert device.world is device.world


def test_keywords_are_laid_over_the_environment(monkeypatch):
    with zcoll.Broker() as broker:
        settings = {"BROKER": broker.address, "TOKEN": broker.token, "JOB": " mixed "}
        for name, value in settings.items():
            monkeypatch.setenv(f"ZCOLL_{name}", value)
        first = zcoll.Device(rank=0, size=2)
        monkeypatch.setenv("ZCOLL_RANK", "1")
        monkeypatch.setenv("ZCOLL_SIZE", "2")
        monkeypatch.setenv("ZCOLL_TOKEN", "another")
        with first, zcoll.Device(token=broker.token) as second:
            names = on_each(
                [first, second], lambda device: device.world.allgather_discover(b"x")
            )
            assert names == [[b"x", b"x"]] * 2
        with (
            zcoll.Device() as stranger,
            pytest.raises(zcoll.AuthError, match="ZCOLL_TOKEN"),
        ):
            stranger.world.barrier(timeout=PATIENCE)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"rank": 2, "size": 2}, "the rank is 2"),
        ({"rank": 0, "size": 2}, "needs a broker"),
        ({"link": "udp"}, "one of auto, shm, tcp, zmq"),
        ({"ports": (9, 8)}, "9 to 8"),
        ({"peer_timeout": -1}, "peer timeout"),
        ({"interface": "no-such-thing"}, "no-such-thing"),
        ({"job": "a\0b"}, "NUL"),
        ({"sets": [[0, 1]]}, "cannot hold rank 1"),
    ],
)
def test_bad_setting(settings, message):
    with pytest.raises(zcoll.InvalidError, match=message):
        zcoll.Device(**settings)


def test_mismatch_is_raised_on_all():
    @on_ranks(2, link="tcp", encrypt="on")
    def _(world):
        with pytest.raises(zcoll.MismatchError, match="rank 1") as failure:
            world.allreduce(np.zeros(3 + world.rank))
        assert failure.value.status == "ZCOLL_EMISMATCH"


@pytest.mark.parametrize("error", [zcoll.AbortedError, zcoll.ResourceError])
def test_abort_reaches_the_others(error):
    with devices(2) as job:
        on_each(job, lambda device: device.world.barrier())
        job[1].world.abort("the disk is full", error)
        with pytest.raises(error, match="rank 1.*the disk is full"):
            job[0].world.barrier(timeout=PATIENCE)


def test_broker_passes_on_an_exit():
    with zcoll.Broker() as broker:
        broker.report_exit(1, "exited with status 7")
        device = zcoll.Device(rank=0, size=2, broker=broker.address, token=broker.token)
        with (
            device,
            pytest.raises(zcoll.PeerError, match="rank 1.*exited with status 7"),
        ):
            device.world.barrier(timeout=PATIENCE)
    with pytest.raises(zcoll.InvalidError, match="closed"):
        broker.report_exit(1, "again")


class Announced:
    """An array that tells when a call has taken it."""

    def __init__(self):
        self.taken = threading.Event()

    def __dlpack__(self, **versions):
        self.taken.set()
        return np.zeros(4).__dlpack__(**versions)


def test_closing_ends_the_calls_of_other_threads():
    with devices(2) as (device, _), ThreadPoolExecutor(3) as pool:
        world, arrays = device.world, [Announced() for _ in range(3)]
        calls = [
            pool.submit(world.allreduce, arrays[0]),
            pool.submit(world.recv, arrays[1]),
            pool.submit(lambda: world.recv(arrays[2], tag=1, async_op=True).wait()),
        ]
        assert all(array.taken.wait(PATIENCE) for array in arrays)
        device.close()
        for call in calls:
            assert isinstance(call.exception(PATIENCE), zcoll.AbortedError)
    assert device.closed
    for use in (
        world.barrier,
        world.remove,
        lambda: world.rank,
        lambda: device.new_set([0]),
    ):
        with pytest.raises(zcoll.InvalidError, match="the device is closed"):
            use()


def test_a_set_keeps_its_device():
    assert zcoll.Device().world.allgather_discover(b"alone") == [b"alone"]
