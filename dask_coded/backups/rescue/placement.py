"""Which workers may run each related task. Dask asks at the last moment, when it is ready."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from distributed import Scheduler
from distributed.metrics import time
from distributed.scheduler import TaskState, WorkerState

from dask_coded.backups.lineage import (
    Lineage,
    first_input,
    is_barrier,
    is_restricted,
    is_sole,
    role_of,
)
from dask_coded.backups.restrictions import Restriction
from dask_coded.backups.roles import Decode, Product
from dask_coded.backups.workers.attachments import Greetings, refusal
from dask_coded.backups.workers.watchdog import FROZEN, LATE, SLOW, Watchdog
from dask_coded.compat import cluster
from dask_coded.compat.edits import Edits
from dask_coded.errors import CodedError
from dask_coded.matmul.any_k.shards import Shards
from dask_coded.matmul.any_k.turns import Turns

# Dask's own guess for a kind of task that has not run yet.
UNKNOWN_SECONDS = 0.5
# Dask's estimate of bandwidth starts low, and falls further when the processor is busy.
_LEAST_BANDWIDTH = 3e8


class Placement:
    def __init__(
        self,
        scheduler: Scheduler,
        edits: Edits,
        lineage: Lineage,
        watchdog: Watchdog,
        greetings: Greetings,
        shards: Shards,
    ) -> None:
        self._scheduler, self._edits, self._lineage = scheduler, edits, lineage
        self._watchdog, self._greetings, self._shards = watchdog, greetings, shards
        self._turns = Turns(scheduler, watchdog, shards)
        self.pins: dict[TaskState, WorkerState] = {}  # of backups, and of the tasks that they beat
        self.assigned: dict[TaskState, WorkerState] = {}  # products that are under way
        self._loads = Counter[WorkerState]()

    def load(self, ws: WorkerState) -> float:
        return self._loads[ws] / ws.nthreads

    def worker_of(self, product: TaskState) -> WorkerState | None:
        return product.processing_on or self.assigned.get(product)

    def assign(self, product: TaskState, ws: WorkerState | None) -> None:
        if before := self.assigned.pop(product, None):
            self._loads[before] -= 1
            if not self._loads[before]:
                del self._loads[before]
        if ws:
            self.assigned[product] = ws
            self._loads[ws] += 1

    def pool(self, ts: TaskState) -> set[WorkerState]:
        """The workers that could run one of our tasks now."""
        pool = self._greetings.ready.keys() & self._scheduler.running
        if not (ts.worker_restrictions or ts.host_restrictions or ts.resource_restrictions):
            return pool
        allowed = set(filter(Restriction.of(ts).allows, pool))
        is_sound = any(self._watchdog.phase(ws) <= LATE for ws in allowed)
        return allowed if is_sound or is_restricted(ts) or ts.resource_restrictions else pool

    def best_worker(
        self, product: TaskState, taken: Collection[WorkerState | None] = ()
    ) -> WorkerState | None:
        """Where a product that follows no shard would finish first, away from its tile's others."""
        seconds = self._watchdog.usual_seconds(product) or UNKNOWN_SECONDS
        bandwidth = max(self._scheduler.bandwidth, _LEAST_BANDWIDTH)
        at_hand = bytes_at_hand(product)

        def cost(ws: WorkerState) -> tuple[bool, float, int]:
            queue = self.load(ws) + 1.5 * self._watchdog.phase(ws)
            return ws in taken, queue * seconds - at_hand[ws] / bandwidth, len(ws.processing)

        return min(self._watchdog.best(self.pool(product)), key=cost, default=None)

    def is_placed(self, ts: TaskState) -> bool:
        """By us, so that it must not wait in Dask's queue for any worker that has room."""
        if ts not in self._lineage or self._lineage.has_state(ts):
            return False
        is_ours = role_of(ts) and not is_sole(ts)
        return bool(is_ours or ts in self.pins or self._greetings.refused)

    def workers_for(
        self, ts: TaskState, permitted: set[WorkerState] | None
    ) -> set[WorkerState] | None:
        """Narrow Dask's own answer. For a task that is running, a thief is asking."""
        if is_barrier(ts) and ts.state == "waiting" and cluster.has_lapsed(self._scheduler, ts):
            # Dask takes a transfer that outlived a restart for a fresh one, and then fails here.
            for transfer in ts.dependencies:
                self._edits.discard_result(transfer)
            return set()
        if self._lineage.has_state(ts):
            return permitted
        running, phase, role = self._scheduler.running, self._watchdog.phase, role_of(ts)
        if (pin := self.pins.get(ts)) in running and phase(pin) < FROZEN:
            return {pin}
        if not role:
            return self._away_from_trouble(ts, permitted)
        if is_sole(ts):  # naming every worker for each task would cost a large cluster dearly
            is_calm = not self._watchdog.suspects and self._greetings.ready.keys() >= running
            return None if is_calm and permitted is None else self._watchdog.best(self.pool(ts))
        if ts.processing_on:
            is_free = isinstance(role, Product) and not role.follows
            return self._watchdog.best(self.pool(ts)) if is_free else set()
        if self._shards.is_persisted(shard := self._lineage.original(ts)):
            home = {self._shards.home(shard)} & self._greetings.ready.keys() & running
            return home if home and self._turns.may_send(shard, time()) else set()
        pool = self.pool(ts)
        best = self._watchdog.best(pool)
        if isinstance(role, Decode):
            return self._beside(ts, ts.dependencies, pool) or best
        if role.follows:
            source = first_input(ts)
            if source and self._shards.is_persisted(source):
                return ({self._shards.place(source)} & pool) or best
            return self._beside(ts, [source] if source else [], best) or best
        if self._shards.phase(ts):
            return ({self._shards.home(ts)} & best) or best
        if isinstance(role, Product):
            if self.assigned.get(ts) not in best:
                self.assign(ts, self.best_worker(ts))
            return {self.assigned.get(ts)} & best
        return best

    def _away_from_trouble(
        self, ts: TaskState, permitted: set[WorkerState] | None
    ) -> set[WorkerState] | None:
        refused = self._greetings.refused
        if is_restricted(ts) or not (self._watchdog.suspects or refused):
            return permitted
        best = self._watchdog.best(self._scheduler.running - refused.keys())
        preferred = best & permitted if permitted else None
        return preferred or (permitted if ts.resource_restrictions else best)

    def _beside(
        self, ts: TaskState, inputs: Collection[TaskState], pool: set[WorkerState]
    ) -> set[WorkerState]:
        """A worker that has delivered one of these. A backup avoids even a slow one."""
        phase, worst = self._watchdog.phase, LATE if ts in self._lineage.originals else SLOW
        holders = [ws for each in inputs for ws in each.who_has or () if ws in pool]
        holders.sort(key=lambda ws: (phase(ws), len(ws.processing) / ws.nthreads))
        return {ws for ws in holders[:1] if phase(ws) <= worst}

    def retry(self) -> None:
        """Tasks that found no worker. Dask looks again only when one joins or resumes."""
        refused, workers = self._greetings.refused, self._scheduler.workers.values()
        for ts in filter(self._lineage.__contains__, self._edits.unrunnable):
            permitted = cluster.valid_workers(self._scheduler, ts)
            if permitted or (permitted is None and self._scheduler.running):
                self._edits.run(ts)
                continue
            allowed = set(filter(Restriction.of(ts).allows, workers)) if refused else set()
            if allowed and allowed <= refused.keys() and (role_of(ts) or not is_restricted(ts)):
                errors = {ws.address: refused[ws] for ws in allowed}
                self._edits.fail(ts, CodedError(refusal(errors)))


def bytes_at_hand(ts: TaskState) -> Counter[WorkerState]:
    at_hand = Counter[WorkerState]()
    for dependency in ts.dependencies:
        at_hand.update(dict.fromkeys(dependency.who_has or (), dependency.nbytes))
    return at_hand
