"""Give each task that is held up a backup or a better worker, as far as there are threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dask_coded.backups.effects.repeats import Refusal
from dask_coded.backups.lineage import role_of, worker_of
from dask_coded.backups.rescue.attempts import Backups
from dask_coded.backups.rescue.needs import Needs
from dask_coded.backups.rescue.notices import Notices
from dask_coded.backups.rescue.permits import Permits
from dask_coded.backups.rescue.placement import Placement, bytes_at_hand
from dask_coded.backups.rescue.prerequisites import NotRepeatableError, Prerequisites
from dask_coded.backups.workers.judging import FROZEN
from dask_coded.backups.workers.urgency import Urgency
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.state import TaskState, WorkerState


@dataclass
class _Room:
    """How much more work a healthy or merely late worker can take."""

    idle_threads: int
    rescues: int  # at most one for each thread is under way, so that other jobs go on


@dataclass
class Rescuer:
    _watchdog: Watchdog
    _needs: Needs
    _prerequisites: Prerequisites
    _backups: Backups
    _permits: Permits
    _placement: Placement
    _notices: Notices
    _examined: set[TaskState] = field(default_factory=set)  # for a reason to tell the user

    def review(self, now: float) -> None:
        """Start the rescues that are due, in the order of their tasks' priorities."""
        needs = [*self._needs.find(now), *self._backups.in_trouble(now)]
        if not needs:
            return
        needs.sort(key=lambda need: need[0].priority or ())
        self._notices.tell(self._waits((ts for ts, _ in needs), now))
        room = self._room(now)
        for ts, urgency in needs:
            has_idle_thread = any(each.idle_threads > 0 for each in room.values())
            if has_idle_thread or (room and urgency is Urgency.NOW):
                self._rescue(ts, urgency, room, now)

    def forget(self, ts: TaskState) -> None:
        self._examined.discard(ts)

    def _rescue(
        self, ts: TaskState, urgency: Urgency, room: dict[WorkerState, _Room], now: float
    ) -> None:
        if self._permits.can_move(ts):
            if ws := self._take_worker(ts, urgency, room):
                self._permits.move(ts, ws)
            return
        try:
            steps = self._prerequisites.first_steps(ts)
        except NotRepeatableError:
            return
        for step in steps:
            if self._backups.may_add(step, now) and (ws := self._take_worker(step, urgency, room)):
                self._backups.add(step, ws, now)

    def _room(self, now: float) -> dict[WorkerState, _Room]:
        busy = {ws: self._watchdog.busy_tasks(ws) for ws in self._watchdog.sound_workers()}
        for ts in self._backups.about_to_start(now):
            busy.get(self._placement.pins.get(ts), set()).add(ts)
        rescues = self._backups.tasks() | self._permits.moved
        room = {
            ws: _Room(ws.nthreads - len(tasks), ws.nthreads - len(tasks & rescues))
            for ws, tasks in busy.items()
        }
        return {ws: each for ws, each in room.items() if each.rescues > 0}

    def _take_worker(
        self, ts: TaskState, urgency: Urgency, room: dict[WorkerState, _Room]
    ) -> WorkerState | None:
        """Choose an idle worker, or the one that has most of the inputs, and take its room."""
        at_hand, pool = bytes_at_hand(ts), self._placement.pool(ts) & room.keys() - {worker_of(ts)}
        if urgency is not Urgency.NOW:
            pool = {ws for ws in pool if urgency and room[ws].idle_threads > 0}
        if not pool:
            return None

        def merit(ws: WorkerState) -> tuple[int, int, int]:
            return min(room[ws].idle_threads, 1), at_hand[ws], room[ws].idle_threads

        ws = max(pool, key=merit)
        room[ws].idle_threads -= 1
        room[ws].rescues -= 1
        if not room[ws].rescues:
            del room[ws]
        return ws

    def _waits(
        self, needs: Iterable[TaskState], now: float
    ) -> Iterator[tuple[TaskState, WorkerState, Refusal]]:
        """Yield each task that can have no backup, once, with its worker and the reason."""
        watchdog = self._watchdog
        for ts in needs:
            ws = worker_of(ts)
            if ts in self._examined or ws is None or self._permits.can_move(ts):
                continue
            if watchdog.phase(ws) is FROZEN or watchdog.age(ts, now) > watchdog.limits.grace / 2:
                self._examined.add(ts)
                try:
                    self._prerequisites.first_steps(ts)
                except NotRepeatableError as error:
                    task = error.refusal.task
                    if not role_of(task) and task.state != "erred":  # stored data is rebuilt
                        yield ts, ws, error.refusal
