"""This module retires a worker that stays slow or frozen, once that harms nothing.

Dask's own `retire_workers` waits for ever on a frozen worker, and runs a worker's unfinished tasks
again whatever they do. So we wait until all that the worker has is elsewhere or may be made again.
Then we remove it in the same turn of the event loop, and have its nanny start a new process.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from dask_coded import settings
from dask_coded.backups.workers.judging import FROZEN, SLOW
from dask_coded.compat import cluster
from dask_coded.compat.state import TaskState, WorkerState, time
from dask_coded.matmul.any_k.shards import ChunkPhase
from dask_coded.monitoring import stored

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

_WINDOW_SECONDS = 3600  # for which a worker that was replaced still counts towards the share
_FULL = "Not retired: `coded.retire-share` allows no more."
_RUNS_ONCE = "Not retired: it has a task that may not run again."
_ONLY_COPY = "Not retired: it has the only copy of data that cannot be made again."
_MOVING = "It will be retired once its data is safe elsewhere."


class Retirement:
    """Retirement follows how long each worker has been bad, and acts on `coded.retire-after`."""

    def __init__(self, plugin: CodedPlugin, announce: Callable[[WorkerState], None]) -> None:
        self._plugin, self._scheduler, self._announce = plugin, plugin.scheduler, announce
        self.count = 0
        self.notes: dict[str, str] = {}  # why each worker that is due is still here, by address
        self._bad_since: dict[WorkerState, float] = {}
        self._recent: deque[float] = deque()  # the times of retirements
        self._unreplaced = 0
        self._restarts: set[asyncio.Task[None]] = set()

    def worker_joined(self) -> None:
        self._unreplaced = max(0, self._unreplaced - 1)

    def follow(self, now: float) -> None:
        """Start the clock of each worker that has turned bad, and stop that of each recovered one.

        A worker that is slow only by its tasks' times does not count: a task may just be long.
        """
        watchdog = self._plugin.watchdog
        self._bad_since = {
            ws: self._bad_since.get(ws, now)
            for ws, phase in watchdog.suspects.items()
            if phase in (SLOW, FROZEN) and (ws in self._bad_since or not watchdog.is_doubtful(ws))
        }

    async def review(self) -> None:
        """Retire the first worker that is due and can go, and clear the way for the others."""
        earlier, self.notes, now = self.notes, {}, time()
        if (after := settings.retire_after()) is None:
            return
        self.follow(now)
        room, watchdog = self._room(now), self._plugin.watchdog
        for ws, since in self._bad_since.items():
            if now < since + after:
                continue
            if watchdog.is_doubtful(ws):  # its last heartbeat showed nothing wrong
                obstacle = earlier.get(ws.address, "")
            elif (found := self._clear(ws, now) if room > 0 else _FULL) is not None:
                obstacle = found
            else:
                await self._retire(ws, now)
                return
            if obstacle:
                self.notes[ws.address] = obstacle
            room -= obstacle == _MOVING

    def stop(self) -> None:
        for restart in self._restarts:
            restart.cancel()

    def _room(self, now: float) -> int:
        """Return how many more workers the share allows."""
        while self._recent and self._recent[0] < now - _WINDOW_SECONDS:
            self._recent.popleft()
        size = len(self._scheduler.workers) + self._unreplaced
        return int(settings.retire_share() * size) - max(len(self._recent), self._unreplaced)

    def _clear(self, ws: WorkerState, now: float) -> str | None:
        """Return what keeps a worker from being retired, and begin to move what can be moved."""
        plugin = self._plugin
        if ws.actors or not all(map(self._may_run_elsewhere, ws.processing)):
            return _RUNS_ONCE
        held = [ts for ts in ws.has_what if not self._is_elsewhere(ts, ws)]
        kept = {ts for ts in held if self._is_stored(ts)}
        unique = [ts for ts in held if ts not in kept and not self._can_remake(ts)]
        if unique:
            others = (each for each in plugin.watchdog.sound_workers() if self._will_stay(each))
            target = min(others, key=lambda each: each.nbytes, default=None)
            if target is None or plugin.watchdog.phase(ws) is FROZEN:
                return _ONLY_COPY
            cluster.copy_to(self._scheduler, target, unique)
        if not (unique or kept):
            return None
        plugin.scaling.expect_to_leave(ws, now)
        return _MOVING

    def _may_run_elsewhere(self, ts: TaskState) -> bool:
        return self._plugin.permits.can_move(ts) or self._can_remake(ts)

    def _can_remake(self, ts: TaskState) -> bool:
        """Return whether a task may run again. One of a job that is not protected may not."""
        lineage = self._plugin.lineage
        return ts in lineage and self._plugin.repeats.can_remake(lineage.original(ts))

    def _is_stored(self, ts: TaskState) -> bool:
        keeper, shards = self._plugin.keeper, self._plugin.any_k.shards
        has_parity = ts.key in keeper.chunks or ts.key in keeper.striping.blocks
        return has_parity or shards.is_persisted(ts)

    def _is_elsewhere(self, ts: TaskState, ws: WorkerState) -> bool:
        """Return whether others have a result or, for a frozen worker's shard, can rebuild it."""

        def has_copy(each: TaskState) -> bool:
            return any(x is not ws and self._will_stay(x) for x in each.who_has or ())

        shards = self._plugin.any_k.shards
        if shards.phase(ts) is ChunkPhase.STORED and self._plugin.watchdog.phase(ws) is FROZEN:
            chunk = shards.chunks[ts.key]
            return stored.suffice(chunk, [x for x, each in chunk.shards.items() if has_copy(each)])
        return has_copy(ts)

    def _will_stay(self, ws: WorkerState) -> bool:
        return ws not in self._bad_since and not self._plugin.scaling.is_leaving(ws)

    async def _retire(self, ws: WorkerState, now: float) -> None:
        self.count += 1
        self._unreplaced += 1
        self._recent.append(now)
        self._announce(ws)
        await cluster.remove(self._scheduler, ws)
        if ws.nanny:
            restart = asyncio.create_task(cluster.restart_by_nanny(self._scheduler, ws))
            self._restarts.add(restart)
            restart.add_done_callback(self._restarts.discard)
