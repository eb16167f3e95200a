"""The cost model, as it learns from ordinary jobs: ``python -m benchmarks.learning``.

Run it under `benchmarks.link` for a cluster that is unlike the one that the shipped model knows.
"""

import statistics
import tempfile
from pathlib import Path
from random import Random

import click
import dask

import dask_coded as dc
from benchmarks.rig import rig
from dask_coded.cli.candidates import FAMILIES, random_product
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import Experiment, Product
from estimators.tables import print_table

JOBS, TRIALS, RIVALS = 20, 16, 3


@click.command()
@click.option("--workers", default=3, show_default=True)
@click.option("--toy", is_flag=True, help="Use a few tiny jobs, only to see that it runs.")
def learning(workers: int, toy: bool) -> None:
    """Print the table as Markdown. The trials are products that no model has seen."""
    random = Random(0)

    def products(count: int) -> list[Product]:
        sides = (random.randint(*((60, 90) if toy else (900, 2200))) for _ in range(count))
        return [random_product(random.choice(FAMILIES), side, random) for side in sides]

    # No one has told it of a slow link.
    with (
        rig(workers),
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"coded.bandwidth": None}),
    ):
        trials = products(1 if toy else TRIALS)
        lines = [("shipped", *_errors(trials))]
        with dask.config.set({"coded.profile": Path(folder, "learned.json")}):
            with dask.config.set({"coded.learn": True}):
                for product in products(2 if toy else JOBS):
                    finished(dc.coded_matmul(finished(product.left()), finished(product.right())))
                dc.plan((1, 1), (1, 1))  # which takes in the last job
            lines.append((f"after {JOBS} jobs", *_errors(trials)))
    header = "model", "median error", "within its range", "over the best plan, median", "worst"
    print_table("Learning from use", header, lines)


def _errors(trials: list[Product]) -> list[str]:
    errors, covered, regrets = [], [], []
    for product in trials:
        chosen = dc.plan(product.left(), product.right())
        rivals = [each for each in product.planner().sweep() if each != chosen]
        plans = chosen, *rivals[: 3 * RIVALS : 3]
        own, *others = (Experiment(product, "coded", each).measure()["seconds"] for each in plans)
        errors.append(abs(chosen.seconds / own - 1))
        covered.append(chosen.seconds_range[0] <= own <= chosen.seconds_range[1])
        regrets.append(own / min(own, *others) - 1)
    figures = (
        statistics.median(errors),
        statistics.mean(covered),
        statistics.median(regrets),
        max(regrets),
    )
    return [f"{each:.0%}" for each in figures]


if __name__ == "__main__":
    learning()
