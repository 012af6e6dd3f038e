"""The keywords that every role takes, and the role that needs nothing else."""

from typing import Any, Literal, TypedDict, Unpack

from zcoll import _native
from zcoll._arrays import Path, encode_path


class Settings(TypedDict, total=False):
    """Each replaces the environment's. With `rank`, no launcher's variables are read."""

    rank: int
    ps_count: int
    trainers: int
    checkpoints: Path | None
    broker: str
    job: str
    token: str
    link: Literal["auto", "shm", "tcp", "zmq"]
    encrypt: Literal["auto", "on", "off"]
    interface: str
    ports: tuple[int, int]
    peer_timeout: float


def encode_settings(role: str, settings: Settings) -> tuple[Any, ...]:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    keywords: dict[str, Any] = {
        name: value for name, value in settings.items() if value is not None
    }
    ps_count, trainers = keywords.pop("ps_count", None), keywords.pop("trainers", None)
    folder = encode_path(keywords.pop("checkpoints", None))
    if role == "visitor":
        keywords.update(rank=0, size=0)
        trainers = 0
    elif "rank" in keywords:
        size = {"ps": ps_count, "worker": trainers}.get(role) or 1
        is_chief = role == "worker" and keywords["rank"] == 0
        keywords.update(size=size, role="chief" if is_chief else role)
    return keywords, ps_count, trainers, folder


def serve(**settings: Unpack[Settings]) -> None:
    """Be a ps task until the job ends, as `zcoll ps` is."""
    _native.serve(*encode_settings("ps", settings))
