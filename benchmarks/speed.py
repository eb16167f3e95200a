"""Products by plain Dask and by us, side by side: ``python -m benchmarks.speed``."""

import math
import operator
import statistics
from collections import defaultdict
from pathlib import Path

import click

from benchmarks import figure
from benchmarks.rig import CONDITIONS, Rig, rig
from benchmarks.workloads import DASK, WORKLOADS, Grid, Workload
from estimators.tables import print_table

# When a fault strikes, and when a job is given up, in units of plain Dask's healthy time.
_MOMENTS = defaultdict(lambda: 0.15, frozen=0.4, killed=0.4)
_LIMITS = defaultdict(lambda: 30.0, frozen=5.0)
_SHORT_SECONDS = 2.5  # such a job varies more, and gets more rounds

Times = dict[tuple[str, str], float]  # the median seconds, by condition and contender


@click.command(context_settings={"show_default": True})
@click.option("--workload", "names", type=click.Choice(list(WORKLOADS)), multiple=True)
@click.option("--healthy", is_flag=True, help="Leave out the faults.")
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--toy", is_flag=True, help="Use tiny matrices, only to see that it runs.")
@click.option("--figure", "image", type=click.Path(path_type=Path), help="Draw a picture here.")
def speed(names: tuple[str, ...], healthy: bool, rounds: int, toy: bool, image: Path) -> None:
    """Print the table as Markdown. Nothing else should be running."""
    with rig(3 if toy else 8) as bench:
        times = {
            name: Race(bench, WORKLOADS[name], 40 if toy else 1, rounds).run(healthy)
            for name in names or WORKLOADS
        }
    header = "work", "healthy: Dask, ours", "ratio", "at 5%: Dask, ours", "ratio"
    lines = (line for name, own in times.items() for line in _lines(WORKLOADS[name], own))
    print_table("Products", (*header, "frozen: ours", "killed: ratio"), lines)
    if image:
        figure.draw(times, image)


class Race:
    """Plain Dask gets its best chunks for each condition. The others keep its healthy ones."""

    def __init__(self, bench: Rig, workload: Workload, shrink: float, rounds: int) -> None:
        self.bench, self.workload, self.shrink, self.rounds = bench, workload, shrink, rounds
        self.checked = set[tuple[str, str]]()
        self.grid, self.unit = self._sweep("healthy", 600)

    def run(self, only_healthy: bool) -> Times:
        conditions = ("healthy",) if only_healthy else self.workload.conditions
        return {key: seconds for each in conditions for key, seconds in self._race(each).items()}

    def _race(self, condition: str) -> Times:
        limit = max(3, self.unit * _LIMITS[condition])
        grids, times = dict.fromkeys(self.workload.contenders, self.grid), defaultdict(list)
        if condition == "5%":
            grids[DASK], _ = self._sweep(condition, limit)
        is_short = condition == "healthy" and self.unit < _SHORT_SECONDS and self.shrink == 1
        for turn in range(2 * self.rounds + 1 if is_short else self.rounds):
            for name, grid in reversed(grids.items()) if turn % 2 else grids.items():
                if not turn or math.isfinite(times[name][0]):
                    times[name].append(self._once(name, grid, condition, limit, turn))
        each = self.workload.products
        return {(condition, name): statistics.median(own) / each for name, own in times.items()}

    def _sweep(self, condition: str, limit: float) -> tuple[Grid, float]:
        """A chunking is given up as soon as it has lost."""
        times: dict[Grid, float] = {}
        for grid in self.workload.grids[-1:] if self.shrink > 1 else self.workload.grids:
            limit = min([limit, *times.values()])
            times[grid] = self._once(DASK, grid, condition, limit)
        return min(times.items(), key=operator.itemgetter(1))

    def _once(self, name: str, grid: Grid, condition: str, limit: float, turn: int = 0) -> float:
        self.bench.settle()
        self.bench.prepare(coded=name != DASK)
        job = self.workload.contenders[name](self.workload.product(grid, self.shrink))
        fault = CONDITIONS[condition]
        after = _MOMENTS[condition] * self.unit / self.workload.products if fault else 0
        how = {"after": after, "kept": job.kept, "turn": turn}
        reading, result = self.bench.measure(lambda: job.run(limit), fault, **how)
        if result is not None and name != DASK and (name, condition) not in self.checked:
            self.checked.add((name, condition))
            job.check(result)
        title = self.workload.title
        click.echo(f"{title}, {condition}, {name}, {grid}: {reading.seconds:.2f} s", err=True)
        return reading.seconds


def _lines(workload: Workload, times: Times) -> list[list[str]]:
    def pair(condition: str, name: str) -> list[str]:
        if (condition, name) not in times:
            return ["", ""]
        theirs, ours = times[condition, DASK], times[condition, name]
        return [f"{theirs:.2g} s, {ours:.2g} s", f"{ours / theirs:.2f}"]

    def line(title: str, name: str) -> list[str]:
        frozen = f"{times['frozen', name]:.2g} s" if ("frozen", name) in times else ""
        return [title, *pair("healthy", name), *pair("5%", name), frozen, pair("killed", name)[1]]

    ours, *others = (name for name in workload.contenders if name != DASK)
    return [line(workload.title, ours), *(line(f"the same {name}", name) for name in others)]


if __name__ == "__main__":
    speed()
