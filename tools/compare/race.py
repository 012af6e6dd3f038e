"""Letting the contestants take turns. A machine's speed drifts, so the turns are short."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cases import DDP, MIB, Call, Job, Series
from contestants import PEERS, Contestant, Places, torch_backend, with_settings, zcoll
from installing import CompareError, run
from scores import SILENT, SUBJECT, Result, Row
from sessions import Refused, Session, WrongResult

HOPELESS = 3  # times the fastest peer's time; more than a drift of the machine explains
CACHED = 16 * MIB  # up to here a turn has repeats, of which the first warms the caches
HUGE, HUGE_ROUNDS = 64 * MIB, 3
DDP_SECONDS = 0.3
FAR_BEHIND, LONG_CALL_US = 10, 50_000
BEYOND_HOPE = f"not run, being {FAR_BEHIND} times behind another peer at a smaller size"


@dataclass(frozen=True)
class Variant:
    """zcoll or a peer once more, with other settings or from another build."""

    base: str
    environment: Mapping[str, str]
    path: Path | None = None  # in place of --zcoll in C, and of --python otherwise


@dataclass(frozen=True)
class Rules:
    rounds: int
    seconds: float  # of one turn
    peers: Sequence[str] | None  # in place of each series' own
    variants: Mapping[str, Variant]
    programs: Mapping[str, str]  # commands, by name

    def peers_for(self, series: Series) -> list[str]:
        chosen = series.peers if self.peers is None else self.peers
        names = PEERS if chosen is None else chosen
        return [name for name in names if PEERS[name].fits(series.job)]


def run_program(command: str, job: Job, size: int) -> float:
    words = shlex.split(
        command.replace("{ranks}", str(job.ranks)).replace("{bytes}", str(size))
    )
    output = run(words)
    try:
        return float(output.split()[-1])
    except (IndexError, ValueError) as error:
        raise CompareError(f"{words[0]} did not print microseconds last") from error


def has_room(bytes_needed: int) -> bool:
    for line in Path("/proc/meminfo").read_text().splitlines():
        if line.startswith("MemAvailable:"):
            return bytes_needed <= 1024 * int(line.split()[1])
    return True


class Race:
    """Contestants stay started for as long as one series after another has the same job."""

    def __init__(self, places: Places, rules: Rules) -> None:
        self._places, self._rules = places, rules
        self._job: Job | None = None
        self._sessions: dict[str, Session] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def start(self, suite: str, series: Series) -> Result:
        """Get the contestants ready, and return a result that has no rows yet."""
        job, rules = series.job, self._rules
        if job != self._job:
            self._cleanup.close()
            self._job, self._sessions = job, {}
        peers = rules.peers_for(series)
        peers += [name for name, v in rules.variants.items() if v.base in peers]
        others = [name for name, v in rules.variants.items() if v.base == SUBJECT]
        others += [SILENT] * (series.call.collective == DDP)
        libraries = {
            n: self._session(n, job).library for n in (SUBJECT, *peers, *others)
        }
        if (job, series.call) == (Job(ranks=job.ranks), Call(in_place=True)):
            libraries |= rules.programs
        return Result(suite, series, libraries, peers, [])

    def measure(self, result: Result, size: int) -> Row:
        series, rules = result.series, self._rules
        row = Row(size, {}, {})
        row.notes = {n: BEYOND_HOPE for n in result.peers if is_beyond_hope(result, n)}
        sessions = [
            self._sessions[name]
            for name in result.libraries
            if name in self._sessions and name not in row.notes
        ]
        buffers = 1 if series.call.in_place else 2
        if not has_room(size * series.job.ranks * (buffers * len(sessions) + 1)):
            row.notes[SUBJECT] = "skipped, for lack of memory"
            return row

        options = series.call.options(series.job, size)
        running = {}
        for session in sessions:
            if self._passes(session, row, lambda s: s.prepare(options)):
                running[session.name] = session
            elif session.name == SUBJECT:
                return row
        programs = [name for name in result.libraries if name in rules.programs]
        rounds = min(rules.rounds, HUGE_ROUNDS) if size >= HUGE else rules.rounds
        for number in range(rounds):
            names = [*running, *programs]
            first = number % len(names)
            for name in names[first:] + names[:first]:
                row.rounds_us.setdefault(name, []).append(
                    self._turn(name, series, size)
                )
            if number == 0 and rounds > 1:
                for name in hopeless(row, result.peers, rules.seconds):
                    row.notes[name] = "dropped after one round, as hopeless"
                    self._passes(running.pop(name), row, Session.finish)
        row.memory_mib = round((running[SUBJECT].peak_memory() - size) / MIB, 1)
        for session in running.values():
            self._passes(session, row, Session.finish)
        return row

    def _turn(self, name: str, series: Series, size: int) -> float:
        if name in self._rules.programs:
            return run_program(self._rules.programs[name], series.job, size)
        seconds = DDP_SECONDS if series.call.collective == DDP else self._rules.seconds
        repeats = 3 if size <= CACHED else 1
        return round(self._sessions[name].microseconds_a_call(seconds, repeats), 4)

    @staticmethod
    def _passes(session: Session, row: Row, step: Callable[[Session], None]) -> bool:
        """A peer that refuses a case, or gets it wrong, is left out of it."""
        try:
            step(session)
        except (Refused, WrongResult) as problem:
            if isinstance(problem, WrongResult) and session.name == SUBJECT:
                raise CompareError(f"zcoll gave {problem} at {row.size} B") from problem
            row.notes[session.name] = f"left out: {problem}"
            row.rounds_us.pop(session.name, None)
            return False
        return True

    def _session(self, name: str, job: Job) -> Session:
        if name not in self._sessions:
            contestant = self._contestant(name, job, self._places)
            self._sessions[name] = self._cleanup.enter_context(closing(Session(name)))
            self._sessions[name].start(contestant, job.ranks)
        return self._sessions[name]

    def _contestant(self, name: str, job: Job, places: Places) -> Contestant:
        if name == SUBJECT:
            return zcoll(job, places)
        if name == SILENT:
            return torch_backend(SILENT, job, places)
        if name in PEERS:
            return PEERS[name].prepare(job, places)
        variant = self._rules.variants[name]
        if variant.path and job.interface == "c":
            places = replace(places, zcoll=variant.path)
        elif variant.path:
            places = replace(places, python=variant.path)
        base = self._contestant(variant.base, job, places)
        return with_settings(base, variant.environment)


def hopeless(row: Row, peers: Sequence[str], turn_seconds: float) -> list[str]:
    """A call that fits in a turn costs nothing extra, and one stall can make it look slow."""
    times = {name: row.rounds_us[name][0] for name in peers if name in row.rounds_us}
    limit = max(HOPELESS * min(times.values(), default=0), 1e6 * turn_seconds)
    return [name for name in times if times[name] > limit]


def is_beyond_hope(result: Result, name: str) -> bool:
    """Whether the size before says that even one round would be a waste of seconds."""
    if not result.rows:
        return False
    last = result.rows[-1]
    times = {peer: time for peer in result.peers if (time := last.time(peer))}
    if name not in times:
        return last.notes.get(name) == BEYOND_HOPE
    return times[name] > max(FAR_BEHIND * min(times.values()), LONG_CALL_US)
