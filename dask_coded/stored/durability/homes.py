"""Choose each chunk's home, the worker whose copy counts, among the workers that can be used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING

from dask_coded.backups.rescue.placement import bytes_at_hand
from dask_coded.backups.workers.judging import FROZEN, PAUSED
from dask_coded.coding.parity import stripes
from dask_coded.compat import cluster
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.stored.durability.records import Group, StoredChunk, StoredResult

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

_SECONDS_BETWEEN_REQUESTS = 1.0
# In units of `coded.silence`. A worker that imports a library is silent for a moment too.
_SHORT_ABSENCE = 2.5


class Homes:
    def __init__(self, plugin: CodedPlugin) -> None:
        self._plugin, self._scheduler, self._watchdog = plugin, plugin.scheduler, plugin.watchdog
        self._requested: dict[StoredResult, tuple[WorkerState, float]] = {}  # copies on their way

    def is_abandoned(self, ws: WorkerState, now: float) -> bool:
        """Return whether this worker's chunks need new homes: it is gone, going or long frozen."""
        is_gone = self._scheduler.workers.get(ws.address) is not ws
        if is_gone or ws in self._plugin.attachments.refused:
            return True
        is_frozen = self._watchdog.phase(ws) is FROZEN
        is_long = is_frozen and self._watchdog.away(ws, now) > self._watchdog.limits.grace
        return is_long or self._plugin.scaling.is_leaving(ws)

    def is_absent(self, ws: WorkerState, now: float) -> bool:
        """Return whether this worker has been unable to run tasks for too long to wait for it."""
        limits, phase = self._watchdog.limits, self._watchdog.phase(ws)
        allowed = limits.grace if phase is PAUSED else _SHORT_ABSENCE * limits.silence
        return self.is_abandoned(ws, now) or self._watchdog.away(ws, now) > allowed

    def eligible_workers(self, group: Group, now: float) -> list[WorkerState]:
        """Return the workers that may be given the group's chunks and parity, now or soon."""
        present = [ws for ws in self._scheduler.workers.values() if not self.is_absent(ws, now)]
        allowed = list(filter(group.restriction.allows, present))
        may_use_any = group.restriction.is_loose or group.layout is not None
        return allowed or (present if may_use_any else [])

    def can_work(self, ws: WorkerState) -> bool:
        """Return whether this worker can run one of our tasks now."""
        is_running = ws in self._scheduler.running and ws in self._plugin.attachments.ready
        return is_running and self._watchdog.phase(ws) < PAUSED

    def awaits_workers(self, group: Group, eligible: Collection[WorkerState], now: float) -> bool:
        """Return whether too few are here for the tolerance, and more are expected."""
        is_short = stripes.attainable(eligible, group.role.tolerance) != group.role.tolerance
        return not eligible or (is_short and now < group.patient_until)

    def first_home(self, chunk: StoredChunk, now: float) -> WorkerState | None:
        """Return where a chunk should be made: beside its input, if that worker has room."""
        group = chunk.group
        if group.room is None:
            eligible = self.eligible_workers(group, now)
            if self.awaits_workers(group, eligible, now):
                return None
            group.room = _shares(len(group.unmade), eligible, chunk.task)
        room, at_hand = group.room, bytes_at_hand(chunk.task)
        if chunk.home is not None and self.can_work(chunk.home):
            return chunk.home
        near = [ws for ws in at_hand if room[ws] > 0 and self.can_work(ws)]
        if not near:
            eligible = self.eligible_workers(group, now)
            with_room = [ws for ws in eligible if room[ws] > 0]
            near = list(filter(self.can_work, with_room or eligible))
        chunk.home = max(
            near, key=lambda ws: (at_hand[ws] * (room[ws] > 0), room[ws]), default=None
        )
        if chunk.home is not None:
            room[chunk.home] -= 1
        return chunk.home

    def next_home(
        self, group: Group, coming: Counter[WorkerState], now: float
    ) -> WorkerState | None:
        """Return the good worker that holds least, counting the bytes ``coming`` to each."""
        able = self._watchdog.best(filter(self.can_work, self.eligible_workers(group, now)))
        return min(able, key=lambda ws: (ws.nbytes + coming[ws], ws.address), default=None)

    def settle(self, stored: StoredResult, now: float) -> bool:
        """Return whether a result has a usable home, after choosing another holder if need be."""
        holders, home, phase = stored.task.who_has or (), stored.home, self._watchdog.phase
        can_be_copied = stored.group.layout is not None or phase(home) < FROZEN
        if home in holders and can_be_copied and not self.is_abandoned(home, now):
            return True
        good = [ws for ws in holders if not self.is_abandoned(ws, now) and phase(ws) < FROZEN]
        if good:
            stored.home = min(good, key=lambda ws: (phase(ws), ws.nbytes))
            self._requested.pop(stored, None)
            for layout in filter(None, (stored.group.layout, stored.group.next_layout)):
                layout.tolerance = None
                layout.workers.add(stored.home)
        return bool(good)

    def evacuate(self, chunks: Collection[StoredChunk], now: float) -> None:
        """Have these chunks copied off workers that are leaving, but still answer."""
        coming = Counter[WorkerState]()
        for chunk in chunks:
            ws, asked = self._requested.get(chunk, (None, 0.0))
            if now > asked + _SECONDS_BETWEEN_REQUESTS:
                is_fit = ws is not None and self.can_work(ws) and not self.is_absent(ws, now)
                if ws := ws if is_fit else self.next_home(chunk.group, coming, now):
                    self._requested[chunk] = ws, now
                    cluster.copy_to(self._scheduler, ws, [chunk.task])
            coming[ws] += chunk.task.nbytes

    def forget(self, stored: StoredResult) -> None:
        self._requested.pop(stored, None)


def _shares(count: int, workers: Collection[WorkerState], first: TaskState) -> Counter[WorkerState]:
    """Return how many chunks each worker gets. Those left over go to the emptiest."""
    each, left = divmod(count, len(workers))
    at_hand = bytes_at_hand(first)
    emptiest = sorted(workers, key=lambda ws: (not ws.processing and not at_hand[ws], ws.nbytes))
    return Counter({ws: each + (rank < left) for rank, ws in enumerate(emptiest)})
