"""What the cost model is worth on shapes that it never saw: ``python -m estimators.validate``."""

import gc
import statistics
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import click
import dask
import numpy as np

from dask_coded.cli import calibration, candidates, clusters
from dask_coded.cli.experiments import STORED, STORING, Experiment, Multiplying, Product
from dask_coded.cost.model import COLUMNS, LatencyModel, shipped_model
from dask_coded.planning.environment import cost_model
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
    rough_rounds: int
    rounds: int


FULL = Scale(8, 120, range(1117, 2000, 100), 3, 7)
TOY = Scale(3, 1, (97,), 1, 1)

Timing = tuple[Experiment, float]


@click.command()
@click.option("--toy", is_flag=True, help="Use a few tiny products, only to see that it runs.")
def validate(toy: bool) -> None:
    """Calibrate a local cluster, and print the tables as Markdown. Nothing else should run."""
    scale, random = TOY if toy else FULL, Random(2018)
    with tempfile.TemporaryDirectory() as folder, clusters.local(scale.workers) as client:
        path = Path(folder, "profile.json")
        calibration.run(client.scheduler.address, None, scale.calibration_seconds, None, str(path))
        gc.freeze()  # or collections would stall the scheduler, now that the fit has imported much
        with dask.config.set({"coded.profile": None if toy else path}):
            families = candidates.FAMILIES * len(scale.sides)
            products = [
                candidates.random_product(family, side, random, random.choice([4, 8, 16, 32, 64]))
                for family, side in zip(families, scale.sides)
            ]
            sweeps = [sweep(product, scale) for product in products]
            stored = {method: _stored(method, scale, random) for method in (STORED[0], *STORING)}
            report_chunks(sweeps)
            timings = {"`coded_matmul`": [each["ours"] for each in sweeps], **stored}
            every = (experiment for own in timings.values() for experiment, _ in own)
            report_errors(timings, again=_median_times(every, scale.rough_rounds))


def sweep(product: Product, scale: Scale) -> dict[str, Timing]:
    """Time the `RIVALS`, and the "best" of a sweep.

    That is timed afresh, since the least of several noisy times owes much to luck.
    """
    click.echo(f"Sweeping {product.shape}", err=True)
    planner, whole = product.planner(), replace(product, chunks=("auto",) * 3)
    tilings = planner.sweep()
    plans = {"ours": planner.best(0)}
    plans["formula"] = replace(planner, model=without_trees(planner.model)).best(0)
    swept = *plans.values(), *(tilings[rank] for rank in _SWEPT_RANKS if rank < len(tilings))
    rough = _median_times((Multiplying(product, "coded", x) for x in swept), scale.rough_rounds)
    experiments: dict[str, Experiment] = {
        **{name: Multiplying(product, "coded", plan) for name, plan in plans.items()},
        "best": min(rough, key=rough.__getitem__),
        "given": Multiplying(product, "dask", planner.plain_dask()),
        "auto": Multiplying(whole, "dask", whole.planner().plain_dask()),
    }
    seconds = _median_times(experiments.values(), scale.rounds)
    return {name: (each, seconds[each]) for name, each in experiments.items()}


def _stored(method: str, scale: Scale, random: Random) -> list[Timing]:
    def experiment(side: int) -> Experiment:
        if method in STORING:
            return candidates.storing(method, side, random)[0]
        product = candidates.random_product(candidates.NARROW, side, random, units=8)
        return Multiplying.stored(product, method)

    return list(_median_times(map(experiment, scale.sides[::3]), scale.rounds).items())


def _median_times(experiments: Iterable[Experiment], rounds: int) -> dict[Experiment, float]:
    """Take turns, so that a slow spell of the machine hits all alike."""
    runs: dict[Experiment, Callable[[], float]] = {
        each: each.runner() for each in dict.fromkeys(experiments)
    }
    times = zip(*([run() for run in runs.values()] for _ in range(rounds)))
    return dict(zip(runs, map(statistics.median, times)))


def without_trees(model: LatencyModel) -> LatencyModel:
    forest = replace(model.formula.forest, leaves=0 * model.formula.forest.leaves)
    return replace(model, formula=replace(model.formula, forest=forest))


def report_chunks(sweeps: Sequence[dict[str, Timing]]) -> None:
    def line(name: str) -> list[str]:
        ratios = [each[name][1] / each["best"][1] for each in sweeps]
        return [RIVALS[name], f"{np.median(ratios):.2f}", f"{max(ratios):.2f}"]

    header = "time over the best of the sweep", "median", "worst"
    print_table("Chunks that the model chooses", header, map(line, RIVALS))


def report_errors(timings: dict[str, list[Timing]], again: dict[Experiment, float]) -> None:
    """``again`` has later times of the same work. No model can be much nearer than those are."""

    def ratios(own: list[Timing]) -> np.ndarray:
        """Return a row for each way of guessing, of its guesses over the measured times."""
        experiments, measured = zip(*own)
        table = [[each.work[column] for column in COLUMNS] for each in experiments]
        guesses = [model.predict(table, trees=True) for model in models]
        return np.divide([*guesses, [again[each] for each in experiments]], measured)

    def line(name: str, found: np.ndarray) -> list[str]:
        errors = np.median(np.abs(found - 1), axis=1)
        return [name, str(found.shape[1]), *(f"{error:.0%}" for error in errors)]

    timings = timings | {"all": [each for own in timings.values() for each in own]}
    models = cost_model(), without_trees(cost_model()), shipped_model()
    header = "after calibration", "the same without trees", "shipped model", "a second timing"
    lines = [line(name, ratios(own)) for name, own in timings.items()]
    every = ratios(timings["all"])
    lines.append(line("all, without a common factor", every / np.median(every, 1, keepdims=True)))
    print_table("Median error of predicted times", ("work", "shapes", *header), lines)


if __name__ == "__main__":
    validate()
