"""Start backups, and settle each race between a backup and its original.

Dask keeps one worker for a key, so a backup is a task of its own, with the same function and
inputs. If the original finishes first, the backup is dropped. If the backup does, its worker
reports the result as the original's: that is the *hand-over*.
"""

from __future__ import annotations

import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dask.base import tokenize

from dask_coded.backups.copies import Copies
from dask_coded.backups.journal import Rescue, kind_of, token_of
from dask_coded.backups.ledger import Ledger
from dask_coded.backups.lineage import CodedTasks, Lineage, followed_input, role_of, worker_of
from dask_coded.backups.rescue.permits import known_result
from dask_coded.backups.rescue.placement import Placement
from dask_coded.backups.rescue.prerequisites import CHEAP_SECONDS
from dask_coded.backups.workers.judging import FROZEN, PAUSED, SLOW, WorkerPhase
from dask_coded.backups.workers.urgency import MOST_BACKUPS, Urgency
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.edits import Edits
from dask_coded.compat.state import Status, TaskState, WorkerState

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_HAND_OVERS = 0.5


@dataclass(eq=False)
class Backup:
    """A second attempt at the task ``original``, which the worker ``trouble`` holds up."""

    task: TaskState
    original: TaskState
    trouble: WorkerState | None
    reach: WorkerPhase  # it stays until the result is on a worker in a better phase than this
    started: float
    head_start: float  # the seconds that the original had already been on its worker
    is_speculative: bool  # the original may merely be a long task
    handed_over: float | None = None


