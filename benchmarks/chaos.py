"""Seeded stories, judged against plain Dask: ``python -m benchmarks.chaos``."""

import gc
import sys
import traceback
import warnings
from collections import Counter

import click

import dask_coded as dc
from tests.support import clusters
from tests.support.stories import storing
from tests.support.stories.drawing import KINDS, WORKERS, draw
from tests.support.stories.playing import judge


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(min=1), default=1000)
@click.option("--seed", default=0, help="That of the first story.")
@click.option(
    "--kind", type=click.Choice([*KINDS, "stored"]), help="Play only stories of this kind."
)
def chaos(runs: int, seed: int, kind: str | None) -> None:
    """Fail if we hang, leak, give a wrong result, repeat a write, or do worse than plain Dask."""
    pending, failed, counts = list(range(seed, seed + runs)), [], Counter[str]()
    warnings.filterwarnings("ignore", category=dc.CodedWarning)
    gc.freeze()  # a full collection would otherwise take as long as a story
    while pending:
        with clusters.cluster(storing.WORKERS if kind == "stored" else WORKERS) as cluster:
            try:
                while pending:
                    click.echo(f"seed {pending[0]}", err=True)
                    counts.update(_play(cluster, pending[0], kind))
                    pending.pop(0)
            except Exception:
                traceback.print_exc()
                failed.append(pending.pop(0))
    events = ", ".join(f"{count} × {name}" for name, count in sorted(counts.items()))
    click.echo(f"{runs} stories with {events}. Failed seeds: {failed or 'none'}.")
    sys.exit(bool(failed))


def _play(cluster: clusters.Cluster, seed: int, kind: str | None) -> Counter[str]:
    if kind == "stored":
        return storing.play(cluster, seed)
    theirs, ours = judge(cluster, draw(seed, kind))
    counts = Counter(ours.struck)
    counts["failure of plain Dask"] += bool(theirs.errors)
    counts["failure of both"] += bool(ours.errors)
    return counts


if __name__ == "__main__":
    chaos()
