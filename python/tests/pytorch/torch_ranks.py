"""Jobs whose ranks fork from one server, so that torch is imported only once."""

import multiprocessing
import os
import pickle
import signal
import socket
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

PATIENCE = timedelta(seconds=120)  # only a failing test waits so long

# Before 2.16, torch passes on only wait() and get_future() of a Work that is written in Python.
FULL_WORK = torch.__version__ >= "2.16"

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "torch.distributed.fsdp",
        "zcoll.torch",
    ]
)


class Rank:
    def __init__(self, rank, size, port):
        self.rank, self.size = rank, size
        self.store = dist.TCPStore("127.0.0.1", port, timeout=PATIENCE)

    def init(self, backend="zcoll", timeout=PATIENCE):
        dist.init_process_group(
            backend,
            store=self.store,
            rank=self.rank,
            world_size=self.size,
            timeout=timeout,
        )


def serve(function, place, arguments, pipe):
    try:
        outcome = function(Rank(*place), *arguments), None
    except BaseException:
        outcome = None, traceback.format_exc()
    pipe.send_bytes(pickle.dumps(outcome))
    if dist.is_initialized():
        dist.destroy_process_group()


def new_store():
    """On loopback only, which TCPStore cannot be told."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return dist.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )


def run(size, function, *arguments, store=None):
    """Each rank's result of function(Rank, *arguments); None for one that died."""
    store = store or new_store()
    processes, pipes, results = [], [], []
    try:
        for rank in range(size):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(
                target=serve,
                args=(function, (rank, size, store.port), arguments, theirs),
            )
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        for rank, pipe in enumerate(pipes):
            assert pipe.poll(2 * PATIENCE.total_seconds()), f"rank {rank} hangs"
            try:
                results.append(pickle.loads(pipe.recv_bytes()))
            except EOFError:
                results.append((None, None))
        for process in processes:
            process.join(PATIENCE.total_seconds())
    finally:
        statuses = [process.exitcode for process in processes]
        for process in processes:
            process.kill()
    failures = [failure for _, failure in results if failure]
    assert not failures, "\n".join(failures)
    assert set(statuses) <= {0, -signal.SIGKILL}
    return [result for result, _ in results]
