"""The scripts in examples/ beside C ranks, and scripts that get the protocol wrong."""

import hmac
import json
import os
import re
import subprocess
import sys
import uuid
from array import array
from contextlib import ExitStack, closing, contextmanager

import msgpack
import numpy as np
import pytest
import zmq
from scripted_clients import ROOT, TOKEN, broker_process, process, script
from thread_ranks import PATIENCE, on_each
from zmq.utils import z85

import zcoll

EPROTO, ESYSTEM = 7, 8
SCRIPT = ROOT / "examples/scripted_rank.py"


@pytest.fixture(scope="module")
def broker():
    with broker_process() as address:
        yield address


@pytest.fixture
def job(broker):
    """The settings of a new job, as a function of rank and size."""
    name = uuid.uuid4().hex
    return lambda rank, size: {
        "ZCOLL_BROKER": broker,
        "ZCOLL_TOKEN": TOKEN,
        "ZCOLL_JOB": name,
        "ZCOLL_RANK": str(rank),
        "ZCOLL_SIZE": str(size),
    }


def scripted(settings):
    return closing(script.Rank(settings, PATIENCE))


def device(settings):
    return zcoll.Device(
        rank=int(settings["ZCOLL_RANK"]),
        size=int(settings["ZCOLL_SIZE"]),
        broker=settings["ZCOLL_BROKER"],
        job=settings["ZCOLL_JOB"],
        token=TOKEN,
    )


