"""examples/ps_notebook.py, against the broker and ps tasks of `zcoll run --ps`."""

import json
import os
import runpy
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples/ps_notebook.py"
notebook = runpy.run_path(str(SCRIPT))
Client, RefusedError = notebook["Client"], notebook["RefusedError"]
PATIENCE = 120


@contextmanager
def servers(count, folder):
    """Gives their settings. They must have been told to finish by the end."""
    command = ["zcoll", "run", "--ps", str(count), "--checkpoints", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        try:
            yield dict(
                launcher.stdout.readline().strip().split("=", 1) for _ in range(2)
            )
            assert launcher.wait(PATIENCE) == 0
        finally:
            launcher.terminate()


def client(settings):
    return Client(settings["ZCOLL_BROKER"], settings["ZCOLL_TOKEN"], timeout=PATIENCE)


def output_of(*command, settings):
    return subprocess.check_output(
        command, env=os.environ | settings, text=True, timeout=PATIENCE
    )


def pull(ps, name, **fields):
    answer = ps.call("pull", name=name, **fields)
    return np.frombuffer(answer["data"], answer["dtype"]).reshape(answer["shape"])


def test_the_example(tmp_path):
    with servers(2, tmp_path) as settings:
        assert output_of(sys.executable, SCRIPT, settings=settings).splitlines() == [
            "tensors: ['table']",
            "table: [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0, -1.0]",
            "checkpoint: 1",
        ]


def test_repeats_parts_and_mistakes(tmp_path):
    one = np.ones(3, "float64").tobytes()
    with servers(2, tmp_path) as settings:
        ps = client(settings)
        ps.call("create", name="w", dtype="Float64", shape=[3], data=one)
        push = {"name": "w", "kind": "add", "data": one, "client": "me", "sequence": 5}
        assert [ps.call("push", **push)["repeated"] for _ in range(2)] == [False, True]
        ps.call("create", name="large", shape=[1 << 20, 5], optimizer="adam", rate=1)
        ps.push(
            "large",
            np.ones(10, "float32").tobytes(),
            first_row=(1 << 19) - 1,
            row_count=2,
        )
        assert pull(ps, "large", rows=[0, 1 << 19]).round(3).tolist() == [
            [0] * 5,
            [-1] * 5,
        ]

        push["sequence"] = 6
        for kind, fields, words in [
            ("push", push | {"sequence": 4}, "gone on to push 5"),
            ("push", push | {"epoch": None}, '"epoch" must be'),
            ("push", push | {"data": one[:-1]}, "23 bytes"),
            ("push", push | {"data": [1, 2, 3]}, "must be binary"),
            ("push", push | {"rows": [0, 1, 3]}, "no row 3"),
            ("push", push | {"rows": [0, 1, -1]}, "from 0 up"),
            ("push", push | {"rate": 0.0}, "above 0"),
            ("push", push | {"kind": "sum"}, "gradient, add, assign"),
            ("pull", {"name": "\x1b[2J"}, 'no tensor " [2J"'),
            ("pull", {"name": "large"}, "first_row"),
            ("create", {"name": "v", "shape": [2], "optimizer": "sgd"}, "give both"),
            ("create", {"name": "v", "shape": [2], "data": one}, "8 bytes"),
            ("create", {"name": "w", "shape": [3]}, "exists as float64 [3]"),
            ("dance", {}, "no record of type"),
        ]:
            with pytest.raises(RefusedError) as refusal:
                ps.call(kind, **fields)
            assert words in str(refusal.value)
        with pytest.raises(ValueError, match="16 MiB"):
            ps.push("large", bytes(16 << 20))
        assert pull(ps, "w").tolist() == [2, 2, 2]
        ps.call("finish")


@pytest.mark.parametrize("count", [1, 2])
def test_a_script_hears_of_a_rollback(tmp_path, count):
    one = np.ones(3, "float32").tobytes()
    with servers(count, tmp_path) as settings:
        ps = client(settings)
        ps.call("create", name="w", shape=[3], data=one)
        ps.call("checkpoint", step=7)
        ps.push("w", one, kind="add")
        status = json.loads(output_of("zcoll", "status", "--json", settings=settings))
        os.kill(
            max(status["tasks"], key=lambda task: task["index"])["pid"], signal.SIGKILL
        )
        with pytest.raises(
            RefusedError, match=r"epoch 2 began from checkpoint 1 \(step 7\)"
        ):
            while True:
                ps.push("w", one, kind="add")
        assert ps.hello()["step"] == 7
        assert pull(ps, "w").tolist() == [1, 1, 1]
        ps.call("finish")
