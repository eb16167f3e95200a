"""Seeded stories, judged against plain Dask: ``python -m benchmarks.chaos``."""

import gc
import sys
import traceback
import warnings
from collections import Counter

import click

import dask_coded as dc
from tests.support import clusters
from tests.support.stories.drawing import KINDS, WORKERS, draw
from tests.support.stories.playing import judge


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(min=1), default=1000)
@click.option("--seed", default=0, help="That of the first story.")
@click.option("--kind", type=click.Choice(KINDS), help="Play only stories of this kind.")
def chaos(runs: int, seed: int, kind: str | None) -> None:
    """Fail if we hang, leak, give a wrong result, repeat a write, or do worse than plain Dask."""
    pending, failed, counts = list(range(seed, seed + runs)), [], Counter[str]()
    warnings.filterwarnings("ignore", category=dc.CodedWarning)
    gc.freeze()  # a full collection would otherwise take as long as a story
    while pending:
        with clusters.cluster(WORKERS) as cluster:
            try:
                while pending:
                    click.echo(f"seed {pending[0]}", err=True)
                    theirs, ours = judge(cluster, draw(pending[0], kind))
                    counts.update(ours.struck)
                    counts["failure of plain Dask"] += bool(theirs.errors)
                    counts["failure of both"] += bool(ours.errors)
                    pending.pop(0)
            except Exception:
                traceback.print_exc()
                failed.append(pending.pop(0))
    events = ", ".join(f"{count} × {name}" for name, count in sorted(counts.items()))
    click.echo(f"{runs} stories with {events}. Failed seeds: {failed or 'none'}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    chaos()
