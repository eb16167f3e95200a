"""Re-encoding in place against encoding again: ``python -m benchmarks.reencoding``.

The jobs and changes are those of Su et al., "Dynamic Coding for Distributed Matrix Multiplication".
"""

import statistics
import time
from collections.abc import Callable, Iterator

import click
import dask
import numpy as np
from distributed import futures_of, wait
from threadpoolctl import threadpool_limits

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
@click.option("--rounds", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--toy", is_flag=True, help="Use one tiny case, only to see that it runs.")
def reencoding(rounds: int, toy: bool) -> None:
    """Print the table as Markdown. For a slow network, run it under benchmarks.link."""
    jobs, targets = ([(32, 32, 32)], TARGETS[:1]) if toy else (JOBS, TARGETS)
    with rig(4 if toy else 8) as bench:
        lines = [line for shape in jobs for line in _job(bench, shape, targets, rounds)]
    header = "job", "new (m, n, p)", "encoding again", "one worker's arithmetic", "ratio"
    print_table("Re-encoding", (*header, "in place, end to end", "ratio"), lines)


def _job(bench: Rig, shape: tuple[int, ...], targets: tuple, rounds: int) -> Iterator[list[str]]:
    product = Product("", shape, shape)
    a, b = finished(product.left()), finished(product.right())
    v = np.random.default_rng().random(shape[-1])
    expected = a.compute() @ (b.compute() @ v)

    def again(*numbers: int) -> Partners:
        X = dc.encode(a, dc.Code(*numbers, SHARDS), stragglers=0, chunks=-1)
        return X, dc.encode(b, like=X, chunks=-1)

    def in_place(m: int, n: int, p: int) -> Partners:
        return tuple(each.reencode(m=m, n=n, p=p, shards=SHARDS) for each in first)

    def seconds(change: Callable[..., Partners], target: tuple[int, ...]) -> float:
        bench.settle()
        touch_memory()
        start = time.perf_counter()
        X, Y = _persisted(change(*target))
        elapsed = time.perf_counter() - start
        if change is in_place:
            np.testing.assert_allclose(((X @ Y) @ v).compute(), expected, rtol=1e-6)
        return elapsed

    first = _persisted(again(2, 2, 2))
    for target in targets:
        arithmetic = _one_workers_seconds(first, in_place(*target))
        local, fresh = (
            statistics.median(seconds(change, target) for _ in range(rounds))
            for change in (in_place, again)
        )
        line = ["×".join(map(str, shape)), str(target), f"{fresh:.1f} s", f"{arithmetic:.4f} s"]
        line += [f"{fresh / arithmetic:.0f}", f"{local:.2f} s", f"{fresh / local:.0f}"]
        click.echo(" ".join(line), err=True)
        yield line


def _one_workers_seconds(old: Partners, new: Partners) -> float:
    """Time the two tasks that change one of the paper's workers, which has a shard of each."""
    futures = {each.key: each for each in futures_of(old)}

    def once(slot: int) -> float:
        tasks = [each._shards.graph[each._shards.ref(0, 0, slot).key] for each in new]
        shards = {key: futures[key].result() for task in tasks for key in task.dependencies}
        np.ones(2**24).sum()  # so that the shards are not in the processor's cache
        start = time.perf_counter()
        for task in tasks:
            task(shards)
        return time.perf_counter() - start

    with threadpool_limits(1):
        return statistics.median(map(once, range(3)))


def _persisted(partners: Partners) -> Partners:
    partners = dask.persist(*partners)
    wait(partners)
    return partners


if __name__ == "__main__":
    reencoding()
