"""Re-encoding in place against encoding again: ``python -m benchmarks.reencoding``.

The jobs and changes are those of Su et al., "Dynamic Coding for Distributed Matrix Multiplication".
"""

import statistics
import time
from collections.abc import Callable, Iterator

import click
import dask
import numpy as np
from distributed import wait

import dask_coded as dc
from benchmarks.rig import Rig, rig, touch_memory
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import Product
from estimators.tables import print_table

JOBS = (1024, 2048, 4096), (2048, 2048, 2048), (2048, 1024, 2048)
TARGETS = (8, 2, 2), (2, 16, 2), (2, 2, 8), (4, 4, 4)
SHARDS = 72

Partners = tuple[dc.CodedArray, dc.CodedArray]


@click.command()
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--toy", is_flag=True, help="Use one tiny case, only to see that it runs.")
def reencoding(rounds: int, toy: bool) -> None:
    """Print the table as Markdown. For a slow network, run it under benchmarks.link."""
    jobs, targets = ([(32, 32, 32)], TARGETS[:1]) if toy else (JOBS, TARGETS)
    with rig(4 if toy else 8) as bench:
        lines = [line for shape in jobs for line in _job(bench, shape, targets, rounds)]
    header = "job", "new (m, n, p)", "in place", "again", "ratio"
    print_table("Re-encoding", (*header, "whole job, in place", "again", "saved", "error"), lines)


def _job(bench: Rig, shape: tuple[int, ...], targets: tuple, rounds: int) -> Iterator[list[str]]:
    product = Product("", shape, shape)
    a, b = finished(product.left()), finished(product.right())
    expected = a.compute() @ b.compute()

    def again(*numbers: int) -> Partners:
        X = dc.encode(a, dc.Code(*numbers, SHARDS), stragglers=0, chunks=-1)
        return X, dc.encode(b, like=X, chunks=-1)

    def in_place(m: int, n: int, p: int) -> Partners:
        return tuple(each.reencode(m=m, n=n, p=p, shards=SHARDS) for each in first)

    def run(change: Callable[..., Partners], target: tuple[int, ...]) -> tuple[float, float, float]:
        bench.settle()
        touch_memory()
        start = time.perf_counter()
        X, Y = _persisted(change(*target))
        changed = time.perf_counter()
        c = finished(X @ Y)
        whole = time.perf_counter() - start
        error = np.linalg.norm(c.compute() - expected) / np.linalg.norm(expected)
        return changed - start, whole, error

    first = _persisted(again(2, 2, 2))
    for target in targets:
        runs = [(*run(in_place, target), *run(again, target)) for _ in range(rounds)]
        local, local_job, error, fresh, fresh_job, _ = map(statistics.median, zip(*runs))
        line = ["×".join(map(str, shape)), str(target), f"{local:.2f} s", f"{fresh:.2f} s"]
        line += [f"{fresh / local:.1f}", f"{local_job:.2f} s", f"{fresh_job:.2f} s"]
        click.echo(" ".join(line), err=True)
        yield [*line, f"{1 - local_job / fresh_job:.0%}", f"{error:.0e}"]


def _persisted(partners: Partners) -> Partners:
    partners = dask.persist(*partners)
    wait(partners)
    return partners


if __name__ == "__main__":
    reencoding()
