import asyncio
import gc
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from ps_jobs import ps_job
from thread_ranks import PATIENCE, on_each

import zcoll
from zcoll.ps import SGD, Adam, Item, Tensor


@pytest.fixture
def trainer():
    with ps_job() as ((only,), _):
        yield only


@pytest.fixture
def waiting_pair():
    """Two trainers and a synchronous tensor: a gradient from one waits for the other's."""
    with ps_job(trainers=2) as (pair, job):
        pair[0].create("w", shape=[4], dtype=float, optimizer=SGD(1), mode="sync")
        yield pair
        pair[0].close(failed=True)
        zcoll.ps.Trainer(rank=0, **job).close()  # so the job ends however the chief did


def start_push(trainer):
    return trainer.push({"w": np.zeros(4)}, async_op=True)


def test_tensors_are_created_listed_and_read(trainer):
    table = np.arange(12, dtype="f4").reshape(3, 4).T
    adam = Adam(0.5, betas=(0.25, 0.75), epsilon=0.125, weight_decay=2)
    trainer.create("table", table, optimizer=adam, mode="sync_workers")
    trainer.create("count", shape=(), dtype=np.int64)
    trainer.create("w", shape=[3], optimizer=SGD(0.5, momentum=0.25))
    assert trainer.tensors() == {
        "table": Tensor("table", "float32", (4, 3), adam, "sync_workers"),
        "count": Tensor("count", "int64", (), None, "async"),
        "w": Tensor("w", "float32", (3,), SGD(0.5, momentum=0.25), "async"),
    }
    np.testing.assert_array_equal(trainer.get("table"), table, strict=True)
    np.testing.assert_array_equal(trainer.get("count"), np.int64(0), strict=True)
    strided = np.array([3, 9, 0], "i4")[::2]
    for rows in (
        [3, 0, 3],
        (1, 2),
        range(1, 3),
        range(3, 0, -1),
        [],
        strided,
        [[0], [2]],
    ):
        wanted = np.array(rows, int)
        given = wanted if wanted.ndim > 1 else rows
        np.testing.assert_array_equal(trainer.get("table", given), table[wanted])


def test_a_visitor_needs_no_rank_and_nobody_waits_for_it():
    with ps_job() as ((trainer,), job):
        trainer.create("w", np.ones(2), optimizer=SGD(1), mode="sync")
        address = {"broker": job["broker"], "token": job["token"]}
        with zcoll.ps.Trainer(visitor=True, **address) as visitor:
            visitor.push({"w": np.ones(2)}, "add")
            trainer.push({"w": np.full(2, 5.0)})
            assert (visitor.rank, visitor.get("w").tolist()) == (-1, [-3, -3])


def test_one_call_mixes_kinds_rates_rows_and_layouts(trainer):
    for name in "abcd":
        trainer.create(name, np.ones((3, 2)), optimizer=SGD(0.5))
    twos, out = np.full((3, 2), 2.0), np.zeros((2, 3, 4))
    trainer.push_pull(
        {
            "a": twos,
            "b": Item(twos, rate=2),
            "c": Item(twos, [2, 0, 2], "add"),
            "d": Item(twos[:1], range(1, 2), "assign"),
        },
        {name: out[..., i].T for i, name in enumerate("abcd")},
    )
    assert out[0].T.tolist() == [[0, 0, 0], [-3, -3, -3], [3, 1, 5], [1, 2, 1]]


def test_bad_calls_change_nothing(trainer):
    trainer.create("w", np.zeros(4), optimizer=SGD(1))
    ones = np.ones(4)
    for item in (
        np.ones(5),
        np.ones(4, "f4"),
        np.ones(2, complex),
        Item(ones[:1], [4]),
        Item(ones[:1], [-1]),
        Item(ones[:1], range(-1, 0)),
        Item(ones[:1], np.zeros(1)),
        Item(ones, kind="subtract"),
        Item(ones, rate=0),
    ):
        with pytest.raises((zcoll.InvalidError, zcoll.MismatchError)):
            trainer.push({"w": item})
    with pytest.raises(zcoll.InvalidError, match="read-only"):
        trainer.push_pull({"w": ones}, {"w": np.broadcast_to(ones, 4)})
    with pytest.raises(zcoll.MismatchError):
        trainer.create("w", np.zeros(5), optimizer=SGD(1))
    with pytest.raises(TypeError, match="ps_tasks"):
        zcoll.ps.Trainer(ps_tasks=2)
    assert not trainer.get("w").any()


@pytest.mark.parametrize("optimizer", [SGD(0.1, momentum=0.9), Adam(0.1)])
def test_synchronous_training_matches_one_process(optimizer):
    random = np.random.default_rng(0)
    batches = random.standard_normal((20, 3, 8, 6))  # step, trainer, sample, feature

    def gradient(weights, batch):
        return batch.T @ (batch @ weights - batch[:, 0]) / len(batch)

    def train(trainer):
        weights = trainer.get("w")
        for shares in batches:
            update = gradient(weights, shares[trainer.rank])
            trainer.push_pull({"w": update}, {"w": weights})
        return weights

    with ps_job(trainers=3) as (trainers, _):
        trainers[0].create("w", np.zeros(6), optimizer=optimizer, mode="sync")
        results = on_each(trainers, train)

    weights, first, second = np.zeros((3, 6))
    for step, shares in enumerate(batches, 1):
        update = gradient(weights, shares.reshape(-1, 6))
        if isinstance(optimizer, SGD):
            first = 0.9 * first + update
            weights -= 0.1 * first
        else:
            first = 0.9 * first + 0.1 * update
            second = 0.999 * second + 0.001 * update**2
            scale = np.sqrt(second / (1 - 0.999**step)) + 1e-8
            weights -= 0.1 * first / (1 - 0.9**step) / scale
    np.testing.assert_allclose(results, [weights] * 3, rtol=0, atol=1e-12)


