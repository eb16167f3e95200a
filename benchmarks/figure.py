"""The README's figure."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.workloads import DASK, OURS

_CONDITIONS = {"healthy": "healthy", "5%": "one worker at 5%", "frozen": "one worker frozen"}
_TITLES = {"square": "One product, 4800 × 4800", "solver": "A solver's step, 48000 × 2000"}
_COLOURS = {DASK: "#b0b0b0", OURS: "#0072b2"}


def draw(seconds: dict[str, dict[tuple[str, str], float]], path: Path) -> None:
    """``seconds`` are by workload, and then by condition and contender."""
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for ax, (name, title) in zip(panels, _TITLES.items()):
        for shift, (contender, colour) in zip((-0.19, 0.19), _COLOURS.items()):
            times = [seconds[name].get((each, contender), math.nan) for each in _CONDITIONS]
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
