"""Take a coded job's tasks and data off a worker that is slow or frozen."""

from __future__ import annotations

from dataclasses import dataclass, field

from dask.typing import Key
from distributed.scheduler import TaskState, WorkerState

from dask_coded.scheduling import adapter
from dask_coded.scheduling.adapter import Adapter
from dask_coded.scheduling.lineage import Lineage
from dask_coded.scheduling.storage import Store
from dask_coded.scheduling.suspicion import Standing
from dask_coded.scheduling.tiles import Tiles
from dask_coded.scheduling.watchdog import Watchdog

# What is made in less time is made again sooner than a slow worker would send it.
_CHEAP_SECONDS, _SLOW_BANDWIDTH = 1.0, 3e7
_CHEAP_TASKS = 32  # which bounds the search


@dataclass
class Evacuation:
    edits: Adapter
    watchdog: Watchdog
    lineage: Lineage
    store: Store
    tiles: Tiles
    requested: set[Key] = field(default_factory=set)  # results that a client may be gathering
    _hung_up: dict[WorkerState, float] = field(default_factory=dict)  # until when peers do so

    def clear_out(self, ws: WorkerState, now: float) -> None:
        """All in one batch: a task that moved first would start to fetch from this very worker."""
        related, silent = self.lineage.related, self.watchdog.standing(ws) == Standing.SILENT
        tasks = {ts for ts in ws.processing if ts.key in related and self._may_move(ts, ws)}
        if not silent and self.edits.is_willing(ws):
            tasks = {ts for ts in tasks if self.watchdog.has_had_its_chance(ts, now)}
        in_use = {each for ts in ws.processing - tasks for each in ts.dependencies}
        held = ws.has_what if silent or self.edits.is_willing(ws) else ()
        data = [
            ts
            for ts in held
            if ts.key in related and ts not in in_use and self._may_drop(ts, ws, silent)
        ]
        self.watchdog.tasks_moved(tasks, ws, now)
        for ts in tasks:
            self.edits.recall(ts, ws)
        for ts in (*tasks, *data):
            if ts.key in self.tiles.by_product:
                self.tiles.withdraw(ts)
        for ts in data:
            self.edits.drop(ts, ws)
        if silent:
            self._hang_up(ws, data, now)
        self.edits.commit()

    def _hang_up(self, ws: WorkerState, dropped: list[TaskState], now: float) -> None:
        """A fetch hangs on after its data was dropped, and blocks any other of the same key."""
        edits, related = self.edits, self.lineage.related
        if any(map(adapter.clients_of, dropped)):
            edits.abort_gathers_from(ws)
        self._hung_up = {each: until for each, until in self._hung_up.items() if until > now}
        if dropped or ws not in self._hung_up:
            fetchers = [
                peer
                for peer in edits.workers
                if dropped or any(ts.key in related for ts in peer.needs_what)
            ]
            if set(fetchers) - {ws}:
                edits.abort_fetches_from(ws, fetchers)
                self._hung_up[ws] = now + adapter.ABORT_SECONDS

    def _may_move(self, ts: TaskState, ws: WorkerState) -> bool:
        if adapter.is_tied_by_user(ts) or ts in ws.long_running or ts.has_lost_dependencies:
            return False
        anchor = self.store.anchor(ts)
        if anchor and self.store.is_stored(anchor) and anchor.who_has == {ws}:
            # On a frozen worker it would only keep its other inputs there.
            return not self.edits.is_willing(ws) or self.watchdog.standing(ws) == Standing.SILENT
        return True

    def _may_drop(self, ts: TaskState, ws: WorkerState, silent: bool) -> bool:
        owned = bool(adapter.clients_of(ts))
        if ts.actor or (owned and not ts.waiters and ts.key not in self.requested):
            return False
        if not ts.who_has.isdisjoint(self.edits.running):
            return silent or not self.store.is_stored(ts)  # a shard may just have moved here
        return self._can_remake(ts) if silent else not owned and self._is_cheap(ts, ws)

    def _can_remake(self, ts: TaskState) -> bool:
        lost = not ts.run_spec or ts.has_lost_dependencies
        return not (lost or self.store.is_stored(ts) or adapter.is_tied_by_user(ts))

    def _is_cheap(self, ts: TaskState, ws: WorkerState) -> bool:
        """To make again, with all that it needs and no trusted worker has or is making."""
        tasks, spare = [ts], max(_CHEAP_SECONDS, ts.nbytes / _SLOW_BANDWIDTH)
        for each in tasks:
            seconds = self.watchdog.usual_seconds(each, ws) or self.watchdog.usual_seconds(each)
            if seconds is None or not self._can_remake(each) or len(tasks) > _CHEAP_TASKS:
                return False
            spare -= seconds
            tasks += [
                needed
                for needed in each.dependencies
                if self.edits.running.isdisjoint((needed.processing_on, *(needed.who_has or ())))
                and needed not in tasks
            ]
        return spare > 0
