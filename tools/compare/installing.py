"""Installing each peer into a folder of its own, from conda-forge or PyPI."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_PEER_DIR = Path(os.environ.get("ZCOLL_PEER_DIR") or ROOT / "build/peers")

FROM_CONDA_FORGE = {
    "openmpi": ("openmpi=5", "mpi4py", "numpy"),
    "mpich": ("mpich=5", "mpi4py", "numpy"),
}
FROM_PYPI = {
    "intelmpi": ("impi-devel", "mpi4py", "numpy"),
    "tensorflow": ("tensorflow-cpu",),
    "matplotlib": ("matplotlib",),  # no peer: it draws the plot
}


class CompareError(Exception):
    """The comparison cannot go on, for a reason that the user should read."""


def run(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """Return the command's output. Its stderr is ours."""
    try:
        finished = subprocess.run(
            command,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
    except OSError as error:
        raise CompareError(f"cannot run {command[0]}: {error.strerror}") from error
    if finished.returncode != 0:
        raise CompareError(
            f"exit status {finished.returncode} from: {shlex.join(command)}"
        )
    return finished.stdout


def from_conda_forge(prefix: Path, packages: Sequence[str]) -> None:
    if any(prefix.glob("conda-meta/mpi4py-*.json")):
        return
    if shutil.which("micromamba") is None:
        raise CompareError(
            f"{prefix} has no {packages[0]}, and micromamba, which installs it, is not on "
            "PATH. Install micromamba, or name a folder of ready peers with --peer-dir."
        )
    print(f"Installing {' '.join(packages)} into {prefix}", file=sys.stderr)
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
    run([*create, "--override-channels", "--channel", "conda-forge", *packages])


def from_pypi(prefix: Path, packages: Sequence[str]) -> None:
    finished = prefix / "installed"  # an interrupted installation is taken up again
    if finished.exists():
        return
    print(f"Installing {' '.join(packages)} into {prefix}", file=sys.stderr)
    run([sys.executable, "-m", "venv", str(prefix)])
    pip = [str(prefix / "bin/pip"), "--quiet", "--disable-pip-version-check"]
    run([*pip, "install", "--no-cache-dir", *packages])
    finished.touch()


def install(peer: str, peer_dir: Path) -> Path:
    """Return the peer's folder, whose bin/python can import it."""
    prefix = peer_dir.resolve() / peer
    if peer in FROM_CONDA_FORGE:
        from_conda_forge(prefix, FROM_CONDA_FORGE[peer])
    else:
        from_pypi(prefix, FROM_PYPI[peer])
    return prefix
