"""List the tasks that a bad worker holds up, and the results that only it has."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from dask_coded.backups.lineage import CodedTasks, Lineage, followed_input, is_plain_tile, is_step
from dask_coded.backups.rescue.gathers import Gathers
from dask_coded.backups.rescue.prerequisites import Prerequisites
from dask_coded.backups.workers.judging import FROZEN, LATE, SLOW, WorkerPhase
from dask_coded.backups.workers.urgency import Urgency
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.edits import clients_of
from dask_coded.compat.state import TaskState, WorkerState

Need = tuple[TaskState, Urgency]


@dataclass
class Needs:
    _watchdog: Watchdog
    _lineage: Lineage
    _coded: CodedTasks
    _gathers: Gathers
    _prerequisites: Prerequisites

    def find(self, now: float) -> Iterator[Need]:
        for ws, phase in self._watchdog.suspects.items():
            yield from self._late_tasks(ws, phase, now)
            if phase is SLOW:
                yield from self._results_on_slow_worker(ws)
            elif phase is FROZEN:
                yield from self._results_on_frozen_worker(ws, now)

    def _late_tasks(self, ws: WorkerState, phase: WorkerPhase, now: float) -> Iterator[Need]:
        watchdog = self._watchdog
        # A task that has seceded may wait for others, so its time says nothing of its worker.
        tasks = ws.processing if phase is FROZEN else ws.processing - ws.long_running
        for ts in filter(self._is_awaited, tasks):
            if phase is LATE and watchdog.age(ts, now) < watchdog.limits.silence:
                continue
            if self._is_tied_to_its_input(ts, ws, phase) or self._coded.is_shard(ts):
                continue
            if urgency := watchdog.urgency(ts, ws, now):
                yield ts, urgency

    def _is_awaited(self, ts: TaskState) -> bool:
        lineage = self._lineage
        if ts not in lineage or ts in lineage.originals or ts in lineage.stored.with_parity:
            return False
        return not self._coded.is_product(ts) or self._coded.awaits(ts)

    def _is_tied_to_its_input(self, ts: TaskState, ws: WorkerState, phase: WorkerPhase) -> bool:
        """Return whether sending the task's input elsewhere would take longer than using it."""
        shard, source = self._coded.anchor(ts), followed_input(ts)
        if phase <= SLOW and shard and ws in (shard.who_has or ()):
            return True
        return phase is LATE and source is not None and source.who_has == {ws}

    def _results_on_slow_worker(self, ws: WorkerState) -> Iterator[Need]:
        """Yield the results that can be made again sooner than the worker would send them."""
        for ts, readers in self._results_only_on(ws):
            if clients_of(ts):  # a persisted input is made again only for a reader with no spare
                readers = list(filter(self._has_no_spare, readers))
            if readers and not self._coded.is_product(ts) and self._prerequisites.is_cheap(ts):
                yield ts, Urgency.IF_IDLE

    def _results_on_frozen_worker(self, ws: WorkerState, now: float) -> Iterator[Need]:
        """Yield the results that a task, a client or the making of parity waits for."""
        for ts, readers in self._results_only_on(ws):
            is_awaited = self._coded.awaits(ts) or ts in self._lineage.stored.awaited
            if self._coded.is_product(ts) and not is_awaited:  # a new decode can use others
                yield from ((self._lineage.original(each), Urgency.NOW) for each in readers)
            elif readers or is_awaited or ts in self._gathers.wanted:
                yield ts, self._watchdog.urgency(ts, ws, now)

    def _results_only_on(self, ws: WorkerState) -> Iterator[tuple[TaskState, list[TaskState]]]:
        """Yield each result that no better worker has, with the tasks elsewhere that need it."""
        lineage, watchdog = self._lineage, self._watchdog
        for ts in filter(lineage.__contains__, ws.has_what):
            if watchdog.reach(ts) is watchdog.phase(ws) and ts not in lineage.originals:
                waiters = filter(lineage.__contains__, ts.waiters or ())
                yield ts, [each for each in waiters if each.processing_on not in ts.who_has]

    def _has_no_spare(self, ts: TaskState) -> bool:
        ts = self._lineage.original(ts)
        return is_step(ts) or is_plain_tile(ts) or ts.key in self._lineage.owners
