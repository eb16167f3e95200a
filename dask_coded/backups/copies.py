"""Drop surplus copies of results. A copy that a task is reading goes when that task has ended."""

from __future__ import annotations

from dataclasses import dataclass, field

from distributed import Scheduler

from dask_coded.compat import cluster
from dask_coded.compat.state import TaskState, WorkerState


@dataclass
class Copies:
    _scheduler: Scheduler
    to_drop: dict[TaskState, set[WorkerState]] = field(default_factory=dict)  # copies to drop

    def keep_only(self, ts: TaskState, keepers: set[WorkerState]) -> None:
        """Schedule the dropping of every present copy of a result but those on these workers."""
        self.to_drop[ts] = (ts.who_has or set()) - keepers

    def drop(self) -> None:
        for ts, workers in list(self.to_drop.items()):
            holders = ts.who_has or set()
            must_stay = (holders - workers).isdisjoint(self._scheduler.running)
            if must_stay or cluster.drop_copies(self._scheduler, ts, holders & workers):
                del self.to_drop[ts]
