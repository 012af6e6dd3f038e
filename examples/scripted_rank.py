"""A full rank of a zcoll job, with only pyzmq and msgpack. See docs/protocol.md.

    zcoll run -n 3 -- python3 examples/scripted_rank.py

Calls work in place on an array.array, and raise RuntimeError if the job fails. For
brevity: IPv4 only, integers must not overflow, and MIN and MAX must not meet a NaN.
"""

import hmac
import operator
import os
import socket
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NoReturn, TypeAlias

import msgpack
import zmq
from zmq.utils import z85

Array: TypeAlias = "array[Any]"
CHUNK, CREDIT, FAILURE = range(3)
ALLREDUCE, BROADCAST, BARRIER = range(3)
ETIMEDOUT, EPEER, EMISMATCH, EPROTO = 2, 3, 4, 7
TYPES = {code: number for number, code in enumerate("fdbBhHiIqQ", start=2)}
SUM, PROD, MIN, MAX = range(4)
COMBINE: list[Callable[[Any, Any], Any]] = [operator.add, operator.mul, min, max]
CALL_FIELDS = "sequence, collective, type, op, root, flags, digest, count"
CHUNK_BYTES, ALLOWANCE = 128 << 10, 2 << 20


def unpack(frame: bytes) -> Any:
    return msgpack.unpackb(frame, unicode_errors="replace")


def secret(token: bytes, side: bytes) -> Any:
    return z85.encode(hmac.digest(token, b"zcoll curve " + side, "sha256"))


def dial(context: Any, token: bytes, address: str) -> Any:
    dealer = context.socket(zmq.DEALER)
    dealer.curve_serverkey = zmq.curve_public(secret(token, b"server"))
    dealer.curve_publickey = zmq.curve_public(secret(token, b"client"))
    dealer.curve_secretkey = secret(token, b"client")
    dealer.connect(f"tcp://{address}")
    return dealer


class Peer:
    def __init__(self) -> None:
        self.dealer: Any = None
        self.chunks: deque[tuple[list[int], bytes]] = deque()
        self.sent = self.acked = self.received = 0  # messages, ever
        self.last_chunk = 0  # the value of sent after the latest chunk
        self.spent = self.consumed = self.limit = 0  # bytes, in this call
        self.gone = ""


