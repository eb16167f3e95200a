"""Keep tasks away from bad workers. When a task is ready, Dask asks here where it may run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from distributed import Scheduler

from dask_coded.backups.effects.repeats import Repeats
from dask_coded.backups.lineage import (
    Lineage,
    first_input,
    is_barrier,
    is_plain_tile,
    is_restricted,
    role_of,
)
from dask_coded.backups.restrictions import Restriction
from dask_coded.backups.workers.attachments import Attachments, refusal
from dask_coded.backups.workers.judging import FROZEN, LATE, SLOW
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat import cluster
from dask_coded.compat.edits import Edits
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.errors import CodedError

Workers = set[WorkerState]


@dataclass
class Placement:
    _scheduler: Scheduler
    _edits: Edits
    _lineage: Lineage
    _watchdog: Watchdog
    _attachments: Attachments
    _repeats: Repeats
    # The workers that were chosen for backups, for the tasks that these beat, and for moved tasks.
    pins: dict[TaskState, WorkerState] = field(default_factory=dict)

    def ready_workers(self) -> Workers:
        return self._attachments.ready.keys() & self._scheduler.running

    def pool(self, ts: TaskState) -> Workers:
        """Return the workers that could run one of our tasks now."""
        pool = self.ready_workers()
        if not (ts.worker_restrictions or ts.host_restrictions or ts.resource_restrictions):
            return pool
        allowed = set(filter(Restriction.of(ts).allows, pool))
        is_sound = any(self._watchdog.phase(ws) <= LATE for ws in allowed)
        return allowed if is_sound or is_restricted(ts) or ts.resource_restrictions else pool

    def is_placed(self, ts: TaskState) -> bool:
        """Return whether we choose the task's worker, so that it must stay out of Dask's queue."""
        if ts not in self._lineage or self._lineage.has_state(ts):
            return False
        is_ours = role_of(ts) and not is_plain_tile(ts)
        return bool(is_ours or ts in self.pins or self._unfit_for(ts))

    def _unfit_for(self, ts: TaskState) -> dict[WorkerState, str]:
        """Return the workers that lack this package, with their errors, if the task may need it."""
        refused = self._attachments.refused
        owner = self._lineage.owners.get(ts.key) if refused else None
        return {} if owner and owner.runs_anywhere and not role_of(ts) else refused

    def is_pinned(self, ts: TaskState) -> bool:
        pin = self.pins.get(ts)
        return pin in self._scheduler.running and self._watchdog.phase(pin) < FROZEN

    def workers_for(self, ts: TaskState, permitted: Workers | None) -> Workers | None:
        """Narrow Dask's own answer, in which None stands for all workers."""
        is_waiting_barrier = is_barrier(ts) and ts.state == "waiting"
        if is_waiting_barrier and cluster.shuffle_is_abandoned(self._scheduler, ts):
            # Dask takes a transfer that outlived a restart for a fresh one, and then fails here.
            for transfer in ts.dependencies:
                self._edits.discard_result(transfer)
            return set()
        if self._lineage.has_state(ts):
            return permitted
        if self.is_pinned(ts):
            return {self.pins[ts]}
        if not (role := role_of(ts)):
            return self._away_from_trouble(ts, permitted)
        if is_plain_tile(ts):  # naming every worker for each task would cost a large cluster dearly
            all_are_ready = self._attachments.ready.keys() >= self._scheduler.running
            if all_are_ready and permitted is None and not self._watchdog.suspects:
                return None
        elif ts.processing_on:  # Dask asks whether another worker may steal it
            return set()
        best = self._watchdog.best(self.pool(ts))
        source = first_input(ts) if role.follows else None
        return self.beside(ts, [source] if source else [], best) or best

    def _away_from_trouble(self, ts: TaskState, permitted: Workers | None) -> Workers | None:
        refused = self._unfit_for(ts)
        if is_restricted(ts) or not (self._watchdog.suspects or refused):
            return permitted
        if self._repeats.keeps_to_its_worker(ts):
            return permitted
        best = self._watchdog.best(self._scheduler.running - refused.keys())
        preferred = best & permitted if permitted else None
        return preferred or (permitted if ts.resource_restrictions else best)

    def beside(self, ts: TaskState, inputs: Collection[TaskState], pool: Workers) -> Workers:
        """Return the best worker that has one of these inputs. A backup avoids even a slow one."""
        phase, worst = self._watchdog.phase, LATE if ts in self._lineage.originals else SLOW
        holders = [ws for each in inputs for ws in each.who_has or () if ws in pool]
        holders.sort(key=lambda ws: (phase(ws), len(ws.processing) / ws.nthreads))
        return {ws for ws in holders[:1] if phase(ws) <= worst}

    def retry(self) -> None:
        """Place the tasks that found no worker. Dask looks again only when one joins or resumes."""
        workers = self._scheduler.workers.values()
        for ts in filter(self._lineage.__contains__, self._edits.unrunnable):
            permitted = cluster.valid_workers(self._scheduler, ts)
            if permitted or (permitted is None and self._scheduler.running):
                self._edits.run(ts)
                continue
            refused = self._unfit_for(ts)
            allowed = set(filter(Restriction.of(ts).allows, workers)) if refused else set()
            if allowed and allowed <= refused.keys() and (role_of(ts) or not is_restricted(ts)):
                errors = {ws.address: refused[ws] for ws in allowed}
                self._edits.fail(ts, CodedError(refusal(errors)))


def bytes_at_hand(ts: TaskState) -> Counter[WorkerState]:
    """Return how many bytes of a task's inputs each worker has."""
    at_hand = Counter[WorkerState]()
    for dependency in ts.dependencies:
        at_hand.update(dict.fromkeys(dependency.who_has or (), dependency.nbytes))
    return at_hand
