"""Let a task that may run only once move off a bad worker, if it has not started there.

The scheduler cannot know what a frozen worker has started. So the worker asks for a permit just
before it runs such a task, and only the attempt that was sent last gets one. When the task has
finished, its worker sends a tiny result along, so that this need not be fetched from there.
"""

from __future__ import annotations

import logging
import pickle
from typing import Any

from dask.task_spec import DataNode, Task
from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.effects.repeats import Reason, Repeats
from dask_coded.backups.journal import kind_of
from dask_coded.backups.lineage import role_of
from dask_coded.backups.rescue.placement import Placement
from dask_coded.backups.workers.attachments import Attachments
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.edits import Edits, is_handed_over
from dask_coded.compat.internals import PERMIT, RECEIPT
from dask_coded.compat.state import TaskGroup, TaskPrefix, TaskState, WorkerState, time

logger = logging.getLogger(__name__)

# After this many brief tasks in a row, a worker gets its permits along with the tasks. Asking for
# each would add a third to what they cost the scheduler.
_STREAK, _BRIEF_SECONDS = 50, 0.02
_MOVABLE = Reason.EXEMPT, Reason.ACTS, Reason.UNKNOWN


class Permits:
    def __init__(
        self,
        scheduler: Scheduler,
        edits: Edits,
        watchdog: Watchdog,
        attachments: Attachments,
        placement: Placement,
        repeats: Repeats,
    ) -> None:
        self._scheduler, self._edits, self._watchdog = scheduler, edits, watchdog
        self._attachments, self._placement, self._repeats = attachments, placement, repeats
        self.unstarted: set[TaskState] = set()  # they are on a worker that has yet to ask
        self.moved: set[TaskState] = set()
        self._runs_once: dict[TaskGroup, bool] = {}
        self._streaks: dict[WorkerState, tuple[TaskPrefix, int]] = {}

    def graph_arrived(self) -> None:
        self._runs_once.clear()
        self._streaks.clear()

    def add_terms(self, ts: TaskState, message: dict[str, Any]) -> None:
        """Tell a worker, in the message that gives it a task, whether it must ask before it starts.

        The first task of a group speaks for all. That is safe, since a task that is not told to
        ask is never moved.
        """
        self.unstarted.discard(ts)
        if ts.group not in self._runs_once:
            is_ours = kind_of(ts.key) == "backup" or role_of(ts)
            refusal = None if is_ours else self._repeats.refusal(ts)
            self._runs_once[ts.group] = refusal is not None and refusal.reason in _MOVABLE
        ws = ts.processing_on
        if self._runs_once[ts.group] and ws in self._attachments.ready and not is_handed_over(ts):
            must_ask = not self._is_in_a_streak(ts, ws)
            message["annotations"] = {**message["annotations"], PERMIT: must_ask}
            if must_ask:
                self.unstarted.add(ts)

    def _is_in_a_streak(self, ts: TaskState, ws: WorkerState) -> bool:
        prefix, count = self._streaks.get(ws, (None, 0))
        if prefix is not ts.prefix or count < _STREAK or len(ws.task_prefix_count) > 1:
            return False
        is_brief = 0 <= prefix.duration_average < _BRIEF_SECONDS
        return is_brief and self._watchdog.has_just_finished(ws, time())

    def grant(self, key: Key, run_id: int) -> bool:
        """Answer a worker that is about to start a task."""
        ts = self._scheduler.tasks.get(key)
        if ts is None or ts.run_id != run_id or not ts.processing_on:
            return False
        self.unstarted.discard(ts)
        prefix, count = self._streaks.get(ts.processing_on, (None, 0))
        self._streaks[ts.processing_on] = ts.prefix, count + 1 if prefix is ts.prefix else 1
        return True

    def can_move(self, ts: TaskState) -> bool:
        if ts not in self.unstarted or self._repeats.keeps_to_its_worker(ts):
            return False
        refusal = self._repeats.refusal(ts)
        return refusal is not None and refusal.reason in _MOVABLE

    def move(self, ts: TaskState, ws: WorkerState) -> None:
        self.unstarted.remove(ts)
        self.moved.add(ts)
        reason = self._watchdog.describe(ts.processing_on)
        logger.info("Moved %r, which runs only once and has not started: %s.", ts.key, reason)
        self._placement.pins[ts] = ws
        self._edits.send_again(ts)

    def task_left_worker(self, ts: TaskState, finish: str) -> None:
        self.unstarted.discard(ts)
        if finish != "released":
            self.forget(ts)

    def forget(self, ts: TaskState) -> None:
        if ts in self.moved:
            self.moved.remove(ts)
            self._placement.pins.pop(ts, None)


def known_result(ts: TaskState) -> Task | DataNode | None:
    """Return a task that gives a finished task's result without running it, if there can be one."""
    if not ts.who_has or role_of(ts):
        return None
    if receipt := (ts.metadata or {}).get(RECEIPT):
        return Task(ts.key, pickle.loads, receipt)
    return DataNode(ts.key, None) if ts.type == "NoneType" else None
