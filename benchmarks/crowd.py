"""The plugin's cost on a real scheduler with many workers: ``python -m benchmarks.crowd``."""

import asyncio
import contextlib
import functools
import logging
import multiprocessing
import operator
import resource
import time
from collections.abc import Callable
from typing import Any

import click
import dask
import dask.array as da
from distributed import Client, Worker, wait

import dask_coded as dc
from dask_coded.cli import clusters
from estimators.tables import print_table

PROCESSES = 5  # each has a limit on open files
_GIVE_UP_SECONDS = 120
# Hundreds of workers share each event loop, so they do without all chores, and may be late.
_QUIET = {
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1h",
    "distributed.comm.timeouts.connect": "120s",
    "coded.silence": "60s",
    "coded.patience": "60s",
    "coded.profile": None,
}


def _serve(address: str, count: int) -> None:
    async def serve() -> None:
        local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        workers = [await Worker(address, nthreads=1, memory_limit=0, **local) for _ in range(count)]
        await workers[0].finished()

    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with dask.config.set(_QUIET):
        asyncio.run(serve())


@click.command()
@click.option("--workers", default=500, show_default=True)
@click.option("--toy", is_flag=True, help="Use a few workers, only to see that it runs.")
def crowd(workers: int, toy: bool) -> None:
    """Print the table as Markdown: processor time of the scheduler's thread."""
    workers, side = (PROCESSES, 4) if toy else (workers, 40)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # for the workers' connections
    with dask.config.set(_QUIET), clusters.local(0) as client:
        context, given = (
            multiprocessing.get_context("spawn"),
            (client.scheduler.address, workers // PROCESSES),
        )
        processes = [
            context.Process(target=_serve, args=given, daemon=True) for _ in range(PROCESSES)
        ]
        try:
            for process in processes:
                process.start()
            client.wait_for_workers(workers)
            ours = functools.partial(dc.coded_matmul, chunks=8)
            lines = [
                ("plain Dask", _cost(client, operator.matmul, side)),
                ("under `protect`", _cost(client, operator.matmul, side, dc.protect)),
                ("`coded_matmul`", _cost(client, ours, side)),
            ]
            stored = [
                (
                    f"{count:,}",
                    _storing(client, count, da.Array.persist),
                    _storing(client, count, dc.persist),
                )
                for count in (workers, 10 * workers)
            ]
        finally:
            for process in processes:
                process.kill()
    print_table(f"{side**2:,} tiles on {workers} workers", ("", "for each tile"), lines)
    print_table("Persisting, for each chunk", ("chunks", "plain Dask", "`dc.persist`"), stored)


def _cost(
    client: Client, multiply: Callable[..., Any], side: int, context: Any = contextlib.nullcontext
) -> str:
    def spent() -> float:
        return client.run_on_scheduler(lambda: time.thread_time())

    for _ in range(2):  # the first makes the connections
        a = da.random.default_rng().random((8 * side, 8), chunks=8)
        b = da.random.default_rng().random((8, 8 * side), chunks=8)
        with context():
            product, before = multiply(a, b), spent()
            kept = clusters.finished(product, _GIVE_UP_SECONDS)
        seconds = spent() - before
        del kept
    click.echo(f"{seconds:.1f} s", err=True)
    return f"{1000 * seconds / side**2:.1f} ms"


def _storing(client: Client, chunks: int, persist: Callable[[da.Array], da.Array]) -> str:
    a = da.random.default_rng().random((64 * chunks, 8), chunks=(64, 8))
    before = client.run_on_scheduler(lambda: time.thread_time())
    wait(kept := persist(a), _GIVE_UP_SECONDS)
    seconds = client.run_on_scheduler(lambda: time.thread_time()) - before
    del kept
    return f"{1000 * seconds / chunks:.1f} ms"


if __name__ == "__main__":
    crowd()
