"""The role that follows a job's checkpoints."""

from collections.abc import Iterator
from typing import Self, SupportsFloat, Unpack

from zcoll import _native
from zcoll.checkpoint import Checkpoint
from zcoll.ps._settings import Settings, encode_settings


class Evaluator:
    """Iterating gives each newest checkpoint, and always the last. Training never waits for it."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._handle = _native.EvaluatorHandle(*encode_settings("evaluator", settings))

    def next(self, *, timeout: float | None = None) -> Checkpoint | None:
        """Wait for a newer checkpoint. None once the job has ended and its last one was given."""
        handle = self._handle.next(timeout or 0)
        return Checkpoint(handle) if handle else None

    def __iter__(self) -> Iterator[Checkpoint]:
        while checkpoint := self.next():
            yield checkpoint

    def report(self, name: str, value: SupportsFloat, *, step: int) -> None:
        """Tell the job, for `zcoll status` and Trainer.metric()."""
        self._handle.report(name, step, float(value))

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
