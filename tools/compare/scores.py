"""Results, the ratios and verdicts that follow from them, and their file."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from cases import Call, Job, Series, Target, format_size
from installing import CompareError

SUBJECT = "zcoll"
SILENT = "silent"  # a DDP step with no communication


@dataclass
class Row:
    size: int
    rounds_us: dict[str, list[float]]
    notes: dict[str, str]  # why a contestant did not run every round
    memory_mib: float | None = None  # of zcoll's largest rank, beyond `size`

    def time(self, name: str) -> float | None:
        return median(self.rounds_us[name]) if name in self.rounds_us else None

    def ratio_to(self, name: str) -> float | None:
        """Its time over zcoll's. Times of the same round saw the same machine."""
        if name in self.notes or not {name, SUBJECT} <= self.rounds_us.keys():
            return None
        pairs = zip(self.rounds_us[name], self.rounds_us[SUBJECT], strict=True)
        return median(theirs / ours for theirs, ours in pairs)

    def ratio(self, peers: list[str]) -> float | None:
        return min(filter(None, map(self.ratio_to, peers)), default=None)


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    where: str = ""
    target: float | None = None
    is_limit: bool = False  # the target is the most, not the least

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.value <= self.target if self.is_limit else self.value >= self.target


@dataclass
class Result:
    suite: str
    series: Series
    libraries: dict[str, str]  # the version of each contestant
    peers: list[str]
    rows: list[Row]

    def others(self) -> list[str]:
        return [name for name in self.libraries if name not in (SUBJECT, *self.peers)]

    def ratios(self) -> dict[int, float]:
        return {row.size: r for row in self.rows if (r := row.ratio(self.peers))}

    def figures(self) -> list[Figure]:
        target, figures = self.series.target, []
        if ratios := self.ratios():
            size = min(ratios, key=ratios.__getitem__)
            figures.append(
                Figure("mean", geometric_mean(ratios.values()), "", target.mean)
            )
            figures.append(
                Figure("worst", ratios[size], format_size(size), target.worst)
            )
        if target.slowdown:
            figures += self._flatness()
        for name in self.others():
            if found := [r for row in self.rows if (r := row.ratio_to(name))]:
                figures.append(Figure(f"mean against {name}", geometric_mean(found)))
        return figures

    def _flatness(self) -> list[Figure]:
        target = self.series.target
        paces = [time / row.size for row in self.rows if (time := row.time(SUBJECT))]
        held = [row.memory_mib for row in self.rows if row.memory_mib is not None]
        if len(paces) < 2:
            return []
        return [
            Figure("time a byte", max(paces[1:]) / paces[0], "", target.slowdown, True),
            Figure("MiB more", max(held[1:]) - held[0], "", target.growth_mib, True),
        ]


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = model[1] if model else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} CPUs of {name}"


def to_json(machine: str, results: list[Result]) -> str:
    """A line for each series."""
    lines = ",\n".join(json.dumps(asdict(result)) for result in results)
    return f'{{"machine": {json.dumps(machine)}, "results": [\n{lines}\n]}}\n'


def result_from(fields: dict[str, Any]) -> Result:
    given = fields["series"]
    series = Series(
        Job(**given["job"]),
        Call(**given["call"]),
        tuple(given["sizes"]),
        Target(**given["target"]),
        None if given["peers"] is None else tuple(given["peers"]),
    )
    rows = [Row(**row) for row in fields["rows"]]
    return Result(fields["suite"], series, fields["libraries"], fields["peers"], rows)


def load(path: Path) -> tuple[str, list[Result]]:
    try:
        document = json.loads(path.read_bytes())
        return document["machine"], [*map(result_from, document["results"])]
    except OSError as error:
        raise CompareError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise CompareError(f"{path} does not hold results: {error!r}") from error


def earlier_results(path: Path) -> list[Result]:
    """Those that new results from this machine may join."""
    if not path.exists():
        return []
    machine, results = load(path)
    if machine != describe_machine():
        raise CompareError(f"{path} is from another machine ({machine})")
    return results


def save(path: Path, results: list[Result]) -> None:
    """Of results for the same series, the last stands in the place of the first."""
    latest = {(result.suite, str(result.series)): result for result in results}
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_text(to_json(describe_machine(), [*latest.values()]))
        draft.replace(path)
    except OSError as error:
        raise CompareError(f"cannot write {path}: {error.strerror}") from error
