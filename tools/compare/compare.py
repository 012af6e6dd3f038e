#!/usr/bin/env python3
"""Install zcoll's peers, run them and zcoll in turn with results checked, and print ratios."""

import signal
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import report
from cases import Series
from contestants import PEERS, Places
from installing import CompareError, install
from isolation import leave_the_network
from options import chosen_rules, chosen_series, parse_options
from race import Race, Rules
from scores import Result, describe_machine, earlier_results, load, save, to_json


def install_and_isolate(wanted: list[Series], rules: Rules, peer_dir: Path) -> None:
    peers = {name for series in wanted for name in rules.peers_for(series)}
    for name in sorted(peers):
        if package := PEERS[name].package:
            install(package, peer_dir)
    if peers and not leave_the_network():
        print(
            "compare: no private network namespace is allowed here, "
            "so the peers may listen on every interface",
            file=sys.stderr,
        )


def run_series(race: Race, suite: str, series: Series) -> Result:
    began = time.monotonic()
    result = race.start(suite, series)
    print(f"\n{series} (microseconds a call)")
    print(report.line(report.heading(result)), flush=True)
    for size in series.sizes:
        result.rows.append(race.measure(result, size))
        print(report.line(report.cells(result, result.rows[-1])), flush=True)
    print(*report.footnotes(result), report.verdict(result), sep="\n", end="")
    print(f" [{time.monotonic() - began:.0f} s]", flush=True)
    return result


def main() -> None:
    options = parse_options(__doc__)
    if options.show:
        print(report.summary(load(options.show)[1]))
        return
    if options.document:
        report.document(options.document, options.peer_dir)
        return

    wanted, rules = chosen_series(options), chosen_rules(options)
    earlier = earlier_results(options.output) if options.output else []
    if options.output:
        save(options.output, earlier)  # so that a bad path costs no measurement
    install_and_isolate([series for _, series in wanted], rules, options.peer_dir)
    results: list[Result] = []
    with (
        TemporaryDirectory() as scratch,
        Race(
            Places(options.zcoll, options.python, options.peer_dir, Path(scratch)),
            rules,
        ) as race,
        redirect_stdout(sys.stderr if options.json else sys.stdout),
    ):
        for suite, series in wanted:
            results.append(run_series(race, suite, series))
            if options.output:
                save(options.output, earlier + results)
        print(report.summary(results))
    if options.json:
        print(to_json(describe_machine(), results), end="")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (CompareError, OSError) as failure:
        sys.exit(f"compare: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