class Backups:
    def __init__(
        self,
        edits: Edits,
        lineage: Lineage,
        watchdog: Watchdog,
        placement: Placement,
        coded: CodedTasks,
        ledger: Ledger,
        copies: Copies,
    ) -> None:
        self._edits, self._lineage, self._watchdog = edits, lineage, watchdog
        self._placement, self._coded, self._ledger, self._copies = placement, coded, ledger, copies
        self.of: dict[TaskState, list[Backup]] = {}  # by the original
        self.failures = Counter[TaskState]()
        self.losers: dict[TaskState, float] = {}  # that still run, and when each should end
        self._numbers = itertools.count()

    def _all(self) -> Iterator[Backup]:
        return itertools.chain.from_iterable(self.of.values())

    def tasks(self) -> set[TaskState]:
        return set(self._lineage.originals)

    def about_to_start(self, now: float) -> list[TaskState]:
        """Return the new backups that only wait for their inputs to be made again."""
        new = (each.task for each in self._all() if now < each.started + CHEAP_SECONDS)
        return [ts for ts in new if ts.state == "waiting"]

    def in_trouble(self, now: float) -> Iterator[tuple[TaskState, Urgency]]:
        """Yield the originals whose latest backup is itself held up."""
        for original, group in self.of.items():
            latest = group[-1].task
            ws = worker_of(latest)
            if ws and (urgency := self._watchdog.urgency(latest, ws, now, len(group))):
                yield original, urgency

    # Starting

    def may_add(self, ts: TaskState, now: float) -> bool:
        """Return whether the limits allow another backup, and each that it has is held up."""
        group = self.of.get(ts, [])
        if len(group) + self.failures[ts] >= MOST_BACKUPS or not _is_ready_or_done(ts):
            return False
        if self._is_speculative(ts):
            under_way = sum(each.is_speculative for each in self._all()) + len(self.losers)
            if not self._ledger.can_afford(ts, under_way):
                return False
        return all(self._is_held_up(each.task, now, rank) for rank, each in enumerate(group, 1))

    def _is_speculative(self, ts: TaskState) -> bool:
        ws = ts.processing_on
        return bool(ws) and not role_of(ts) and self._watchdog.is_doubtful(ws)

    def _is_held_up(self, ts: TaskState, now: float, rank: int) -> bool:
        watchdog = self._watchdog
        if self._coded.is_decode(ts) and ts.processing_on:
            lacking = (each for each in ts.dependencies if ts.processing_on not in each.who_has)
            if any(watchdog.reach(each) is FROZEN for each in lacking):
                return True
        ws = worker_of(ts)
        if ws is None or watchdog.phase(ws) < (PAUSED if ts.who_has else SLOW):
            return False
        return bool(watchdog.urgency(ts, ws, now, rank))

    def add(self, original: TaskState, ws: WorkerState, now: float) -> None:
        """Start a backup, on this worker unless it does better beside its input."""
        token = token_of(original.key) if kind_of(original.key) else tokenize(original.group.name)
        key = f"coded-backup-{token}", next(self._numbers)
        known, is_decode = known_result(original), self._coded.is_decode(original)
        inputs = () if is_decode or known else original.dependencies
        ts = self._edits.new_task(key, known or original.run_spec, inputs, like=original)
        self._edits.restrict(ts, like=None if known else original)
        self._lineage.adopt([ts])
        self._lineage.originals[ts] = original
        if is_decode:
            self._coded.add_decode(ts, like=original)
        elif not self._can_follow_its_input(original):
            self._placement.pins[ts] = ws
        trouble = worker_of(original)
        backup = Backup(
            ts,
            original,
            trouble,
            reach=self._watchdog.reach(original) or FROZEN,
            started=now,
            head_start=self._watchdog.age(original, now),
            is_speculative=self._is_speculative(original),
        )
        self.of.setdefault(original, []).append(backup)
        self._edits.hold(ts)
        self._edits.start(ts)
        reason = self._watchdog.describe(trouble)
        logger.info("Started a backup of %r, because %s.", original.key, reason)

    def _can_follow_its_input(self, ts: TaskState) -> bool:
        """Return whether a step's input lies on a better worker, or has yet to be made."""
        if (source := followed_input(ts)) is None:
            return False
        trouble = min(SLOW, self._watchdog.phase(worker_of(ts)))
        return not source.who_has or self._watchdog.reach(source) < trouble

    def has_killed(self, ts: TaskState) -> bool:
        """Return whether this is a backup whose worker died. Dask would run it again at once."""
        return bool(ts.suspicious) and ts in self._lineage.originals

    # Settling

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
            if winners and not any(_is_being_handed_over(each, now) for each in winners):
                self._hand_over(winners[0], now)
        for ts, end in list(self.losers.items()):
            if now > end or not ts.processing_on or ts.suspicious:
                del self.losers[ts]
                self._edits.unhold(ts)

    def _is_needed(self, backup: Backup) -> bool:
        original = backup.original
        if original.who_has:
            return self._watchdog.reach(original) >= backup.reach
        return _is_ready_or_done(original)

    def _note_loser(self, backup: Backup, now: float) -> None:
        """Hold a beaten backup that still runs, so that Dask knows its thread to be busy."""
        ts, ws = backup.task, backup.task.processing_on  # a thread cannot be stopped
        if ws and ts in ws.executing and self._watchdog.phase(ws) < FROZEN and not role_of(ts):
            self.losers[ts] = now + backup.head_start
            self._edits.hold(ts)

    def _holder(self, backup: Backup) -> WorkerState | None:
        """Return a worker that has the backup's result, and is better than the original's."""
        holders = (ws for ws in backup.task.who_has or () if ws.status == Status.running)
        return next((ws for ws in holders if self._watchdog.phase(ws) < backup.reach), None)

    def _hand_over(self, backup: Backup, now: float) -> None:
        backup.handed_over = now
        if ws := self._holder(backup):
            self._placement.pins[backup.original] = ws
            self._edits.hand_over(backup.task, backup.original, ws)

    def _drop(self, backup: Backup, now: float) -> None:
        ts, original = backup.task, backup.original
        self._ledger.note(original, self._outcome(backup, now))
        self.of[original].remove(backup)
        if not self.of[original]:
            del self.of[original]
        self._placement.pins.pop(ts, None)
        self._edits.unhold(ts)
        self._edits.forgive(ts)
        if backup.handed_over is not None:
            self._placement.pins.pop(original, None)
            self._edits.end_hand_over(original)
            self._coded.result_moved(original)
            if (original.who_has or set()) & (ts.who_has or set()):  # the two might differ
                self._copies.keep_only(original, ts.who_has)

    def _outcome(self, backup: Backup, now: float) -> Rescue:
        ts, ws, won = backup.task, backup.trouble, backup.handed_over is not None
        seconds = 0.0
        if won or ts.state in ("processing", "memory", "erred"):
            seconds += now - backup.started
        if won or ts in self.losers:
            seconds += backup.head_start
        is_frozen = ws is not None and self._watchdog.phase(ws) is FROZEN
        return Rescue(backup.original.key, ws.address if ws else "", now, won, is_frozen, seconds)

    def forget(self, ts: TaskState) -> None:
        self.failures.pop(ts, None)

    def validate(self) -> None:
        for original, group in self.of.items():
            assert 0 < len(group) <= MOST_BACKUPS
            assert not self._lineage.has_state(original)
            assert all(each.task in self._edits.holds for each in group)
            assert not any(each.task.dependents for each in group)


def _is_being_handed_over(backup: Backup, now: float) -> bool:
    if backup.handed_over is None:
        return False
    if backup.original.who_has:
        return now < backup.handed_over + _SECONDS_BETWEEN_HAND_OVERS
    return backup.original.processing_on in backup.task.who_has


def _is_ready_or_done(ts: TaskState) -> bool:
    return ts.state in ("queued", "no-worker", "processing", "memory")
