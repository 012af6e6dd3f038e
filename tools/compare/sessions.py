"""A contestant's running ranks, which sleep until they are asked to measure."""

import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TextIO

from contestants import Contestant
from installing import CompareError

PATIENCE = 300  # seconds, to start or to answer
MAX_GROWTH = 64


class Refused(Exception):
    """The contestant cannot make this call."""


class WrongResult(Exception):
    pass


class Session:
    def __init__(self, name: str) -> None:
        self.name = name
        self.library = ""
        self._processes: list[subprocess.Popen[bytes]] = []
        self._ranks: dict[int, TextIO] = {}  # by pid
        self._output = TemporaryFile()
        self._calls = 1

    def start(self, contestant: Contestant, ranks: int) -> None:
        with TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/socket")
            listener.listen(ranks)
            listener.settimeout(0.1)
            for own in contestant.processes:
                self._spawn(
                    [*contestant.command, f"--serve={folder}/socket"],
                    {**os.environ, **contestant.environment, **own},
                )
            deadline = time.monotonic() + PATIENCE
            while len(self._ranks) < ranks:
                ended = any(process.poll() is not None for process in self._processes)
                if ended or time.monotonic() > deadline:
                    raise self._failure("did not start")
                with suppress(TimeoutError):
                    self._adopt(listener.accept()[0])
        self.library = " ".join(self._ask(None)[0].split())

    def close(self) -> None:
        for rank in self._ranks.values():
            with suppress(OSError):
                rank.close()
        deadline = time.monotonic() + 5
        for process in self._processes:
            for stop in (signal.SIGTERM, signal.SIGKILL):
                try:
                    process.wait(max(deadline - time.monotonic(), 1))
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, stop)
        self._output.close()

    def prepare(self, options: list[str]) -> None:
        """Set up one case, and check a first call."""
        self._calls = 1
        for pid in self._ranks:
            with suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the peak
        self._check(" ".join(["prepare", *options]))

    def finish(self) -> None:
        self._check("finish")

    def microseconds_a_call(self, seconds: float, repeats: int) -> float:
        """Take a turn of about this long: the median repeat of the slowest rank's mean."""
        wanted = seconds / repeats
        while True:
            calls = self._calls
            answers = self._ask(f"time {calls} {repeats}")
            by_rank = [map(float, answer.split()) for answer in answers]
            slowest: list[float] = [
                max(column) for column in zip(*by_rank, strict=True)
            ]
            passed = max(min(slowest[::2]), 1e-9)  # one stall must not end the search
            self._calls = max(round(calls * min(wanted / passed, MAX_GROWTH)), 1)
            if passed >= wanted / 3:
                return 1e6 * median(slowest[1::2]) / calls

    def peak_memory(self) -> int:
        """The most bytes that any rank has held since the case was prepared."""
        statuses = "".join(Path(f"/proc/{p}/status").read_text() for p in self._ranks)
        return 1024 * max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))

    def _spawn(self, command: list[str], environment: dict[str, str]) -> None:
        try:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                process_group=0,
            )
        except OSError as error:
            raise CompareError(f"cannot run {command[0]}: {error.strerror}") from error
        self._processes.append(process)

    def _adopt(self, connection: socket.socket) -> None:
        with connection:  # its file keeps it open
            pid = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
            connection.settimeout(PATIENCE)
            self._ranks[struct.unpack("i", pid)[0]] = connection.makefile("rw")

    def _ask(self, request: str | None) -> list[str]:
        try:
            for rank in self._ranks.values() if request else ():
                print(request, file=rank, flush=True)
            answers = [rank.readline() for rank in self._ranks.values()]
            if not all(answer.endswith("\n") for answer in answers):
                raise ConnectionError("a rank has ended")
        except OSError as error:
            raise self._failure(f"failed at '{request or 'start'}': {error}") from error
        return [answer.strip() for answer in answers]

    def _check(self, request: str) -> None:
        answers = self._ask(request)
        if answers[0].startswith("refused "):
            raise Refused(answers[0].removeprefix("refused "))
        if wrong := sum(int(answer.removeprefix("wrong ")) for answer in answers):
            raise WrongResult(f"{wrong} wrong elements")

    def _failure(self, what: str) -> CompareError:
        self._output.seek(0)
        sys.stderr.write(self._output.read().decode(errors="replace"))
        return CompareError(f"{self.name} {what}")
