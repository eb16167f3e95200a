"""Find what a backup would have to compute, and whether all of that may run again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dask_coded.backups.effects.repeats import Reason, Refusal, Repeats
from dask_coded.backups.lineage import CodedTasks, Lineage, followed_input, worker_of
from dask_coded.backups.rescue.permits import known_result
from dask_coded.backups.workers.judging import FROZEN, SLOW
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.edits import ACTIVE
from dask_coded.compat.state import TaskState

# To compute again for less than this is quicker than to fetch from a slow worker.
CHEAP_SECONDS = 1.0
_SLOW_BANDWIDTH = 3e7


class NotRepeatableError(Exception):
    """A backup would need a task to run again, and that task may not."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class _Wanted(NamedTuple):
    task: TaskState
    is_fixed: bool  # it is a snapshot, or goes into one, so it must come out as it did before


@dataclass
class Prerequisites:
    _watchdog: Watchdog
    _lineage: Lineage
    _coded: CodedTasks
    _repeats: Repeats

    def first_steps(self, ts: TaskState) -> list[TaskState]:
        """Return the task, or the results on bad workers that must be made again before it."""
        pending, steps = [self._wanted(ts)], []
        seen = set(pending)
        for each in pending:
            _, out_of_reach = self._ancestry(each)
            if not out_of_reach:
                steps.append(each.task)
            pending += out_of_reach - seen
            seen |= out_of_reach
        return steps

    def is_cheap(self, ts: TaskState) -> bool:
        """Return whether a result is made again sooner than its slow worker would send it."""
        try:
            computed, _ = self._ancestry(self._wanted(ts))
        except NotRepeatableError:
            return False
        # What a client holds was perhaps made before we watched. Dask's own average then serves.
        usual, ws = self._watchdog.usual_seconds, worker_of(ts)
        times = [usual(each, ws) or each.prefix.duration_average for each in computed]
        return min(times) > 0 and sum(times) < max(CHEAP_SECONDS, ts.nbytes / _SLOW_BANDWIDTH)

    def _ancestry(self, goal: _Wanted) -> tuple[list[TaskState], set[_Wanted]]:
        """Return what a backup would compute, and what it needs that is out of reach."""
        if known_result(goal.task) and not self._lineage.has_state(goal.task):
            return [goal.task], set()
        computed, out_of_reach, seen = [goal], set(), {goal}
        for ts, is_fixed in computed:
            self._check(ts, is_fixed)
            inputs = {self._wanted(each, is_fixed) for each in self._coded.inputs_of(ts)}
            for needed in inputs - seen:
                seen.add(needed)
                if needed.task.state not in ACTIVE and not needed.task.who_has:
                    computed.append(needed)
                elif self._is_out_of_reach(needed.task, ts):
                    out_of_reach.add(needed)
        return [each.task for each in computed], out_of_reach

    def _check(self, ts: TaskState, is_fixed: bool) -> None:
        """Raise `NotRepeatableError` unless this task may run again."""
        stored = self._lineage.stored
        if ts in stored.with_parity:
            stored.needed.add(ts)  # so it is rebuilt from parity instead
        is_shard = self._coded.is_shard(ts) and not self._coded.is_decode(ts)
        if ts in stored.with_parity or is_shard or ts.state == "erred":
            raise NotRepeatableError(Refusal(ts, Reason.NO_SOURCE))
        if refusal := self._repeats.refusal(ts, replaces_snapshot=is_fixed):
            raise NotRepeatableError(refusal)

    def _wanted(self, ts: TaskState, is_fixed: bool = False) -> _Wanted:
        return _Wanted(ts, is_fixed or self._repeats.is_snapshot(ts))

    def _is_out_of_reach(self, needed: TaskState, reader: TaskState) -> bool:
        """Return whether an input is on a frozen worker, or on a slow one and quicker to remake."""
        reach, stored = self._watchdog.reach(needed), self._lineage.stored
        if reach is SLOW and needed in stored.with_parity:
            stored.needed.add(needed)
            return needed in stored.being_copied
        if reach is SLOW and followed_input(reader) is needed:
            return self.is_cheap(needed)
        return reach is FROZEN
