"""Results as text for the terminal, and as the tables and plot of docs/performance.md."""

import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from cases import format_size
from installing import ROOT, CompareError, install, run
from scores import SILENT, SUBJECT, Figure, Result, Row, load

PAGE = ROOT / "docs/performance.md"
PLOT = PAGE.with_suffix(".svg")
GENERATED = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.DOTALL)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def line(cells: list[str]) -> str:
    return " ".join(f"{cell:>11}" for cell in cells)


def heading(result: Result) -> list[str]:
    against = [f"vs {name}" for name in result.others()]
    return ["size", *result.libraries, "ratio", *against]


def cells(result: Result, row: Row) -> list[str]:
    times = [
        f"({number(row.time(name))})"
        if name in row.notes and name in row.rounds_us
        else number(row.time(name))
        for name in result.libraries
    ]
    ratios = [row.ratio(result.peers), *map(row.ratio_to, result.others())]
    return [format_size(row.size), *times, *map(number, ratios)]


def describe(figure: Figure) -> str:
    text = f"{figure.name} {number(figure.value)}"
    text += f" at {figure.where}" if figure.where else ""
    if figure.target is None:
        return text
    bound = "at most " if figure.is_limit else ""
    verdict = "met" if figure.met else "MISSED"
    return f"{text} (target {bound}{figure.target:g}: {verdict})"


def verdict(result: Result) -> str:
    parts = [*map(describe, result.figures())]
    if skipped := [row for row in result.rows if SUBJECT in row.notes]:
        parts.append(f"{len(skipped)} of {len(result.rows)} sizes not measured")
    return ", ".join(parts) or "no peer"


def footnotes(result: Result) -> list[str]:
    sizes = defaultdict(list)
    for row in result.rows:
        for name, note in row.notes.items():
            sizes[f"{name} {note}"].append(format_size(row.size))
    notes = [
        f"{note}: {'every size' if len(at) == len(result.rows) else ', '.join(at)}"
        for note, at in sizes.items()
    ]
    if SILENT in result.libraries:
        times = {name: result.rows[0].time(name) or 0 for name in result.libraries}
        notes += [
            f"{name} adds {(time - times[SILENT]) / 1000:.1f} ms to a silent step"
            for name, time in times.items()
            if name != SILENT
        ]
    return notes


def versions(results: list[Result]) -> list[str]:
    return sorted({text for result in results for text in result.libraries.values()})


def summary(results: list[Result]) -> str:
    lines = [f"{r.suite}: {r.series}: {verdict(r)}" for r in results]
    return "\n".join(["", *versions(results), "", *lines])


def markdown_table(rows: list[list[str]], alignment: str) -> list[str]:
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return [head, "|" + alignment * len(rows[0]), *body, ""]


def markdown(machine: str, results: list[Result]) -> str:
    lines = [f"On {machine}, with {'; '.join(versions(results))}.", ""]
    lines += [f"![The ratio at each size]({PLOT.name})", ""]
    suites = [*dict.fromkeys(result.suite for result in results)]
    in_order = sorted(results, key=lambda result: suites.index(result.suite))
    for suite, members in groupby(in_order, lambda result: result.suite):
        rows = [[str(r.series.call), str(r.series.job), verdict(r)] for r in members]
        lines += [f"### `compare.py {suite}`", ""]
        lines += markdown_table([["Call", "Job", "Result"], *rows], "---|")
    first = results[0]
    lines += [f"### Microseconds a call: {first.series}", ""]
    rows = [cells(first, row) for row in first.rows]
    lines += markdown_table([heading(first), *rows], "--:|")
    return "\n".join(lines)


def document(results_file: Path, peer_dir: Path) -> None:
    """Rewrite the marked part of the page, and the plot beside it."""
    machine, results = load(results_file)
    page = PAGE.read_text()
    if not any(r.series.target.mean and r.ratios() for r in results):
        raise CompareError(f"{results_file} has no ratios from a suite with a target")
    if not GENERATED.search(page):
        raise CompareError(f"{PAGE} has no place marked for the results")
    python = install("matplotlib", peer_dir) / "bin/python"
    script = Path(__file__).with_name("plot.py")
    run([str(python), str(script), str(results_file), str(PLOT)])
    tables = markdown(machine, results)
    PAGE.write_text(
        GENERATED.sub(lambda found: f"{found[1]}{tables}\n{found[2]}", page)
    )
