"""Random jobs with random faults at random moments: ``python -m benchmarks.chaos``."""

import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from random import Random

import click
import dask.array as da
import numpy as np

import dask_coded as dc
from benchmarks.rig import forgive
from tests.support import clusters
from tests.support.clusters import until
from tests.support.matrices import assert_close, dense, lazy
from tests.support.watcher import Watcher

WORKERS = 8
_CODES = (1, 1, 1), (2, 1, 1), (2, 2, 1), (3, 2, 1), (1, 1, 3), (2, 1, 2), (1, 4, 1)
_KINDS = "single", "chained", "vectors", "partners", "reencoded"
_HANG_SECONDS = 60


@click.command()
@click.option("--runs", type=click.IntRange(min=1), default=200, show_default=True)
@click.option("--seed", default=0, show_default=True, help="That of the first run.")
def chaos(runs: int, seed: int) -> None:
    """Fail if any run gives a wrong result, hangs or leaks. The scheduler validates its state."""
    pending, failed, struck = list(range(seed, seed + runs)), [], Counter[str]()
    warnings.filterwarnings("ignore", "A CodedArray on", dc.CodedWarning)
    while pending:
        with clusters.cluster(WORKERS) as cluster:
            watcher = cluster.watch()
            try:
                while pending:
                    struck.update(run(cluster, watcher, pending[0]))
                    pending.pop(0)
            except Exception:
                traceback.print_exc()
                failed.append(pending.pop(0))
    faults = ", ".join(f"{count} × {fault}" for fault, count in sorted(struck.items()))
    click.echo(f"{runs} runs with {faults}. Failed seeds: {failed or 'none'}.")
    sys.exit(bool(failed))


def run(cluster: clusters.Cluster, watcher: Watcher, seed: int) -> list[str]:
    """One job with as many faults as it claims to tolerate. Return those that struck."""
    random, struck = Random(seed), []
    kind, stragglers = random.choice(_KINDS), random.choice([1, 2, 2])
    click.echo(f"seed {seed}: {kind}", err=True)

    def strike(worker: str) -> None:
        struck.append(random.choice(["slow", "freeze", "kill"]))
        getattr(cluster, struck[-1])(worker)

    for _ in range(stragglers):
        prefix = random.choice(["", "", "coded", "coded-multiply", "coded-decode"])
        after = random.randrange(2 if prefix == "coded-decode" else 6 if prefix else 24)
        watcher.strike(strike, prefix, random.choice(["processing", "memory"]), after)
    _check(cluster, _job(kind, stragglers, Random(random.random())))
    cluster.ask(lambda _: watcher.reset())
    cluster.assert_clean()

    for worker in cluster.workers:
        cluster.wake(worker)
    until(lambda: cluster.ask(lambda s: len(s.workers) == len(cluster.workers)))
    cluster.add_workers(WORKERS - len(cluster.workers))
    # Each worker must be heard from again, or the next run would start with faults of this one.
    heard = cluster.ask(lambda s: max(ws.last_seen for ws in s.workers.values()))
    until(lambda: cluster.ask(lambda s: all(ws.last_seen >= heard for ws in s.workers.values())))
    until(lambda: not cluster.ask(forgive))
    return struck


def _check(cluster: clusters.Cluster, job: Iterator[tuple[da.Array, np.ndarray]]) -> None:
    for result, expected in job:
        assert_close(cluster.client.compute(result).result(_HANG_SECONDS), expected)


def _job(kind: str, stragglers: int, random: Random) -> Iterator[tuple[da.Array, np.ndarray]]:
    rows, inner, columns = sizes = [random.randint(20, 200) for _ in range(3)]
    down, deep, across = (-(-size // random.randint(1, 3)) for size in sizes)
    a, b = lazy(1, (rows, inner), (down, deep)), lazy(2, (inner, columns), (deep, across))
    A, B = dense(1, a.shape), dense(2, b.shape)
    m, n, p = random.choice(_CODES)
    code = dc.Code(m, n, p, p * m * n + p - 1 + stragglers)
    if kind in ("single", "chained"):
        c = dc.coded_matmul(a, b, code=code, chunks=(down, across))
        if kind == "single":
            yield c + 1, A @ B + 1
        else:
            yield dc.coded_matmul(c.T, a, stragglers=stragglers), (A @ B).T @ A
        return
    X = dc.encode(a, code, chunks=(down, random.choice([deep, inner]))).persist()
    if kind == "partners":
        yield X @ dc.encode(b, like=X, chunks=across).persist(), A @ B
        return
    yield X @ random.choice([B, b])[:, 0], A @ B[:, 0]
    if kind == "reencoded":
        axis = random.choice("mnp")
        X = X.reencode(**{axis: 2 * getattr(code, axis)}).persist()
    yield X.T @ A[:, :3], A.T @ A[:, :3]
    yield X.decode(), A


if __name__ == "__main__":
    chaos()
