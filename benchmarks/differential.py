"""Random programs, each result compared with NumPy's: ``python -m benchmarks.differential``."""

import faulthandler
from collections import Counter
from contextlib import nullcontext

import click

from tests.support import clusters
from tests.support.programs.drawing import run

# Hypothesis varies what it has drawn before, so many short runs differ more than one long run.
_BATCH = 100
_HANG_SECONDS = 900  # for a batch, and the shortening of a program that fails


@click.command()
@click.option("--programs", type=click.IntRange(min=1), default=20_000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="That of the first hundred programs.")
def differential(programs: int, seed: int) -> None:
    """Stop at a wrong result, and print a short program for it. One seed in ten uses a cluster."""
    tally = Counter[str]()
    while tally["programs"] < programs:
        count, on_cluster = min(_BATCH, programs - tally["programs"]), seed % 10 == 9
        click.echo(f"seed {seed}", err=True)
        with clusters.cluster(4) if on_cluster else nullcontext() as cluster:
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            tally += run(count, cluster=cluster, start=seed)
        seed += 1
    passed = tally.pop("programs")
    click.echo(", ".join(f"{count} × {call}" for call, count in tally.most_common()))
    click.echo(f"{passed} programs passed, with {tally.total()} results.")


if __name__ == "__main__":
    differential()