def test_a_request_goes_on_when_dropped_and_then_frees_its_arrays(waiting_pair):
    first, second = waiting_pair
    gradient, out = np.ones(4), np.zeros(8)[::2]
    held = weakref.ref(gradient)
    first.push({"w": gradient}, async_op=True)
    del gradient
    gc.collect()
    request = first.pull({"w": out}, async_op=True)
    assert held() is not None and not request.done()
    second.push({"w": np.full(4, 3.0)})
    request.wait()
    request.wait()
    assert request.done() and out.tolist() == [-2] * 4
    first.get("w")
    assert held() is None


def test_requests_can_be_awaited_and_their_tasks_cancelled(waiting_pair):
    async def main():
        await asyncio.gather(*map(start_push, waiting_pair))
        lonely = start_push(waiting_pair[0])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(lonely, 0.05)
        return lonely

    with pytest.raises(zcoll.AbortedError):
        asyncio.run(main()).wait()
    waiting_pair[1].close()  # ends the round, if the push got that far
    assert not waiting_pair[0].get("w").any()


def test_closing_delivers_the_pushes_that_nobody_waited_for():
    with ps_job(trainers=2) as ((first, second), _):
        first.create("n", shape=[10_000], dtype="int64")
        for _ in range(100):
            second.push({"n": np.ones(10_000, "int64")}, "add", async_op=True)
        second.close()
        assert set(first.get("n")) == {100}


def test_closing_raises_if_such_a_push_has_failed(waiting_pair):
    waiting_pair[0].push({"w": np.zeros(4)}, timeout=0.02, async_op=True)
    with pytest.raises(zcoll.TimedOutError, match="in the background failed"):
        waiting_pair[0].close()


def test_abandoning_ends_requests_and_the_calls_of_other_threads(waiting_pair):
    first, _ = waiting_pair
    finished = first.pull({"w": np.zeros(4)}, async_op=True)
    first.get("w")
    stuck = start_push(first)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(stuck.wait), pool.submit(first.wait_for, "never")]
        first.close(failed=True)
        for call in calls:
            with pytest.raises((zcoll.AbortedError, zcoll.InvalidError)):
                call.result(PATIENCE)
    finished.wait()
    with pytest.raises(zcoll.AbortedError):
        stuck.wait()
    with pytest.raises(zcoll.InvalidError, match="closed"):
        first.get("w")


def test_ctrl_c_ends_each_wait_and_leaves_the_trainer_usable(waiting_pair, tmp_path):
    first, second = waiting_pair
    with zcoll.ps.Evaluator(checkpoints=tmp_path) as evaluator:
        for wait in (
            lambda: first.wait_for("never"),
            first.barrier,
            lambda: start_push(first).wait(),
            evaluator.next,
        ):
            # The timer's thread runs only if the wait has released the GIL.
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
    second.close()
    with pytest.raises(zcoll.TimedOutError):
        first.wait_for("never", timeout=0.02)
    assert not first.get("w").any()


def test_checkpoints_reach_the_evaluator_safetensors_and_other_servers(tmp_path):
    table = np.arange(400_000, dtype="f4").reshape(-1, 8)
    sgd = SGD(1, momentum=0.5)
    with ps_job(checkpoints=tmp_path) as ((trainer,), job):
        evaluator = zcoll.ps.Evaluator(rank=0, **job)
        trainer.create("table", table, optimizer=sgd)
        assert trainer.checkpoint(0) == evaluator.next(timeout=PATIENCE).number == 1
        assert trainer.metric("loss") is None
        evaluator.report("loss", np.float32(0.5), step=0)
        while not trainer.metric("loss"):
            trainer.tensors()
        assert trainer.metric("loss") == (0, 0.5)
        trainer.push({"table": np.ones_like(table)})
        trainer.checkpoint(1, final=True)
        trainer.close()
        with evaluator:
            (last,) = evaluator
    assert (last.step, last.final) == (1, True)
    np.testing.assert_array_equal(last["table"], table - 1)

    files = sorted((tmp_path / last.name).iterdir())
    _, *shards = map(safetensors.numpy.load_file, files)
    assert len(shards) == 2
    joined = np.concatenate([shard["table"] for shard in shards])
    np.testing.assert_array_equal(joined, table - 1)

    with ps_job(ps_count=3, checkpoints=tmp_path) as ((trainer,), _):
        assert trainer.resume()[1:] == (2, 1)
        trainer.push({"table": np.zeros_like(table)})  # moves by the momentum alone
        np.testing.assert_array_equal(trainer.get("table"), table - 1.5)
