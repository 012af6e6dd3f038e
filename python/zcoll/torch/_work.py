"""torch's Work over zcoll's requests, and the threads that complete its futures."""

import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor
from torch.futures import Future

import zcoll
from zcoll.torch._packing import gpus_of

Task = Callable[[], None]

# Of an error in a future, torch passes on only the text.
_recent_failures: deque[tuple[type[zcoll.Error], str]] = deque(maxlen=64)


def failure_behind(error: BaseException) -> zcoll.Error | None:
    """The error that torch has wrapped in this one, if any."""
    if isinstance(error, RuntimeError) and not isinstance(error, zcoll.Error):
        for kind, text in reversed(_recent_failures.copy()):
            if f"{kind.__name__}: {text}" in str(error):
                return kind(text)
    return None


class Completer:
    """Threads that start when a future is first asked for. By waiting, they move its data."""

    _this_thread = threading.local()

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes: dict[int, SimpleQueue[Task | None]] = {}
        self._threads: list[threading.Thread] = []

    def in_order(self, task: Task) -> None:
        # A callback may start a call and wait for its future, as PowerSGD's hook does.
        depth = getattr(self._this_thread, "depth", 0) + 1
        with self._lock:
            if depth not in self._lanes:
                self._lanes[depth] = SimpleQueue()
                self._start(iter(self._lanes[depth].get, None), depth)
            self._lanes[depth].put(task)

    def apart(self, task: Task) -> None:
        """For a send or receive, which may end long after later ones."""
        with self._lock:
            self._start([task], depth=0)

    def stop(self) -> None:
        with self._lock:
            for lane in self._lanes.values():
                lane.put(None)
            threads, self._threads, self._lanes = self._threads, [], {}
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join()

    def _start(self, tasks: Iterable[Task], depth: int) -> None:
        def serve() -> None:
            self._this_thread.depth = depth
            for task in tasks:
                task()
                del task  # it holds tensors

        thread = threading.Thread(target=serve, name="zcoll futures", daemon=True)
        thread.start()
        self._threads = [thread, *filter(threading.Thread.is_alive, self._threads)]


class Work(torch.distributed.Work):
    """Done once its requests are, and `finish` has put their data into the outputs."""

    def __init__(
        self,
        requests: Sequence[zcoll.Request[Any]],
        outputs: list[Tensor],
        finish: Task | None,
        schedule: Callable[[Task], None],
    ) -> None:
        super().__init__()
        self._requests = requests
        self._outputs = outputs
        self._finish = finish
        self._schedule = schedule
        self._lock = threading.Lock()
        self._future: Future[list[Tensor]] | None = None
        self.on_end: Callable[[Work], None] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._poll(timeout.total_seconds())
        try:
            for request in self._requests:
                request.wait()
            with self._lock:
                if self._finish:
                    self._finish()
                    self._finish = None
        except zcoll.Error as error:
            _recent_failures.append((type(error), str(error)))
            raise
        finally:
            if self.on_end:
                self.on_end(self)
        return True

    def is_completed(self) -> bool:
        if not all(request.done() for request in self._requests):
            return False
        try:
            return self.wait()
        except zcoll.Error:
            return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[list[Tensor]]:
        with self._lock:
            if self._future is None:
                # The wait is a callback, because only one that raises fails a future properly:
                # set_exception() crashes DDP.
                # One that knows its GPUs also orders the streams of later callbacks.
                turn: Future[None] = Future(devices=[*gpus_of(self._outputs)])
                self._future = turn.then(lambda _: self.result())
                self._schedule(lambda: turn.set_result(None))
            return self._future

    def _poll(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for request in self._requests:
            if not request.done():
                poller = select.poll()
                poller.register(request, select.POLLIN)
                if not poller.poll(1000 * max(deadline - time.monotonic(), 0)):
                    raise zcoll.TimedOutError(
                        f"the call is still running after {seconds:g} s"
                    )


class InFlight:
    """Collectives that nobody has waited for. As on Gloo, a barrier completes them."""

    def __init__(self) -> None:
        self._works: dict[Work, None] = {}
        self._lock = threading.Lock()

    def add(self, work: Work) -> None:
        while (oldest := self._oldest()) and oldest.is_completed():
            self._remove(oldest)
        work.on_end = self._remove
        with self._lock:
            self._works[work] = None

    def works(self) -> list[Work]:
        with self._lock:
            return list(self._works)

    def _oldest(self) -> Work | None:
        with self._lock:
            return next(iter(self._works), None)

    def _remove(self, work: Work) -> None:
        with self._lock:
            self._works.pop(work, None)


def wait_for(works: Iterable[Work]) -> None:
    for work in works:
        work.wait()


class Receive(Work):
    def __init__(
        self,
        request: zcoll.Request[int],
        outputs: list[Tensor],
        finish: Task | None,
        schedule: Callable[[Task], None],
        ranks: Sequence[int],
    ) -> None:
        super().__init__([request], outputs, finish, schedule)
        self._ranks = ranks

    def source_rank(self) -> int:
        return self._ranks.index(self._requests[0].wait())
