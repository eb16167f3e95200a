"""Watch the workers while a coded job runs: the phase of each, and which tasks need a backup."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from dask.utils import parse_timedelta
from distributed import Scheduler

from dask_coded import settings
from dask_coded.backups.journal import Incident, Journal
from dask_coded.backups.lineage import Lineage, role_of
from dask_coded.backups.workers import judging
from dask_coded.backups.workers.judging import (
    FROZEN,
    HEALTHY,
    LATE,
    PAUSED,
    SLOW,
    Limits,
    Pulse,
    Signs,
    WorkerPhase,
    WorkerRecord,
)
from dask_coded.backups.workers.nannies import Nannies
from dask_coded.backups.workers.urgency import Attempt, Urgency, urgency_of
from dask_coded.compat import cluster
from dask_coded.compat.state import Status, TaskState, WorkerState
from dask_coded.text import printable

logger = logging.getLogger(__name__)

_KINDS, _SAMPLES = 256, 16
# A transfer that is slower than this, in bytes a second, makes the worker that waits late.
_SLOWEST_FETCH = 10e6
# A worker whose process is this full spills to disk, which takes time on any machine.
_FULL = 0.7
# Dask tries for this long to connect to a worker, even one that it knows to be dead.
_REMEMBERED = 30.0
# In units of `coded.silence`. A worker hands out no data meanwhile, so its nanny's word has an end.
_LONGEST_WITH_THE_GIL = 60
_INCIDENTS = dict(zip(WorkerPhase, ("recovered", "late", "slow", "slow", "frozen")))
_REASONS = {
    HEALTHY: "is healthy",
    LATE: "is late: its task is overdue, by the time of others like it",
    SLOW: "is slow: its task is long overdue, by the time of others like it",
    PAUSED: "is paused, for lack of memory or to retire",
    FROZEN: "is frozen: its heartbeats have stopped",
}
_STARVED = "is slow: it gets little processor time"


def name_of(ws: WorkerState) -> str:
    """Return a worker's address, after the name that its operator gave it if there is one."""
    return ws.address if ws.name == ws.address else f"{printable(ws.name)} ({ws.address})"


def limits() -> Limits:
    return Limits(*(parse_timedelta(settings.get(name)) for name in Limits._fields))


def silences(scheduler: Scheduler) -> dict[WorkerState, float]:
    """Return how overdue each heartbeat is beside the freshest, as the scheduler may stall too."""
    workers = scheduler.workers.values()
    freshest = max((ws.last_seen for ws in workers), default=0.0)
    due = freshest - cluster.heartbeat_interval(scheduler)
    return {ws: due - ws.last_seen for ws in workers}


def responsive(scheduler: Scheduler) -> set[WorkerState]:
    """Return the workers whose heartbeats arrive. This needs no running `Watchdog`."""
    silence = limits().silence
    return {ws for ws, overdue in silences(scheduler).items() if overdue <= silence}


@dataclass
class _Kind:
    samples: deque[tuple[WorkerState, float]]
    needless: float = 0.0
    silences: bool | None = None  # whether each so far has stopped its worker's heartbeats


@dataclass
class Timing:
    worker: WorkerState
    sent: float
    ready_at: float | None = None  # since when it has had all its inputs at hand
    got_speculative_backup: bool = False  # for a delay that may be the task's own doing
    silenced: bool = False  # its worker has missed heartbeats meanwhile


