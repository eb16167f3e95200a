"""What the plugin costs over a long life, and when idle: ``python -m benchmarks.endurance``."""

import statistics
import time

import click
import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait

import dask_coded as dc
from benchmarks.rig import Rig, rig, spread
from dask_coded.cli.clusters import finished
from dask_coded.planning.text import amount
from dask_coded.scheduling.adapter import NAME
from estimators.tables import print_table


@click.command()
@click.option("--toy", is_flag=True, help="Run a few products, only to see that it runs.")
def endurance(toy: bool) -> None:
    """Print the tables as Markdown. Nothing else should be running."""
    with rig(3 if toy else 8) as bench:
        _many_products(bench, 2 if toy else 100)
        _unrelated_work(bench, 10 if toy else 1000)


def _many_products(bench: Rig, batch: int) -> None:
    X = finished(dc.encode(da.random.default_rng().random((4000, 500))))
    random, lines, started, used = np.random.default_rng(), [], 0, 0
    for count in range(1, 21):
        times = []
        for _ in range(batch):
            start = time.perf_counter()
            (X @ random.random(500)).compute()
            times.append(time.perf_counter() - start)
        report = dc.report(last=batch)
        started, used = started + report.started, used + report.used
        if count in (1, 5, 10, 15, 20):
            bench.settle()
            workers = bench.client.run(_resident).values()
            tasks = len(bench.client.cluster.scheduler.tasks)
            memory = map(amount, (_resident(), sum(workers)))
            lines.append(
                (f"{count * batch:,}", f"{statistics.median(times):.3f} s", *memory, tasks)
            )
    header = "products", "each of the latest", "scheduler and client", "all workers", "tasks"
    print_table("One CodedArray", header, ([*map(str, line)] for line in lines))
    click.echo(f"Products started beyond the threshold: {started / used - 1:.2%}\n")


def _unrelated_work(bench: Rig, tasks: int) -> None:
    scheduler, client = bench.client.cluster.scheduler, bench.client
    plugin, times = scheduler.plugins[NAME], {"without the plugin": [], "with it": []}
    for _ in range(5):
        bench.settle()
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.remove_plugin(NAME))
        times["without the plugin"].append(_time_tasks(client, tasks))
        bench.settle()
        scheduler.add_plugin(plugin, name=NAME)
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
