"""A parameter-server job whose tasks are threads of the test."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from thread_ranks import PATIENCE

import zcoll


@contextmanager
def ps_job(trainers=1, ps_count=2, checkpoints=None):
    """The trainers, ready to use, and the settings for further tasks. The servers must end well."""
    with zcoll.Broker() as broker:
        job = {
            "broker": broker.address,
            "token": broker.token,
            "trainers": trainers,
            "ps_count": ps_count,
            "checkpoints": checkpoints,
        }
        pool = ThreadPoolExecutor(ps_count)
        servers = [pool.submit(zcoll.ps.serve, rank=i, **job) for i in range(ps_count)]
        pool.shutdown(wait=False)
        with ExitStack() as stack:
            members = [zcoll.ps.Trainer(rank=i, **job) for i in range(trainers)]
            for trainer in members:
                stack.callback(trainer.close)
                trainer.resume(timeout=PATIENCE)
            yield members, job
        for server in servers:
            server.result(PATIENCE)
