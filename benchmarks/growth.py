"""More work and more workers, measured and then simulated: ``python -m benchmarks.growth``."""

import operator
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import click
import dask
from dask.system import CPU_COUNT

import dask_coded as dc
from benchmarks.rig import CONDITIONS, Rig, rig
from benchmarks.simulation import simulate
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import Product
from dask_coded.text import duration
from estimators.tables import print_table

SIDES = {4: (3600,), 8: (1670, 3600), 16: (3600,), 32: (3600,)}  # 3600³ is ten times 1670³
IMAGINED = {100: 20_000, 300: 40_000, 1000: 60_000}
SPEEDS = {"healthy": 1.0, "5%": 0.05, "frozen": 0.0}
_MOMENT = 0.3  # of the healthy time, when a fault strikes


@click.command()
@click.option("--toy", is_flag=True, help="Use tiny sizes, only to see that it runs.")
def growth(toy: bool) -> None:
    """Print the tables as Markdown. Nothing else should be running."""
    lines = []
    for workers, sides in ({3: (100,)} if toy else SIDES).items():
        with rig(workers, memory_limit="3GB") as bench:
            lines += [(str(workers), str(side), *_measured(bench, side, toy)) for side in sides]
    header = "workers", "side", "plain Dask, healthy", *(f"ours, {each}" for each in SPEEDS)
    print_table(f"Measured on {CPU_COUNT} cores, with the simulation in brackets", header, lines)
    with dask.config.set({"coded.profile": None}):
        lines = list(_imagined({100: 4000} if toy else IMAGINED))
    print_table("Simulated, with a core for each worker", header, lines)


def _measured(bench: Rig, side: int, toy: bool) -> Iterator[str]:
    """Plain Dask's time tells the simulation the cluster's speed. Idle workers use cores too."""
    product = Product("", (side,) * 3, (side // 2, side, side // 2))

    def seconds(multiply: Callable[..., Any], fault: Any = None, **how: Any) -> float:
        a, b = finished(product.left()), finished(product.right())
        return bench.measure(lambda: finished(multiply(a, b), 120), fault, **how)[0].seconds

    runs = defaultdict(list)
    for turn in range(1 if toy else 3):
        runs["plain"].append(seconds(operator.matmul))
        for condition in SPEEDS:
            after = _MOMENT * next(iter(runs["healthy"]), 0)
            fault = CONDITIONS[condition]
            runs[condition].append(seconds(dc.coded_matmul, fault, after=after, turn=turn))
    plan, plain = dc.plan(product.left(), product.right()), statistics.median(runs["plain"])
    yield duration(plain)
    for condition, speed in SPEEDS.items():
        simulated = simulate(plan, CPU_COUNT, speed, _MOMENT, plain / plan.dask_seconds)
        yield f"{duration(statistics.median(runs[condition]))} ({duration(simulated)})"


def _imagined(sides: dict[int, int]) -> Iterator[tuple[str, ...]]:
    for workers, side in sides.items():
        plan = dc.plan((side, side), (side, side), workers=workers)
        times = (simulate(plan, workers, each, _MOMENT) for each in SPEEDS.values())
        yield f"{workers:,}", f"{side:,}", *map(duration, (plan.dask_seconds, *times))


if __name__ == "__main__":
    growth()
