"""zcoll.elastic, with ranks that die, freeze and come back."""

import re
from pathlib import Path

import pytest
from elastic_jobs import launch, reports_of

# The state lists the size that each step was summed over, so a lost or doubled one shows.
TRAINING = """
state = zcoll.elastic.State(sums=[], origin=os.getpid())
def train(world, state):
    while len(state.sums) < 6:
        before(world, len(state.sums))
        one = array("i", [1])
        state.sums.append("half done")
        world.allreduce(one)
        state.sums[-1] = one[0]
        after(world, len(state.sums) - 1)
        state.commit()
device = zcoll.Device()
rank = zcoll.elastic.run(train, state, device)
report(rank=rank, sums=state.sums, origin=state.origin)
"""
NO_FAULTS = "def before(world, step): pass\ndef after(world, step): pass\n"


def train(flags, faults, status=0, **variables):
    reports = reports_of(flags, NO_FAULTS + faults + TRAINING, status, **variables)
    assert len({(str(it["sums"]), it["origin"]) for it in reports.values()}) <= 1
    return reports


def ranks_of(reports):
    return {first: report["rank"] for first, report in reports.items()}


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_any_rank_may_die(victim):
    reports = train(
        "-n 3",
        f"""
def before(world, step):
    if first == {victim} and step == 2: die()
""",
    )
    survivors = sorted({0, 1, 2} - {victim})
    assert ranks_of(reports) == {survivors[0]: 0, survivors[1]: 1}
    # The victim finished step 1, but its death may have ended that step for the others.
    assert reports[survivors[0]]["sums"] in ([3, 3, 2, 2, 2, 2], [3, 2, 2, 2, 2, 2])


@pytest.mark.parametrize("failing_step", [2, 5])
def test_step_that_only_some_finished_is_applied_once(failing_step):
    # Rank 2 goes once rank 1 is sure to commit the step. Rank 0 never finishes it.
    reports = train(
        "-n 3",
        f"""
def after(world, step):
    if step == {failing_step} and device.generation == 0:
        if first == 1: world.send(b"", 2)
        if first == 2: world.recv(bytearray(), 1); die()
        if first == 0: world.recv(bytearray(), 2)
""",
    )
    assert ranks_of(reports) == {0: 0, 1: 1}
    assert reports[0]["sums"] == [3] * (failing_step + 1) + [2] * (5 - failing_step)


def test_restarted_rank_gets_the_state():
    reports = train(
        "-n 2 --restarts 1 --min-size 2",
        """
def before(world, step):
    if first == 0 and step == 3: die()
""",
    )
    assert ranks_of(reports) == {1: 0, None: 1}
    assert reports[None]["sums"] == [2] * 6


def test_rank_that_dies_before_the_first_commit():
    reports = train("-n 3", "if first == 0: die()\n")
    assert ranks_of(reports) == {1: 0, 2: 1}
    assert reports[1]["sums"] == [2] * 6


def test_spare_takes_the_place_of_a_dead_rank():
    reports = train(
        "-n 3 --min-size 2 --max-size 2",
        """
def before(world, step):
    if first == 1 and step == 3: die()
""",
    )
    assert ranks_of(reports) == {0: 0, None: 1}
    assert reports[None]["sums"] == [2] * 6


def test_rank_that_holds_the_gil_is_not_evicted():
    reports = train(
        "-n 2",
        """
import ctypes
def before(world, step):
    if first == 1 and step == 2: ctypes.PyDLL(None).sleep(2)
def after(world, step):
    assert device.generation == 0
""",
        ZCOLL_PEER_TIMEOUT="1",
    )
    assert ranks_of(reports) == {0: 0, 1: 1}
    assert reports[0]["sums"] == [2] * 6


def test_frozen_rank_is_evicted_and_comes_back():
    reports = train(
        "-n 3",
        """
pids = array("i", [0] * 3)
def before(world, step):
    if step == 0: world.allgather(array("i", [os.getpid()]), pids)
    if step == 2 and first == 0 and device.generation == 0:
        os.kill(os.getpid(), signal.SIGSTOP)
    if step == 4 and world.size == 2:
        os.kill(pids[0], signal.SIGCONT)
        world.recv(bytearray())  # until it asks to be let in
""",
        ZCOLL_PEER_TIMEOUT="1",
    )
    assert ranks_of(reports) == {1: 0, 2: 1, 0: 2}
    assert reports[0]["sums"][2] == 2 and reports[0]["sums"][4:] == [3, 3]


FAILING = """
calls = 0
def train(world, state):
    global calls
    calls += 1
    {}
try:
    zcoll.elastic.run(train, zcoll.elastic.State(), attempts=3)
    report(calls=calls, error=None)
except BaseException as error:
    report(calls=calls, error=type(error).__name__)
"""


@pytest.mark.parametrize(
    ("body", "error", "calls"),
    [
        ("world.allreduce(bytearray(1 + first))", "MismatchError", 1),
        ("world.barrier(); world.broadcast(bytearray(1), 7)", "InvalidError", 1),
        ("world.barrier(); signal.raise_signal(signal.SIGINT)", "KeyboardInterrupt", 1),
    ],
)
def test_errors_that_a_regroup_cannot_cure_end_the_loop(body, error, calls):
    reports = reports_of("-n 2", FAILING.format(body))
    assert [*reports.values()] == [{"calls": calls, "error": error}] * 2


def test_failure_that_always_comes_again_ends_the_loop():
    body = "world.barrier(); world.abort('again'); world.barrier()"
    reports = reports_of("-n 1", FAILING.format(body))
    assert reports == {0: {"calls": 3, "error": "AbortedError"}}


def test_others_go_on_without_a_rank_that_raises():
    body = "world.barrier(); assert first == 0; world.barrier()"
    reports = reports_of("-n 2", FAILING.format(body))
    assert [reports[rank]["error"] for rank in (0, 1)] == [None, "AssertionError"]


def test_example_of_the_manual():
    page = Path(__file__).resolve().parents[2] / "docs/elastic-python.md"
    example = re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1]
    ended = launch("-n 2", "-c", example)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("1000 [1. 1. 1. 1.]") == 1
