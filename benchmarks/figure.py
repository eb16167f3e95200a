"""The README's figure."""

import math
import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.workloads import DASK, OURS, WORKLOADS

PATH = Path(__file__).parents[1] / "docs" / "figures" / "speed.png"

_CONDITIONS = {"healthy": "healthy", "5%": "one worker at 5%", "frozen": "one worker frozen"}
_COLOURS = {DASK: "#b0b0b0", OURS: "#0072b2"}


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    seconds = {tuple(row["key"]): statistics.median(row["seconds"]) for row in rows}
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for ax, name in zip(panels, ("square", "solver")):
        title = WORKLOADS[name].title
        for shift, (contender, colour) in zip((-0.19, 0.19), _COLOURS.items()):
            times = [seconds.get((title, each, contender), math.nan) for each in _CONDITIONS]
            widths = [time if math.isfinite(time) else 0 for time in times]
            places = [place + shift for place in range(len(times))]
            bars = ax.barh(places, widths, 0.36, color=colour, label=contender)
            ax.bar_label(bars, list(map(_label, times)), padding=3, fontsize=9)
        ax.set_title(title, fontsize=10, loc="left")
        ax.set(xticks=[], yticks=range(3), yticklabels=_CONDITIONS.values(), ylim=(2.5, -0.5))
        ax.margins(x=0.22)
        ax.tick_params(left=False)
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)


def _label(seconds: float) -> str:
    if math.isfinite(seconds):
        return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds:.2f} s"
    return "" if math.isnan(seconds) else "did not finish"
