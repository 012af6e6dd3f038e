"""Device.regroup(), snapshots and State, with ranks that are threads."""

import json
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from thread_ranks import PATIENCE, devices, on_each

import zcoll
from zcoll.elastic import State, run


def regroup(job):
    return on_each(job, lambda device: device.regroup(timeout=PATIENCE))


def total(world):
    one = np.ones(1)
    world.allreduce(one, timeout=PATIENCE)
    return one[0]


def test_old_sets_stay_failed_and_others_can_be_added_again():
    with devices(3, elastic=True, sets=[[0, 1]]) as job:
        old = [device.world for device in job]
        assert on_each(old, total) == [3] * 3
        initial, pair = job[0].sets[0], job[0].new_set([0, 1], "pair").add()
        pending = old[0].barrier(async_op=True)
        job.pop().close()

        worlds = regroup(job)
        assert worlds == [device.world for device in job]
        assert job[0].generation == job[1].generation > 0
        for call in pending.wait, old[0].barrier, initial.barrier:
            with pytest.raises(zcoll.Error) as failure:
                call()
            assert not isinstance(failure.value, zcoll.InvalidError)
        assert old[0].ranks == (0, 1, 2) and pair.id is None
        del old, pending, initial, call, failure
        assert job[0].world is worlds[0]
        assert on_each(worlds, total) == [2, 2]
        pairs = [pair.add(), job[1].new_set([0, 1], "pair").add()]
        assert on_each(pairs, total) == [2, 2]


def test_newcomer_gets_the_newest_snapshot():
    with zcoll.Broker() as broker:
        job = {"broker": broker.address, "token": broker.token, "elastic": True}
        with zcoll.Device(rank=0, size=1, min_size=2, **job) as member:
            member.world.barrier()
            member.commit([np.arange(3.0), b"text"], 7)
            with pytest.raises(zcoll.TimedOutError):
                member.regroup(timeout=0.05)
            with zcoll.Device(size=0, **job) as newcomer:
                assert newcomer.snapshot() is None
                assert [world.rank for world in regroup([member, newcomer])] == [0, 1]
                assert newcomer.snapshot() == (7, [np.arange(3.0).tobytes(), b"text"])


def test_closing_ends_a_regroup_on_another_thread():
    with devices(2, elastic=True) as job:
        on_each([device.world for device in job], total)
        outcomes = []

        def wait():
            with pytest.raises(zcoll.AbortedError):
                job[0].regroup()
            outcomes.append("aborted")

        thread = threading.Thread(target=wait)
        thread.start()
        with pytest.raises(zcoll.Error):
            job[1].world.barrier(timeout=PATIENCE)
        with pytest.raises(zcoll.InvalidError, match="already in regroup"):
            job[0].commit([], 1)
        job[0].close()
        thread.join(PATIENCE)
        assert outcomes == ["aborted"]


def test_commit_and_restore():
    table = np.arange(6).reshape(3, 2)
    with zcoll.Device() as device:
        with pytest.raises(zcoll.InvalidError):
            device.restore(table)
        with pytest.raises(zcoll.InvalidError, match="negative"):
            device.commit(table, -1)
        device.commit([table[:, 0], np.zeros(0)], step=4)
        table *= -1
        with pytest.raises(zcoll.InvalidError):
            device.restore([table, np.zeros(0)])
        with pytest.raises(zcoll.InvalidError, match="read-only"):
            device.restore([bytes(24), np.zeros(0)])
        assert device.restore([table[:, 0], np.zeros(0)]) == 4
    assert table.tolist() == [[0, -1], [2, -3], [4, -5]]


def test_trace_takes_a_path(tmp_path):
    with zcoll.Device(trace=tmp_path / "trace.json") as device:
        device.world.barrier()
    assert json.dumps("barrier") in (tmp_path / "trace.json").read_text()


class Counter:
    def __init__(self):
        self.count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, contents):
        self.count = contents["count"]


def test_state_goes_back_to_its_commit():
    table, counter = np.arange(12.0).reshape(3, 4), Counter()
    state = State(counter=counter, row=table[0], nested={"a": [table.T, table[:, 1]]})

    def fail_once(world, state):
        if counter.count == 0:
            counter.count, state.text = 1, "é"
            state.commit()
            counter.count, state.later = 2, True
            table[:] = -1
            del state.text
            world.abort()
            world.barrier()

    assert run(fail_once, state, zcoll.Device(elastic=True)) == 0
    assert state.counter is counter and counter.count == 1
    assert state.text == "é" and not hasattr(state, "later")
    expected = np.arange(12.0).reshape(3, 4)
    assert_array_equal(state.nested["a"][0], expected.T)
    assert_array_equal(state.nested["a"][1], expected[:, 1])
    state.row += 1
    assert_array_equal(state.row, expected[0] + 1)
    assert (table == -1).all()  # what the state shared memory with is not written


def test_state_refuses_what_it_could_not_restore():
    with pytest.raises(zcoll.InvalidError, match="named 'commit'"):
        State(commit=1)
    with pytest.raises(zcoll.InvalidError, match="only while run"):
        State().commit()
    with pytest.raises(zcoll.InvalidError, match="Counter inside another value"):
        run(print, State(counters=[Counter()]))
