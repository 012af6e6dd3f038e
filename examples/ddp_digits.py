"""Train a classifier of scikit-learn's handwritten digits with DistributedDataParallel.

pip install torch scikit-learn
torchrun --standalone --nproc-per-node 2 examples/ddp_digits.py
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

HELD_OUT = 360
BATCH = 32


def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    """Each rank judges its share of the images."""
    share = slice(dist.get_rank(), None, dist.get_world_size())
    with torch.no_grad():
        right = (model(images[share]).argmax(1) == labels[share]).sum()
    dist.all_reduce(right)
    return int(right) / len(labels)


def train(epochs: int) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.data / 16, dtype=torch.float32)[order]
    labels = torch.tensor(digits.target)[order]
    training = TensorDataset(images[HELD_OUT:], labels[HELD_OUT:])
    sampler = DistributedSampler(training)

    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, epochs + 1):
        sampler.set_epoch(epoch)
        for batch, answers in DataLoader(training, BATCH, sampler=sampler):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), answers).backward()
            optimizer.step()
        score = accuracy(network, images[:HELD_OUT], labels[:HELD_OUT])
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {score:.1%} of held-out digits right")


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Train on digits; start it with torchrun."
    )
    parser.add_argument("--backend", default="zcoll", help="or gloo (default zcoll)")
    parser.add_argument("--epochs", type=int, default=10, help="(default 10)")
    options = parser.parse_args()
    dist.init_process_group(options.backend)
    train(options.epochs)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
