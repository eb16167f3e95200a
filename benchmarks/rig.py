"""A local cluster with meters on it, and the faults that benchmarks inflict."""

import contextlib
import gc
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import click
import dask
import numpy as np
import psutil
from distributed import Client, futures_of

import dask_coded as dc
from dask_coded.cli import clusters
from dask_coded.cli.experiments import warm_up
from dask_coded.cli.faults import Faults
from dask_coded.compat.internals import NAME

Fault = Callable[[Faults, str], None]

CONDITIONS: dict[str, Fault | None] = {
    "healthy": None,
    "5%": Faults.slow,
    "frozen": Faults.freeze,
    "killed": Faults.kill,
}

_SAMPLE_SECONDS = 0.05
_STRIDE = 3  # so that a few turns reach all round the workers
_TOUCHED_BYTES = 2 * 2**30  # as much as most jobs take


class Reading(NamedTuple):
    seconds: float  # infinite if the job was given up
    peak_bytes: float  # the resident memory of all workers, above that of idle ones


class Rig:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._idle_bytes = _resident(self._processes())

    def measure(
        self,
        job: Callable[[], Any],
        fault: Fault | None = None,
        *,
        after: float = 0.0,
        kept: Any = None,
        turn: int = 0,
    ) -> tuple[Reading, Any]:
        """Run a job, which gives up by raising TimeoutError.

        The fault strikes ``after`` seconds in, at a worker that holds some of ``kept``, or else is
        running a task, so that no contender escapes it by luck. Each ``turn`` picks another.
        """
        self.settle()
        touch_memory()
        processes, before, done = self._processes(), set(self.client.nthreads()), threading.Event()
        held = self.client.who_has(futures_of(kept)).values() if kept is not None else ()
        holders = sorted({worker for each in held for worker in each})
        workers = list(self.client.cluster.scheduler.workers.values())

        def strike() -> None:
            done.wait(after)
            while fault and not done.wait(0.001):
                if targets := holders or sorted(ws.address for ws in workers if ws.processing):
                    fault(faults, targets[_STRIDE * turn % len(targets)])
                    break

        with Faults(self.client) as faults, _peak_memory(processes) as peak:
            striker = threading.Thread(target=strike)
            striker.start()
            start = time.perf_counter()
            try:
                result, seconds = job(), time.perf_counter() - start
            except TimeoutError:
                result, seconds = None, float("inf")
            finally:
                done.set()
                striker.join()
        self._await_workers(faults, before)
        return Reading(seconds, peak[0] - self._idle_bytes), result

    def settle(self) -> None:
        """Wait for what the last job left running, and have the plugin forget whom it suspected.

        Otherwise a job would gain from what an earlier one found out, plain Dask's too.
        """
        gc.collect()
        while any(self.client.run(_is_busy).values()):
            time.sleep(_SAMPLE_SECONDS)
        while self.client.run_on_scheduler(forgive):
            time.sleep(_SAMPLE_SECONDS)

    def prepare(self, coded: bool) -> None:
        """Plain Dask runs without our plugin, which would help it. We run on a used cluster."""
        if not coded:
            with warnings.catch_warnings(action="ignore", category=dc.CodedWarning):
                dc.uninstall(self.client)
        elif NAME not in self.client.cluster.scheduler.plugins:
            a = np.random.default_rng().random((8 * len(self.client.nthreads()), 2))
            dc.coded_matmul(a, a.T[:, :2], chunks=(2, 2)).compute()

    def _await_workers(self, faults: Faults, before: Collection[str]) -> None:
        """A nanny replaces a worker that was killed."""
        if len(faults.workers) < len(before):
            while self.client.nthreads().keys() <= set(before):
                time.sleep(_SAMPLE_SECONDS)
            warm_up()

    def _processes(self) -> list[psutil.Process]:
        return [psutil.Process(pid) for pid in Faults(self.client).pids.values()]


@contextlib.contextmanager
def rig(workers: int = 8, **options: Any) -> Iterator[Rig]:
    """Single-threaded worker processes, planned for by the shipped model."""
    with (
        dask.config.set({"coded.profile": None}),
        clusters.local(workers, **options) as client,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "(A CodedArray|Stored data) on")  # we cause the losses
        warnings.filterwarnings("ignore", "Sending large graph")
        warm_up()
        gc.freeze()  # so that a collection before each job is quick
        yield Rig(client)


def median(readings: Sequence[Reading]) -> Reading:
    return Reading(*map(statistics.median, zip(*readings)))


def spread(seconds: Sequence[float]) -> str:
    """The median, with the range."""
    if statistics.median(seconds) == float("inf"):
        return "did not finish"
    if len(seconds) == 1:
        return f"{seconds[0]:.3g} s"
    return f"{statistics.median(seconds):.3g} s ({min(seconds):.3g}–{max(seconds):.3g})"


def touch_memory() -> None:
    """A virtual machine may hand free pages back to its host, and then takes 30 times as long to
    use them again. A job would otherwise gain from following one that had used much memory.
    """
    if not click.get_current_context().params["toy"]:  # it would be most of a toy run's time
        np.ones(min(_TOUCHED_BYTES, psutil.virtual_memory().available // 4), np.uint8)


def _is_busy(dask_worker: Any) -> bool:
    return bool(dask_worker.state.executing_count or dask_worker.state.in_flight_workers)


def forgive(dask_scheduler: Any) -> bool:
    """Say whether a worker's heartbeats still show the last fault."""
    if plugin := dask_scheduler.plugins.get(NAME):
        plugin.watchdog.stand_down(time.time())
        plugin._last_busy = 0
    turns = [ws.metrics["event_loop_interval"] for ws in dask_scheduler.workers.values()]
    return max(turns) > 2 * statistics.median(turns)


def _resident(workers: Sequence[psutil.Process]) -> int:
    total = 0
    for process in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextlib.contextmanager
def _peak_memory(workers: Sequence[psutil.Process]) -> Iterator[list[int]]:
    peak, done = [_resident(workers)], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            peak[0] = max(peak[0], _resident(workers))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
