"""Turning the rounds of each contestant into medians, ratios and their geometric means."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from statistics import geometric_mean, median
from typing import Any

SUBJECT = "zcoll"


@dataclass(frozen=True)
class Work:
    collective: str
    type: str
    op: str | None
    tensors: int
    in_place: bool

    def __str__(self) -> str:
        if self.collective == "barrier":
            return self.collective
        parts = [self.collective, self.type, self.op]
        if self.tensors > 1:
            parts.append(f"{self.tensors} tensors")
        parts.append("in place" if self.in_place else "out of place")
        return ", ".join(part for part in parts if part)


@dataclass(frozen=True)
class Row:
    size: int
    median_us: dict[str, float]
    rounds_us: dict[str, list[float]]
    ratio: (
        float | None
    )  # the fastest peer's time over zcoll's, if any peer can do the work


@dataclass(frozen=True)
class Table:
    work: Work
    rows: list[Row]
    geometric_mean: float | None


def make_row(size: int, rounds_us: dict[str, list[float]]) -> Row:
    medians = {name: median(times) for name, times in rounds_us.items()}
    fastest_peer = min(
        (time for name, time in medians.items() if name != SUBJECT), default=0
    )
    ratio = (
        fastest_peer / medians[SUBJECT] if fastest_peer and medians[SUBJECT] else None
    )
    return Row(size, medians, rounds_us, ratio)


class Scores:
    def __init__(self) -> None:
        self.libraries: dict[str, str] = {}
        self._times: dict[Work, dict[int, dict[str, list[float]]]] = defaultdict(
            lambda: defaultdict(dict)
        )

    def add(self, contestant: str, report: dict[str, Any]) -> None:
        """Take one run's output from `zcoll bench --json`, or from its like."""
        self.libraries[contestant] = " ".join(report["library"].split())
        for result in report["results"]:
            work = Work(**{name: result[name] for name in Work.__annotations__})
            self._times[work][result["size"]].setdefault(contestant, []).append(
                result["time_us"]
            )

    def tables(self) -> list[Table]:
        tables = []
        for work, sizes in self._times.items():
            rows = [make_row(size, rounds) for size, rounds in sizes.items()]
            ratios = [row.ratio for row in rows if row.ratio]
            tables.append(Table(work, rows, geometric_mean(ratios) if ratios else None))
        return tables

    def as_json(self) -> dict[str, Any]:
        return {
            "libraries": self.libraries,
            "tables": [asdict(table) for table in self.tables()],
        }

    def as_text(self) -> str:
        lines = [f"{name}: {library}" for name, library in self.libraries.items()]
        lines.append(
            "Median microseconds a call. The ratio is the fastest peer's over zcoll's."
        )
        for table in self.tables():
            lines += [
                "",
                str(table.work),
                format_line("size", *self.libraries, "ratio"),
            ]
            for row in table.rows:
                times = (
                    format_number(row.median_us.get(name)) for name in self.libraries
                )
                lines.append(
                    format_line(format_size(row.size), *times, format_number(row.ratio))
                )
            blanks = [""] * len(self.libraries)
            lines.append(
                format_line("geomean", *blanks, format_number(table.geometric_mean))
            )
        return "\n".join(lines)


def format_line(*cells: str) -> str:
    return "".join(f"{cell:>12}" for cell in cells)


def format_number(number: float | None) -> str:
    return "-" if number is None else f"{number:.2f}"


def format_size(size: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size > 0 and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"
