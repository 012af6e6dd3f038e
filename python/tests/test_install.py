"""Installing into a fresh environment outside the checkout, from the wheel and from git."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import zcoll

ROOT = Path(__file__).resolve().parents[2]
LOADED_FILES = "import zcoll; zcoll.Device().world.barrier(); print(open('/proc/self/maps').read())"


def run(*command, **variables):
    environment = {**os.environ, "PYTHONPATH": "", **variables}
    finished = subprocess.run(
        command, env=environment, cwd="/", capture_output=True, text=True, timeout=600
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def install(folder, source):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin/python",
        "install",
        "--no-compile",
        "numpy",
        source,
    )
    return folder


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    (wheel,) = ROOT.glob("dist/zcoll-*.whl")  # made by tools/dev wheel
    return install(tmp_path_factory.mktemp("wheel"), wheel)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return install(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_first_example_runs(request, source, page):
    example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    programs = request.getfixturevalue(source) / "bin"
    finished = run(
        programs / "zcoll", "run", "-n", "2", "--", programs / "python", "-c", example
    )
    assert finished.stdout.count("[3. 3. 3. 3.]") == 2


def test_wheel_loads_its_own_libraries(from_wheel):
    module = run(from_wheel / "bin/python", "-c", LOADED_FILES).stdout
    program = run(from_wheel / "bin/zcoll", "--version", LD_DEBUG="libs")
    assert zcoll.__version__ in program.stdout
    started = "\n".join(re.findall(r"calling init: (.*)", program.stderr))
    for loaded in module, started:
        paths = re.findall(r"/\S*/lib(?:zmq|czmq|ssl|msgpack)[^/\s]*", loaded)
        assert any("libzmq" in path for path in paths)
        assert all(Path(path).resolve().is_relative_to(from_wheel) for path in paths)


def test_wheel_ships_type_hints(from_wheel):
    (package,) = from_wheel.glob("lib/*/site-packages/zcoll")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()


def test_wheel_holds_the_licences_of_what_it_bundles(from_wheel):
    (licenses,) = from_wheel.glob("lib/*/site-packages/zcoll-*.dist-info/licenses")
    notices = {path.name: path.read_text() for path in licenses.glob("bundled/*")}
    for name in "libzmq", "libczmq", "libssl", "libmsgpack", "libsodium", "uthash":
        assert any(package.startswith(name) for package in notices), name
    cited = set(re.findall(r"/(common-licenses/[\w.-]*\w)", " ".join(notices.values())))
    assert cited and all((licenses / text).stat().st_size for text in cited)
