"""Time all-reduce on the same CUDA tensors through zcoll and through Gloo, in turn.

Each rank is a process. Ranks take the visible GPUs in turn, so CUDA_VISIBLE_DEVICES=0 puts them all
on one. It needs torch and the zcoll package, and nothing else of this folder.
"""

import argparse
import os
import statistics
import tempfile
from time import perf_counter
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException, spawn

import zcoll.torch  # noqa: F401

BACKENDS = ("zcoll", "gloo")


def time_call(group: Any, values: torch.Tensor, buffer: torch.Tensor) -> float:
    """The slowest rank's seconds, from fresh input until the result is on the GPU."""

    def settle() -> None:
        if buffer.is_cuda:
            torch.cuda.synchronize()

    rank, size = dist.get_rank(), dist.get_world_size()
    torch.add(values, rank, out=buffer)
    settle()
    dist.barrier()
    start = perf_counter()
    dist.all_reduce(buffer, group=group)
    settle()
    seconds = torch.tensor(perf_counter() - start, dtype=torch.float64)
    if not torch.equal(buffer, size * values + size * (size - 1) // 2):
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum")
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def run_rank(rank: int, options: argparse.Namespace, store: str) -> None:
    device, name = torch.device("cpu"), "the CPU"
    if options.device == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        gpus = min(options.ranks, torch.cuda.device_count())
        name = f"{gpus} x {torch.cuda.get_device_name()}"
    dist.init_process_group(
        "zcoll",
        store=dist.FileStore(store, options.ranks),
        rank=rank,
        world_size=options.ranks,
    )
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    if rank == 0:
        print(f"{options.ranks} processes on {name}, torch {torch.__version__}")
        print(f"float32 sum in place, medians of {options.rounds} calls")
        print("     MiB  zcoll (us)   Gloo (us)  Gloo / zcoll", flush=True)
    for mebibytes in sorted(options.mib):
        values = (torch.arange(mebibytes << 18, device=device) % 4093).float()
        buffer = torch.empty_like(values)
        rounds = [
            [time_call(group, values, buffer) for group in groups]
            for _ in range(1 + options.rounds)
        ]
        ours, theirs = (
            1e6 * statistics.median(t) for t in zip(*rounds[1:], strict=True)
        )
        if rank == 0:
            row = f"{mebibytes:8} {ours:11.0f} {theirs:11.0f} {theirs / ours:12.1f}x"
            print(row, flush=True)
    dist.destroy_process_group()
    if rank == 0 and options.target:
        met = theirs / ours >= options.target
        verdict = "met" if met else "MISSED"
        print(f"The target of {options.target}x at {mebibytes} MiB is {verdict}")
        if not met:
            raise SystemExit(1)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=positive, default=2)
    parser.add_argument("--mib", type=positive, nargs="+", default=[1, 16, 256])
    parser.add_argument("--rounds", type=positive, default=9)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument(
        "--target",
        type=positive,
        help="fail unless zcoll is this many times as fast at the largest size",
    )
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; --device cpu runs the same steps without one")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        try:
            spawn(run_rank, (options, f"{folder}/store"), options.ranks)  # type: ignore[no-untyped-call,unused-ignore]
        except ProcessExitedException as error:
            raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
