"""Clusters of real worker processes that start in a second, and that no nanny restarts."""

import asyncio
import gc
import logging
import multiprocessing
import time
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster, Worker
from distributed.core import Status
from threadpoolctl import threadpool_limits

from dask_coded.cli.faults import Faults
from tests.support.watcher import Watcher

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["dask_coded.matmul", "tests.support.clusters"])


def _serve(scheduler, options):
    async def serve():
        async with Worker(
            scheduler, dashboard=False, dashboard_address="127.0.0.1:0", **options
        ) as worker:
            await worker.finished()

    threadpool_limits(1)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    asyncio.run(serve())


def until(condition, seconds=60):
    """Wait for a state. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the state was never reached"
        time.sleep(0.01)
    return value


def _remembered(plugin):
    tiles, store = plugin.tiles, plugin.store
    tables = [plugin.lineage.related, plugin._live, plugin.edits._holds, plugin.placement._loads]
    tables += [tiles.by_decode, tiles.by_product, tiles._by_input, tiles.active, tiles._weight]
    tables += [store._groups, store._layouts, plugin.watchdog._started, plugin.watchdog._reruns]
    return [table for table in tables if table]


class Cluster(Faults):
    """A client, its workers and their faults. The scheduler runs in this process."""

    def __init__(self, client):
        super().__init__(client)
        self.client = client
        self.scheduler = client.cluster.scheduler
        self._processes = []

    def add_workers(self, count, **options):
        options = {"nthreads": 1, "memory_limit": "3GB", "host": "127.0.0.1", **options}
        names = {}
        for _ in range(count):
            name = f"worker-{len(self._processes)}"
            arguments = self.scheduler.address, {**options, "name": name}
            self._processes.append(_PROCESSES.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            names[name] = self._processes[-1].pid
        until(
            lambda: self.ask(
                lambda s: (
                    names.keys() <= {w.name for w in s.workers.values() if w.status != Status.init}
                )
            )
        )
        added = {self.scheduler.aliases[name]: pid for name, pid in names.items()}
        self.pids.update(added)
        return list(added)

    def ask(self, question):
        """``question(scheduler)``, on the scheduler's own thread."""

        async def ask():
            return question(self.scheduler)

        return self.client.sync(ask)

    def wait_until_gone(self, *workers):
        until(lambda: not self.ask(lambda s: s.workers.keys() & set(workers)))

    def wait_until_empty(self):
        def empty():
            if self.ask(lambda s: not s.tasks and "dask-coded" not in s.clients):
                return True
            gc.collect()  # an exception's traceback can hold futures, in a cycle
            return False

        until(empty)

    def assert_clean(self):
        """No task is left, the plugin remembers none, and the scheduler's state is valid."""
        self.wait_until_empty()
        self.ask(lambda s: s.validate_state())
        assert not self.ask(lambda _: _remembered(self.plugin))

    @property
    def plugin(self):
        return self.scheduler.plugins["dask-coded"]

    def standing(self, worker):
        return self.ask(lambda s: self.plugin.watchdog.standing(s.workers[worker]).name)

    def watch(self):
        watcher = Watcher(self.scheduler)
        self.ask(lambda s: s.add_plugin(watcher, name=f"watcher-{id(watcher)}"))
        return watcher

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()


@contextmanager
def cluster(workers=8, *, validate=True, **options):
    settings = {
        "distributed.scheduler.validate": validate,
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as local,
        Client(local) as client,
        Cluster(client) as running,
    ):
        try:
            running.add_workers(workers, **options)
            yield running
        finally:
            running.close()
