"""Second attempts: at late tasks, and at results that only a slow or frozen worker has.

Dask keeps one worker for a key, so a backup is a task of its own, with the same callable and
inputs. If the original finishes first, the backup is dropped. If the backup does, its worker
reports the result as the original's.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dask.base import tokenize
from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_coded.backups.copies import Copies
from dask_coded.backups.effects.repeats import Reason, Refusal, Repeats
from dask_coded.backups.journal import Rescue, kind_of, token_of
from dask_coded.backups.ledger import Ledger
from dask_coded.backups.lineage import Lineage, first_input, role_of, worker_of
from dask_coded.backups.rescue.gathers import Gathers
from dask_coded.backups.rescue.notices import Notices
from dask_coded.backups.rescue.permits import Permits, known_result
from dask_coded.backups.rescue.placement import Placement, bytes_at_hand
from dask_coded.backups.roles import Step
from dask_coded.backups.workers.phases import WorkerPhase
from dask_coded.backups.workers.urgency import MOST_BACKUPS, Urgency
from dask_coded.backups.workers.watchdog import FROZEN, LATE, PAUSED, SLOW, Watchdog
from dask_coded.compat.edits import ACTIVE, Edits, clients_of
from dask_coded.matmul.any_k.shards import Shards
from dask_coded.matmul.any_k.tiles import Tiles

# What is made in less time is made again sooner than a slow worker would send it.
_CHEAP_SECONDS, _SLOW_BANDWIDTH = 1.0, 3e7
_SECONDS_BETWEEN_HAND_OVERS = 0.5
_FAR = SLOW, FROZEN  # the others hand out their data as usual


@dataclass(eq=False)
class Backup:
    task: TaskState
    original: TaskState
    reach: WorkerPhase  # it is needed until the original's result is on a better worker than this
    born: float
    head_start: float  # that the original had
    trouble: WorkerState | None  # where the original, or its result, was
    is_gamble: bool
    handed_over: float | None = None


class _Goal(NamedTuple):
    """A result to make again."""

    task: TaskState
    is_fixed: bool  # it is a snapshot, or goes into one, so it must come out as it did before


class _Obstacle(Exception):
    """A backup would need a task to run again, and it may not."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Backups:
    def __init__(
        self,
        scheduler: Scheduler,
        edits: Edits,
        lineage: Lineage,
        watchdog: Watchdog,
        shards: Shards,
        placement: Placement,
        tiles: Tiles,
        gathers: Gathers,
        ledger: Ledger,
        copies: Copies,
        repeats: Repeats,
        permits: Permits,
    ) -> None:
        self._repeats, self._permits = repeats, permits
        self.notices = Notices(scheduler, watchdog)
        self._scheduler, self._edits, self._lineage = scheduler, edits, lineage
        self._watchdog, self._shards, self._placement = watchdog, shards, placement
        self._tiles, self._gathers, self._ledger, self._copies = tiles, gathers, ledger, copies
        self.of: dict[TaskState, list[Backup]] = {}  # by the original
        self.failures = Counter[TaskState]()
        self.losers: dict[TaskState, float] = {}  # that still run, and when each should end
        self._examined: set[TaskState] = set()  # for obstacles
        self._numbers = itertools.count()

    def start(self, now: float) -> None:
        needs = sorted(self._needs(now), key=lambda need: need[0].priority or ())
        if not needs:
            return
        self.notices.tell(self._waits((ts for ts, _ in needs), now))
        sound = [ws for ws in self._scheduler.running if self._watchdog.phase(ws) <= LATE]
        busy = {ws: self._watchdog.busy_tasks(ws) for ws in sound}
        for backup in itertools.chain(*self.of.values()):  # some wait for inputs to be made again
            ws, is_new = self._placement.pins.get(backup.task), now < backup.born + _CHEAP_SECONDS
            if ws in busy and is_new and backup.task.state == "waiting":
                busy[ws].add(backup.task)
        rescuers = self._lineage.originals.keys() | self._permits.moved
        under_way = {ws: len(busy[ws] & rescuers) for ws in sound}
        free = {ws: ws.nthreads - len(busy[ws]) for ws in sound if under_way[ws] < ws.nthreads}
        for need, urgency in needs:
            if urgency is Urgency.IF_IDLE and max(free.values(), default=0) <= 0:
                continue
            moves = self._permits.can_move(need)
            try:
                steps = [] if not free else [need] if moves else self._first_steps(need)
            except _Obstacle:
                continue
            for ts in steps:
                if (moves or self._may_add(ts, now)) and (
                    ws := self._worker_for(ts, free, urgency)
                ):
                    if moves:
                        self._permits.move(ts, ws)
                    else:
                        self._add(ts, ws, now)
                    under_way[ws], free[ws] = under_way[ws] + 1, free[ws] - 1
                    if under_way[ws] == ws.nthreads:
                        del free[ws]

    def _waits(
        self, needs: Iterable[TaskState], now: float
    ) -> Iterator[tuple[TaskState, WorkerState, Refusal]]:
        """Yield what a job has to wait for, with its worker and the reason. Each comes once."""
        for ts in needs:
            ws = worker_of(ts)
            if ts in self._examined or ws is None or self._permits.can_move(ts):
                continue
            is_overdue = now - self._sent(ts, now) > self._watchdog.limits.grace / 2
            if self._watchdog.phase(ws) is FROZEN or is_overdue:
                self._examined.add(ts)
                try:
                    self._first_steps(ts)
                except _Obstacle as obstacle:
                    task = obstacle.refusal.task
                    if not role_of(task) and task.state != "erred":  # shards have their spares
                        yield ts, ws, obstacle.refusal

    def _needs(self, now: float) -> Iterator[tuple[TaskState, Urgency]]:
        watchdog = self._watchdog
        for ws, phase in watchdog.suspects.items():
            yield from self._late_tasks(ws, phase, now)
            if phase in _FAR:
                yield from self._far_results(ws, phase, now)
        for original, group in self.of.items():  # the first backup may be in trouble too
            ws = worker_of(group[-1].task)
            if ws and (urgency := watchdog.urgency(group[-1].task, ws, now, len(group))):
                yield original, urgency

    def _late_tasks(
        self, ws: WorkerState, phase: WorkerPhase, now: float
    ) -> Iterator[tuple[TaskState, Urgency]]:
        watchdog = self._watchdog
        # A task that has seceded may wait for others, so its time says nothing of its worker.
        tasks = ws.processing if phase is FROZEN else ws.processing - ws.long_running
        for ts in filter(self._is_awaited, tasks):
            anchor = self._shards.anchor(ts)
            if phase is LATE and now < self._sent(ts, now) + watchdog.limits.silence:
                continue  # enough only for a spare product
            if phase <= SLOW and anchor and ws in (anchor.who_has or ()):
                continue  # sending the shard would take longer than using it
            if phase is LATE and (source := _followed(ts)) and source.who_has == {ws}:
                continue  # and so would sending a step's input
            if not self._shards.is_persisted(ts) and (urgency := watchdog.urgency(ts, ws, now)):
                yield ts, urgency

    def _far_results(
        self, ws: WorkerState, phase: WorkerPhase, now: float
    ) -> Iterator[tuple[TaskState, Urgency]]:
        watchdog, tiles, lineage = self._watchdog, self._tiles, self._lineage
        awaited = lineage.stored.awaited
        for ts in filter(lineage.__contains__, ws.has_what):
            if watchdog.reach(ts) is not phase or ts in lineage.originals:
                continue
            waiters = filter(lineage.__contains__, ts.waiters or ())
            readers = [each for each in waiters if each.processing_on not in ts.who_has]
            if phase is SLOW:
                readers = [x for x in readers if not clients_of(ts) or self._has_no_spare(x)]
                is_new = ts not in self.of and ts.key not in tiles.by_product
                if readers and is_new and self._is_cheap(ts, ws):
                    yield ts, Urgency.IF_IDLE
            elif ts.key in tiles.by_product and not tiles.awaits(ts):
                yield from ((lineage.original(each), Urgency.NOW) for each in readers)
            elif readers or tiles.awaits(ts) or ts in self._gathers.wanted or ts in awaited:
                yield ts, watchdog.urgency(ts, ws, now)

    def _has_no_spare(self, ts: TaskState) -> bool:
        """Only for such a reader is a persisted input on a slow worker made again."""
        ts = self._lineage.original(ts)
        return _is_step(ts) or ts.key in self._lineage.owners

    def _sent(self, ts: TaskState, now: float) -> float:
        return timing.sent if (timing := self._watchdog.timings.get(ts)) else now

    def _is_awaited(self, ts: TaskState) -> bool:
        lineage = self._lineage
        if ts not in lineage or ts in lineage.originals or ts in lineage.stored.sealed:
            return False
        return ts.key not in self._tiles.by_product or self._tiles.awaits(ts)

    def _may_add(self, ts: TaskState, now: float) -> bool:
        group = self.of.get(ts, [])
        if len(group) + self.failures[ts] >= MOST_BACKUPS or not _is_ready_or_done(ts):
            return False
        if self._is_gamble(ts):
            gambles = sum(each.is_gamble for each in itertools.chain(*self.of.values()))
            if not self._ledger.can_afford(ts, gambles + len(self.losers)):
                return False
        return all(self._is_in_trouble(each, now, rank) for rank, each in enumerate(group, 1))

    def _is_gamble(self, ts: TaskState) -> bool:
        ws = ts.processing_on
        return bool(ws) and not role_of(ts) and self._watchdog.is_doubtful(ws)

    def _is_in_trouble(self, backup: Backup, now: float, rank: int) -> bool:
        ts, watchdog = backup.task, self._watchdog
        if ts.key in self._tiles.by_decode and ts.processing_on:
            lacking = (each for each in ts.dependencies if ts.processing_on not in each.who_has)
            if any(watchdog.reach(each) is FROZEN for each in lacking):
                return True
        ws = worker_of(ts)
        if ws is None or watchdog.phase(ws) < (PAUSED if ts.who_has else SLOW):
            return False
        return bool(watchdog.urgency(ts, ws, now, rank))

    def _inputs(self, ts: TaskState) -> set[TaskState]:
        """Of a backup. That of a decode finds its own way to enough products."""
        tile = self._tiles.by_decode.get(ts.key)
        return tile.inputs if tile else ts.dependencies

    def _ancestry(self, goal: _Goal) -> tuple[list[TaskState], set[_Goal]]:
        """Return what a backup would compute, and what it needs that is out of reach."""
        if known_result(goal.task) and not self._lineage.has_state(goal.task):
            return [goal.task], set()
        computed, stranded, seen = [goal], set(), {goal}
        for ts, is_fixed in computed:
            is_data = self._shards.is_persisted(ts) and ts.key not in self._tiles.by_decode
            if ts in self._lineage.stored.sealed:
                self._lineage.stored.needed.add(ts)
                raise _Obstacle(Refusal(ts, Reason.NO_SOURCE))
            if is_data or ts.state == "erred":
                raise _Obstacle(Refusal(ts, Reason.NO_SOURCE))
            if refusal := self._repeats.refusal(ts, replaces_snapshot=is_fixed):
                raise _Obstacle(refusal)
            for needed in {self._goal(each, is_fixed) for each in self._inputs(ts)} - seen:
                seen.add(needed)
                if needed.task.state not in ACTIVE and not needed.task.who_has:
                    computed.append(needed)
                elif self._is_out_of_reach(needed.task, ts):
                    stranded.add(needed)
        return [each.task for each in computed], stranded

    def _goal(self, ts: TaskState, is_fixed: bool = False) -> _Goal:
        return _Goal(ts, is_fixed or self._repeats.is_snapshot(ts))

    def _is_out_of_reach(self, needed: TaskState, reader: TaskState) -> bool:
        """A slow worker takes long to send a step's input, so one that is cheap is made again."""
        reach, stored = self._watchdog.reach(needed), self._lineage.stored
        if reach is SLOW and needed in stored.sealed:
            stored.needed.add(needed)
            return needed in stored.being_copied
        if reach is SLOW and _followed(reader) is needed:
            return self._is_cheap(needed, worker_of(needed))
        return reach is FROZEN

    def _first_steps(self, ts: TaskState) -> list[TaskState]:
        """The task, or the results that must be made again before it."""
        pending, steps = [self._goal(ts)], []
        seen = set(pending)
        for each in pending:
            _, stranded = self._ancestry(each)
            if not stranded:
                steps.append(each.task)
            pending += stranded - seen
            seen |= stranded
        return steps

    def _is_cheap(self, ts: TaskState, ws: WorkerState | None) -> bool:
        try:
            computed, _ = self._ancestry(self._goal(ts))
        except _Obstacle:
            return False
        # What a client holds was perhaps made before we watched.
        usual = self._watchdog.usual_seconds
        known = (usual(each, ws) or each.prefix.duration_average for each in computed)
        times = [each if each > 0 else float("inf") for each in known]
        return sum(times) < max(_CHEAP_SECONDS, ts.nbytes / _SLOW_BANDWIDTH)

    def _worker_for(
        self, ts: TaskState, free: dict[WorkerState, int], urgency: Urgency
    ) -> WorkerState | None:
        at_hand, pool = bytes_at_hand(ts), self._placement.pool(ts) & free.keys()
        pool -= {worker_of(ts)}
        workers = [ws for ws in pool if urgency is Urgency.NOW or (urgency and free[ws] > 0)]
        return max(workers, key=lambda ws: (min(free[ws], 1), at_hand[ws], free[ws]), default=None)

    def _add(self, original: TaskState, ws: WorkerState, now: float) -> None:
        token = token_of(original.key) if kind_of(original.key) else tokenize(original.group.name)
        key, tile = (
            (f"coded-backup-{token}", next(self._numbers)),
            self._tiles.by_decode.get(original.key),
        )
        known = known_result(original)
        inputs = () if tile or known else original.dependencies
        ts = self._edits.new_task(key, known or original.run_spec, inputs, like=original)
        self._edits.restrict(ts, like=None if known else original)
        self._lineage.adopt([ts])
        self._lineage.originals[ts] = original
        if tile:
            self._tiles.add_backup(ts, like=tile)
        elif not self._can_follow_its_input(original):
            self._placement.pins[ts] = ws
        reach = self._watchdog.reach(original) or FROZEN
        since = self._sent(original, now)
        why = worker_of(original), self._is_gamble(original)
        self.of.setdefault(original, []).append(Backup(ts, original, reach, now, now - since, *why))
        self._edits.hold(ts)
        self._edits.start(ts)

    def _can_follow_its_input(self, ts: TaskState) -> bool:
        """To a better worker, where a step's input lies or will be made."""
        if (source := _followed(ts)) is None:
            return False
        trouble = min(SLOW, self._watchdog.phase(worker_of(ts)))
        return not source.who_has or self._watchdog.reach(source) < trouble

    def has_killed(self, ts: TaskState) -> bool:
        """Dask would run such a backup again before we could drop it."""
        return bool(ts.suspicious) and ts in self._lineage.originals

    def settle(self, now: float) -> None:
        """Hand over the results of backups that have won, and drop those that are not needed."""
        for original, group in list(self.of.items()):
            for backup in list(group):
                ts = backup.task
                backup.reach = max(backup.reach, self._watchdog.reach(original))  # slow may freeze
                if ts.state in ("erred", "forgotten") or ts.suspicious:
                    self.failures[original] += MOST_BACKUPS if ts.state == "erred" else 1
                    self._edits.share_blame(ts, original)
                    self._drop(backup, now)
                elif not self._is_needed(backup):
                    self._note_loser(backup, now)
                    self._drop(backup, now)
            winners = [each for each in group if self._holder(each)]
            if winners and not any(self._is_handing_over(each, now) for each in winners):
                self._hand_over(winners[0], now)
        for ts, end in list(self.losers.items()):
            if now > end or not ts.processing_on or ts.suspicious:
                del self.losers[ts]
                self._edits.unhold(ts)

    def _note_loser(self, backup: Backup, now: float) -> None:
        """A thread cannot be stopped. While Dask knows that it is busy, others' tasks avoid it."""
        ts, ws = backup.task, backup.task.processing_on
        if ws and ts in ws.executing and self._watchdog.phase(ws) < FROZEN and not role_of(ts):
            self.losers[ts] = now + backup.head_start
            self._edits.hold(ts)

    def _is_needed(self, backup: Backup) -> bool:
        original = backup.original
        if original.who_has:
            return self._watchdog.reach(original) >= backup.reach
        return _is_ready_or_done(original)

    def _holder(self, backup: Backup) -> WorkerState | None:
        holders = (backup.task.who_has or set()) & self._scheduler.running
        better = (ws for ws in holders if self._watchdog.phase(ws) < backup.reach)
        return next(better, None)

    def _is_handing_over(self, backup: Backup, now: float) -> bool:
        original = backup.original
        if backup.handed_over is None:
            return False
        if original.who_has:
            return now < backup.handed_over + _SECONDS_BETWEEN_HAND_OVERS
        return original.processing_on in backup.task.who_has

    def _hand_over(self, backup: Backup, now: float) -> None:
        backup.handed_over = now
        if ws := self._holder(backup):
            self._placement.pins[backup.original] = ws
            self._edits.hand_over(backup.task, backup.original, ws)

    def _rescue(self, backup: Backup, now: float) -> Rescue:
        ts, ws, won = backup.task, backup.trouble, backup.handed_over is not None
        has_run = won or ts.state in ("processing", "memory", "erred")
        seconds = (now - backup.born) * has_run + backup.head_start * (won or ts in self.losers)
        is_frozen = ws is not None and self._watchdog.phase(ws) is FROZEN
        return Rescue(backup.original.key, ws.address if ws else "", now, won, is_frozen, seconds)

    def _drop(self, backup: Backup, now: float) -> None:
        ts, original = backup.task, backup.original
        self._ledger.note(original, self._rescue(backup, now))
        self.of[original].remove(backup)
        if not self.of[original]:
            del self.of[original]
        self._placement.pins.pop(ts, None)
        self._edits.unhold(ts)
        self._edits.forgive(ts)
        if backup.handed_over is not None:
            self._placement.pins.pop(original, None)
            self._edits.end_hand_over(original)
            self._tiles.dirty.update(self._tiles.by_product.get(original.key, ()))
            if (original.who_has or set()) & (ts.who_has or set()):  # the two might differ
                self._copies.keep_only(original, ts.who_has)

    def forget(self, ts: TaskState) -> None:
        if self.failures or self._examined:
            self.failures.pop(ts, None)
            self._examined.discard(ts)

    def validate(self) -> None:
        for original, group in self.of.items():
            assert 0 < len(group) <= MOST_BACKUPS
            assert not self._lineage.has_state(original)
            assert all(each.task in self._edits.holds for each in group)
            assert not any(each.task.dependents for each in group)


def _is_step(ts: TaskState) -> bool:
    return isinstance(role_of(ts), Step)


def _followed(ts: TaskState) -> TaskState | None:
    """The input beside which a step runs."""
    return first_input(ts) if _is_step(ts) and role_of(ts).follows else None


def _is_ready_or_done(ts: TaskState) -> bool:
    return ts.state in ("queued", "no-worker", "processing", "memory")
