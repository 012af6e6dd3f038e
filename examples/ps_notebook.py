"""Use parameter servers from a notebook, with pyzmq and msgpack alone. See docs/protocol.md.

zcoll run --ps 2 --checkpoints run1         # prints ZCOLL_BROKER=... and ZCOLL_TOKEN=...
ZCOLL_BROKER=... ZCOLL_TOKEN=... python3 examples/ps_notebook.py
"""

import hmac
import itertools
import os
import time
import uuid
from array import array
from typing import Any

import msgpack
import zmq
from zmq.utils import z85

Record = dict[str, Any]
PEER_MISSING, OLD_EPOCH = 3, 9
MAX_RECORD = (16 << 20) - 33


class RefusedError(Exception):
    """After status OLD_EPOCH the tensors are those of a checkpoint; call hello() to go on."""

    def __init__(self, record: Record) -> None:
        super().__init__(record["text"])
        self.status: int = record["status"]


class Client:
    """Each request has a connection of its own, so it may idle for any time between them."""

    def __init__(
        self, broker: str, token: str, job: str = "", timeout: float = 60
    ) -> None:
        self.broker, self.token, self.job, self.timeout = broker, token, job, timeout
        self.name = uuid.uuid4().hex
        self.sequence = itertools.count(1)
        self.address = ""
        self.epoch: int | None = None
        self.hello()

    def hello(self) -> Record:
        """Enter the present epoch, and say from which checkpoint it began."""
        answer = self.call("hello", epoch=None)
        self.epoch = answer["epoch"]
        return answer

    def push(self, name: str, data: bytes, **fields: Any) -> Record:
        sequence = next(self.sequence)
        return self.call(
            "push", name=name, data=data, client=self.name, sequence=sequence, **fields
        )

    def call(self, kind_of_record: str, /, **fields: Any) -> Record:
        """Send a record to ps 0, again and again while the connection breaks."""
        record = {"type": kind_of_record, "epoch": self.epoch, **fields}
        if len(msgpack.packb(record)) > MAX_RECORD:
            raise ValueError(
                "a record must be below 16 MiB; use first_row and row_count"
            )
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            self.address = self.address or self._locate(deadline)
            if self.address and (answer := self._ask(self.address, record, deadline)):
                return answer
            self.address = ""
            time.sleep(0.05)
        raise TimeoutError(
            f"no answer from the ps tasks at {self.broker}; is the token theirs?"
        )

    def _locate(self, deadline: float) -> str:
        try:
            answer = self._ask(
                self.broker, {"type": "locate", "job": self.job}, deadline
            )
        except RefusedError as refusal:
            if refusal.status != PEER_MISSING:
                raise
            return ""
        address = str(answer.get("address", ""))
        return (
            self.broker.rpartition(":")[0] + address
            if address.startswith(":")
            else address
        )

    def _key(self, side: str) -> bytes:
        secret = hmac.digest(
            self.token.encode(), f"zcoll curve {side}".encode(), "sha256"
        )
        return bytes(z85.encode(secret))  # type: ignore[no-untyped-call,unused-ignore]

    def _ask(self, address: str, record: Record, deadline: float) -> Record:
        """The answer; empty if the connection broke or time ran out."""
        with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
            dealer.linger = 0
            dealer.ipv6 = address.startswith("[")
            dealer.curve_serverkey = zmq.curve_public(self._key("server"))
            dealer.curve_publickey = zmq.curve_public(self._key("client"))
            dealer.curve_secretkey = self._key("client")
            with dealer.get_monitor_socket(zmq.EVENT_CONNECT_RETRIED) as broken:
                dealer.connect(f"tcp://{address}")
                dealer.send(msgpack.packb(record))
                answer: Record = {"type": "ping"}
                while answer.get("type") == "ping":
                    zmq.select(
                        [dealer, broken], [], [], max(deadline - time.monotonic(), 0)
                    )
                    answer = msgpack.unpackb(dealer.recv()) if dealer.poll(0) else {}
                dealer.disable_monitor()
        if answer.get("type") == "refused":
            raise RefusedError(answer)
        return answer


def main() -> None:
    ps = Client(os.environ["ZCOLL_BROKER"], os.environ["ZCOLL_TOKEN"])
    ps.call(
        "create", name="table", dtype="float32", shape=[4, 2], optimizer="sgd", rate=0.5
    )
    ps.push("table", array("f", [1] * 8).tobytes(), kind="add")
    ps.push("table", array("f", [2, 4]).tobytes(), rows=[3])
    print("tensors:", [tensor["name"] for tensor in ps.call("list")["tensors"]])
    print("table:", array("f", ps.call("pull", name="table")["data"]).tolist())
    print("checkpoint:", ps.call("checkpoint", step=1, final=True)["checkpoint"])
    ps.call("finish")


if __name__ == "__main__":
    main()
