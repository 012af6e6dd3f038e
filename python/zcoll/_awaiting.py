"""What `await request` does. Apart, so that only those who await import asyncio."""

import asyncio
import os
from collections.abc import Generator
from typing import Any, TypeVar

from zcoll._native import Request

Result = TypeVar("Result")


def outcome(request: Request[Result]) -> Generator[Any, None, Result]:
    if not request.done():
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        # A loop has one reader for each descriptor, and closing the device closes the original.
        descriptor = os.dup(request.fileno())
        loop.add_reader(descriptor, ended.set)
        try:
            yield from ended.wait().__await__()
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)
    return request.wait()
