"""Train a classifier of scikit-learn's handwritten digits on parameter servers.

pip install numpy scikit-learn
zcoll run --chief --workers 2 --ps 2 --evaluator --checkpoints saved -- python examples/ps_digits.py

Kill any task with -9 and the job goes on. Run it again with more --steps, and it continues.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import zcoll
from zcoll.ps import Adam, Evaluator, Item, Trainer

HELD_OUT = 360
BATCH = 32
HIDDEN = 128
RATE = 0.005

Arrays = Mapping[str, Any]


def digits(part: slice) -> tuple[Any, Any]:
    images, labels = load_digits(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(len(labels))[part]
    return (images[chosen] / 16).astype("float32"), labels[chosen]


def initial_model() -> Arrays:
    random = np.random.default_rng(0)
    return {
        "w1": random.standard_normal((64, HIDDEN), "float32") / 8,
        "b1": np.zeros(HIDDEN, "float32"),
        "w2": random.standard_normal((HIDDEN, 10), "float32") / 8,
        "b2": np.zeros(10, "float32"),
    }


def forward(model: Arrays, images: Any) -> tuple[Any, Any]:
    hidden = np.maximum(images @ model["w1"] + model["b1"], 0)
    return hidden, hidden @ model["w2"] + model["b2"]


def gradients(model: Arrays, images: Any, labels: Any) -> Arrays:
    """Of the mean cross-entropy."""
    hidden, logits = forward(model, images)
    error = np.exp(logits - logits.max(1, keepdims=True))
    error /= error.sum(1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)
    inner = error @ model["w2"].T * (hidden > 0)
    return {
        "w1": images.T @ inner,
        "b1": inner.sum(0),
        "w2": hidden.T @ error,
        "b2": error.sum(0),
    }


def train(trainer: Trainer, options: argparse.Namespace) -> None:
    """From wherever the servers stand, to the end."""
    images, labels = digits(slice(HELD_OUT, None))
    model, is_chief = initial_model(), trainer.rank == 0
    # The servers count the steps, so that the count goes back with the weights.
    step, one_more = np.zeros((), "int64"), Item(np.ones((), "int64"), kind="add")
    epoch = trainer.resume()
    if is_chief:
        if epoch.checkpoint:
            print(f"resuming from checkpoint {epoch.checkpoint}, step {epoch.step}")
        for name, initial in model.items():
            trainer.create(name, initial, optimizer=Adam(RATE), mode=options.mode)
        trainer.create("step", step)
    trainer.wait_for("step")
    trainer.pull({**model, "step": step})

    random = np.random.default_rng([trainer.rank, epoch.number])
    saved_at = epoch.step
    while step < options.steps:
        batch = random.integers(len(labels), size=BATCH)
        update = gradients(model, images[batch], labels[batch])
        trainer.push_pull(
            {**update, "step": one_more},
            {**model, "step": step},
            rate=RATE * (1 - step / options.steps),
        )
        if is_chief and step >= saved_at + options.save_every:
            saved_at = int(step)
            trainer.checkpoint(saved_at)

    trainer.barrier()
    if is_chief:
        trainer.checkpoint(int(trainer.get("step")), final=True)


def train_through_restarts(options: argparse.Namespace) -> None:
    with Trainer() as trainer:
        while True:
            try:
                return train(trainer, options)
            except zcoll.EpochError as error:
                print(error)


def evaluate() -> None:
    images, labels = digits(slice(HELD_OUT))
    with Evaluator() as evaluator:
        for checkpoint in evaluator:
            accuracy = np.mean(forward(checkpoint, images)[1].argmax(1) == labels)
            evaluator.report("accuracy", accuracy, step=checkpoint.step)
            label = "final step" if checkpoint.final else "step"
            print(f"{label} {checkpoint.step}: {accuracy:.1%} of held-out digits right")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--steps", type=int, default=3000, help="of all trainers (default 3000)")
    add("--save-every", type=int, default=500, metavar="STEPS", help="(default 500)")
    add("--mode", choices=("async", "sync"), default="async", help="(default async)")
    options = parser.parse_args()
    role = zcoll.Cluster().task().role
    if role is None:
        parser.error("there is no TF_CONFIG; start it with zcoll run, as --help shows")
    elif role == "ps":  # zcoll run starts its own; other launchers start this
        zcoll.ps.serve()
    elif role == "evaluator":
        evaluate()
    else:
        train_through_restarts(options)


if __name__ == "__main__":
    main()
