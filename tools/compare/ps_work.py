"""The work that compare_ps.py times, and its check.

A step pushes a gradient for plain SGD and pulls the new values. The gradient is what the last step
pulled, so no transfer can be skipped or hoisted; and the rate is 2, so each step negates the values
exactly. Each worker has a tensor of its own, since the workers would otherwise race.
"""

from typing import Any

import numpy as np
from compare_ps import steps_a_call
from serving import Case, Library, Work

RATE = 2.0
TABLE_SHAPE = (100_000, 64)


class Steps:
    """One call is a pull and then `count` steps, an odd number."""

    def __init__(self, case: Case) -> None:
        self.count = steps_a_call(case.size)
        random = np.random.default_rng(0)
        self.rows: Any = None
        if case.collective == "sparse":
            wanted = case.size // 4 // TABLE_SHAPE[1]
            self.rows = random.choice(TABLE_SHAPE[0], wanted, replace=False)
        shape = case.size // 4 if self.rows is None else TABLE_SHAPE
        self.initial = 1 + random.random(shape, np.float32)
        self._calls = 0

    def run(self) -> None:
        raise NotImplementedError

    def stored(self) -> list[Any]:
        """The tensors of this process's workers, as the servers hold them."""
        raise NotImplementedError

    def call(self) -> None:
        self.run()
        self._calls += 1

    def refresh(self) -> None:
        pass

    def count_wrong(self) -> int:
        if self._calls % 2 == 0:
            self.call()  # or doing nothing would pass
        expected = self.initial.copy()
        expected[slice(None) if self.rows is None else self.rows] *= -1
        return sum(int(np.count_nonzero(held != expected)) for held in self.stored())


class Servers(Library):
    def steps(self, case: Case) -> Steps:
        raise NotImplementedError

    def prepare(self, case: Case) -> tuple[Work, int]:
        work = self.steps(case)
        return work, work.count_wrong()
