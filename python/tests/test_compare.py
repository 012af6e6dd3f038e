"""tools/compare, with zcoll as its own opponent: the peers take minutes to install."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "tools/compare"
sys.path.append(str(FOLDER))

from cases import MIB, Call, Job, Series, Target, parse_sizes  # noqa: E402
from race import BEYOND_HOPE, hopeless, is_beyond_hope  # noqa: E402
from report import markdown, verdict  # noqa: E402
from scores import Result, Row  # noqa: E402

PYTHON_CALLS = (
    "allreduce,reduce,broadcast,barrier,allgather,reduce_scatter,"
    "gather,scatter,alltoall,sendrecv"
)


def compare(*arguments, status=0):
    places = ("--zcoll", shutil.which("zcoll"), "--python", sys.executable)
    quick = ("--rounds", "2", "--time", "0.0001", "--peers")
    finished = subprocess.run(
        [sys.executable, FOLDER / "compare.py", *arguments, *places, *quick],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == status, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished


def result_of(rows, target=Target(), peers=("a", "b")):
    series = Series(Job(), Call(), tuple(row.size for row in rows), target)
    return Result("suite", series, dict.fromkeys(("zcoll", *peers), ""), [*peers], rows)


@pytest.mark.parametrize("interface", ["c", "python"])
def test_every_call_is_checked_and_timed(interface):
    work = ("-i", interface, "-c", PYTHON_CALLS, "-n", "3", "-r", "1", "-s", "8,50004")
    results = json.loads(compare(*work, "--fresh", "both", "--json").stdout)["results"]
    assert len(results) == 20
    for row in (row for result in results for row in result["rows"]):
        assert row["notes"] == {}
        assert len(row["rounds_us"]["zcoll"]) == 2


def test_other_builds_and_programs_take_turns_and_results_accumulate(tmp_path):
    file = tmp_path / "results.json"
    other = f"other=zcoll {shutil.which('zcoll')} ZCOLL_LINK=tcp"
    extras = ("--also", other, "--program", "echo=echo {ranks} {bytes}")
    for mode in ("both", "yes"):
        compare("-s", "64", "--in-place", mode, "--output", file, *extras)
    apart, in_place = (r["rows"][0] for r in json.loads(file.read_text())["results"])
    assert apart["rounds_us"].keys() == {"zcoll", "other"}
    assert in_place["rounds_us"]["echo"] == [64, 64]
    assert "mean against echo" in compare("--show", file).stdout


def test_wrong_elements_are_counted_in_python():
    from serving import Case, Library

    class Idle(Library):
        rank, size = 0, 2

        def bind(self, case, send, recv):
            return lambda: None

    for collective in ("allreduce", "allgather", "alltoall"):
        case = Case(collective, "float32", 40000, 0, False, False, False, False)
        assert Idle().prepare(case)[1] == 10000


def test_a_file_that_holds_something_else_is_kept(tmp_path):
    file = tmp_path / "notes.json"
    file.write_text("[1, 2]")
    assert "does not hold results" in compare("--output", file, status=1).stderr
    assert file.read_text() == "[1, 2]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fast"], "'fast' is not one of the suites"),
        (["tcp", "-n", "4"], "a suite sets --ranks itself"),
        (["--also", "mpich=zcoll"], "the name 'mpich' is taken"),
        (["--also", "old=zcoll /bin/false"], "old did not start"),
    ],
)
def test_mistakes_are_named(arguments, message):
    assert message in compare(*arguments, status=1).stderr


def test_sizes_are_read_as_people_type_them():
    assert parse_sizes("1k:20K:4, 1 MiB,0:2") == (0, 1, 2, 1024, 4096, 16384, MIB)
    for text in ("", "8:4", "8:64:1", "1.5M"):
        with pytest.raises(ValueError):
            parse_sizes(text)


def test_a_ratio_pairs_the_rounds_and_takes_the_fastest_peer():
    # The machine slowed down in the second round, between zcoll's turn and a's.
    row = Row(8, {"zcoll": [1, 1, 3], "a": [2, 6, 6], "b": [4, 4, 12]}, {})
    assert row.ratio(["a", "b"]) == 2


def test_verdicts_stand_beside_their_targets():
    rows = [
        Row(8, {"zcoll": [2], "a": [1]}, {}),
        Row(1024, {"zcoll": [1], "a": [18]}, {}),
        Row(MIB, {}, {"zcoll": "skipped"}),
    ]
    result = result_of(rows, Target(mean=2, worst=1))
    assert verdict(result) == (
        "mean 3.00 (target 2: met), worst 0.50 at 8 B (target 1: MISSED), "
        "1 of 3 sizes not measured"
    )
    assert "| 1 KiB | 1.00 | 18.0 | - | 18.0 |" in markdown("a machine", [result])


def test_flatness_is_judged_against_the_first_size():
    rows = [Row(100, {"zcoll": [10]}, {}, 17), Row(1000, {"zcoll": [120]}, {}, 18)]
    assert verdict(result_of(rows, Target(slowdown=1.1, growth_mib=4), ())) == (
        "time a byte 1.20 (target at most 1.1: MISSED), "
        "MiB more 1.00 (target at most 4: met)"
    )


def test_only_a_slow_and_costly_peer_is_dropped():
    assert hopeless(Row(8, {"a": [1], "b": [50]}, {}), ["a", "b"], 0.01) == []
    row = Row(MIB, {"a": [9000], "b": [99000]}, {})
    assert hopeless(row, ["a", "b"], 0.01) == ["b"]
    assert [is_beyond_hope(result_of([row]), name) for name in "ab"] == [False, True]
    assert is_beyond_hope(result_of([Row(MIB, {}, {"b": BEYOND_HOPE})]), "b")
