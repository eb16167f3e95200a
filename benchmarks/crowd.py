"""``python -m benchmarks.crowd`` measures the plugin's cost on a scheduler with many workers."""

import asyncio
import contextlib
import functools
import gc
import inspect
import logging
import multiprocessing
import operator
import resource
import sys
import threading
import time
import urllib.request
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
import dask
import dask.array as da
from distributed import Client, LocalCluster, Worker, wait

import dask_coded as dc
from dask_coded.cli import clusters
from dask_coded.monitoring import html, metrics
from dask_coded.text import amount
from estimators.tables import print_table

PROCESSES = 5  # each has a limit on open files
_GIVE_UP_SECONDS = 600  # for parity, 500 workers make 7,000 connections on the same few cores
_CLIENTS = 10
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


@contextlib.contextmanager
def _crowded(workers: int) -> Iterator[Client]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # for the workers' connections
    with dask.config.set(_QUIET), clusters.local(0) as client:
        context = multiprocessing.get_context("spawn")
        given = client.scheduler.address, workers // PROCESSES
        processes = [
            context.Process(target=_serve, args=given, daemon=True) for _ in range(PROCESSES)
        ]
        try:
            for process in processes:
                process.start()
            client.wait_for_workers(workers)
            yield client
        finally:
            for process in processes:
                process.kill()


@click.command()
@click.option("--workers", default=500, show_default=True)
@click.option("--memory", is_flag=True, help="Measure its memory over 10,000 jobs instead.")
@click.option("--toy", is_flag=True, help="Use a few workers, only to see that it runs.")
def crowd(workers: int, memory: bool, toy: bool) -> None:
    """Print tables as Markdown. Times are the processor time of the scheduler's thread."""
    workers, side = (PROCESSES, 4) if toy else (workers, 40)
    if memory:
        _memory(20 if toy else 10_000)
        return
    with _crowded(workers) as client:
        _jobs(client, workers, side)
        _status(client, workers, side, seconds=2 if toy else 30)


def _jobs(client: Client, workers: int, side: int) -> None:
    ours = functools.partial(dc.coded_matmul, chunks=8)
    lines = [
        ("plain Dask", _cost(client, operator.matmul, side)),
        ("under `protect`", _cost(client, operator.matmul, side, dc.protect)),
        ("`coded_matmul`", _cost(client, ours, side)),
    ]
    stored = [
        (f"{n:,}", _storing(client, n, da.Array.persist), _storing(client, n, dc.persist))
        for n in (workers, 10 * workers)
    ]
    print_table(f"{side**2:,} tiles on {workers} workers", ("", "for each tile"), lines)
    print_table("Persisting, for each chunk", ("chunks", "plain Dask", "`dc.persist`"), stored)


def _status(client: Client, workers: int, side: int, seconds: float) -> None:
    """Time the monitor's own calls: two whole runs differ by more than it costs."""
    with dask.config.set({"coded.protect": True}):
        client.run_on_scheduler(lambda dask_scheduler: dc.dask_setup(dask_scheduler))
    monitor, spent = client.cluster.scheduler.plugins["dask-coded"].monitor, Counter[str]()

    def time_calls(owner: Any, name: str, account: str) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            before, result = time.thread_time(), function(*arguments, **options)
            if inspect.iscoroutine(result):  # none of these waits while all workers are healthy
                with contextlib.suppress(StopIteration):
                    result.send(None)
                result = asyncio.sleep(0)
            spent[account] += time.thread_time() - before
            return result

        setattr(owner, name, timed)

    for name in "_look", "_look_after_change", "_act":
        time_calls(monitor, name, "record")
    time_calls(html.Page, "get", "page")
    time_calls(html.Page, "finish", "page")
    time_calls(metrics, "text", "metrics")

    def visit(page: str, pause: float) -> None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while not is_over.wait(pause):
            opener.open(client.dashboard_link.removesuffix("status") + page).read()

    def line(name: str, work: Callable[[], Any]) -> tuple[str, ...]:
        spent.clear()
        before = client.run_on_scheduler(lambda: time.thread_time())
        work()
        theirs = client.run_on_scheduler(lambda: time.thread_time()) - before - spent.total()
        parts = spent["record"], spent["page"], spent["metrics"], spent.total()
        return name, f"{theirs:.1f} s", *(f"{each / theirs:.2%}" for each in parts)

    is_over = threading.Event()
    wait(kept := dc.persist(da.ones((64 * workers, 8), chunks=(64, 8))), _GIVE_UP_SECONDS)
    with dask.config.set({"coded.retire-after": "1h"}), ThreadPoolExecutor() as threads:
        visits = [
            threads.submit(visit, "coded?sections", max(1, 0.008 * workers)),  # as an open page
            threads.submit(visit, "metrics", 15),
        ]
        try:
            lines = [line("a job runs", lambda: _cost(client, operator.matmul, side, rounds=1))]
            while client.cluster.scheduler.plugins["dask-coded"].is_watching:
                time.sleep(0.1)
            lines.append(line("idle", lambda: time.sleep(seconds)))
        finally:
            is_over.set()
    for each in visits:
        each.result()
    title = f"What the status adds, with {workers} workers and {kept.npartitions} stored chunks"
    header = "", "all else", "the record", "an open page", "metrics every 15 s", "together"
    print_table(title, header, lines)


def _memory(jobs: int) -> None:
    """Run jobs that are protected by default, from ten clients at a time that come and go."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with dask.config.set({"distributed.scheduler.preload": ["dask_coded"], "coded.protect": True}):
        cluster = LocalCluster(n_workers=1, processes=False, **local)

    def run(numbers: range) -> None:
        with Client(cluster.scheduler_address, set_as_default=False) as client:
            for number in numbers:
                client.submit(abs, number).result()

    lines, batch = [], jobs // 10
    with cluster, Client(cluster) as observer, ThreadPoolExecutor(_CLIENTS) as threads:
        for done in range(batch, jobs + 1, batch):
            list(
                threads.map(run, (range(done - batch + n, done, _CLIENTS) for n in range(_CLIENTS)))
            )
            size = amount(observer.run_on_scheduler(_plugin_bytes))
            click.echo(f"{done:,} jobs: {size}, {time.process_time():.0f} s", err=True)
            if done in (batch, jobs // 2, jobs):
                lines.append((f"{done:,}", size))
    print_table("Memory on the scheduler", ("after jobs", "all that the plugin holds"), lines)


def _plugin_bytes(dask_scheduler: Any) -> int:
    """Return the size of every object that the plugin's own objects and containers lead to."""
    found = [dask_scheduler.plugins["dask-coded"]]
    seen = {id(found[0])}
    for each in found:
        if isinstance(each, dict | list | tuple | set | deque) or "dask_coded" in str(type(each)):
            fresh = {id(x): x for x in gc.get_referents(each) if id(x) not in seen}
            seen.update(fresh)
            found += fresh.values()
    return sum(map(sys.getsizeof, found))


def _cost(
    client: Client,
    multiply: Callable[..., Any],
    side: int,
    context: Any = contextlib.nullcontext,
    rounds: int = 2,
) -> str:
    def spent() -> float:
        return client.run_on_scheduler(lambda: time.thread_time())

    for _ in range(rounds):  # the first makes the connections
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
