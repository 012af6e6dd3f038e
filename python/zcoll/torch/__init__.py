"""The torch.distributed backend "zcoll". Importing this package registers it."""

import torch.distributed

from zcoll.torch._backend import Backend
from zcoll.torch._elastic import process_group, run_elastic
from zcoll.torch._memory import empty

__all__ = ["Backend", "empty", "process_group", "register", "run_elastic"]


def register() -> None:
    """Make the name "zcoll" known to torch.distributed, which calls this as an entry point."""
    torch.distributed.Backend.register_backend(
        "zcoll", Backend, extended_api=True, devices=["cpu", "cuda"]
    )


register()
