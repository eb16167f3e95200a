"""Watch the workers while a coded job runs, and say how far each is trusted."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any

import dask
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_coded.scheduling import adapter, suspicion
from dask_coded.scheduling.adapter import Adapter
from dask_coded.scheduling.journal import Incident, Journal
from dask_coded.scheduling.lineage import role_of
from dask_coded.scheduling.suspicion import Probation, Standing

_KINDS, _SAMPLES = 256, 16
_NEVER = 0, 0.0
# A transfer that is slower than this, in bytes a second, casts doubt on the worker that waits.
_SLOWEST_FETCH = 10e6
_INCIDENTS = dict(zip(Standing, ("recovered", "late", "slow", "frozen")))


def lags(scheduler: Scheduler) -> tuple[dict[WorkerState, float], float]:
    """How far each heartbeat is behind the freshest, and how far it may be.

    The clock is no measure: the scheduler itself may have stalled.
    """
    workers = scheduler.workers.values()
    freshest = max((ws.last_seen for ws in workers), default=0.0)
    allowed = parse_timedelta(dask.config.get("coded.silence"))
    return (
        {ws: freshest - ws.last_seen for ws in workers},
        allowed + adapter.heartbeat_interval(scheduler),
    )


class Watchdog:
    def __init__(self, edits: Adapter, journal: Journal) -> None:
        self._edits, self._journal = edits, journal
        self.suspects: dict[WorkerState, Standing] = {}
        self._probations: defaultdict[WorkerState, Probation] = defaultdict(Probation)
        self._durations: dict[str, deque[tuple[WorkerState, float]]] = {}  # by kind of task
        self._finished: dict[WorkerState, float] = {}
        self._started: dict[Key, tuple[WorkerState, float]] = {}
        self._fed: dict[Key, float] = {}  # since when a task has had all its inputs at hand
        self._reruns: dict[Key, tuple[int, float]] = {}  # how often, and when last
        self._silencers: dict[str, tuple[int, float]] = {}  # the same, for kinds of users' tasks

    def standing(self, ws: WorkerState) -> Standing:
        return self.suspects.get(ws, Standing.TRUSTED)

    def usual_seconds(self, ts: TaskState, elsewhere: WorkerState | None = None) -> float | None:
        samples = self._durations.get(ts.group_key, ())
        return suspicion.typical([seconds for ws, seconds in samples if ws is not elsewhere])

    def task_started(self, ts: TaskState, now: float) -> None:
        self._started[ts.key] = ts.processing_on, now

    def task_stopped(self, ts: TaskState) -> tuple[WorkerState, float] | None:
        """Where and when it had started."""
        self._fed.pop(ts.key, None)
        return self._started.pop(ts.key, None)

    def task_finished(self, ts: TaskState, ws: WorkerState, seconds: float, now: float) -> None:
        self._finished[ws] = now
        self._reruns.pop(ts.key, None)
        usual = self.usual_seconds(ts, ws)
        if self.standing(ws) == Standing.DOUBTED and usual and seconds < 2 * usual:
            self._probations[ws].acquit(now)
        if self.standing(ws) < Standing.SLOW:
            _make_room(self._durations, ts.group_key)
            self._durations.setdefault(ts.group_key, deque(maxlen=_SAMPLES)).append((ws, seconds))

    def unrelated_task_finished(self, address: str, now: float) -> None:
        if ws := self._edits.scheduler.workers.get(address):
            self._finished[ws] = now

    def tasks_moved(self, tasks: Collection[TaskState], ws: WorkerState, now: float) -> None:
        blame = self._blamed(ws) + 1, now
        for ts in tasks:
            self._reruns[ts.key] = self._reruns.get(ts.key, _NEVER)[0] + 1, now
            # If one of them holds the GIL, so will the others of its kind.
            if self.standing(ws) == Standing.SILENT and not role_of(ts):
                _make_room(self._silencers, ts.group_key)
                if blame[0] > self._silencers.get(ts.group_key, _NEVER)[0]:
                    self._silencers[ts.group_key] = blame

    def has_had_its_chance(self, ts: TaskState, now: float) -> bool:
        """A user's task that blocks makes each worker look slow, so each try gets longer."""
        count, moved = self._reruns.get(ts.key, _NEVER)
        if not count or role_of(ts):
            return True
        stalled, usual = (now - moved) / 4 ** (count - 1), self.usual_seconds(ts) or 0.0
        return suspicion.by_task_time(stalled, usual, _patience()) == Standing.SLOW

    def task_forgotten(self, key: Key) -> None:
        self._reruns.pop(key, None)

    def worker_left(self, address: str, now: float) -> None:
        self._journal.incidents.append(Incident(now, address, "lost"))
        for ws in [each for each in self.suspects if each.address == address]:
            self._edits.unbench(ws)
        for table in (self.suspects, self._probations, self._finished):
            for ws in [each for each in table if each.address == address]:
                del table[ws]

    def judge(self, now: float) -> dict[WorkerState, Standing]:
        """Every worker's standing, where it is not the best."""
        lag, allowed = lags(self._edits.scheduler)
        patience = _patience()
        loops = {
            ws: (ws.metrics.get("event_loop_interval", 0), ws.metrics.get("cpu", 0)) for ws in lag
        }
        starved = suspicion.starved(loops)
        spare_threads = any(len(ws.processing) < ws.nthreads for ws in self._edits.running)
        verdicts, may_bench = {}, len(lag) // 2
        for ws in sorted(lag, key=self.standing, reverse=True):
            late = self._lateness(ws, patience, now) if ws.processing else Standing.TRUSTED
            late = Standing.SLOW if ws in starved else late
            if late == Standing.SLOW or (late and spare_threads):
                self._probations[ws].accuse(late, now)
            verdict = (
                self._probations[ws].standing(now) if ws in self._probations else Standing.TRUSTED
            )
            if verdict == Standing.SLOW:  # if most are slow, that is the usual speed
                verdict, may_bench = verdict if may_bench > 0 else Standing.DOUBTED, may_bench - 1
            if not self._edits.is_willing(ws):
                verdict = Standing.SLOW
            if lag[ws] > allowed and suspicion.is_silent(lag[ws], allowed, self._blamed(ws)):
                verdict = Standing.SILENT
            if verdict:
                verdicts[ws] = verdict
        return verdicts

    def apply(self, verdicts: dict[WorkerState, Standing], now: float) -> bool:
        """Bench and reinstate workers, and say whether any standing changed."""
        before, self.suspects = self.suspects, verdicts
        changed = [ws for ws in before | verdicts if before.get(ws) != verdicts.get(ws)]
        for ws in verdicts:
            if verdicts[ws] >= Standing.SLOW:
                self._edits.bench(ws)
        for ws in changed:
            self._journal.incidents.append(Incident(now, ws.address, _INCIDENTS[self.standing(ws)]))
            if self.standing(ws) < Standing.SLOW:
                self._edits.unbench(ws)
        return bool(changed)

    def stand_down(self, now: float) -> None:
        """With no coded job running, the cluster is Dask's own again."""
        suspects, self.suspects = self.suspects, {}
        for ws in suspects:
            self._journal.incidents.append(Incident(now, ws.address, "unwatched"))
            self._edits.unbench(ws)

    def _blamed(self, ws: WorkerState) -> int:
        """How often its tasks have silenced a worker before, of those that came in time to."""
        due = ws.last_seen + adapter.heartbeat_interval(self._edits.scheduler)
        reruns = [self._reruns.get(ts.key, _NEVER) for ts in ws.processing]
        reruns += [self._silencers.get(ts.group_key, _NEVER) for ts in ws.processing]
        return max((count for count, moved in reruns if moved < due), default=0)

    def _lateness(self, ws: WorkerState, patience: float, now: float) -> Standing:
        finished = self._finished.get(ws, 0.0)
        if now - finished < patience:
            return Standing.TRUSTED
        tasks = [
            ts for ts in ws.processing if ts.key in self._started and ts not in ws.long_running
        ]
        usual = [self.usual_seconds(ts, ws) for ts in {ts.group_key: ts for ts in tasks}.values()]
        # A task that was moved here may just be a long one, so each try gets longer.
        leniency = 4 ** max((self._reruns.get(ts.key, _NEVER)[0] for ts in tasks), default=0)
        verdict = Standing.TRUSTED
        for ts in tasks:
            if self._started[ts.key][0] is not ws:  # stolen, which no transition tells
                self.task_stopped(ts)
                self.task_started(ts, now)
            missing = [each for each in ts.dependencies if ws not in each.who_has]
            if not missing:
                self._fed.setdefault(ts.key, now)
            if None in usual:  # that one may be what keeps the worker busy
                continue
            longest = max(filter(None, usual), default=0.0)
            # Waiting for an input may be the sender's fault, so it never makes a worker slow.
            since = self._started[ts.key][1] + sum(each.nbytes for each in missing) / _SLOWEST_FETCH
            stalled = now - max(finished, self._fed.get(ts.key, since))
            late = suspicion.by_task_time(stalled, longest, patience)
            if missing or suspicion.by_task_time(stalled / leniency, longest, patience) < late:
                late = min(late, Standing.DOUBTED)
            verdict = max(verdict, late)
        return verdict


def _patience() -> float:
    return parse_timedelta(dask.config.get("coded.patience"))


def _make_room(kinds: dict[str, Any], kind: str) -> None:
    if kind not in kinds and len(kinds) == _KINDS:
        del kinds[next(iter(kinds))]
