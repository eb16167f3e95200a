"""Keep a protected graph's small, dear results until it ends.

Dask releases a result once it has been read. Late in a reduction or a shuffle, what one frozen
worker holds could then be had again only by redoing the whole job.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_coded.scheduling.adapter import cluster
from dask_coded.scheduling.adapter.edits import ACTIVE, Edits, clients_of
from dask_coded.scheduling.control.lineage import Lineage, role_of
from dask_coded.scheduling.policy import checkpoint


@dataclass(eq=False)
class _Graph:
    outputs: list[TaskState]  # that may still be under way
    kept: dict[TaskState, WorkerState] = field(default_factory=dict)


class Checkpoints:
    def __init__(self, scheduler: Scheduler, edits: Edits, lineage: Lineage) -> None:
        self._scheduler, self._edits, self._lineage = scheduler, edits, lineage
        self.graph_of: dict[Key, _Graph] = {}  # for all tasks but outputs
        self.keeping: set[_Graph] = set()
        self._seconds: dict[Key, float] = {}  # of the work since the last checkpoints
        self._on = defaultdict[WorkerState, dict[TaskState, tuple[_Graph, int]]](dict)
        self._bytes = Counter[WorkerState]()
        self._surplus: set[tuple[TaskState, WorkerState]] = set()  # whose other copies should go

    def add(self, submitted: Collection[TaskState]) -> None:
        graph = _Graph([ts for ts in submitted if ts.who_wants and clients_of(ts)])
        self.graph_of.update((ts.key, graph) for ts in submitted if not ts.who_wants)

    def finished(self, ts: TaskState, seconds: float) -> None:
        """A task that several read passes an equal share of its work to each."""
        if (graph := self.graph_of.get(ts.key)) is None:
            return
        seconds += sum(self._seconds.get(x.key, 0) / len(x.dependents) for x in ts.dependencies)
        is_kept = checkpoint.is_worth_keeping(ts.type, ts.nbytes, seconds) and self._keep(ts, graph)
        self._seconds[ts.key] = 0 if is_kept else seconds

    def forget(self, ts: TaskState) -> None:
        if self.graph_of.pop(ts.key, None):
            self._seconds.pop(ts.key, None)

    def _keep(self, ts: TaskState, graph: _Graph) -> bool:
        (ws,) = ts.who_has
        is_plain = not (role_of(ts) or self._lineage.has_state(ts) or ts.who_wants)
        if not (is_plain and ts.waiters and ts.nbytes <= _room(ws)):
            return False
        self._edits.hold(ts)
        self.keeping.add(graph)
        graph.kept[ts], self._on[ws][ts] = ws, (graph, ts.nbytes)
        self._bytes[ws] += ts.nbytes
        self._trim(ws)
        return True

    def settle(self) -> None:
        """Release those of graphs that have ended."""
        for graph in list(self.keeping):
            while graph.outputs and graph.outputs[-1].state not in ACTIVE:
                graph.outputs.pop()
            for ts, ws in () if graph.outputs else list(graph.kept.items()):
                self._release(ts, ws)

    def defends(self, ts: TaskState, ws: WorkerState) -> bool:
        """The first copy stays, or they would gather on their reader and be lost with it."""
        if is_first := ts in self._on.get(ws, ()) and ws in self._scheduler.running:
            self._surplus.add((ts, ws))
        return is_first

    def make_room(self) -> None:
        for ws in list(self._on):
            self._trim(ws)
        while self._surplus:
            ts, ws = self._surplus.pop()
            if ws in (ts.who_has or ()) and ws in self._scheduler.running:
                cluster.drop_copies(self._scheduler, ts, ts.who_has - {ws})

    def worker_is_leaving(self, address: str) -> None:
        """Or else Dask would compute them again, though nothing may need them."""
        for ws in [each for each in self._on if each.address == address]:
            for ts in list(self._on[ws]):
                self._release(ts, ws)

    def _trim(self, ws: WorkerState) -> None:
        """The oldest go first: later ones may stand for them by now."""
        room = _room(ws)
        while ws in self._on and self._bytes[ws] > room:
            self._release(next(iter(self._on[ws])), ws)

    def _release(self, ts: TaskState, ws: WorkerState) -> None:
        graph, nbytes = self._on[ws].pop(ts)
        self._bytes[ws] -= nbytes
        del graph.kept[ts]
        if not self._on[ws]:
            del self._on[ws], self._bytes[ws]
        if not graph.kept:
            self.keeping.remove(graph)
        self._edits.unhold(ts)


def _room(ws: WorkerState) -> float:
    return checkpoint.room(ws.memory_limit or 0, ws.memory.unmanaged)
