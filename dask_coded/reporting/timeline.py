"""This module draws a report as a plot, with a line of tasks for each worker."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from dask_coded.backups.journal import Run, kind_of
from dask_coded.text import printable

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("Plots need matplotlib. Run `pip install 'dask-coded[plot]'`.") from error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dask_coded.reporting.report import Report

_COLOURS = {
    "encoding": "#56b4e9",
    "product, used": "#0072b2",
    "product, not used": "#e69f00",
    "decoding": "#009e73",
    "protected task": "#cc79a7",
    "abandoned": "#cccccc",
}
_MARKERS = {"late": "v", "slow": "s", "frozen": "D", "lost": "X", "recovered": "^"}


def draw(report: Report, ax: Axes | None) -> Axes:
    lines = {address: line for line, address in enumerate(report.workers)}
    if ax is None:
        _, ax = pyplot.subplots(figsize=(9, min(1.6 + 0.3 * len(lines), 20)), layout="constrained")
    runs = defaultdict(list)
    for run in report._runs:
        runs[_label(run)].append((lines[run.worker], run.stop - run.start, run.start))
    for label, colour in _COLOURS.items():
        if runs[label]:
            line, width, left = zip(*runs[label])
            depth = 1 if label == "abandoned" else 2
            ax.barh(line, width, 0.7, left, label=label, fc=colour, ec="w", lw=0.3, zorder=depth)
    for what, marker in _MARKERS.items():
        points = [
            (time, lines[address])
            for address, worker in report.workers.items()
            for time, event in worker.events
            if event == what
        ]
        if points:
            x, y = zip(*points)
            ax.scatter(x, y, marker=marker, c="black", label=what, zorder=3, clip_on=False)
    names = [
        address.partition("://")[2] if worker.name in ("", address) else printable(worker.name)
        for address, worker in report.workers.items()
    ]
    ax.set_yticks(range(len(lines)), names, parse_math=False)
    ax.set(xlabel="seconds", xlim=(0, None), ylim=(len(lines) - 0.5, -0.5))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _label(run: Run) -> str:
    if run.outcome == "abandoned":
        return "abandoned"
    if run.is_product:
        return "product, used" if run.outcome == "used" else "product, not used"
    if not kind_of(run.key):
        return "protected task"
    is_last = kind_of(run.key) in ("decode", "rebuild", "subtotal", "sum")
    return "decoding" if is_last else "encoding"
