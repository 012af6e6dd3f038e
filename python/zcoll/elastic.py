"""A loop that outlives its ranks. See docs/elastic-python.md.

def train(world, state):
    while state.step < 1000:
        ...
        state.step += 1
        state.commit()

zcoll.elastic.run(train, zcoll.elastic.State(step=0, weights=weights))
"""

import logging
from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from zcoll import _pickling
from zcoll._errors import AbortedError, InvalidError, PeerError, TimedOutError
from zcoll._native import Device, ProcessSet

__all__ = ["State", "run"]

# Any other error would only come again.
_CURABLE = PeerError, TimedOutError, AbortedError
# Snapshots are numbered by commit. This one follows them all, and says that the work is done.
_FINISHED = 2**63 - 1

_log = logging.getLogger("zcoll")


class State:
    """Attributes that all ranks hold alike, and that go back to a commit after a failure.

    Whatever has state_dict() and load_state_dict(), and a tensor that requires gradients, is
    restored in place. Any other value is replaced by a copy, and must suit pickle.
    """

    __slots__ = "__dict__", "_commits", "_device"

    def __init__(self, **values: Any) -> None:
        self._device: Device | None = None
        self._commits = 0
        for name, value in values.items():
            if hasattr(State, name):
                raise InvalidError(f"a State cannot have a value named {name!r}")
            setattr(self, name, value)

    def commit(self) -> None:
        """Copy the values, between two steps. No other rank is involved."""
        self._commit(self._commits + 1)

    def _commit(self, number: int) -> None:
        if self._device is None:
            raise InvalidError("commit() works only while run() has the state")
        self._device.commit(_pickling.dump(vars(self)), number)
        self._commits = number

    def _agree(self, device: Device) -> None:
        """Take the job's newest snapshot; or, while there is none, the values of rank 0."""
        if snapshot := device.snapshot():
            self._commits, buffers = snapshot
            _pickling.load(vars(self), buffers)
        else:
            if device.generation:
                _log.warning("zcoll: no rank has a commit, so the job starts afresh")
            _broadcast_values(device.world, vars(self))
            self._commit(0)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def _broadcast_values(world: ProcessSet, values: dict[str, Any]) -> None:
    world.barrier()  # where a newcomer learns that it is one
    own = _pickling.dump(values) if world.rank == 0 else []
    sizes = world.allgather_discover(array("Q", map(len, own)))[0]
    if world.rank == 0:
        for buffer in own:
            world.broadcast(buffer)
    else:
        buffers = [bytearray(size) for size in memoryview(sizes).cast("B").cast("Q")]
        for room in buffers:
            world.broadcast(room)
        _pickling.load(values, buffers)


def run(
    function: Callable[[ProcessSet, State], object],
    state: State,
    device: Device | None = None,
    *,
    timeout: float | None = None,
    attempts: int = 5,
) -> int:
    """Call function(world, state) in each generation of the job, until it has returned on a rank.

    Then every rank holds the final state. The device, by default Device(), is closed at any end,
    and the result is the rank that it had last. `timeout` is that of each regroup. A failure is
    raised once `attempts` generations in a row have brought neither a commit nor another size.
    """
    with device or Device() as device:
        if device.snapshot():
            raise InvalidError("run() needs a device that has not committed yet")
        state._device = device
        try:
            return _run_generations(function, state, device, timeout, attempts)
        finally:
            state._device = None


def _run_generations(
    function: Callable[[ProcessSet, State], object],
    state: State,
    device: Device,
    timeout: float | None,
    attempts: int,
) -> int:
    last_seen, fruitless = (0, device.world.size), 0
    while True:
        world = device.world
        try:
            state._agree(device)
            if state._commits != _FINISHED:
                function(world, state)
                state._commit(_FINISHED)
            # A rank that failed in the last step needs the snapshot of one that did not.
            world.barrier()
            return int(world.rank)
        except _CURABLE as error:
            seen = state._commits, world.size
            fruitless, last_seen = fruitless + 1 if seen == last_seen else 0, seen
            if fruitless >= attempts:
                error.add_note(f"{attempts} generations in a row brought no commit")
                raise
            # As text: a handler that kept the error would keep the failed frames alive.
            _log.warning("zcoll: regrouping, because: %s", str(error))
        device.regroup(timeout=timeout)
