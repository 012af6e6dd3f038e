import json

import pytest
from thread_ranks import devices, on_each

import zcoll

JOBS = {"chief": ["c:1"], "worker": {7: "w7:1", 2: "w2:1"}, "ps": ("p:1",)}


def test_a_description_comes_from_the_variable_a_file_a_text_or_code(
    monkeypatch, tmp_path
):
    task = {"type": "worker", "index": "7"}
    text = json.dumps({"cluster": JOBS, "task": task, "rpc_layer": "grpc"}, indent=2)
    path = tmp_path / "clüster.json"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    clusters = [
        zcoll.Cluster(file=path),
        zcoll.Cluster(json=text),
        zcoll.Cluster(JOBS, task_type="worker", task_index=7, rpc_layer="grpc"),
    ]
    monkeypatch.setenv("TF_CONFIG", text)
    for cluster in *clusters, zcoll.Cluster():
        assert list(cluster.jobs["worker"].items()) == [(2, "w2:1"), (7, "w7:1")]
        assert (cluster.task_count("ps"), cluster.task_count("evaluator")) == (1, 0)
        assert cluster.master == "grpc://w7:1"
        assert cluster.task() == zcoll.Task(
            role="worker",
            task_index=7,
            is_chief=False,
            id_in_cluster=2,
            worker_count=3,
            collective_leader="/job:chief/replica:0/task:0",
            coordination_leader="/job:ps/replica:0/task:0",
            saves_checkpoints=False,
            loads_checkpoints=False,
        )
    server = zcoll.Cluster(task_type="ps", task_index=0).task()
    assert (server.role, server.id_in_cluster, server.worker_count) == (
        "ps",
        None,
        None,
    )


def test_no_description_is_a_process_on_its_own():
    cluster = zcoll.Cluster()
    assert (cluster.jobs, cluster.task_index, cluster.master) == ({}, None, "")
    assert cluster.task().role is None and cluster.task().saves_checkpoints


def test_roles_are_checked_only_by_the_queries():
    cluster = zcoll.Cluster({"master": ["m:1"], "ps": ["p:1"]})
    assert cluster.coordination_leader == "/job:ps/replica:0/task:0"
    with pytest.raises(zcoll.InvalidError, match='"master" is not a job'):
        cluster.task()


@pytest.mark.parametrize(
    "tasks", ["a:1", {"a:1", "b:1"}, {-1: "a:1"}, {1: "a:1", "1": "b:1"}, [None], [5]]
)
def test_tasks_that_are_not_addresses_in_order_are_refused(tasks):
    with pytest.raises((zcoll.InvalidError, TypeError)):
        zcoll.Cluster({"worker": tasks})


def test_the_barrier_waits_for_every_worker_and_refuses_the_evaluator():
    with devices(2) as job:
        on_each(job, zcoll.wait_for_workers)
        with pytest.raises(zcoll.TimedOutError, match="rank 1"):
            zcoll.wait_for_workers(job[0], timeout=0.1)
    with zcoll.Device(role="evaluator") as alone:
        with pytest.raises(zcoll.InvalidError, match="evaluator"):
            zcoll.wait_for_workers(alone)
