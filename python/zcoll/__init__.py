"""Collective operations between processes and threads, on one host or many.

with zcoll.Device() as device:
    device.world.allreduce(array, op="sum", timeout=4.5)
"""

from zcoll._errors import (
    AbortedError,
    AuthError,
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
    "Device",
    "Error",
    "InvalidError",
    "Memory",
    "MismatchError",
    "PeerError",
    "ProcessSet",
    "ProtocolError",
    "Request",
    "ResourceError",
    "TimedOutError",
    "empty",
    "token_from_env",
]
