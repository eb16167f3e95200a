"""Choose the workers for the tasks of a `Code`, and count the products that each worker has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from distributed import Scheduler

from dask_coded.backups.lineage import Lineage, first_input, role_of
from dask_coded.backups.rescue.placement import Placement, bytes_at_hand
from dask_coded.backups.roles import Decode, ProductRole
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.matmul.any_k.shards import ShardTracker

# Dask's own guess for a kind of task that has not run yet.
UNKNOWN_SECONDS = 0.5
# Dask's estimate of bandwidth starts low, and falls further when the processor is busy.
_LEAST_BANDWIDTH = 3e8


class Workloads:
    def __init__(
        self,
        scheduler: Scheduler,
        lineage: Lineage,
        watchdog: Watchdog,
        placement: Placement,
        shards: ShardTracker,
    ) -> None:
        self._scheduler, self._lineage, self._watchdog = scheduler, lineage, watchdog
        self._placement, self._shards = placement, shards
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

    def best_worker(
        self, product: TaskState, taken: Collection[WorkerState | None] = ()
    ) -> WorkerState | None:
        """Return where a product would finish first, if it can away from the ``taken`` workers."""
        seconds = self._watchdog.usual_seconds(product) or UNKNOWN_SECONDS
        bandwidth = max(self._scheduler.bandwidth, _LEAST_BANDWIDTH)
        at_hand = bytes_at_hand(product)

        def cost(ws: WorkerState) -> tuple[bool, float, int]:
            queue = self.load(ws) + 1.5 * self._watchdog.phase(ws)
            return ws in taken, queue * seconds - at_hand[ws] / bandwidth, len(ws.processing)

        return min(self._watchdog.best(self._placement.pool(product)), key=cost, default=None)

    def workers_for(self, ts: TaskState) -> set[WorkerState] | None:
        """Return where a shard, a product or a decode may run, and None for any other task."""
        role, shards = role_of(ts), self._shards
        if role is None or not (shards.chunks or isinstance(role, ProductRole | Decode)):
            return None
        pool = self._placement.pool(ts)
        best = self._watchdog.best(pool)
        is_free = isinstance(role, ProductRole) and not role.follows
        if ts.processing_on:  # Dask asks whether another worker may steal it
            return best if is_free else None
        if shards.is_persisted(shard := self._lineage.original(ts)):
            return self._placement.ready_workers() & {shards.home(shard)}
        if isinstance(role, Decode):
            return self._placement.beside(ts, ts.dependencies, pool) or best
        if role.follows:
            source = first_input(ts)
            if source and shards.is_persisted(source):
                return ({shards.place(source)} & pool) or best
        elif shards.phase(ts):
            return ({shards.home(ts)} & best) or best
        elif is_free:
            if self.assigned.get(ts) not in best:
                self.assign(ts, self.best_worker(ts))
            return {self.assigned.get(ts)} & best
        return None
