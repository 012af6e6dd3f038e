"""The life of a process group: its device or set, its timeout, and its calls in flight."""

import atexit
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, ClassVar

from torch import Tensor
from torch._C._distributed_c10d import Backend, _DistributedBackendOptions

import zcoll
from zcoll.torch._rendezvous import join
from zcoll.torch._work import Completer, InFlight, Task, Work, wait_for


class Group(Backend):
    _default_device: ClassVar[zcoll.Device | None] = None
    _default_is_lent: ClassVar[bool] = False

    def __init__(
        self, group: _DistributedBackendOptions, options: object = None
    ) -> None:
        """A Device as the default group's options lends its world, and stays open afterwards."""
        super().__init__(group.group_rank, group.group_size)
        self._timeout = group.timeout.total_seconds()
        self._completer = Completer()
        self._in_flight = InFlight()
        self._broker: zcoll.Broker | None = None
        self._pid = os.getpid()
        self._collectives = 0

        ranks, device = group.global_ranks_in_group, Group._default_device
        self._owns_device = False
        if not ranks and isinstance(options, zcoll.Device):
            self._device, self._set = options, options.world
        # A set lists its ranks in ascending order, so any other order takes a job of its own.
        elif ranks and ranks == sorted(ranks) and device and not device.closed:
            self._device = device
            self._set = device.new_set(ranks, f"torch {group.group_id}").add(
                timeout=self._timeout
            )
        elif ranks and Group._default_is_lent:
            raise zcoll.InvalidError(
                "in an elastic job, a group's ranks must be in ascending order"
            )
        else:
            self._owns_device = True
            self._device, self._broker = join(
                group.store, group.group_rank, group.group_size, group.timeout
            )
            self._set = self._device.world
        if not ranks:
            Group._default_device = self._device
            Group._default_is_lent = not self._owns_device
        self._ranks = self._set.ranks

        # Before Python ends: its daemon threads must not die inside torch.
        atexit.register(self._leave_at_exit)
        if not ranks and Group._default_is_lent:
            return  # it has formed; and an init that fails leaves torch's count of groups wrong
        try:
            self._set.barrier(timeout=self._timeout)
        except BaseException:
            self._leave()
            raise

    def getBackendName(self) -> str:
        return "zcoll"

    def _get_sequence_number_for_group(self) -> int:
        """TORCH_DISTRIBUTED_DEBUG=DETAIL compares it between ranks."""
        return self._collectives

    def _set_sequence_number_for_group(self) -> None:
        self._collectives = 0

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        with suppress(zcoll.Error):
            wait_for(self._in_flight.works())
        self._leave()

    def abort(self) -> None:
        if not self._device.closed and self._set.included:
            self._set.abort("the process group was aborted")
        self._leave()

    @property
    def options(self) -> Backend.Options:
        return Backend.Options("zcoll", timedelta(seconds=self._timeout))

    # Before 2.16, torch recurses until it crashes on each of these that a backend leaves out.
    supports_coalescing = supports_splitting = supports_shrinking = property(
        lambda _: False
    )
    supports_reconfigure = supports_window = supports_time_estimate = property(
        lambda _: False
    )

    def _seconds(self, options: Any) -> float:
        seconds: float = options.timeout.total_seconds()
        return self._timeout if seconds < 0 else seconds

    def _work(
        self,
        request: zcoll.Request[Any] | None,
        outputs: list[Tensor],
        finish: Task | None = None,
    ) -> Work | None:
        """What torch gets for a call. A blocking call has no request, and needs no Work."""
        if request is not None:
            return self._track([request], outputs, finish)
        self._collectives += 1
        if finish:
            finish()
        return None

    def _track(
        self,
        requests: Sequence[zcoll.Request[Any] | None],
        outputs: list[Tensor],
        finish: Task | None = None,
    ) -> Work:
        work = Work(
            [*filter(None, requests)], outputs, finish, self._completer.in_order
        )
        self._in_flight.add(work)
        self._collectives += 1
        return work

    def _leave(self) -> None:
        atexit.unregister(self._leave_at_exit)
        if self._owns_device:
            self._device.close()
        elif not self._device.closed:
            self._set.remove()
        self._completer.stop()
        if self._broker:
            self._broker.close()

    def _leave_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._device.close()
            self._leave()
