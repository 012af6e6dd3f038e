"""The comparison with Gloo, on CPU tensors."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "tools/compare/compare_cuda.py"


def test_a_missed_target_fails_the_comparison():
    options = "--device cpu --mib 1 --rounds 1 --target 1000000000".split()
    done = subprocess.run(
        [sys.executable, SCRIPT, *options], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert "at 1 MiB is MISSED" in done.stdout, done.stderr
