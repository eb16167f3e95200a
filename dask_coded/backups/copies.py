"""Drop copies of results. One that a task is reading goes when that task has ended."""

from __future__ import annotations

from dataclasses import dataclass, field

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_coded.compat import cluster


@dataclass
class Copies:
    _scheduler: Scheduler
    doomed: dict[TaskState, set[WorkerState]] = field(default_factory=dict)

    def keep_only(self, ts: TaskState, keepers: set[WorkerState]) -> None:
        """Of the copies that there are now."""
        self.doomed[ts] = (ts.who_has or set()) - keepers

    def drop(self) -> None:
        for ts, workers in list(self.doomed.items()):
            holders = ts.who_has or set()
            is_spared = (holders - workers).isdisjoint(self._scheduler.running)
            if is_spared or cluster.drop_copies(self._scheduler, ts, holders & workers):
                del self.doomed[ts]
