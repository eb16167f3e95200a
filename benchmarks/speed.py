"""Plain Dask, its rivals and us, side by side: ``python -m benchmarks.speed``."""

import importlib.util
import json
import math
import operator
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import dask
import numpy as np
from threadpoolctl import threadpool_limits

import dask_coded as dc
from benchmarks import figure
from benchmarks.rig import CONDITIONS, Reading, Rig, median, rig, spread
from benchmarks.workloads import CUBED, DASK, WORKLOADS, Workload
from dask_coded.text import amount
from estimators.tables import print_table

BLAS, LINK, THREADS = "BLAS alone", "link", "threads"
# When a fault strikes, and when a job is given up, in units of plain Dask's healthy time.
_MOMENTS = defaultdict(lambda: 0.15, frozen=0.4, killed=0.4)
_LIMITS = defaultdict(lambda: 30.0, frozen=5.0)

Row = dict[str, Any]


@click.command(context_settings={"show_default": True})
@click.option("--workload", "workloads", type=click.Choice(list(WORKLOADS)), multiple=True)
@click.option(
    "--condition", "conditions", type=click.Choice([*CONDITIONS, LINK, THREADS]), multiple=True
)
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--toy", is_flag=True, help="Use tiny matrices, only to see that it runs.")
@click.option(
    "--results",
    type=click.Path(path_type=Path),
    default=Path("build/speed.json"),
    help="Readings are kept here. A run replaces those that it repeats.",
)
@click.option("--figure", "image", type=click.Path(path_type=Path), default=figure.PATH)
def speed(
    workloads: tuple[str, ...],
    conditions: tuple[str, ...],
    rounds: int,
    toy: bool,
    results: Path,
    image: Path,
) -> None:
    """Print the table as Markdown and draw the figure. Nothing else should be running."""
    workloads, conditions = workloads or (*WORKLOADS,), conditions or (*CONDITIONS, LINK, THREADS)
    shrink, on_link = 40 if toy else 1, bool(dask.config.get("coded.bandwidth"))
    if THREADS in conditions:
        _keep(results, _on_threads(WORKLOADS["square"], shrink, rounds))
    if here := [each for each in conditions if each in CONDITIONS or (each == LINK and on_link)]:
        with rig() as bench:
            for name in workloads:
                race = Race(bench, WORKLOADS[name], shrink, rounds)
                for condition in here if len(conditions) < len(CONDITIONS) else race.usual(here):
                    _keep(results, race.run(condition))
    if LINK in conditions and not on_link:
        again = [sys.executable, "-m", "benchmarks.speed", f"--condition={LINK}"]
        again += [f"--results={results}", f"--figure={image}", f"--rounds={rounds}"]
        again += [f"--workload={name}" for name in workloads] + ["--toy"] * toy
        link = [sys.executable, "-m", "benchmarks.link"]
        subprocess.run([*link, *again], stdout=subprocess.DEVNULL, check=True)
    rows = json.loads(results.read_text())
    _print(rows)
    figure.draw(rows, image)


class Race:
    """Plain Dask gets its best chunks for each condition. The others keep its healthy ones."""

    def __init__(self, bench: Rig, workload: Workload, shrink: float, rounds: int) -> None:
        self.bench, self.workload, self.shrink, self.rounds = bench, workload, shrink, rounds
        self.checked = set[str]()
        self.grid, self.unit = self._sweep("healthy", 600)

    def usual(self, conditions: list[str]) -> list[str]:
        return [each for each in conditions if each in (self.workload.conditions or conditions)]

    def run(self, condition: str) -> list[Row]:
        workload, readings = self.workload, defaultdict(list)
        limit = max(3, self.unit * _LIMITS[condition])
        grids = dict.fromkeys(workload.contenders, self.grid)
        if not importlib.util.find_spec("cubed"):
            grids.pop(CUBED, None)
        if condition not in ("healthy", "frozen", LINK):
            grids[DASK], _ = self._sweep(condition, limit)
        self.checked.clear()
        for turn in range(self.rounds):
            if condition == "healthy" and workload.blas:
                readings[BLAS].append(_blas(workload, self.shrink))
            for name, grid in reversed(grids.items()) if turn % 2 else grids.items():
                if not turn or (name != CUBED and math.isfinite(readings[name][0].seconds)):
                    readings[name].append(self._once(name, grid, condition, limit, turn))
        return [
            _row(workload, condition, name, grids.get(name), readings[name]) for name in readings
        ]

    def _sweep(self, condition: str, limit: float) -> tuple[tuple[int, int, int], float]:
        """A chunking is given up as soon as it has lost."""
        times: dict[Any, float] = {}
        for grid in self.workload.grids[-1:] if self.shrink > 1 else self.workload.grids:
            limit = min([limit, *times.values()])
            times[grid] = self._once(DASK, grid, condition, limit).seconds
        return min(times.items(), key=operator.itemgetter(1))

    def _once(self, name: str, grid: Any, condition: str, limit: float, turn: int = 0) -> Reading:
        self.bench.settle()
        self.bench.prepare(coded=name not in (DASK, CUBED))
        job = self.workload.contenders[name](self.workload.product(grid, self.shrink))
        fault = CONDITIONS.get(condition)
        after = _MOMENTS[condition] * self.unit / self.workload.products if fault else 0
        how = {"after": after, "kept": job.kept, "turn": turn, "capped": "shares" in condition}
        reading, result = self.bench.measure(lambda: job.run(limit), fault, **how)
        if result is not None and name not in self.checked:
            self.checked.add(name)
            job.check(result)
        click.echo(
            f"{self.workload.title}, {condition}, {name}, {grid}: {reading[0]:.2f} s", err=True
        )
        return reading


