"""Play a story both ways, and judge."""

import contextlib
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import wait as wait_for_threads
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from distributed import Client, futures_of

import dask_coded as dc
from dask_coded.backups.rescue import checkpoints
from tests.support.clusters import all_are_heard, pause, resume, until
from tests.support.effects import WRITERS, CountWrites, lines
from tests.support.matrices import assert_close
from tests.support.stories.drawing import FAULTS, WORKERS
from tests.support.stories.jobs import Job

_HANG_SECONDS = 60


@dataclass
class Outcome:
    errors: list[BaseException] = field(default_factory=list)  # of the job and its company
    deaths: int = 0  # of workers that the story did not end
    struck: list[str] = field(default_factory=list)  # the events that came about


def judge(cluster, story):
    """Raise unless we do all that plain Dask does. Return both outcomes."""
    dc.uninstall(cluster.client)
    theirs = _Play(cluster, story, coded=False).run()
    with _as_if_large() if story.seed % 2 else contextlib.nullcontext():
        ours = _Play(cluster, story, coded=True).run()
    cluster.assert_clean()
    for error in ours.errors:
        if not theirs.errors or isinstance(error, AssertionError | TimeoutError | dc.CodedError):
            raise error
    assert ours.deaths <= theirs.deaths
    return theirs, ours


def _as_if_large():
    """Every result of a protected job becomes a checkpoint."""
    return mock.patch.object(checkpoints, "_is_worth_keeping", return_value=True)


