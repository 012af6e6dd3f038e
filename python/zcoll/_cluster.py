"""Cluster descriptions in the form of TF_CONFIG, and this process's place in one."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from zcoll import _native
from zcoll._arrays import Path, encode_path
from zcoll._errors import InvalidError

Tasks: TypeAlias = Iterable[str] | Mapping[int, str] | Mapping[str, str]


class Task(NamedTuple):
    """The answers to the role queries. One that has none for this task is None."""

    role: str | None
    task_index: int | None
    is_chief: bool
    id_in_cluster: int | None
    worker_count: int | None
    collective_leader: str | None
    coordination_leader: str | None
    saves_checkpoints: bool
    loads_checkpoints: bool


def _job(name: str, tasks: Tasks) -> tuple[str, tuple[int, ...], tuple[str, ...]]:
    if isinstance(tasks, Mapping):
        if all(str(key).isascii() and str(key).isdecimal() for key in tasks):
            return name, tuple(map(int, tasks)), tuple(tasks.values())
    # A set's order differs from one process to the next.
    elif not isinstance(tasks, str | set | frozenset):
        addresses = tuple(tasks)
        return name, tuple(range(len(addresses))), addresses
    raise InvalidError(
        f"the tasks of job {name!r} must be a list of addresses, or a dict from index to address"
    )


class Cluster:
    """The description in `json`, else in `file`, else in TF_CONFIG. Other arguments override it."""

    jobs: dict[str, dict[int, str]]
    """The address of each task, by job and ascending index. No job is empty."""

    def __init__(
        self,
        jobs: Mapping[str, Tasks] | None = None,
        *,
        json: str | None = None,
        file: Path | None = None,
        task_type: str | None = None,
        task_index: int | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        listed = None if jobs is None else tuple(_job(*job) for job in jobs.items())
        (
            tasks,
            self.task_type,
            self.task_index,
            self.rpc_layer,
            self.master,
            self.coordination_leader,
            self._answers,
        ) = _native.read_cluster(
            listed, json, encode_path(file), task_type, task_index, rpc_layer
        )
        self.jobs = {}
        for job, index, address in tasks:
            self.jobs.setdefault(job, {})[index] = address

    def task_count(self, job: str) -> int:
        return len(self.jobs.get(job, ()))

    def task(self) -> Task:
        """Validate the cluster and its task, and answer the role queries."""
        if isinstance(self._answers, str):
            raise InvalidError(self._answers)
        return Task(*self._answers)

    def __repr__(self) -> str:
        return f"Cluster({self.jobs!r}, task_type={self.task_type!r}, task_index={self.task_index})"


def wait_for_workers(device: _native.Device, *, timeout: float | None = None) -> None:
    """A barrier over the chief and the workers. An evaluator is refused."""
    _native.wait_for_workers(device.world, timeout or 0)
