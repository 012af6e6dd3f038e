"""The roles of a parameter-server job.

with zcoll.ps.Trainer() as trainer:
    trainer.resume()
    trainer.create("w", weights, optimizer=zcoll.ps.Adam(0.01))
    trainer.push_pull({"w": gradient}, {"w": weights})
"""

from zcoll.ps._evaluator import Evaluator
from zcoll.ps._settings import Settings, serve
from zcoll.ps._tensors import SGD, Adam, Item, Tensor
from zcoll.ps._trainer import Epoch, Metric, Request, Trainer

__all__ = [
    "SGD",
    "Adam",
    "Epoch",
    "Evaluator",
    "Item",
    "Metric",
    "Request",
    "Settings",
    "Tensor",
    "Trainer",
    "serve",
]
