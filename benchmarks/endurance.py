"""What the plugin costs over a long life, and when idle: ``python -m benchmarks.endurance``."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click
import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait

import dask_coded as dc
from benchmarks.rig import Rig, rig, spread
from dask_coded.cli.clusters import finished
from dask_coded.text import amount, duration
from estimators.tables import print_table

_BATCHES = 20


@click.command()
@click.option("--toy", is_flag=True, help="Run a few products, only to see that it runs.")
def endurance(toy: bool) -> None:
    """Print the tables as Markdown. Nothing else should be running."""
    workers, batch = (3, 1) if toy else (8, 100)
    cases = {
        "plain Dask": (False, True),
        "dask-coded": (True, True),
        "dask-coded, spans off": (True, False),
    }
    # The scheduler lives in the client's process, so each case needs a new one.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        lines = [
            (name, *pool.submit(_many_products, workers, batch, *case).result())
            for name, case in list(cases.items())[-1 if toy else 0 :]
        ]
    header = "", "first", "last", "scheduler and client", "all workers", "beyond the threshold"
    title = f"{_BATCHES * batch:,} products: the time of each, and memory halfway and at the end"
    print_table(title, header, lines)
    with rig(workers) as bench:
        _unrelated_work(bench, 10 * batch)


def _many_products(workers: int, batch: int, coded: bool, spans: bool) -> list[str]:
    with rig(workers) as bench:
        if not spans:
            _switch_off_spans(bench.client)
        a = da.random.default_rng().random((4000, 500), chunks=(4000 // workers, -1))
        X, times, memory = finished(dc.encode(a) if coded else a), [], []
        started = used = 0
        for count in range(1, _BATCHES + 1):
            times.append(statistics.median(_time_product(X) for _ in range(batch)))
            if coded:
                report = dc.report(last=batch)
                started, used = started + report.started, used + report.used
            if count in (_BATCHES // 2, _BATCHES):
                bench.settle()
                memory.append((_resident(), sum(bench.client.run(_resident).values())))
    return [
        *map(duration, (times[0], times[-1])),
        *(" → ".join(map(amount, each)) for each in zip(*memory)),
        f"{started / used - 1:.2%}" if coded else "",
    ]


def _switch_off_spans(client: Client) -> None:
    """Dask keeps a span for each computation, and never drops one."""
    client.run(lambda dask_worker: bool(dask_worker.extensions.pop("spans")))
    client.cluster.scheduler.extensions["spans"].observe_tasks = lambda *_, **__: {}


def _time_product(X: Any) -> float:
    w, start = np.random.default_rng().random(X.shape[1]), time.perf_counter()
    (X @ w).compute()
    return time.perf_counter() - start


def _unrelated_work(bench: Rig, tasks: int) -> None:
    client, times = bench.client, {"without the plugin": [], "with it": []}
    for _ in range(5):
        bench.settle()
        dc.uninstall(client)
        times["without the plugin"].append(_time_tasks(client, tasks))
        dc.coded_matmul([[1.0]], [[1.0]]).compute()
        bench.settle()
        times["with it"].append(_time_tasks(client, tasks))
    print_table(f"{tasks:,} unrelated tasks", [*times], [[*map(spread, times.values())]])


def _time_tasks(client: Client, count: int) -> float:
    start = time.perf_counter()
    wait(client.map(abs, range(count), pure=False))
    return time.perf_counter() - start


def _resident() -> int:
    return psutil.Process().memory_info().rss


if __name__ == "__main__":
    endurance()
