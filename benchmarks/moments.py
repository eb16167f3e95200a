"""What a fault costs at each moment of a job: ``python -m benchmarks.moments``."""

import statistics

import click

import dask_coded as dc
from benchmarks.rig import CONDITIONS, Fault, rig, spread
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import Product
from estimators.tables import print_table

MOMENTS = 0.02, 0.25, 0.5, 0.75, 0.9


@click.command()
@click.option("--side", default=6600, show_default=True, help="Of the squares.")
@click.option("--toy", is_flag=True, help="Use a tiny product, only to see that it runs.")
def moments(side: int, toy: bool) -> None:
    """Print the table as Markdown. Healthy runs take turns with the faulty ones."""
    side = 200 if toy else side
    product = Product("", (side,) * 3, (side // 4, side, side // 4))

    def seconds(fault: Fault | None = None, after: float = 0) -> float:
        a, b = product.left(), product.right()
        reading, _ = bench.measure(lambda: finished(dc.coded_matmul(a, b), 120), fault, after=after)
        return reading.seconds

    with rig(3 if toy else 8) as bench:
        healthy, faulty = [seconds()], {}
        for moment in MOMENTS[:1] if toy else MOMENTS:
            after = moment * min(healthy)
            faulty[moment] = [seconds(CONDITIONS[each], after) for each in ("frozen", "killed")]
            healthy.append(seconds())
    print_table(
        f"Seconds added to a job of {spread(healthy)}",
        ("the fault comes at", "frozen", "killed"),
        (
            (f"{moment:.0%}", *(f"{each - statistics.median(healthy):+.1f}" for each in times))
            for moment, times in faulty.items()
        ),
    )


if __name__ == "__main__":
    moments()