class _Play:
    def __init__(self, cluster, story, coded):
        self.cluster, self.client, self.story = cluster, cluster.client, story
        self.job, self.outcome = Job(story, coded), Outcome()
        self.coded, self.watcher, self.threads = coded, cluster.watch(), ThreadPoolExecutor(16)
        self.over, self.ended, self.unrelated = threading.Event(), set(), []
        self.jobs, self.chores = [], []

    def run(self):
        if self.story.kind != "writes":
            return self._play(self._compute, self.client)
        with tempfile.TemporaryDirectory() as name:
            folder, counts = Path(name), []
            self.client.register_plugin(CountWrites(WRITERS[self.story.writer], folder))
            self._play(lambda: counts.extend([self.job.write(folder), len(lines(folder / "log"))]))
            self.cluster.wait_until_idle()
            self.client.unregister_worker_plugin(CountWrites.name)
            if self.coded and counts:
                expected, on_return = counts
                assert expected == on_return == len(lines(folder / "log")), self.story.writer
        return self.outcome

    def _play(self, *job):
        for event in self.story.events:
            if event.name in FAULTS:
                strike = self._fault(event)
                prefix = event.prefix if self.coded else ""
                self.watcher.strike(strike, prefix, event.state, event.after)
        self.jobs.append(self.threads.submit(*job))
        for event in sorted(self.story.events, key=lambda each: each.after):
            if event.name not in FAULTS:
                self._await_moment(event)
                self.outcome.struck.append(event.name)
                kept = self.jobs if event.name in ("thread", "client") else self.chores
                kept.append(self.threads.submit(getattr(self, f"_{event.name}"), event))
        if not (self.coded and self.story.can_be_rescued):
            wait_for_threads(self.jobs, timeout=3 if self.coded else 0.5)
            self._end_faults()
        self.outcome.errors += filter(None, (each.exception() for each in self.jobs))
        self._end_faults()
        self.outcome.errors += filter(None, (each.exception() for each in self.chores))
        self._check_what_is_left()
        self._restore()
        return self.outcome

    def _await_moment(self, event):
        """A job that a fault holds up may never reach it."""
        latest, watcher = time.monotonic() + 0.3, self.watcher
        until(lambda: watcher.transitions >= event.after or time.monotonic() > latest)

    def _compute(self, client):
        for result, expected in self.job.steps(client):
            assert_close(client.compute(result).result(_HANG_SECONDS), expected)

    def _fault(self, event):
        def strike(worker):
            if worker in self.cluster.pids and worker not in self.ended:
                self.outcome.struck.append(event.name)
                self.ended.update([worker] * (event.name == "kill"))
                getattr(self.cluster, event.name.replace("stall", "freeze"))(worker)
                if event.name == "stall":
                    self.chores.append(self.threads.submit(self._wake, worker, event.seconds))

        return strike

    def _wake(self, worker, seconds):
        self.over.wait(seconds)
        self.cluster.wake(worker)

    def _end_faults(self):
        self.cluster.ask(lambda _: self.watcher.disarm())
        self.over.set()
        for worker in self.cluster.workers:
            self.cluster.wake(worker)

    def _worker(self, event):
        workers = [each for each in self.cluster.workers if each not in self.ended]
        return workers[event.worker % len(workers)]

    # What befalls the cluster. Dask's own tools may fail when a worker dies under them.

    def _pause(self, event):
        worker = self._worker(event)
        self._tell(pause, worker)
        self.over.wait(event.seconds)
        self._tell(resume, worker)

    def _tell(self, function, worker):
        with contextlib.suppress(OSError):
            self.client.run(function, workers=[worker])

    def _grow(self, event):
        self.cluster.add_workers(1)

    def _retire(self, event):
        """In exchange for a new one, so that the tolerance can stay."""
        worker = self._worker(event)
        self.cluster.add_workers(1)
        self.ended.add(worker)
        self.client.retire_workers([worker])

    def _replicate(self, event):
        with contextlib.suppress(Exception):
            for array in list(self.job.kept):
                self.client.replicate(futures_of(array), n=2)

    def _rebalance(self, event):
        with contextlib.suppress(Exception):
            self.client.rebalance()

    # Who else wants the same keys, or the same workers.

    def _another_client(self):
        def connect():
            # Dask's handshake fails if another client cancels a key at that moment.
            with contextlib.suppress(AssertionError):
                return Client(self.client.scheduler.address, set_as_default=False)

        return until(connect)

    def _thread(self, event):
        self._compute(self.client)

    def _client(self, event):
        with self._another_client() as other:
            job = Job(self.story, self.coded)
            for result, expected in job.steps(other):
                assert_close(other.compute(result).result(_HANG_SECONDS), expected)

    def _cancel(self, event, cancel=True):
        with self._another_client() as other:
            job = Job(self.story, self.coded)
            future = other.compute(next(job.steps(other))[0] + 2)
            self.over.wait(event.seconds / 10)
            if cancel:
                future.cancel()

    def _drop(self, event):
        self._cancel(event, cancel=False)

    def _unrelated(self, event):
        futures = self.client.map(time.sleep, [event.seconds / 10] * 8, pure=False)
        self.unrelated += futures

    def _check_what_is_left(self):
        self.client.gather(self.unrelated)
        covers_the_client = self.story.kind in ("protected", "writes")
        if not (self.ended or covers_the_client):
            assert {self.watcher.started[future.key] for future in self.unrelated} <= {1}
        if self.coded and not self.outcome.errors:
            for array in self.job.kept:
                until(lambda array=array: not array.health().missing)

    def _restore(self):
        cluster = self.cluster
        self.threads.shutdown()
        self.job.kept.clear()
        self.unrelated.clear()
        self.jobs = self.chores = []
        for error in self.outcome.errors:  # its frames hold futures
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
            error.__traceback__ = None
        present = [
            each for each in cluster.ask(lambda s: list(s.workers)) if each not in self.ended
        ]
        self.outcome.deaths = len(set(cluster.workers) - self.ended - set(present))
        cluster.wait_until_empty()
        for worker in {*cluster.workers, *self.ended} - set(present[:WORKERS]):
            with contextlib.suppress(KeyError, ProcessLookupError):  # it has ended already
                cluster.kill(worker)
            cluster.wait_until_gone(worker)
        cluster.add_workers(WORKERS - len(cluster.workers))
        cluster.unwatch(self.watcher)
        # Each worker must be heard from again, or the next play would start with this one's faults.
        until(lambda: cluster.ask(all_are_heard))
