import os
import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def no_settings_from_outside():
    launchers = ("RANK", "WORLD_SIZE", "TF_CONFIG")
    settings = (
        "BROKER",
        "JOB",
        "RANK",
        "SIZE",
        "TOKEN",
        "TOKEN_FILE",
        "LINK",
        "LEADER",
    )
    for name in (*launchers, *(f"ZCOLL_{setting}" for setting in settings)):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_works():
    # A shell starts background jobs with it ignored, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
