"""Bring stored shards home, and keep them there. A copy is made first, and one dropped after."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from dask_coded.backups.workers.judging import FROZEN
from dask_coded.compat import cluster
from dask_coded.compat.state import TaskState, WorkerState, time
from dask_coded.matmul.any_k.housing import Housing
from dask_coded.matmul.any_k.shards import ChunkPhase, CodedChunk, ShardLayout, ShardTracker

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

_SECONDS_BETWEEN_REQUESTS = 1.0
# A layout that is not settled is looked at this often, and less so the more shards it has.
_LOOK_SECONDS, _SECONDS_A_SHARD = 0.05, 1e-4


class Moves:
    def __init__(self, plugin: CodedPlugin, shards: ShardTracker, housing: Housing) -> None:
        self._scheduler, self._watchdog = plugin.scheduler, plugin.watchdog
        self._scaling = plugin.scaling
        self._shards, self._housing = shards, housing
        self.unsettled: dict[ShardLayout, float] = {}  # with the time of the next look
        self.surplus: set[TaskState] = set()  # shards whose other copies should go
        self._requested: dict[ShardLayout, dict[TaskState, float]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self.unsettled or self.surplus)

    def review(self, now: float) -> None:
        """Move the shards of the layouts that have changed or are due, and drop surplus copies."""
        due, self._shards.changed_layouts = self._shards.changed_layouts, set()
        due.update(layout for layout, when in self.unsettled.items() if when <= now)
        for layout in due:
            self.unsettled.pop(layout, None)
            earlier = self._requested.pop(layout, {})
            if not layout.chunks:
                continue
            is_owed = self._housing.review(layout, now)
            if requested := self._carry(layout, earlier, now):
                self._requested[layout] = requested
            if is_owed or requested:
                shards = len(layout.chunks) * layout.storage.shards
                self.unsettled[layout] = now + _LOOK_SECONDS + _SECONDS_A_SHARD * shards
        for ts in list(self.surplus):
            others = ts.who_has - {self._shards.holder(ts)} if ts.who_has else set()
            if cluster.drop_copies(self._scheduler, ts, others):
                self.surplus.discard(ts)

    def defends(self, ts: TaskState, ws: WorkerState) -> bool:
        """Return whether this copy must stay. Then the others go, which frees as much memory."""
        if not (self._shards.is_persisted(ts) and ts.who_has) or self._scaling.is_leaving(ws):
            return False
        if self._shards.holder(ts) is ws:
            self.surplus.add(ts)
        return self._shards.holder(ts) is ws

    def is_vacating(self, ws: WorkerState) -> bool:
        """Return whether a worker that is to retire has shards that will soon be elsewhere."""
        return any(self._is_departing(ts, ws) for ts in ws.has_what)

    def _is_departing(self, ts: TaskState, ws: WorkerState) -> bool:
        if not self._shards.is_persisted(ts) or self._shards.holder(ts) is not ws:
            return False
        home, watchdog, now = self._shards.home(ts), self._watchdog, time()
        is_stored = self._shards.phase(ts) is ChunkPhase.STORED  # or else Dask can make it again
        if not is_stored or home is None:
            return False
        needed = [home, ws] if watchdog.phase(ws) is FROZEN else [home]
        return all(watchdog.away(each, now) <= watchdog.limits.grace for each in needed)

    def _carry(
        self, layout: ShardLayout, earlier: dict[TaskState, float], now: float
    ) -> dict[TaskState, float]:
        """Ask for copies of misplaced shards. Return each, with when it was last asked for."""
        requested, wanted = {}, defaultdict(list)
        for chunk in layout.chunks:
            for ts, home in self._misplaced(chunk):
                requested[ts] = earlier.get(ts, 0.0)
                can_go = FROZEN not in (self._watchdog.reach(ts), self._watchdog.phase(home))
                if can_go and now - requested[ts] > _SECONDS_BETWEEN_REQUESTS:
                    requested[ts] = now
                    wanted[home].append(ts)
        for home, tasks in wanted.items():
            cluster.copy_to(self._scheduler, home, tasks)
        return requested

    def _misplaced(self, chunk: CodedChunk) -> list[tuple[TaskState, WorkerState]]:
        """Return the shards to move. No move may crowd a worker more than the one it relieves."""
        shards = self._shards
        present = [ts for ts in chunk.shards.values() if ts.who_has]
        loads = Counter(map(shards.holder, present))

        def may_go(ts: TaskState, home: WorkerState) -> bool:
            holder = shards.holder(ts)
            return self._scaling.is_leaving(holder) or loads[home] < loads[holder]

        homes = {ts: home for ts in present if (home := shards.home(ts))}
        for ts, home in homes.items():
            if home in ts.who_has and may_go(ts, home):
                loads.subtract([shards.holder(ts)])
                loads.update([home])
                shards.holders[ts] = home
                self.surplus.add(ts)
        is_stored = chunk.phase is ChunkPhase.STORED
        return [(ts, home) for ts, home in homes.items() if is_stored and may_go(ts, home)]
