"""Time real products for the model that ships in the package: ``python -m estimators.profile``."""

import csv
import gc
import itertools
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import click
import dask
import numpy as np

from dask_coded.cli import clusters
from dask_coded.cli.candidates import (
    FAMILIES,
    NARROW,
    random_product,
    single_products,
    stored_product,
    storing,
)
from dask_coded.cli.experiments import STORED, STORING, Experiment, warm_up
from dask_coded.cost.measurements import Row
from estimators.dataset import MEASUREMENTS


class Design(NamedTuple):
    """What to time on each cluster. Sides are those of a square with about as much data."""

    large: dict[int, tuple[int, ...]]  # for each count of workers, squares timed in two ways
    sides: tuple[int, int]  # the range of all the other products
    singles: int
    ways: int  # for each of the singles
    stored: int
    rounds: int


FULL = Design({2: (4400, 3300), 4: (4800, 3000), 8: (4000, 3600)}, (160, 2600), 15, 5, 12, 5)
LINK = Design({4: (), 8: ()}, (400, 1100), 3, 3, 3, 3)
TOY = Design({3: ()}, (60, 120), 3, 3, 3, 1)

_LONG_SECONDS = 0.5  # such a product varies less, and is timed only in every second round


@click.command(context_settings={"show_default": True})
@click.option(
    "--measurements", type=click.Path(dir_okay=False, path_type=Path), default=MEASUREMENTS
)
@click.option(
    "--link",
    is_flag=True,
    help="Append a few rows that were timed on a slow network. Run it under benchmarks.link.",
)
@click.option("--toy", is_flag=True, help="Time a few tiny products, only to see that it runs.")
def profile(measurements: Path, link: bool, toy: bool) -> None:
    """Time products on local clusters, and write them as CSV. Nothing else should be running."""
    if link != bool(dask.config.get("coded.bandwidth")):
        raise click.ClickException(
            "--link and the setting `coded.bandwidth` go together. "
            "Run `python -m benchmarks.link python -m estimators.profile --link`."
        )
    if toy and measurements == MEASUREMENTS:
        raise click.ClickException("Toy rows must not train the model. Give --measurements a path.")
    design = TOY if toy else LINK if link else FULL
    append = link and measurements.exists()
    with (
        dask.config.set({"coded.profile": None}),
        measurements.open("a" if append else "w", newline="") as stream,
    ):
        writer = csv.writer(stream, lineterminator="\n")
        for count, row in enumerate(_measurements(design, seed=100 * link), 1):
            if count == 1 and not append:
                writer.writerow(row.keys())
            writer.writerow(row.values())
            stream.flush()
    click.echo(f"Wrote {count} rows to {measurements}.")


def _measurements(design: Design, seed: int) -> Iterator[Row]:
    for workers in design.large:
        with clusters.local(workers):
            warm_up()
            planned = list(experiments(design, workers, Random(seed + workers)))
            times: list[list[float]] = [[] for _ in planned]
            gc.freeze()  # or each collection would stall the scheduler, which shares this process
            # In rounds, so that a slow spell of the machine spoils no experiment's median.
            for turn in range(design.rounds):
                click.echo(f"{workers} workers, round {turn + 1} of {design.rounds}", err=True)
                for experiment, own in zip(planned, times):
                    if turn % 2 == 0 or min(own) < _LONG_SECONDS:
                        own.append(experiment.runner()())
            yield from map(Experiment.outcome, planned, times)


def experiments(design: Design, workers: int, random: Random) -> Iterator[Experiment]:
    """Those of one cluster. Each cluster gets shapes of its own."""

    def sides(count: int) -> list[int]:
        # Evenly spaced roots: small products are cheap, but large ones matter more.
        roots = np.linspace(*np.sqrt(design.sides), count)
        return [round(root**2 * random.uniform(0.9, 1.1)) for root in roots.tolist()]

    for side in design.large[workers]:
        product = random_product("square", side, random, units=random.choice([8, 18, 27]))
        yield from single_products(product, 2, random)
    families = itertools.cycle((*FAMILIES, *FAMILIES, NARROW))
    for side, family in zip(reversed(sides(design.singles)), families):
        yield from single_products(random_product(family, side, random), design.ways, random)
    for side, method in zip(reversed(sides(design.stored)), itertools.cycle(STORED)):
        yield stored_product(method, side, random)
    for side, method in zip(reversed(sides(design.stored)), itertools.cycle(STORING)):
        yield from storing(method, 2 * side, random)


if __name__ == "__main__":
    profile()
