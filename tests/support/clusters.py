"""Clusters of real worker processes that no nanny restarts.

By default the scheduler runs in this process, and workers are forked within a second. With
``pytest --deployed`` both come from the `dask scheduler` and `dask worker` commands.
"""

import asyncio
import gc
import itertools
import logging
import multiprocessing
import time
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster, Worker
from distributed.core import Status

import dask_coded as dc
from dask_coded.cli.faults import Faults
from tests.support.watcher import Watcher

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.support.preload"])

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
FORKED = {"distributed.worker.multiprocessing-method": "forkserver"}  # for those with nannies
# So long that no hiccup of a busy test machine starts a backup.
PATIENT = {"coded.patience": "60s", "coded.silence": "60s"}
# Dask checks its own state after each event. Its other chores would take half of the processor.
_SETTINGS = {
    "distributed.worker.validate": True,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "400ms",
    "coded.pure-modules": ["tests.support.matrices"],
}


def _serve(scheduler, options):
    async def serve():
        async with Worker(
            scheduler, dashboard=False, dashboard_address="127.0.0.1:0", **options
        ) as worker:
            await worker.finished()

    gc.freeze()  # or a collection would copy every page that it shares with its parent
    dask.config.set(_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    asyncio.run(serve())


def until(condition, seconds=60):
    """Wait for a state. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the state was never reached"
        time.sleep(0.01)
    return value


def pause(dask_worker):
    """As when its memory is full."""
    dask_worker.memory_manager.memory_pause_fraction = False
    dask_worker.status = Status.paused


def resume(dask_worker):
    if dask_worker.status == Status.paused:
        dask_worker.status = Status.running


def _remembered(scheduler):
    plugin = scheduler.plugins["dask-coded"]
    tiles, shards, workloads = plugin.any_k.tiles, plugin.any_k.shards, plugin.any_k.workloads
    tables = [plugin.lineage.related, plugin.lineage.originals, plugin.live, plugin.edits.holds]
    tables += [tiles.by_decode, tiles.by_product, tiles.by_input, tiles.active]
    tables += [tiles.window.ready, tiles.window.weights, plugin.placement.pins, workloads.assigned]
    tables += [shards.chunks, shards.layouts, shards.holders, plugin.watchdog.timings]
    tables += [plugin.backups.of, plugin.backups.failures, plugin.backups.losers, plugin.faults]
    tables += [plugin.lineage.owners, plugin.checkpoints.graph_of, plugin.checkpoints.kept]
    tables += [plugin.repeats.verdicts, plugin.repeats.pure, plugin.repeats.delivered]
    tables += [plugin.permits.unstarted, plugin.permits.moved]
    keeper = plugin.keeper
    tables += [keeper.groups, keeper.chunks, keeper.withheld, keeper.striping.blocks]
    tables += [keeper.rebuilding.of, keeper.rebuilding.attempts, keeper.rebuilding.second_copies]
    tables += vars(plugin.lineage.stored).values()
    return [repr(table) for table in tables if table]


def all_are_heard(scheduler):
    seen = [ws.last_seen for ws in scheduler.workers.values()]
    return max(seen) - min(seen) < 0.7


def _reset(plugins):
    """A test that has failed still holds its futures."""

    def reset(scheduler):
        for name in scheduler.plugins.keys() - plugins - {"dask-coded"}:
            scheduler.remove_plugin(name)
        for name, client in list(scheduler.clients.items()):
            if name != "dask-coded":
                scheduler.client_releases_keys([ts.key for ts in client.wants_what], name)

    return reset


def _free_events(scheduler):
    """Tasks that wait to be let go do so on this event."""
    scheduler.extensions["events"].event_set("go")


class Cluster(Faults):
    """A client, its workers and their faults."""

    def __init__(self, client):
        super().__init__(client)
        self.client = client
        self._processes, self._numbers = [], itertools.count()

    @property
    def scheduler(self):
        return self.client.cluster.scheduler

    @property
    def plugin(self):
        return self.scheduler.plugins["dask-coded"]

    @property
    def frozen(self):
        """The workers that are frozen or slowed."""
        return set(self._throttles)

    @contextmanager
    def borrowed(self):
        """Lend the cluster to one test, and afterwards make it as it was."""
        count, plugins = len(self.workers), self.ask(lambda s: set(s.plugins))
        try:
            yield self
        finally:
            for worker in self.frozen:
                self.wake(worker)
            self.ask(_reset(plugins))
            self.wait_until_empty()
            for name in self.ask(lambda s: s.worker_plugins.keys() - {"shuffle"}):
                self.client.unregister_worker_plugin(name)
            self.ask(_free_events)
            self.wait_until_idle()
            self.ask(lambda s: s.extensions["events"]._events.clear())
            faults = self.ask(lambda s: getattr(s.plugins.get("dask-coded"), "faults", 0))
            dc.uninstall(self.client)
            for worker in self.workers[count:]:
                self.kill(worker)
            until(lambda: self.ask(lambda s: set(s.workers)) == set(self.workers))
            self.add_workers(count - len(self.workers))
            until(lambda: self.ask(all_are_heard))
        assert not faults

    def wait_until_idle(self):
        """Wait for every worker's threads, which may be running tasks that nobody wants."""

        def is_busy(dask_worker):
            return bool(dask_worker.state.executing or dask_worker.state.long_running)

        until(lambda: not any(self.client.run(is_busy, workers=self.workers).values()))

    def add_workers(self, count, **options):
        options = {"nthreads": 1, "memory_limit": "3GB", "host": "127.0.0.1", **options}
        names = {}
        for _ in range(count):
            name = f"worker{next(self._numbers)}"
            self._processes.append(process := self._start_worker({**options, "name": name}))
            names[name] = process.pid

        def addresses(s):
            running = {w.name: w.address for w in s.workers.values() if w.status != Status.init}
            return [running] if names.keys() <= running.keys() else None

        (running,) = until(lambda: self.ask(addresses))
        self.pids.update({running[name]: pid for name, pid in names.items()})
        return [running[name] for name in names]

    def _start_worker(self, options):
        arguments = self.client.scheduler.address, options
        process = _PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        return process

    def ask(self, question):
        """``question(scheduler)``, on the scheduler's own thread."""

        async def ask():
            return question(self.scheduler)

        return self.client.sync(ask)

    def settings(self, settings):
        """For the scheduler too, until the block ends."""
        return dask.config.set(settings)

    def wait_until_gone(self, *workers):
        until(lambda: not self.ask(lambda s: s.workers.keys() & set(workers)))

    def wait_until_empty(self):
        looks = itertools.count(1)

        def empty():
            if self.ask(lambda s: not s.tasks and "dask-coded" not in s.clients):
                return True
            if not next(looks) % 20:
                gc.collect()  # an exception's traceback can hold futures, in a cycle
            return False

        until(empty)

    def assert_clean(self):
        """No task is left, the plugin remembers none and had no fault, and all state is valid."""
        self.wait_until_empty()
        self.ask(lambda s: s.validate_state())
        left = self.ask(_remembered)
        assert not left, left  # outside pytest, an assertion shows no values

    def phase(self, worker):
        return self.ask(lambda s: s.plugins["dask-coded"].watchdog.phase(s.workers[worker]).name)

    def watch(self):
        watcher = Watcher(self.scheduler)
        self.ask(lambda s: s.add_plugin(watcher, name=f"watcher-{id(watcher)}"))
        return watcher

    def unwatch(self, watcher):
        self.ask(lambda s: s.remove_plugin(f"watcher-{id(watcher)}"))

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()


@contextmanager
def _in_this_process():
    options = {**LOCAL, "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=0, **options) as local, Client(local) as client:
        yield Cluster(client)


start = _in_this_process  # `pytest --deployed` replaces it


@contextmanager
def cluster(workers=8, *, validate=True, how=None, **options):
    settings = {**_SETTINGS, "distributed.scheduler.validate": validate}
    with dask.config.set(settings), (how or start)() as running, running:
        try:
            running.add_workers(workers, **options)
            yield running
        finally:
            running.close()