@contextmanager
def members(job, kinds):
    """A script for each "s" and a C rank for each "c". Their calls look alike."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(scripted(job(rank, len(kinds))))
            if kind == "s"
            else stack.enter_context(device(job(rank, len(kinds)))).world
            for rank, kind in enumerate(kinds)
        ]


def values_of(rank, count, code):
    return array(code, ((np.arange(count) * 7 + rank * 3) % 23).astype(code).tobytes())


def failure_of(call, *arguments):
    with pytest.raises(RuntimeError) as failure:
        call(*arguments)
    return failure.value


# ---- Beside C ranks ----


@pytest.mark.parametrize("kinds", ["s", "sc", "cs", "ss", "csc", "ccs", "scscccs"])
def test_collectives_at_each_position_and_root(job, kinds):
    size = len(kinds)

    def calls(me):
        for count, code in [(0, "f"), (1, "d"), (17, "B"), (1001, "i"), (40_003, "q")]:
            values = values_of(me.rank, count, code)
            me.allreduce(values)
            everyone = [values_of(rank, count, code) for rank in range(size)]
            assert np.array_equal(values, np.sum(everyone, axis=0))
            me.barrier()
            for root in range(size):
                values = values_of(me.rank, count, code)
                me.broadcast(values, root)
                assert values == everyone[root]

    with members(job, kinds) as ranks:
        on_each(ranks, calls)


@pytest.mark.parametrize("kinds", ["sc", "scc", "css"])
def test_calls_that_need_credit(job, kinds):
    count = (5 << 20) // 8 + 5
    everyone = [values_of(rank, count, "d") for rank in range(len(kinds))]

    def calls(me):
        for root in range(2):
            values = values_of(me.rank, count, "d")
            me.broadcast(values, root)
            assert values == everyone[root]
        values = values_of(me.rank, count, "d")
        me.allreduce(values)
        assert np.array_equal(values, np.sum(everyone, axis=0))

    with members(job, kinds) as ranks:
        on_each(ranks, calls)


@pytest.mark.parametrize("attempt", range(10))
def test_broadcast_from_a_script_that_then_makes_no_call(job, attempt):
    """Repeated, because a stall would depend on when the chunks arrive."""
    sent = values_of(0, 700_000, "B")
    received = array("B", bytes(len(sent)))
    with members(job, "sc") as (root, me):
        request = me.broadcast(received, 0, timeout=PATIENCE, async_op=True)
        root.broadcast(sent, 0)
        request.wait()
    assert received == sent


@pytest.mark.parametrize("kinds", ["sc", "csc"])
def test_script_need_not_know_the_hint_nccl(job, kinds):
    def call(me):
        options = {"hint": "nccl"} if kinds[me.rank] == "c" else {}
        for _ in range(3):
            values = array("f", [1, 2])
            me.allreduce(values, **options)
            assert values.tolist() == [len(kinds), 2 * len(kinds)]

    with members(job, kinds) as ranks:
        on_each(ranks, call)


@pytest.mark.parametrize("op", ["prod", "min", "max"])
def test_other_ops(job, op):
    def call(me):
        values = values_of(me.rank, 100, "h")
        me.allreduce(values, getattr(script, op.upper()) if me.rank == 1 else op)
        return values.tolist()

    expected = getattr(np, op)([values_of(rank, 100, "h") for rank in range(3)], axis=0)
    with members(job, "csc") as ranks:
        assert on_each(ranks, call) == [expected.tolist()] * 3


@pytest.mark.parametrize("kinds", ["cs", "ss", "csc"])
def test_mismatch_reaches_everyone(job, kinds):
    with members(job, kinds) as ranks:
        failures = on_each(
            ranks, lambda me: failure_of(me.allreduce, array("f", [0] * (3 + me.rank)))
        )
        for me, failure in zip(ranks, failures):
            assert re.search("disagree.*rank [0-2].*rank [0-2]", str(failure))
            assert isinstance(failure, zcoll.MismatchError) == (kinds[me.rank] == "c")
            assert str(failure_of(me.barrier)) == str(failure)


def test_script_refuses_a_chunk_of_the_wrong_size(job):
    with members(job, "ss") as (careless, me):
        careless.begin(script.BARRIER, array("B"), 0, 0)
        careless.send(1, b"abc")
        assert "rank 0 sent 3 bytes, not 0" in str(failure_of(me.barrier))


def test_mismatch_of_ranks_that_only_wait(job):
    """Nobody is root in its own eyes, so nothing is sent and only the broker can tell."""
    with members(job, "ccs") as ranks:
        failures = on_each(
            ranks,
            lambda me: failure_of(me.broadcast, array("f", [0]), (me.rank + 2) % 3),
        )
    assert all("disagree" in str(failure) for failure in failures)


def test_peer_that_leaves(job):
    with scripted(job(0, 2)) as me:
        with device(job(1, 2)) as peer:
            on_each([me, peer.world], lambda member: member.barrier())
        assert "rank 1 left the job" in str(failure_of(me.barrier))


def test_killed_c_rank(job):
    program = "import zcoll; (d := zcoll.Device()).world.barrier(); d.world.recv(bytearray(1))"
    with (
        scripted(job(0, 2)) as me,
        process(sys.executable, "-c", program, **job(1, 2)) as peer,
    ):
        me.barrier()
        peer.kill()
        assert re.search("rank 1.*lost", str(failure_of(me.barrier)))


def test_killed_script(job):
    program = "import scripted_rank as s; (me := s.Rank()).barrier(); me.receive(0, 0)"
    settings = job(1, 2) | {"PYTHONPATH": str(SCRIPT.parent)}
    with (
        device(job(0, 2)) as me,
        process(sys.executable, "-B", "-c", program, **settings) as peer,
    ):
        me.world.barrier(timeout=PATIENCE)
        peer.kill()
        with pytest.raises(zcoll.PeerError, match="rank 1"):
            me.world.barrier(timeout=PATIENCE)


def test_script_is_told_of_another_size(job):
    with scripted(job(0, 2)) as me, device(job(1, 3)):
        assert "disagree about the size" in str(failure_of(me.barrier))


def test_script_gives_up_on_a_job_that_never_forms(job):
    with closing(script.Rank(job(0, 2), timeout=0.05)) as me:
        assert "timed out waiting for the job" in str(failure_of(me.barrier))


def output_of(*command, **settings):
    return subprocess.check_output(
        command, env=os.environ | settings, text=True, timeout=PATIENCE
    )


def test_script_under_the_launcher():
    output = output_of("zcoll", "run", "-n", "3", "--", sys.executable, SCRIPT)
    assert output.count("3 ranks, whose sum is 3") == 3


def test_ask_broker(job):
    with members(job, "cs") as ranks:
        on_each(ranks, lambda me: me.barrier())
        settings = job(0, 2)
        ask = [sys.executable, ROOT / "examples/ask_broker.py"]
        (answer,) = json.loads(output_of(*ask, settings["ZCOLL_JOB"], **settings))
    assert (answer["job"], answer["formed"]) == (settings["ZCOLL_JOB"], True)
    assert [member.get("basic") for member in answer["members"]] == [None, True]


def test_key_vector_of_the_page():
    page = (ROOT / "docs/protocol.md").read_text()
    vector = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert json.loads(output_of("zcoll", "keys", ZCOLL_TOKEN="example")) == vector
    server, client = (
        z85.encode(hmac.digest(b"example", b"zcoll curve " + side, "sha256"))
        for side in (b"server", b"client")
    )
    assert vector == {
        "server_public": zmq.curve_public(server).decode(),
        "client_public": zmq.curve_public(client).decode(),
        "client_secret": client.decode(),
    }


# ---- Careless with the broker ----


@contextmanager
def dealers(address, count=1):
    with zmq.Context() as context, ExitStack() as stack:
        context.linger, context.rcvtimeo = 0, PATIENCE * 1000
        token = TOKEN.encode()
        yield [
            stack.enter_context(script.dial(context, token, address))
            for _ in range(count)
        ]


def record(kind, **fields):
    return msgpack.packb({"type": kind, **fields})


def join(**fields):
    usual = {"version": 1, "job": uuid.uuid4().hex, "rank": 0, "size": 1}
    return record("join", **usual | fields)


def next_record(dealer):
    while True:
        answer = msgpack.unpackb(dealer.recv(), unicode_errors="replace")
        if answer["type"] != "ping":
            return answer


def ask(dealer, frame):
    dealer.send(frame)
    return next_record(dealer)


def assert_refused(dealer, frame, cause):
    answer = ask(dealer, frame)
    assert (answer["type"], answer["status"]) == ("refused", EPROTO)
    assert cause in answer["text"]


NO_MAP = "not one whole msgpack map"
BAD_RECORDS = {
    "hello of another version": (record("hello", version=2), "1, and this client 2"),
    "join of another version": (join(version=0, rank="?"), "1, and this client 0"),
    "empty": (b"", NO_MAP),
    "json": (b'{"type": "status"}', NO_MAP),
    "list": (msgpack.packb(["status"]), NO_MAP),
    "two records": (record("status") * 2, NO_MAP),
    "unused tag": (b"\x81\xa1a\xc1", NO_MAP),
    "deep": (b"\x81\xa1a" + b"\x91" * 100_000 + b"\x00", NO_MAP),
    "claims 4G fields": (b"\xdf\xff\xff\xff\xff", NO_MAP),
    "claims 4G items": (b"\x81\xa1a\xdd\xff\xff\xff\xff", NO_MAP),
    "claims 4G bytes": (b"\x81\xa1a\xdb\xff\xff\xff\xff", NO_MAP),
    "no type": (msgpack.packb({"version": 1}), 'type ""'),
    "unknown type": (record("jion"), "jion"),
    "numeric type": (record(1), '"type"'),
    "type not UTF-8": (b"\x81\xa4type\xa1\xff", "no record of type"),
    "no version": (record("hello"), '"version"'),
    "rank as text": (join(rank="0"), '"rank"'),
    "float rank": (join(rank=0.0), '"rank"'),
    "negative rank": (join(rank=-1), '"rank"'),
    "rank too high": (join(rank=2, size=2), '"rank"'),
    "size 0": (join(size=0), "at least one rank"),
    "huge size": (join(size=2**63), '"size"'),
    "job as bytes": (join(job=b"name"), '"job"'),
    "job with NUL": (join(job="a\0b"), '"job"'),
    "long job": (record("status", job="x" * (8 << 20)), '"job"'),
    "long host": (join(host="x" * 65), '"host"'),
    "basic as number": (join(basic=1), '"basic"'),
    "sets as lists": (join(sets=[[0]]), '"ranks"'),
    "many sets": (join(sets=[{}] * 100_000), '"sets"'),
    "machine without cores": (join(machine=1), '"cores"'),
    "enter before join": (record("enter", channel=0), '"join" first'),
}


@pytest.mark.parametrize("case", BAD_RECORDS)
def test_bad_record(broker, case):
    with dealers(broker) as (dealer,):
        assert_refused(dealer, *BAD_RECORDS[case])
        assert ask(dealer, join())["type"] == "roster"


def test_record_cut_off_anywhere(broker):
    whole = join(pid=70_000, cores=b"\xff" * 9, sets=[{"ranks": [0], "name": "x" * 40}])
    with dealers(broker) as (dealer,):
        for length in range(len(whole)):
            assert_refused(dealer, whole[:length], NO_MAP)
        assert ask(dealer, whole)["type"] == "roster"


def test_bad_records_of_a_member(broker):
    call = {"channel": 0, "key": 0, "sequence": 0}
    signature = dict.fromkeys(["dtype", "op", "root", "flags", "digest", "count"], 0)
    with dealers(broker) as (dealer,):
        assert ask(dealer, join())["type"] == "roster"
        for frame, cause in [
            (join(), "already joined"),
            (record("enter"), '"channel"'),
            (record("fail", channel=0, status=99), '"status"'),
            (record("fail", channel=0, status=5, text="x" * 2000), '"text"'),
            (record("add", ticket=1, ranks=[0, 0]), '"ranks"'),
            (record("add", ranks=[0]), '"ticket"'),
            (record("remove", ticket=1, channel="0"), '"channel"'),
            (record("waiting", **call, **signature, collective=0, peer=1), '"peer"'),
            (
                record("waiting", **call, **signature, collective=99, peer=0),
                '"collective"',
            ),
            (record("resumed", channel=0), '"key"'),
            (record("blame", **call), '"ticket"'),
        ]:
            assert_refused(dealer, frame, cause)
        assert ask(dealer, record("add", ticket=9, ranks=[]))["ticket"] == 9
        assert ask(dealer, record("leave"))["type"] == "bye"


def test_frame_over_the_limit_ends_its_connection_alone(broker):
    with dealers(broker, 2) as (careless, other):
        name = uuid.uuid4().hex
        careless.send(join(job=name, size=2))
        assert ask(other, join(job=name, size=2, rank=1))["type"] == "roster"
        careless.send(bytes((16 << 20) + 1024))
        gone = next_record(other)
        assert (gone["type"], gone["rank"], gone["lost"]) == ("gone", 0, True)


# ---- Many clients ----


def test_large_roster_comes_before_what_follows_it():
    """The broker paces this roster. It also has to raise its limit to take the clients."""
    size, wordy = 200, {"job": "large", "host": "h" * 64, "zmq": "z" * 63}
    with broker_process("ulimit -Sn 64") as address, dealers(address, size) as clients:
        for rank, client in enumerate(clients):
            assert ask(client, record("hello", version=1))["type"] == "welcome"
            client.send(join(rank=rank, size=size, **wordy))
        assert next_record(clients[0])["type"] == "roster"
        clients[0].send(record("leave"))
        clients[-1].close()
        for client in clients[1:-1]:
            assert len(next_record(client)["members"]) == size
            assert {next_record(client)["rank"] for _ in range(2)} == {0, size - 1}


def test_broker_without_descriptors_says_so():
    with broker_process("ulimit -n 48") as address, ExitStack() as stack:
        for _ in range(48):
            (client,) = stack.enter_context(dealers(address))
            if (answer := ask(client, join()))["type"] != "roster":
                break
        assert answer["status"] == ESYSTEM
        assert "48 descriptors" in answer["text"]


# ---- Careless with a rank ----


@contextmanager
def beside_bench(job):
    """A script, the first chunk that `zcoll bench` sent it, and that waiting process."""
    command = ["zcoll", "bench", "--join", "--sizes", "8", "--time", "0"]
    with process(*command, **job(0, 2)) as bench, scripted(job(1, 2)) as me:
        me.begin(script.BARRIER, array("B"), 0, 0)
        me.wait(0, lambda: me.peers[0].chunks)
        yield me, *me.peers[0].chunks[0], bench


def assert_failed(bench, pattern):
    _, errors = bench.communicate(timeout=PATIENCE)
    assert re.search(pattern, errors)
    assert "Sanitizer" not in errors and "runtime error" not in errors
    assert bench.returncode == 1


def changed(header, index, value):
    return msgpack.packb([*header[:index], value, *header[index + 1 :]])


MALFORMED = "malformed header"
BAD_MESSAGES = {
    "empty header": (lambda h, p: [b"", p], MALFORMED),
    "cut-off header": (lambda h, p: [msgpack.packb(h)[:-1], p], MALFORMED),
    "short header": (lambda h, p: [msgpack.packb(h[:-1]), p], MALFORMED),
    "long header": (lambda h, p: [msgpack.packb(h * 1000), p], MALFORMED),
    "deep header": (lambda h, p: [b"\x91" * 100_000 + b"\x00", p], MALFORMED),
    "claims 4G items": (lambda h, p: [b"\xdd\xff\xff\xff\xff", p], MALFORMED),
    "frames swapped": (lambda h, p: [p, msgpack.packb(h)], MALFORMED),
    "unknown kind": (lambda h, p: [changed(h, 0, 9), p], MALFORMED),
    "unknown type": (lambda h, p: [changed(h, 5, 200), p], MALFORMED),
    "float count": (lambda h, p: [changed(h, 10, 1.0), p], MALFORMED),
    "failure without status": (lambda h, p: [msgpack.packb([2, 0, 0]), b""], MALFORMED),
    "root outside the job": (lambda h, p: [changed(h, 7, 9999), p], "called"),
    "huge count": (lambda h, p: [changed(h, 10, 2**64 - 1), p], "called"),
    "wrong size": (lambda h, p: [msgpack.packb(h), bytes(1001)], "chunk of 1001 bytes"),
    "oversized": (lambda h, p: [msgpack.packb(h), bytes(1 << 20)], "256 KiB"),
    "three frames": (lambda h, p: [msgpack.packb(h), p, b""], "two frames"),
    "no payload frame": (lambda h, p: [msgpack.packb(h)], "single frame"),
}


@pytest.mark.parametrize("case", BAD_MESSAGES)
def test_bad_message(job, case):
    frames, cause = BAD_MESSAGES[case]
    with beside_bench(job) as (me, header, payload, bench):
        me.dealer(0).send_multipart(frames(header, payload))
        assert_failed(bench, f"rank 1.*{cause}")


@pytest.mark.parametrize(
    "hello",
    [
        {"formation": bytes(16)},
        {"formation": b""},
        {"formation": "0" * 16},
        {"rank": 0},
        {"rank": 2},
        {"type": "hi"},
    ],
)
def test_stranger_is_ignored(job, hello):
    with beside_bench(job) as (me, *_, bench):
        right = {"type": "hello", "formation": me.roster["formation"], "rank": 1}
        address = me.roster["members"][0]["zmq"].rpartition(":")[2]
        with dealers(f"127.0.0.1:{address}") as (dealer,):
            # One connection keeps the order: had the first failure counted, it would win.
            for greeting, text in [(right | hello, b"too early"), (right, b"in order")]:
                dealer.send(msgpack.packb(greeting))
                dealer.send_multipart([msgpack.packb([script.FAILURE, 0, 5]), text])
            assert_failed(bench, "in order")