class Rank:
    def __init__(self, env: Mapping[str, str] = os.environ, timeout: float = 300):
        self.rank, self.size = int(env["ZCOLL_RANK"]), int(env["ZCOLL_SIZE"])
        self.token, self.timeout = env["ZCOLL_TOKEN"].encode(), timeout
        self.peers: dict[int, Peer] = defaultdict(Peer)
        self.senders: dict[bytes, int] = {}
        self.roster: dict[str, Any] = {}
        self.sequence, self.failure = -1, ""
        self.context, self.poller = zmq.Context(), zmq.Poller()
        self.context.linger, self.context.sndhwm = 0, 0
        self.broker = dial(self.context, self.token, env["ZCOLL_BROKER"])
        self.poller.register(self.broker, zmq.POLLIN)
        # Listen on the address that leads to the broker. This UDP socket sends nothing.
        self.broker_host, port = env["ZCOLL_BROKER"].rsplit(":", 1)
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((self.broker_host, int(port)))
            host = probe.getsockname()[0]
        self.router = self.context.socket(zmq.ROUTER)
        self.router.curve_server = True
        self.router.curve_secretkey = secret(self.token, b"server")
        address = f"{host}:{self.router.bind_to_random_port(f'tcp://{host}')}"
        job = env.get("ZCOLL_JOB", "default")
        member = {"zmq": address, "basic": True, "role": "script"}
        member |= {"host": socket.gethostname(), "pid": os.getpid()}
        self.tell("join", version=1, job=job, rank=self.rank, size=self.size, **member)

    def tell(self, kind: str, **fields: object) -> None:
        self.broker.send(msgpack.packb({"type": kind, **fields}))

    def fail(self, status: int, text: str) -> NoReturn:
        self.failure = text
        self.tell("fail", channel=0, status=status, text=text)
        raise RuntimeError(text)

    def dealer(self, rank: int) -> Any:
        peer = self.peers[rank]
        if peer.dealer is None:
            host, port = self.roster["members"][rank]["zmq"].rsplit(":", 1)
            peer.dealer = dial(
                self.context, self.token, f"{host or self.broker_host}:{port}"
            )
            hello = {"formation": self.roster["formation"], "rank": self.rank}
            peer.dealer.send(msgpack.packb({"type": "hello", **hello}))
        return peer.dealer

    def post(self, rank: int, header: list[int], payload: bytes = b"") -> None:
        self.dealer(rank).send_multipart([msgpack.packb(header), payload])
        self.peers[rank].sent += 1

    def hear_broker(self) -> None:
        record = unpack(self.broker.recv())
        if record["type"] == "roster":
            self.roster = record
            self.poller.register(self.router, zmq.POLLIN)
        elif record["type"] == "gone":
            self.peers[record["rank"]].gone = record["how"]
        elif record["type"] in ("refused", "failed") and not record.get("channel"):
            self.fail(record["status"], record["text"])

    def hear_peer(self) -> None:
        sender, first, *payload = self.router.recv_multipart()
        head, rank = unpack(first), self.senders.get(sender)
        if rank is None:
            if not payload and head.get("formation") == self.roster["formation"]:
                self.senders[sender] = head["rank"]
            return
        peer = self.peers[rank]
        if not payload:
            peer.acked = head["count"]
            return
        peer.received += 1
        self.dealer(rank).send(msgpack.packb({"type": "ack", "count": peer.received}))
        if head[:2] == [CHUNK, 0]:
            peer.chunks.append((head, payload[0]))
        elif head[:5] == [CREDIT, 0, 0, self.sequence, 0]:
            peer.limit = max(peer.limit, head[5])
        elif head[:2] == [FAILURE, 0]:
            self.fail(head[2], payload[0].decode(errors="replace"))

    def wait(self, rank: int | None, ready: Callable[[], object]) -> None:
        """Serve both sockets until ready(), which depends on that rank, if any."""
        while not ready():
            if rank is not None and self.peers[rank].gone:
                self.fail(EPEER, f"rank {rank} {self.peers[rank].gone}")
            events = dict(self.poller.poll(self.timeout * 1000))
            if self.router in events:
                self.hear_peer()
            elif self.broker in events:
                self.hear_broker()
            else:
                whom = "the job" if rank is None else f"rank {rank}"
                self.fail(ETIMEDOUT, f"rank {self.rank} timed out waiting for {whom}")

    def begin(self, collective: int, values: Array, op: int, root: int) -> None:
        if self.failure:
            raise RuntimeError(self.failure)
        signature = [collective, TYPES[values.typecode], op, root, 0, 0, len(values)]
        self.sequence += 1
        self.header = [CHUNK, 0, 0, self.sequence, *signature]
        if self.sequence == 0:
            self.tell("enter", channel=0)
            self.wait(None, lambda: self.roster)
        for peer in self.peers.values():
            peer.spent = peer.consumed = peer.limit = 0

    def send(self, rank: int, payload: bytes) -> None:
        peer = self.peers[rank]
        peer.spent += len(payload)
        self.wait(rank, lambda: peer.spent <= max(peer.limit, ALLOWANCE))
        self.post(rank, self.header, payload)
        peer.last_chunk = peer.sent

    def receive(self, rank: int, size: int) -> bytes:
        peer = self.peers[rank]
        self.wait(rank, lambda: peer.chunks)
        header, payload = peer.chunks.popleft()
        if header != self.header:
            calls = f"rank {rank} has {header[3:]}, rank {self.rank} {self.header[3:]}"
            self.fail(EMISMATCH, f"Ranks disagree ({CALL_FIELDS}): {calls}")
        if len(payload) != size:
            self.fail(EPROTO, f"rank {rank} sent {len(payload)} bytes, not {size}")
        peer.consumed += len(payload)
        self.post(rank, [CREDIT, 0, 0, self.sequence, 0, peer.consumed + ALLOWANCE])
        return payload

    def finish(self) -> None:
        """Wait until the chunks have arrived, so that they survive this rank's exit."""
        peers = self.peers.values()
        self.wait(None, lambda: all(p.acked >= p.last_chunk or p.gone for p in peers))

    def allreduce(self, values: Array, op: int = SUM, kind: int = ALLREDUCE) -> None:
        self.begin(kind, values, op, 0)
        n, r, code = self.size, self.rank, values.typecode
        window = n * CHUNK_BYTES // values.itemsize
        for start in range(0, len(values) or 1, window):
            end = min(start + window, len(values))
            length = (end - start + 16 * n - 1) // (16 * n) * 16
            for hop in range(2 * n - 1):
                first = start + (r - hop) % n * length
                piece = slice(min(first, end), min(first + length, end))
                if hop > 0:
                    size = (piece.stop - piece.start) * values.itemsize
                    theirs = array(code, self.receive((r - 1) % n, size))
                    if hop < n:
                        theirs = array(code, map(COMBINE[op], theirs, values[piece]))
                    values[piece] = theirs
                if hop < 2 * n - 2:
                    self.send((r + 1) % n, values[piece].tobytes())
        self.finish()

    def barrier(self) -> None:
        self.allreduce(array("B"), kind=BARRIER)

    def broadcast(self, values: Array, root: int = 0) -> None:
        self.begin(BROADCAST, values, 0, root)
        n, buffer = self.size, memoryview(values).cast("B")
        parents = {
            r: (r - 1) // 2 if root == 0 else root if r < 2 else r // 2 - 1
            for r in range(n)
            if r != root
        }
        children = [r for r, parent in parents.items() if parent == self.rank]
        if n > 1 and self.rank == (root - 1) % n:
            self.send(root, b"")
        for start in range(0, len(buffer) or 1, CHUNK_BYTES):
            chunk = buffer[start : start + CHUNK_BYTES]
            if self.rank != root:
                chunk[:] = self.receive(parents[self.rank], len(chunk))
            for child in children:
                self.send(child, bytes(chunk))
        if n > 1 and self.rank == root:
            self.receive((root - 1) % n, 0)
        self.finish()

    def close(self) -> None:
        self.tell("leave")
        while self.broker.poll(2000):
            if unpack(self.broker.recv())["type"] == "bye":
                break
        self.context.destroy(linger=1000)  # The last acks may still be on their way.


if __name__ == "__main__":
    with closing(Rank()) as me:
        numbers = array("d", [me.rank, 1])
        me.allreduce(numbers)
        me.broadcast(numbers, root=me.size - 1)
        me.barrier()
        print(f"{numbers[1]:g} ranks, whose sum is {numbers[0]:g}")
