"""Keep a protected graph's results that are small and took long to make, until it ends.

Dask releases a result once it has been read. Late in a reduction or a shuffle, what one frozen
worker holds could then be had again only by redoing the whole job.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from dask.typing import Key

from dask_coded.backups.copies import Copies
from dask_coded.backups.effects.repeats import Repeats
from dask_coded.backups.lineage import role_of
from dask_coded.compat.edits import ACTIVE, Edits, clients_of
from dask_coded.compat.state import Status, TaskState, WorkerState

_LEAST_SECONDS, _BYTES_FOR_A_SECOND = 0.1, 1e7
_SHARE, _UNMANAGED_SHARE = 0.02, 0.25  # of a worker's memory
# Dask takes any other object for a few bytes, whatever it holds. And an iterator is read only once.
_PACKAGES = "numpy.", "pandas.", "pyarrow.", "scipy."
_BUILT_IN = {kind.__name__ for kind in (int, float, complex, str, bytes, tuple, list, dict, set)}


@dataclass(eq=False)
class _Graph:
    outputs: list[TaskState]  # that may still be under way
    kept: set[TaskState] = field(default_factory=set)


class _Entry(NamedTuple):
    graph: _Graph
    worker: WorkerState  # whose copy counts


class Checkpoints:
    def __init__(self, edits: Edits, repeats: Repeats, copies: Copies) -> None:
        self._edits, self._repeats, self._copies = edits, repeats, copies
        self.graph_of: dict[Key, _Graph] = {}  # for all tasks but outputs
        self.kept: dict[TaskState, _Entry] = {}  # the oldest first
        self._keeping: set[_Graph] = set()
        self._seconds: dict[Key, float] = {}  # of the work since the last checkpoints

    def add(self, submitted: Collection[TaskState]) -> None:
        graph = _Graph([ts for ts in submitted if ts.who_wants and clients_of(ts)])
        self.graph_of.update((ts.key, graph) for ts in submitted if not ts.who_wants)

    def finished(self, ts: TaskState, seconds: float) -> None:
        """Keep a result if it is worth it. Otherwise its readers share the cost of remaking it."""
        if (graph := self.graph_of.get(ts.key)) is None:
            return
        seconds += sum(self._seconds.get(x.key, 0) / len(x.dependents) for x in ts.dependencies)
        if _is_worth_keeping(ts.type, ts.nbytes, seconds) and self._may_keep(ts):
            self.kept[ts], seconds = _Entry(graph, next(iter(ts.who_has))), 0
            graph.kept.add(ts)
            self._keeping.add(graph)
            self._edits.hold(ts)
        self._seconds[ts.key] = seconds

    def _may_keep(self, ts: TaskState) -> bool:
        if role_of(ts) or ts.who_wants or not ts.waiters or ts in self.kept:
            return False
        has_room = ts.nbytes <= _room(next(iter(ts.who_has)))
        return has_room and not any(map(self._repeats.refusal, (ts, *ts.waiters)))

    def forget(self, ts: TaskState) -> None:
        if self.graph_of.pop(ts.key, None):
            self._seconds.pop(ts.key, None)
            if ts in self.kept:
                self._release(ts)

    def defends(self, ts: TaskState, ws: WorkerState) -> bool:
        """Return whether this is the first copy, which stays lest all be lost with one reader."""
        is_first = ts in self.kept and self.kept[ts].worker is ws
        if not is_first or ws.status != Status.running or ws in self._copies.to_drop.get(ts, ()):
            return False
        self._copies.keep_only(ts, {ws})
        return True

    def settle(self) -> None:
        """Release the checkpoints of graphs that have ended."""
        for graph in list(self._keeping):
            while graph.outputs and graph.outputs[-1].state not in ACTIVE:
                graph.outputs.pop()
            for ts in () if graph.outputs else list(graph.kept):
                self._release(ts)

    def review(self) -> None:
        """Follow checkpoints that have moved, and release the lost, the unread and the excess.

        The oldest go first, because later ones may have replaced them by now.
        """
        room, taken = functools.cache(_room), Counter[WorkerState]()
        for ts, entry in reversed(list(self.kept.items())):
            if not (ts.who_has and ts.dependents):
                self._release(ts)
                continue
            if entry.worker not in ts.who_has:
                self.kept[ts] = entry = entry._replace(worker=next(iter(ts.who_has)))
            taken[entry.worker] += ts.nbytes
            if taken[entry.worker] > room(entry.worker):
                self._release(ts)

    def release_all(self) -> None:
        for ts in list(self.kept):
            self._release(ts)

    def _release(self, ts: TaskState) -> None:
        graph = self.kept.pop(ts).graph
        graph.kept.remove(ts)
        if not graph.kept:
            self._keeping.remove(graph)
        self._edits.unhold(ts)


def _room(ws: WorkerState) -> float:
    """Return the bytes that a worker may keep. A view shows its base only as unmanaged memory."""
    limit = ws.memory_limit or 0
    return _SHARE * limit if ws.memory.unmanaged < _UNMANAGED_SHARE * limit else 0


def _is_worth_keeping(typename: str, nbytes: int, seconds: float) -> bool:
    """Return whether a result is small for the ``seconds`` of work behind it."""
    if seconds < _LEAST_SECONDS or nbytes > seconds * _BYTES_FOR_A_SECOND:
        return False
    return typename in _BUILT_IN or typename.startswith(_PACKAGES)
