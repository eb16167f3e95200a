"""Which worker runs each of our tasks. It is settled at the last moment, when the task is ready."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from distributed.scheduler import TaskState, WorkerState

from dask_coded.scheduling import adapter
from dask_coded.scheduling.adapter import Adapter
from dask_coded.scheduling.lineage import first_input, role_of
from dask_coded.scheduling.roles import Decode, Keep, Product
from dask_coded.scheduling.storage import Store
from dask_coded.scheduling.suspicion import Standing
from dask_coded.scheduling.watchdog import Watchdog

# Dask's own guess for a kind of task that has not run yet.
UNKNOWN_SECONDS = 0.5
# Dask's estimate of bandwidth starts low, and falls further when the processor is busy.
_LEAST_BANDWIDTH = 3e8


class Placement:
    def __init__(self, edits: Adapter, watchdog: Watchdog, store: Store) -> None:
        self._edits, self._watchdog, self._store = edits, watchdog, store
        self._assigned: dict[TaskState, WorkerState] = {}  # products that are under way
        self._loads = Counter[WorkerState]()

    def load(self, ws: WorkerState) -> float:
        return self._loads[ws] / ws.nthreads

    def worker_of(self, product: TaskState) -> WorkerState | None:
        return product.processing_on or self._assigned.get(product)

    def assign(self, product: TaskState, ws: WorkerState | None) -> None:
        if before := self._assigned.pop(product, None):
            self._loads[before] -= 1
            if not self._loads[before]:
                del self._loads[before]
        if ws:
            self._assigned[product] = ws
            self._loads[ws] += 1

    def best_worker(
        self, product: TaskState, taken: Collection[WorkerState | None]
    ) -> WorkerState | None:
        """Where a product that follows no shard would finish first, away from its tile's others."""
        seconds = self._watchdog.usual_seconds(product) or UNKNOWN_SECONDS
        bandwidth = max(self._edits.bandwidth, _LEAST_BANDWIDTH)
        at_hand = Counter[WorkerState]()
        for dependency in product.dependencies:
            at_hand.update(dict.fromkeys(dependency.who_has or (), dependency.nbytes))

        def cost(ws: WorkerState) -> tuple[bool, float, int]:
            queue = self.load(ws) + 1.5 * self._watchdog.standing(ws)
            return ws in taken, queue * seconds - at_hand[ws] / bandwidth, len(ws.processing)

        return min(self._edits.running, key=cost, default=None)

    def place_decode(self, decode: TaskState, products: Collection[TaskState]) -> None:
        """On a worker that has just delivered, and so is alive. A shard goes to its seat."""
        if self._store.group_of(decode):
            adapter.pin(decode, self._store.home(decode))
            return
        holders = [ws for ts in products for ws in ts.who_has if ws in self._edits.running]
        standing = self._watchdog.standing
        best = min(
            holders, key=lambda ws: (standing(ws), len(ws.processing) / ws.nthreads), default=None
        )
        adapter.pin(decode, best)

    def place(self, ts: TaskState) -> None:
        """Pin a task whose inputs are all in memory."""
        role = role_of(ts)
        if role is None or isinstance(role, Decode):
            return
        if role.follows:
            self._follow(ts)
        elif isinstance(role, Keep):
            adapter.pin(ts, self._store.home(ts))
        elif isinstance(role, Product):
            if self._assigned.get(ts) not in self._edits.running:
                self.assign(ts, self.best_worker(ts, ()))
            adapter.pin(ts, self._assigned.get(ts), loose=True)  # an idle worker may steal it

    def _follow(self, ts: TaskState) -> None:
        source, standing = first_input(ts), self._watchdog.standing
        if source is None or not source.who_has:
            adapter.pin(ts, None)
        elif self._store.is_stored(source):
            home = self._store.home(source)
            # A worker that is short of memory runs nothing, but still hands out its data.
            adapter.pin(ts, home if home and self._edits.is_willing(home) else None)
        else:
            holder = min(source.who_has, key=lambda ws: (standing(ws), len(ws.processing)))
            adapter.pin(ts, holder if holder in self._edits.running else None)

    def free_the_stuck(self) -> None:
        """Tasks that are pinned to a worker that has gone or is benched."""
        workers = self._edits.scheduler.workers
        for ts in self._edits.unrunnable:
            if ts.state != "no-worker":
                continue
            if role := role_of(ts):
                if isinstance(role, Decode):
                    self.place_decode(ts, ts.dependencies)
                self.place(ts)
                self._edits.send_to(ts, "processing")
                self._edits.commit()
            # Whoever names a slow worker, for its shard or for a reason of their own, gets it.
            for ws in filter(None, map(workers.get, ts.worker_restrictions or ())):
                slow = self._watchdog.standing(ws) == Standing.SLOW and self._edits.is_willing(ws)
                if slow and ts.state == "no-worker" and ws not in self._edits.running:
                    self._edits.run_on_benched(ts, ws)
