"""More work and more workers, measured and then simulated: ``python -m benchmarks.growth``."""

import operator
import statistics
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
from dask_coded.planning.text import duration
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
    print_table("Simulated, with a core for each worker", ("workers", "side", *SPEEDS), lines)


def _measured(bench: Rig, side: int, toy: bool) -> Iterator[str]:
    def seconds(multiply: Callable[..., Any], cuts: int, fault: Any = None, at: float = 0) -> float:
        product = Product("", (side,) * 3, (side // cuts, side, side // cuts))
        a, b = finished(product.left()), finished(product.right())
        return bench.measure(lambda: finished(multiply(a, b), 120), fault, after=at)[0].seconds

    cuts = min((2, 4), key=lambda cuts: seconds(operator.matmul, cuts))
    both = operator.matmul, dc.coded_matmul
    runs = [[seconds(multiply, cuts) for multiply in both] for _ in range(1 if toy else 3)]
    plain, healthy = map(statistics.median, zip(*runs))
    yield duration(plain)
    product = Product("", (side,) * 3, (side // cuts, side, side // cuts))
    plan = dc.plan(product.left(), product.right())
    for condition, speed in SPEEDS.items():
        fault = CONDITIONS[condition]
        measured = seconds(dc.coded_matmul, cuts, fault, _MOMENT * healthy) if fault else healthy
        simulated = simulate(plan, CPU_COUNT, speed, _MOMENT * plan.seconds)
        yield f"{duration(measured)} ({duration(simulated)})"


def _imagined(sides: dict[int, int]) -> Iterator[tuple[str, ...]]:
    for workers, side in sides.items():
        plan = dc.plan((side, side), (side, side), workers=workers)
        times = (simulate(plan, workers, each, _MOMENT * plan.seconds) for each in SPEEDS.values())
        yield f"{workers:,}", f"{side:,}", *map(duration, times)


if __name__ == "__main__":
    growth()
