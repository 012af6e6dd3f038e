"""How ranks that share only torch's store come to share a broker, a job and a token.

The store may still hold the keys of an earlier attempt or init, and no counter tells them apart
on every host. So each side trusts only keys that are named after a random word of its own.
"""

import json
import os
import secrets
import socket
import time
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path

from torch.distributed import PrefixStore, Store, TCPStore

import zcoll

# Seconds between a rank's looks into the store.
FIRST_PAUSE, LONGEST_PAUSE = 0.002, 0.2
# Seconds that rank 0 stays for ranks that may still make groups without it.
LINGER = 5


@dataclass(frozen=True)
class Invitation:
    job: str
    host: str | None = None  # None: that of the store
    port: int | None = None  # None: ZCOLL_BROKER names the broker
    token: str | None = None  # None: each rank has its own copy


def join(
    store: Store, rank: int, size: int, timeout: timedelta
) -> tuple[zcoll.Device, zcoll.Broker | None]:
    """Return this rank's device, and the broker if it runs here."""
    keys = PrefixStore("zcoll", store)
    if rank == 0:
        invitation, broker = _invite(keys, size, timeout)
    else:
        invitation, broker = _await_invitation(keys, rank, timeout), None
    if invitation.port is None:
        address = os.environ["ZCOLL_BROKER"].strip()
    else:
        server = _tcp_store(store)
        host = invitation.host or (server.host if server else "")
        address = (
            f"[{host}]:{invitation.port}"
            if ":" in host
            else f"{host}:{invitation.port}"
        )
    device = zcoll.Device(
        rank=rank,
        size=size,
        broker=address,
        job=invitation.job,
        token=invitation.token,
        hosts_broker=broker is not None,
    )
    return device, broker


def _invite(
    keys: Store, size: int, timeout: timedelta
) -> tuple[Invitation, zcoll.Broker | None]:
    attempt = secrets.token_hex(16)
    keys.set("attempt", attempt)
    greetings = [f"{attempt}/greeting of rank {rank}" for rank in range(1, size)]
    keys.wait(greetings, timeout)
    guests = [json.loads(keys.get(greeting)) for greeting in greetings]

    invitation, broker = Invitation(f"torch/{attempt}"), None
    if not os.environ.get("ZCOLL_BROKER", "").strip():
        own_token = "ZCOLL_TOKEN" in os.environ or bool(
            os.environ.get("ZCOLL_TOKEN_FILE")
        )
        local = {guest["network"] for guest in guests} <= {_network()}
        broker = zcoll.Broker(
            "127.0.0.1:0" if local else "*:0",
            zcoll.token_from_env() if own_token else None,
            linger=LINGER,
        )
        invitation = Invitation(
            invitation.job,
            host="127.0.0.1" if local else _reachable_host(_tcp_store(keys)),
            port=int(broker.address.rpartition(":")[2]),
            token=None if own_token else broker.token,
        )
    for guest in guests:
        keys.set(guest["reply_to"], json.dumps(asdict(invitation)))
    return replace(invitation, host="127.0.0.1"), broker


def _await_invitation(keys: Store, rank: int, timeout: timedelta) -> Invitation:
    reply_to = f"invitation/{secrets.token_hex(16)}"
    greeting = json.dumps({"reply_to": reply_to, "network": _network()})
    deadline = time.monotonic() + timeout.total_seconds()
    greeted, pause = None, FIRST_PAUSE
    while not keys.check([reply_to]):
        if time.monotonic() > deadline:
            raise zcoll.TimedOutError(
                f"rank 0 has not started the job in {timeout.total_seconds():g} s; "
                "it, or a rank that it waits for, has not called torch.distributed"
            )
        if (
            keys.check(["attempt"])
            and (attempt := keys.get("attempt").decode()) != greeted
        ):
            keys.set(f"{attempt}/greeting of rank {rank}", greeting)
            greeted, pause = attempt, FIRST_PAUSE
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
    return Invitation(**json.loads(keys.get(reply_to)))


def _network() -> str:
    """The same for processes that share a loopback interface, which a host name does not tell."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.readlink('/proc/self/ns/net')}"


def _tcp_store(store: Store) -> TCPStore | None:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store if isinstance(store, TCPStore) else None


def _reachable_host(store: TCPStore | None) -> str | None:
    """This host's address on the way to the store, since a container's name may not resolve.

    None if the store is on this host: the others reach it already, by a name that works for them.
    """
    if store is None:
        return socket.gethostname()
    family, kind, _, _, address = socket.getaddrinfo(
        store.host, store.port, type=socket.SOCK_DGRAM
    )[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # picks a route, and sends nothing
        own = str(probe.getsockname()[0])
    return None if own == address[0] or own.startswith("127.") else own
