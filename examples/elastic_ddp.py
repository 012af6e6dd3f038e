"""Train on scikit-learn's digits with DistributedDataParallel, while ranks die and come back.

pip install torch scikit-learn
zcoll run -n 3 --elastic --restarts 2 -- python examples/elastic_ddp.py

Then kill -9 any of the pids that it prints.
"""

import argparse
import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import zcoll.torch
from zcoll.elastic import State

HELD_OUT = 360
BATCH = 96  # over all ranks, so that a step is the same however many they are


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Train on digits; start it with zcoll run --elastic."
    )
    parser.add_argument("--steps", type=int, default=5000, help="(default 5000)")
    steps = parser.parse_args().steps
    torch.set_num_threads(1)  # the ranks share the cores
    digits = load_digits()
    images = torch.tensor(digits.data / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)

    def train(state: State) -> None:
        """Called again in each generation, with the state as it was last committed."""
        rank, size = dist.get_rank(), dist.get_world_size()
        print(f"pid {os.getpid()} is rank {rank} of {size} from step {state.step}")
        model = DistributedDataParallel(state.network)
        while state.step < steps:
            dice = torch.Generator().manual_seed(state.step)
            batch = torch.randint(HELD_OUT, len(labels), (BATCH,), generator=dice)
            share = batch[rank::size]
            loss = nn.functional.cross_entropy(
                model(images[share]), labels[share], reduction="sum"
            )
            state.optimizer.zero_grad()
            (loss * size / BATCH).backward()  # DDP divides by the size
            state.optimizer.step()
            state.step += 1
            state.commit()

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.003)
    state = State(step=0, network=network, optimizer=optimizer)
    if zcoll.torch.run_elastic(train, state) == 0:
        right = network(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
        print(f"step {state.step}: {right.float().mean():.1%} of held-out digits right")


if __name__ == "__main__":
    main()