def _blas(workload: Workload, shrink: float) -> Reading:
    rows, inner, columns = workload.product((1, 1, 1), shrink).shape
    a, b = np.full((rows, inner), 0.5), np.full((inner, columns), 0.5)
    start, cpu = time.perf_counter(), time.process_time()
    for _ in range(workload.products):
        c = workload.blas(a, b)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    return Reading(seconds, cpu, 0, a.nbytes + b.nbytes + c.nbytes)


def _on_threads(workload: Workload, shrink: float, rounds: int) -> list[Row]:
    """With no cluster. Plain Dask runs with the better of one BLAS thread a task and all."""

    def once(multiply: Any, grid: Any, blas_threads: int | None) -> Reading:
        product = workload.product(grid, shrink)
        with threadpool_limits(blas_threads):
            start, cpu = time.perf_counter(), time.process_time()
            multiply(product.left(), product.right()).persist(scheduler="threads")
        return Reading(time.perf_counter() - start, time.process_time() - cpu, 0, 0)

    ways = [(grid, 1) for grid in workload.grids[-2:]] + [((1, 1, 1), None)]
    grid, threads = min(ways, key=lambda way: once(operator.matmul, *way).seconds)
    pairs = [
        (once(operator.matmul, grid, threads), once(dc.coded_matmul, grid, None))
        for _ in range(rounds)
    ]
    names = list(workload.contenders)[:2]
    return [_row(workload, THREADS, name, grid, each) for name, each in zip(names, zip(*pairs))]


def _row(workload: Workload, condition: str, name: str, grid: Any, readings: Any) -> Row:
    each, middle = workload.products, median(readings)
    return {
        "key": [workload.title, condition, name],
        "grid": grid,
        "seconds": [reading.seconds / each for reading in readings],
        "cpu_seconds": middle.cpu_seconds / each,
        "moved_bytes": middle.moved_bytes / each,
        "peak_bytes": middle.peak_bytes,
    }


def _keep(path: Path, rows: list[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    older = json.loads(path.read_text()) if path.exists() else []
    path.write_text(json.dumps(list({tuple(row["key"]): row for row in older + rows}.values())))


def _print(rows: list[Row]) -> None:
    seconds = {tuple(row["key"]): statistics.median(row["seconds"]) for row in rows}

    def line(row: Row) -> list[str]:
        title, condition, name = row["key"]
        own, theirs = seconds[title, condition, name], seconds[title, condition, DASK]
        cells = [condition, name, "×".join(map(str, row["grid"] or ())), spread(row["seconds"])]
        if not math.isfinite(own):
            return [*cells, "", "", "", ""]
        ratio = f"{own / theirs:.2f}" if math.isfinite(theirs) and name != DASK else ""
        sizes = (amount(row[key]) if row[key] > 0 else "" for key in ("moved_bytes", "peak_bytes"))
        return [*cells, ratio, f"{row['cpu_seconds']:.3g} s", *sizes]

    header = "condition", "", "chunks", "time", "÷ Dask", "CPU", "moved", "peak memory"
    order = [*CONDITIONS, LINK, THREADS]
    for title in (workload.title for workload in WORKLOADS.values()):
        if own := [row for row in rows if row["key"][0] == title]:
            own.sort(key=lambda row: order.index(row["key"][1]))
            print_table(title, header, map(line, own))


if __name__ == "__main__":
    speed()
