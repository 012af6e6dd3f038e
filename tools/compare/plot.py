"""plot.py RESULTS PICTURE: the ratio at each size, with a panel for each suite with a target."""

import sys
from pathlib import Path

import matplotlib
from cases import format_size
from matplotlib.figure import Figure
from scores import load

TICKS = [8, 1 << 10, 1 << 18, 1 << 24, 1 << 28]
COLOURS = matplotlib.colormaps["tab10"].colors


def main(results_file: str, picture: str) -> None:
    machine, results = load(Path(results_file))
    results = [r for r in results if r.series.target.mean and r.ratios()]
    suites = [*dict.fromkeys(result.suite for result in results)]
    figure = Figure(figsize=(10, 0.5 + 2.6 * len(suites)), layout="constrained")
    figure.suptitle(f"The fastest peer's time over zcoll's, on {machine}")
    for place, suite in enumerate(suites, 1):
        axes = figure.add_subplot(len(suites), 1, place, title=suite)
        members = [result for result in results if result.suite == suite]
        for index, result in enumerate(members):
            axes.loglog(
                *zip(*result.ratios().items(), strict=True),
                ".-" if index < len(COLOURS) else ".:",
                label=str(result.series),
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.axhline(members[0].series.target.mean, color="gray", linestyle="--")
        low, high = axes.get_xlim()
        ticks = [tick for tick in TICKS if low <= tick <= high]
        axes.set_xticks(ticks, map(format_size, ticks))
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.minorticks_off()
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)
    # So that the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "zcoll", "svg.fonttype": "none"}):
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
