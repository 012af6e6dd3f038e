"""Collective operations between processes and threads, on one host or many.

with zcoll.Device() as device:
    device.world.allreduce(array, op="sum", timeout=4.5)
"""

from zcoll import checkpoint, ps
from zcoll._cluster import Cluster, Task, wait_for_workers
from zcoll._errors import (
    AbortedError,
    AuthError,
    EpochError,
    Error,
    InvalidError,
    MismatchError,
    PeerError,
    ProtocolError,
    ResourceError,
    TimedOutError,
)
from zcoll._memory import empty
from zcoll._native import (
    VERSION,
    Broker,
    Device,
    Memory,
    ProcessSet,
    Request,
    token_from_env,
)

__version__ = VERSION

__all__ = [
    "AbortedError",
    "AuthError",
    "Broker",
    "Cluster",
    "Device",
    "EpochError",
    "Error",
    "InvalidError",
    "Memory",
    "MismatchError",
    "PeerError",
    "ProcessSet",
    "ProtocolError",
    "Request",
    "ResourceError",
    "Task",
    "TimedOutError",
    "checkpoint",
    "empty",
    "ps",
    "token_from_env",
    "wait_for_workers",
]