class Watchdog:
    def __init__(self, scheduler: Scheduler, lineage: Lineage, journal: Journal) -> None:
        self._scheduler, self._lineage, self._journal = scheduler, lineage, journal
        self.limits = limits()
        self.suspects: dict[WorkerState, WorkerPhase] = {}
        self.timings: dict[TaskState, Timing] = {}
        self._records: defaultdict[WorkerState, WorkerRecord] = defaultdict(WorkerRecord)
        self._kinds: dict[Hashable, _Kind] = {}
        self._finished: dict[WorkerState, float] = {}
        self._warm: set[WorkerState] = set()  # they have imported what our tasks need
        self._starved: set[WorkerState] = set()
        self._lost: dict[str, float] = {}  # of late, by address
        self.last_lost: WorkerState | None = None
        self.nannies = Nannies(scheduler)
        self._excused: dict[WorkerState, float] = {}  # until when its silence is its tasks' doing
        self._late: dict[asyncio.Task[Any], WorkerState] = {}  # that passes asked for

    def phase(self, ws: WorkerState) -> WorkerPhase:
        return self.suspects.get(ws, HEALTHY)

    def describe(self, ws: WorkerState | None) -> str:
        """Return why a worker is in its phase, as a clause for a log or a warning."""
        if ws is None:
            return "its inputs are held up"
        reason = _STARVED if self.phase(ws) is SLOW and ws in self._starved else None
        return f"the worker {name_of(ws)} {reason or _REASONS[self.phase(ws)]}"

    def sound_workers(self) -> list[WorkerState]:
        """Return the workers that may be given a backup."""
        return [ws for ws in self._scheduler.running if self.phase(ws) <= LATE]

    def age(self, ts: TaskState, now: float) -> float:
        """Return the seconds since a task was sent to its worker, or 0 if it is on none."""
        return now - timing.sent if (timing := self.timings.get(ts)) else 0.0

    def standing(self, ws: WorkerState) -> WorkerPhase:
        """Return a worker's phase, or at least LATE while it owes a late answer to a pass."""
        return max(self.phase(ws), LATE if ws in self._late.values() else HEALTHY)

    def is_doubtful(self, ws: WorkerState) -> bool:
        """Return whether a worker is slow only by its tasks' times, which may be their fault."""
        return self.phase(ws) is SLOW and ws not in self._starved

    def has_just_finished(self, ws: WorkerState, now: float) -> bool:
        return now - self._finished.get(ws, 0.0) < self.limits.patience

    def answer_is_late(self, ws: WorkerState, answer: asyncio.Task[Any]) -> None:
        self._late[answer] = ws

    def away(self, ws: WorkerState, now: float) -> float:
        """Return for how many seconds a worker has been paused or frozen."""
        if self.phase(ws) is FROZEN:
            return now - ws.last_seen
        return now - self._records[ws].since if self.phase(ws) is PAUSED else 0.0

    def reach(self, ts: TaskState) -> WorkerPhase:
        """Return the phase of the best worker that has a task's result, or HEALTHY if none has."""
        return min(map(self.phase, ts.who_has or ()), default=HEALTHY)

    def best(self, workers: Iterable[WorkerState]) -> set[WorkerState]:
        """Return the healthy and late among these workers, or else those in the best phase."""
        workers = set(workers)
        worst = max(LATE, min(map(self.phase, workers), default=HEALTHY))
        return workers - {ws for ws, phase in self.suspects.items() if phase > worst}

    def avoided(self) -> set[str]:
        """Return the addresses from which nothing should be fetched that another worker has."""
        suspects = (ws.address for ws, phase in self.suspects.items() if phase in (SLOW, FROZEN))
        return {*suspects, *(self._lost.keys() - self._scheduler.workers.keys())}

    def busy_tasks(self, ws: WorkerState) -> set[TaskState]:
        """Return a worker's tasks that need a thread, and wait for no bad worker's data."""
        tasks = ws.processing - ws.long_running
        lacking = {ts for ts in ws.needs_what if self.reach(ts) >= SLOW} if self.suspects else ()
        return {ts for ts in tasks if ts.dependencies.isdisjoint(lacking)}

    def free_threads(self, ws: WorkerState) -> int:
        return ws.nthreads - len(self.busy_tasks(ws))

    def is_any_idle(self) -> bool:
        return any(self.free_threads(ws) > 0 for ws in self.sound_workers())

    def usual_seconds(self, ts: TaskState, elsewhere: WorkerState | None = None) -> float | None:
        """Return how long such a task takes, on other workers than ``elsewhere`` if possible."""
        kind = self._kinds.get(self._lineage.kind_of(ts))
        samples = kind.samples if kind else ()
        others = [seconds for ws, seconds in samples if ws is not elsewhere]
        return judging.typical(others or [seconds for _, seconds in samples])

    def urgency(self, ts: TaskState, ws: WorkerState, now: float, rank: int = 0) -> Urgency:
        """Return how soon to back up a task that runs on this worker, or has its result there."""
        timing, usual = self.timings.get(ts), self.usual_seconds(ts)
        attempt = Attempt(
            self.phase(ws),
            self.away(ws, now),
            now - timing.sent if timing else float("inf"),
            ours=role_of(ts) is not None,
            brief=usual is not None and usual < self.limits.silence,
            executing=ts in ws.executing,
            has_killed=bool(timing and self._lineage.original(ts).suspicious),
            needless=self._kind(ts).needless if timing else 0.0,
            rank=rank,
        )
        urgency = urgency_of(attempt, self.limits)
        if urgency and timing and ws not in self._starved:
            timing.got_speculative_backup |= attempt.phase is FROZEN or not attempt.ours
        return urgency

    def task_sent(self, ts: TaskState, now: float) -> None:
        self.timings[ts] = Timing(ts.processing_on, now)

    def task_finished(self, ts: TaskState, timing: Timing, seconds: float, now: float) -> None:
        (ws,) = ts.who_has
        self._finished[ws] = now
        self._warm.add(ws)
        usual, kind = ws in self.suspects and self.usual_seconds(ts, ws), self._kind(ts)
        if usual and seconds < 2 * usual:
            self._records[ws].finished_on_time(now)
        if kind.silences is not False:
            kind.silences = timing.silenced and seconds > self.limits.silence / 2
        if kind.silences:
            self._excused[ws] = now + 2 * self.limits.silence  # until a heartbeat can get through
        if timing.got_speculative_backup:
            kind.needless = max(kind.needless, seconds)
        if self.phase(ws) is not SLOW:
            kind.samples.append((ws, seconds))

    def unrelated_task_finished(self, address: str, now: float) -> None:
        if ws := self._scheduler.workers.get(address):
            self._finished[ws] = now

    def worker_left(self, address: str, now: float) -> None:
        self._journal.incidents.append(Incident(now, address, "lost"))
        gone = (ws.clean() for ws in self._records if ws.address == address)
        self.last_lost = next(gone, self.last_lost)
        self._lost = {each: when for each, when in self._lost.items() if when > now - _REMEMBERED}
        self._lost[address] = now
        for table in (self.suspects, self._records, self._finished, self._excused):
            for ws in [each for each in table if each.address == address]:
                del table[ws]
        self._warm = {ws for ws in self._warm if ws.address != address}

    def judge(self, now: float) -> bool:
        """Update the phase of every worker, and return whether any has changed."""
        self.limits, overdue = limits(), silences(self._scheduler)
        pulses = {ws: Pulse(*found) for ws in overdue if (found := cluster.pulse_of(ws))}
        self._notice_silence(now)
        starved = judging.starved(pulses, self.limits.patience)
        self._starved = {ws for ws in starved if not self._is_at_work(ws, now)}
        spare_threads = any(len(ws.processing) < ws.nthreads for ws in self._scheduler.running)
        leeway = judging.leeway(sum(bool(ws.processing) for ws in overdue) / max(1, len(overdue)))
        owing = set(self._late.values())
        self._late = {answer: ws for answer, ws in self._late.items() if not answer.done()}
        may_be_slow, changed = len(overdue) // 2, False  # if most are, that is the usual speed
        for ws in sorted(overdue, key=self.phase, reverse=True):
            record = self._records[ws]
            pace = SLOW if ws in self._starved else self._pace(ws, now, leeway)
            if pace is SLOW and may_be_slow <= 0:
                pace = LATE
            if pace is LATE and not spare_threads:
                pace = HEALTHY
            pace = max(pace, LATE) if ws in owing else pace
            paused = ws.status not in (Status.init, Status.running)
            silent = overdue[ws] > self.limits.silence and not self._is_at_work(ws, now)
            record.observe(Signs(silent, paused, pace), now)
            may_be_slow -= record.phase is SLOW
            if record.phase is not self.phase(ws):
                changed = True
                self._journal.incidents.append(Incident(now, ws.address, _INCIDENTS[record.phase]))
                if self.suspects.pop(ws, HEALTHY) >= PAUSED:
                    self._finished[ws] = now  # its tasks' time starts again
                if record.phase:
                    self.suspects[ws] = record.phase
                level = logging.INFO if record.phase >= SLOW else logging.DEBUG
                logger.log(level, "Now %s.", self.describe(ws))
        return changed

    def _notice_silence(self, now: float) -> None:
        """Mark quiet workers by the clock, since tasks that hold the GIL may silence them all."""
        due = now - cluster.heartbeat_interval(self._scheduler) - self.limits.silence / 4
        quiet = {ws for ws in self._scheduler.workers.values() if ws.last_seen < due}
        self.nannies.watch({ws for ws in quiet if ws.processing})
        for ws in quiet:
            for ts in ws.processing & self.timings.keys():
                self.timings[ts].silenced = True

    def _is_at_work(self, ws: WorkerState, now: float) -> bool:
        """Return whether a task that holds the GIL explains why this worker is not heard."""
        if now < self._excused.get(ws, 0.0):
            return True
        quiet = now - max(ws.last_seen, self._finished.get(ws, 0.0))
        if self.nannies.has_seen_working(ws, since=now - self.limits.silence):
            return quiet < _LONGEST_WITH_THE_GIL * self.limits.silence
        kinds = {self._lineage.kind_of(ts): ts for ts in ws.processing if ts in self.timings}
        return any(
            name in self._kinds
            and self._kinds[name].silences
            and quiet < 3 * (self.usual_seconds(ts) or 0)
            for name, ts in kinds.items()
        )

    def stand_down(self, now: float) -> None:
        self.nannies.watch(set())
        self._journal.incidents.extend(
            Incident(now, ws.address, "unwatched") for ws in self.suspects
        )
        self.suspects.clear()
        self._records.clear()

    def _kind(self, ts: TaskState) -> _Kind:
        name = self._lineage.kind_of(ts)
        if name not in self._kinds and len(self._kinds) == _KINDS:
            del self._kinds[next(iter(self._kinds))]
        return self._kinds.setdefault(name, _Kind(deque(maxlen=_SAMPLES)))

    def _pace(self, ws: WorkerState, now: float, leeway: float) -> WorkerPhase:
        finished = self._finished.get(ws, 0.0)
        is_full = ws.memory_limit and ws.metrics.get("memory", 0) > _FULL * ws.memory_limit
        if not ws.processing or now - finished < self.limits.patience or is_full:
            return HEALTHY
        tasks = [ts for ts in ws.processing - ws.long_running if ts in self.timings]
        kinds = {self._lineage.kind_of(ts): ts for ts in tasks}
        usual = [self.usual_seconds(ts, ws) for ts in kinds.values()]
        # One of a kind that nobody has finished may be what keeps the worker busy.
        longest = float("inf") if None in usual else max(filter(None, usual), default=0.0)
        if tasks and ws.executing.keys().isdisjoint(tasks):
            since = max(finished, min(self.timings[ts].ready_at or now for ts in tasks))
            if ws.last_seen > since + self.limits.silence:  # something else has all its threads
                longest = 0.0
        patience = self.limits.patience if ws in self._warm else self.limits.silence
        pace = HEALTHY
        for ts in tasks:
            if self.timings[ts].worker is not ws:  # stolen, which no transition tells
                self.task_sent(ts, now)
            timing = self.timings[ts]
            missing = [each for each in ts.dependencies if ws not in each.who_has]
            if not missing:
                timing.ready_at = timing.ready_at or now
                own = judging.pace(now - max(finished, timing.ready_at), longest, patience, leeway)
            elif any(self.reach(each) >= SLOW for each in missing):
                timing.ready_at, own = None, HEALTHY
            else:  # it may be the sender's fault
                due = timing.sent + sum(each.nbytes for each in missing) / _SLOWEST_FETCH
                stalled = now - max(finished, due)
                own = min(LATE, judging.pace(stalled, longest, patience))
                own = SLOW if stalled > self.limits.grace else own
            pace = max(pace, own)
        return pace
