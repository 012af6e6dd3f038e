import os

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
