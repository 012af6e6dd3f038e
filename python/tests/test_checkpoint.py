from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from thread_ranks import on_ranks

import zcoll
from zcoll import checkpoint

VERSION_1 = Path(__file__).parents[2] / "tests/checkpoint_v1"


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_every_type_and_layout_is_read_back_by_us_and_by_safetensors(tmp_path):
    values = np.arange(30).reshape(5, 6)
    types = "? i1 u1 i2 u2 f2 i4 u4 f4 i8 u8 f8".split()
    arrays = {name: values[:3, :5].astype(name) for name in types} | {
        "transposed": values.T,
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3)),
        'layer/"é"\n': values[0],
    }
    info = checkpoint.save(None, tmp_path, arrays, step=7, final=True)
    assert info == (1, 7, True, "zcoll-checkpoint-000001", "")
    with checkpoint.newest(tmp_path) as stored:
        assert_same(stored, arrays)
    manifest, shard = sorted((tmp_path / info.name).iterdir())
    assert safetensors.numpy.load_file(manifest) == {}
    assert_same(safetensors.numpy.load_file(shard), arrays)


def test_bfloat16(tmp_path):
    arrays = {"w": np.array([1.5, -3], ml_dtypes.bfloat16)}
    checkpoint.save(None, tmp_path, arrays, step=0)
    assert_same(checkpoint.numbered(tmp_path, 1), arrays)
    (shard,) = tmp_path.glob("*/shard*")
    assert safetensors.deserialize(shard.read_bytes())[0][1]["dtype"] == "BF16"


def test_rows_of_a_sharded_checkpoint_of_version_1():
    table = np.arange(4200, 4230, dtype="f4").reshape(10, 3)
    with checkpoint.newest(VERSION_1) as stored:
        assert (stored.step, stored["pushes"]) == (42, 294)
        assert stored.forms["table"] == ("float32", (10, 3), "adam")
        for rows in slice(3, 7), slice(-2, None), slice(8, 99), slice(7, 3):
            np.testing.assert_array_equal(stored.read("table", rows), table[rows])
        columns = np.zeros((3, 10), "f4")
        stored.read_into({"table": columns.T})
        np.testing.assert_array_equal(columns, table.T)
        with pytest.raises(zcoll.InvalidError, match="consecutive"):
            stored.read("table", slice(0, 4, 2))
        assert "chair" not in stored and stored.get("chair") is None
    with pytest.raises(zcoll.InvalidError, match="closed"):
        stored["table"]
    assert checkpoint.newest(VERSION_1, after=1) is None


def test_a_job_resumes_on_another_number_of_ranks(tmp_path):
    def train(world):
        weights = np.ones((4, 2))[:, 0]
        start = checkpoint.resume(world, tmp_path, {"weights": weights})
        world.allreduce(weights)
        checkpoint.save(world, tmp_path, {"weights": weights}, step=start.step + 1)
        return bool(start), start.step, weights.tolist()

    assert on_ranks(3)(train) == [(False, 0, [3] * 4)] * 3
    assert on_ranks(2)(train) == [(True, 1, [6] * 4)] * 2


def test_damage_is_skipped_by_name_and_never_a_fresh_start(tmp_path, capfd):
    for step in 1, 2, 3:
        checkpoint.save(None, tmp_path, {"w": np.full(9, step)}, step=step, keep=2)
    older, newer = sorted(tmp_path.glob("*/shard*"))
    newer.write_bytes(newer.read_bytes()[:-1] + b"x")
    weights = np.zeros(9, int)
    start = checkpoint.resume(None, tmp_path, {"w": weights})
    assert start.step == weights[0] == 2 and "000003 is damaged" in start.skipped
    assert "resuming from zcoll-checkpoint-000002" in capfd.readouterr().err
    with pytest.raises(zcoll.MismatchError, match=r"int64\[9\].*int64\[3, 3\]"):
        checkpoint.resume(None, tmp_path, {"w": weights.reshape(3, 3)})
    older.unlink()
    with pytest.raises(zcoll.ProtocolError, match="000003 is dam.*000002 is dam"):
        checkpoint.resume(None, tmp_path, {"w": weights})


@pytest.mark.parametrize(
    "arrays, options",
    [
        ({"w": np.zeros(2, complex)}, {}),
        ({"w": np.zeros(2, ">f4")}, {}),
        ({"w": np.zeros((1,) * 9)}, {}),
        ({"w": [1.0]}, {}),
        ({5: np.zeros(2)}, {}),
        ({}, {"step": -1}),
        ({}, {"step": 2**63}),
        ({}, {"keep": 0}),
    ],
)
def test_what_cannot_be_stored_is_refused(tmp_path, arrays, options):
    with pytest.raises((zcoll.InvalidError, TypeError)):
        checkpoint.save(None, tmp_path, arrays, **{"step": 1, **options})
    assert not any(tmp_path.iterdir())
