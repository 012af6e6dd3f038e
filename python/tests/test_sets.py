"""Process sets."""

import numpy as np
import pytest
from thread_ranks import devices, on_each

import zcoll


@pytest.fixture
def job():
    with devices(4) as job:
        yield job


def test_unregistered_handle(job):
    handle = job[0].new_set([3, 0, 2])
    assert (handle.id, handle.size, handle.rank) == (None, None, None)
    assert (handle.ranks, handle.included) == ((0, 2, 3), False)
    assert handle.remove() is False
    with pytest.raises(zcoll.InvalidError, match="not registered"):
        handle.barrier()


def test_world_is_set_zero(job):
    world = job[2].world
    assert (world.id, world.ranks, world.size, world.rank) == (0, (0, 1, 2, 3), 4, 2)
    assert world.remove() is False
    with pytest.raises(zcoll.InvalidError, match="the world already has"):
        job[2].new_set([3, 2, 1, 0]).add()


def test_add_duplicate_and_remove(job):
    sets = on_each(job, lambda device: device.new_set([3, 1]).add())
    assert {(each.id, each.ranks, each.size) for each in sets} == {(1, (1, 3), 2)}
    assert [each.rank for each in sets] == [None, 0, None, 1]
    assert [each.included for each in sets] == [False, True, False, True]
    with pytest.raises(zcoll.InvalidError, match="not in the set"):
        sets[0].barrier()
    with pytest.raises(zcoll.InvalidError, match="another name"):
        job[1].new_set([1, 3]).add()

    assert [each.remove() for each in sets] == [True] * 4
    assert (sets[1].id, sets[1].size, sets[1].rank) == (None, None, None)
    assert sets[1].remove() is False
    on_each(sets[1::2], lambda each: each.add().barrier())


@pytest.mark.parametrize(
    "ranks, error",
    [
        ([0, 1.5], TypeError),
        ([None], TypeError),
        ([], ValueError),
        ([1, 1], ValueError),
        ([4], ValueError),
    ],
)
def test_bad_ranks(job, ranks, error):
    with pytest.raises(error):
        job[0].new_set(ranks)


def test_roots_are_world_ranks_and_blocks_in_set_order(job):
    def member(device):
        pair = device.new_set(np.array([3, 1]), name="odd").add()
        out = np.zeros(2, int)
        pair.gather(np.array(device.world.rank), out, root=3)
        return pair.name, list(out)

    assert on_each(job[1::2], member) == [("odd", [0, 0]), ("odd", [1, 3])]


def test_initial_sets():
    def member(device):
        assert [each.id for each in device.sets] == [1, 2]
        number = np.array(device.world.rank)
        for each in device.sets:
            if each.included:
                each.allreduce(number)
        return number

    with devices(3, sets=[[0, 1], [2, 1]]) as job:
        assert on_each(job, member) == [1, 3, 3]
