"""Hold the planner to its word on shapes that it never saw: ``python -m estimators.validate``."""

import functools
import operator
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

import click
import dask
import numpy as np
from distributed import Client, WorkerPlugin

import dask_coded as dc
from dask_coded.cli import clusters
from dask_coded.cli.candidates import FAMILIES, random_product
from dask_coded.cli.experiments import Experiment, Product, warm_up
from dask_coded.cost.model import LatencyModel
from dask_coded.planning.plan import Plan
from dask_coded.text import amount, duration
from estimators.tables import print_table


class Scale(NamedTuple):
    workers: int
    sides: Sequence[int]
    tilings: int  # of the plain code, in each sweep
    rounds: int
    shrink: int  # of the badly chunked products


FULL = Scale(8, range(900, 2100, 100), 5, 3, 1)
TOY = Scale(3, (80, 120), 2, 1, 10)


class Outcome(NamedTuple):
    product: Product
    plan: Plan
    seconds: float
    by_prior: float  # the time of the plan that the prior alone chose
    best: float
    swept: int
    peak: int


class PeakData(WorkerPlugin):
    """Keeps the most data that its worker has held, as Dask counts it."""

    name = "peak-data"

    def setup(self, worker: Any) -> None:
        self.worker, self.peak = worker, 0

    def transition(self, *_: Any, **__: Any) -> None:
        self.peak = max(self.peak, self.worker.state.nbytes)


@click.command()
@click.option("--toy", is_flag=True, help="Use a few tiny products, only to see that it runs.")
def validate(toy: bool) -> None:
    """Print the shipped model's checks as Markdown. Nothing else should be running."""
    scale, random = TOY if toy else FULL, Random(2018)
    with dask.config.set({"coded.profile": None}):
        report_planning()
        with clusters.local(scale.workers) as client:
            warm_up()
            families = FAMILIES * len(scale.sides)
            products = [
                random_product(family, side + 17, random, random.choice([4, 8, 16, 32, 64]))
                for family, side in zip(families, scale.sides)
            ]
            client.register_plugin(PeakData())
            report_choices([sweep(client, product, scale) for product in products], scale)
            report_chunks(scale)


def sweep(client: Client, product: Product, scale: Scale) -> Outcome:
    """Time the chosen plan among its rivals, in turns, so that a slow spell hits all alike."""
    click.echo(f"Sweeping {product.shape}", err=True)
    planner = product.planner()
    chosen = planner.best(0)
    by_prior = replace(planner, model=without_trees(planner.model)).best(0)
    # The near rivals, and a few far ones in case the model is wrong about those.
    tilings = planner.sweep()
    rivals = [tilings[rank] for rank in (0, 1, 2, 5, 11)[: scale.tilings] if rank < len(tilings)]
    plans = [chosen, by_prior, *rivals]
    runs = {_identity(plan): Experiment(product, "coded", plan).runner() for plan in plans}

    times: dict[Any, list[float]] = {identity: [] for identity in runs}
    peak = 0
    for _ in range(scale.rounds):
        for identity, run in runs.items():
            _take_peak(client)
            times[identity].append(run())
            if identity == _identity(chosen):
                peak = max(peak, _take_peak(client))
    medians = {identity: statistics.median(each) for identity, each in times.items()}
    ours, priors = medians[_identity(chosen)], medians[_identity(by_prior)]
    return Outcome(product, chosen, ours, priors, min(medians.values()), len(runs), peak)


def without_trees(model: LatencyModel) -> LatencyModel:
    forest = replace(model.formula.forest, leaves=0 * model.formula.forest.leaves)
    return replace(model, formula=replace(model.formula, forest=forest))


def report_choices(outcomes: Sequence[Outcome], scale: Scale) -> None:
    print_table(
        f"The chosen plan against a measured sweep ({scale.workers} workers)",
        (
            *("product", "plans swept", "predicted", "measured", "over the best"),
            *("the same, prior alone", "peak data on a worker", "planned"),
        ),
        (
            (
                " × ".join(map(str, each.product.shape)),
                str(each.swept),
                *map(duration, (each.plan.seconds, each.seconds)),
                *(f"{seconds / each.best - 1:.0%}" for seconds in (each.seconds, each.by_prior)),
                *map(amount, (each.peak, each.plan.worker_bytes)),
            )
            for each in outcomes
        ),
    )
    for name, field in (("Prior and trees", "seconds"), ("Prior alone", "by_prior")):
        lost = [getattr(each, field) / each.best - 1 for each in outcomes]
        click.echo(f"- {name}: {np.median(lost):.0%} at the median, {max(lost):.0%} at worst")
    shares = [each.peak / each.plan.worker_bytes for each in outcomes]
    click.echo(f"- Peak data: {min(shares):.0%} to {max(shares):.0%} of the plan's figure\n")


def report_chunks(scale: Scale) -> None:
    def line(shape: tuple[int, ...], bad: tuple[int, ...], good: tuple[int, ...]) -> list[str]:
        shape, good = (tuple(n // scale.shrink for n in sizes) for sizes in (shape, good))
        products = [Product("", shape, chunks) for chunks in (bad, good)]
        ours = [_median_time(each, dc.coded_matmul, scale.rounds) for each in products]
        # Once is enough for the one that takes many times as long as the others.
        plain = map(_median_time, products, [operator.matmul] * 2, (1, scale.rounds))
        sizes = (" × ".join(map(str, each)) for each in (shape, bad, good))
        return [*sizes, *map(duration, (*ours, *plain))]

    print_table(
        "Bad chunks against good ones",
        ("product", "bad", "good", "ours, bad", "ours, good", "Dask, bad", "Dask, good"),
        [
            line((2000, 2000, 2000), (100, 100, 100), (1000, 1000, 1000)),
            line((440, 2000, 560), (40, 500, 40), (220, 2000, 560)),
            line((440, 2000, 560), (11, 40, 560), (220, 2000, 560)),
        ],
    )


def report_planning() -> None:
    def lines() -> Iterator[tuple[str, ...]]:
        for side, workers in ((2000, 8), (50_000, 64), (10**6, 1000)):
            # A new shape each time, so that nothing is answered from a cache.
            shapes = [(side + more, side + more) for more in range(8)]
            times = [_timed(functools.partial(dc.plan, s, s, workers=workers)) for s in shapes][1:]
            yield (
                f"{side:,}",
                f"{workers:,}",
                *(f"{1000 * f(times):.1f} ms" for f in (np.median, max)),
            )

    print_table("Planning time", ("side of the squares", "workers", "median", "worst"), lines())


def _median_time(product: Product, multiply: Callable[..., Any], rounds: int) -> float:
    def once() -> float:
        a, b = clusters.finished(product.left()), clusters.finished(product.right())
        return _timed(lambda: clusters.finished(multiply(a, b)))

    return statistics.median(once() for _ in range(rounds))


def _timed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _identity(plan: Plan) -> tuple[Any, ...]:
    return plan.code, plan.chunks, plan._inner


def _take_peak(client: Client) -> int:
    def take(dask_worker: Any) -> int:
        plugin = dask_worker.plugins["peak-data"]
        peak, plugin.peak = plugin.peak, 0
        return peak

    return max(client.run(take).values())


if __name__ == "__main__":
    validate()
