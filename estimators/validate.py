"""What the cost model is worth on shapes that it never saw: ``python -m estimators.validate``."""

import statistics
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import click
import dask
import numpy as np

from dask_coded.cli import calibration, candidates, clusters
from dask_coded.cli.experiments import STORED, STORING, Experiment, Multiplying, Product
from dask_coded.cost.model import COLUMNS, LatencyModel, shipped_model
from dask_coded.planning.environment import cost_model
from dask_coded.planning.plan import Plan
from estimators.tables import print_table

RIVALS = {
    "ours": "the model's chunks",
    "formula": "those of its formula, without the trees",
    "given": "plain Dask, in the chunks as given",
    "auto": 'plain Dask, with `chunks="auto"`',
}
_SWEPT_RANKS = 0, 1, 2, 5, 11  # near rivals, and far ones in case the model is wrong about those


class Scale(NamedTuple):
    workers: int
    calibration_seconds: int
    sides: Sequence[int]
    rounds: int


FULL = Scale(8, 120, range(1117, 2000, 100), 5)
TOY = Scale(3, 1, (97,), 1)

Timing = tuple[Experiment, float]


@click.command()
@click.option("--toy", is_flag=True, help="Use a few tiny products, only to see that it runs.")
def validate(toy: bool) -> None:
    """Calibrate a local cluster, and print the tables as Markdown. Nothing else should run."""
    scale, random = TOY if toy else FULL, Random(2018)
    with tempfile.TemporaryDirectory() as folder, clusters.local(scale.workers) as client:
        path = Path(folder, "profile.json")
        calibration.run(client.scheduler.address, None, scale.calibration_seconds, None, str(path))
        with dask.config.set({"coded.profile": None if toy else path}):
            families = candidates.FAMILIES * len(scale.sides)
            products = [
                candidates.random_product(family, side, random, random.choice([4, 8, 16, 32, 64]))
                for family, side in zip(families, scale.sides)
            ]
            sweeps = [sweep(product, scale.rounds) for product in products]
            stored = {method: _stored(method, scale, random) for method in (STORED[0], *STORING)}
            report_chunks(sweeps)
            report_errors({"`coded_matmul`": [each["ours"] for each in sweeps], **stored})


def sweep(product: Product, rounds: int) -> dict[Any, Timing]:
    """Time the chosen tiling among its rivals. The best of the sweep is under "best"."""
    click.echo(f"Sweeping {product.shape}", err=True)
    planner, whole = product.planner(), replace(product, chunks=("auto",) * 3)
    tilings = planner.sweep()
    plans: dict[Any, Plan] = {rank: tilings[rank] for rank in _SWEPT_RANKS if rank < len(tilings)}
    plans["ours"] = planner.best(0)
    plans["formula"] = replace(planner, model=without_trees(planner.model)).best(0)
    experiments = {name: Multiplying(product, "coded", plan) for name, plan in plans.items()}
    experiments["given"] = Multiplying(product, "dask", planner.plain_dask())
    experiments["auto"] = Multiplying(whole, "dask", whole.planner().plain_dask())
    seconds = _median_times(dict.fromkeys(experiments.values()), rounds)
    timings = {name: (each, seconds[each]) for name, each in experiments.items()}
    return timings | {"best": min((timings[name] for name in plans), key=lambda each: each[1])}


def _stored(method: str, scale: Scale, random: Random) -> list[Timing]:
    def experiment(side: int) -> Experiment:
        if method in STORING:
            return candidates.storing(method, side, random)[0]
        product = candidates.random_product(candidates.NARROW, side, random, units=8)
        return Multiplying.stored(product, method)

    return list(_median_times(map(experiment, scale.sides[::3]), scale.rounds).items())


def _median_times(experiments: Iterable[Experiment], rounds: int) -> dict[Experiment, float]:
    """Take turns, so that a slow spell of the machine hits all alike."""
    runs: dict[Experiment, Callable[[], float]] = {each: each.runner() for each in experiments}
    times = zip(*([run() for run in runs.values()] for _ in range(rounds)))
    return dict(zip(runs, map(statistics.median, times)))


def without_trees(model: LatencyModel) -> LatencyModel:
    forest = replace(model.formula.forest, leaves=0 * model.formula.forest.leaves)
    return replace(model, formula=replace(model.formula, forest=forest))


def report_chunks(sweeps: Sequence[dict[Any, Timing]]) -> None:
    def line(name: str) -> list[str]:
        ratios = [each[name][1] / each["best"][1] for each in sweeps]
        return [RIVALS[name], f"{np.median(ratios):.2f}", f"{max(ratios):.2f}"]

    header = "time over the best of the sweep", "median", "worst"
    print_table("Chunks that the model chooses", header, map(line, RIVALS))


def report_errors(timings: dict[str, list[Timing]]) -> None:
    def error(model: LatencyModel, own: list[Timing]) -> str:
        table = [[experiment.work[name] for name in COLUMNS] for experiment, _ in own]
        measured = np.array([seconds for _, seconds in own])
        return f"{np.median(np.abs(model.predict(table, trees=True) / measured - 1)):.0%}"

    timings = timings | {"all": [each for own in timings.values() for each in own]}
    models = cost_model(), without_trees(cost_model()), shipped_model()
    print_table(
        "Median error of predicted times",
        ("work", "shapes", "after calibration", "the same without trees", "shipped model"),
        ([name, str(len(own)), *(error(x, own) for x in models)] for name, own in timings.items()),
    )


if __name__ == "__main__":
    validate()
