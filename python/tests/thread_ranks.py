"""A job whose ranks are threads of the test."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import zcoll

PATIENCE = 60  # seconds; only a failing test waits so long


@contextmanager
def devices(size, **settings):
    with zcoll.Broker() as broker, ExitStack() as stack:
        job = {
            "size": size,
            "broker": broker.address,
            "token": broker.token,
            **settings,
        }
        yield [
            stack.enter_context(zcoll.Device(rank=rank, **job)) for rank in range(size)
        ]


def on_each(members, function):
    """Call function(member) for all at once, and return the results."""
    pool = ThreadPoolExecutor(len(members))
    futures = [pool.submit(function, member) for member in members]
    pool.shutdown(wait=False)
    return [future.result(PATIENCE) for future in futures]


def on_ranks(size, **settings):
    """Decorator: run function(world) now, on every rank of a new job."""

    def run(function):
        with devices(size, **settings) as job:
            return on_each([device.world for device in job], function)

    return run
