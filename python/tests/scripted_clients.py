"""A `zcoll broker` process, and the example script as a client of it."""

import importlib.util
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from thread_ranks import PATIENCE

ROOT = Path(__file__).parents[2]
TOKEN = "a tökén for tests"

_spec = importlib.util.spec_from_file_location(
    "scripted_rank", ROOT / "examples/scripted_rank.py"
)
script = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(script)


@contextmanager
def process(*command, **settings):
    with subprocess.Popen(
        command,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def broker_process(limits="true"):
    """Gives the broker's address, and checks that it ends well."""
    command = f"{limits} && exec zcoll broker --bind 127.0.0.1:0"
    with process("sh", "-c", command, ZCOLL_TOKEN=TOKEN) as child:
        yield child.stdout.readline().strip().removeprefix("ZCOLL_BROKER=")
        child.terminate()
        assert child.communicate(timeout=PATIENCE) == ("", "")
        assert child.returncode == 0
