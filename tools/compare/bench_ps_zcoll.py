"""bench_ps_zcoll.py --serve=SOCKET: one trainer under `zcoll run --ps`."""

from typing import Any

from ps_work import RATE, Servers, Steps
from serving import Case, serve

import zcoll
from zcoll.ps import SGD, Item, Trainer


class ZcollSteps(Steps):
    def __init__(self, trainer: Trainer, case: Case) -> None:
        super().__init__(case)
        self._trainer = trainer
        self._name = f"{case.collective} {case.size} {trainer.rank}"
        trainer.create(self._name, self.initial, optimizer=SGD(RATE))
        self._items = {self._name: Item(trainer.get(self._name, self.rows), self.rows)}

    def run(self) -> None:
        self._trainer.pull(self._items)
        for _ in range(self.count):
            self._trainer.push_pull(self._items, self._items)

    def stored(self) -> list[Any]:
        return [self._trainer.get(self._name)]


class Zcoll(Servers):
    def __init__(self, trainer: Trainer) -> None:
        self.name = f"zcoll {zcoll.__version__}"
        self._trainer = trainer
        trainer.resume()

    def barrier(self) -> None:
        self._trainer.barrier()

    def steps(self, case: Case) -> Steps:
        return ZcollSteps(self._trainer, case)


if __name__ == "__main__":
    with Trainer() as own:
        serve(Zcoll(own))
