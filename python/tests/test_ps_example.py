"""examples/ps_digits.py, started as its text says."""

import re
import subprocess
import sys
from pathlib import Path

from thread_ranks import PATIENCE

EXAMPLE = Path(__file__).parents[2] / "examples/ps_digits.py"
ZCOLL = Path(sys.executable).with_name("zcoll")

# The example, but a ps is killed after the first checkpoint and the chief after the second.
WITH_KILLS = """
import json, os, runpy, subprocess, sys, zcoll
commit = zcoll.ps.Trainer.checkpoint

def commit_and_kill(trainer, *arguments, **options):
    number = commit(trainer, *arguments, **options)
    if number == 1:
        status = json.loads(subprocess.check_output([{zcoll!r}, "status", "--json"]))
        os.kill(next(task["pid"] for task in status["tasks"] if task["role"] == "ps"), 9)
        trainer.wait_for("nothing")  # ends with the epoch
    if number == 2:
        os.kill(os.getpid(), 9)

zcoll.ps.Trainer.checkpoint = commit_and_kill
runpy.run_path({example!r}, run_name="__main__")
"""


def train(folder, *program):
    roles = "--chief --workers 2 --ps 2 --evaluator --checkpoints".split()
    finished = subprocess.run(
        [ZCOLL, "run", *roles, folder, "--", sys.executable, *program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=4 * PATIENCE,
    )
    assert finished.returncode == 0, finished.stdout
    step, score = re.findall(r"final step (\d+): ([\d.]+)%", finished.stdout)[-1]
    assert int(step) >= 3000 and float(score) >= 95, finished.stdout
    return finished.stdout


def test_digits_reach_95_percent(tmp_path):
    assert "resuming" not in train(tmp_path, EXAMPLE)


def test_so_they_do_when_a_ps_and_the_chief_are_killed(tmp_path):
    program = WITH_KILLS.format(zcoll=str(ZCOLL), example=str(EXAMPLE))
    output = train(tmp_path, "-c", program)
    assert re.findall(r"resuming from checkpoint (\d+)", output) == ["1", "2"]
