"""One job runs every case on Gloo and one on zcoll, and each case's results are compared."""

import traceback

import call_cases
import pytest
import torch
import training_cases
from torch_ranks import run

CASES = call_cases.CASES | training_cases.CASES


def run_cases(me, backend):
    me.init(backend)
    results = {}
    for name, case in CASES.items():
        try:
            results[name] = case(me.rank)
        except Exception:
            results[name] = RuntimeError(f"on {backend}: {traceback.format_exc()}")
    return results


@pytest.fixture(scope="module")
def results():
    return [run(call_cases.SIZE, run_cases, backend) for backend in ("gloo", "zcoll")]


@pytest.mark.parametrize("name", CASES)
def test_case(results, name):
    for on_gloo, on_zcoll in zip(*results):
        for result in on_gloo[name], on_zcoll[name]:
            if isinstance(result, Exception):
                raise result
        torch.testing.assert_close(on_zcoll[name], on_gloo[name])
