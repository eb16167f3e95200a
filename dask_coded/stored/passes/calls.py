"""Calls that the scheduler makes on workers' data, outside Dask's tasks."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.workers.watchdog import limits, responsive
from dask_coded.compat import cluster
from dask_coded.compat.state import WorkerState, time

_LOOK_SECONDS = 0.05


class Calls:
    """The calls that are under way, and the workers that they have used of late."""

    def __init__(self) -> None:
        self.pending: set[asyncio.Task[Any]] = set()
        self._last_used: dict[WorkerState, float] = {}

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run a call until it ends, or the plugin does."""
        call = asyncio.create_task(work)
        self.pending.add(call)
        call.add_done_callback(self.pending.discard)
        return call

    def note_use(self, ws: WorkerState, now: float) -> None:
        self._last_used[ws] = now

    def workers_in_use(self) -> int:
        """Return how many workers an adaptive cluster must keep, as for a solver's loop."""
        since = time() - limits().grace
        self._last_used = {ws: when for ws, when in self._last_used.items() if when > since}
        return len(self._last_used)

    def close(self) -> None:
        for call in self.pending:
            call.cancel()


async def unless_frozen(
    scheduler: Scheduler, ws: WorkerState, function: Callable[..., Any], keys: Sequence[Key]
) -> Any:
    """Return a function of some results on a worker, or None if that freezes or the call fails."""
    call = asyncio.create_task(cluster.answer_of(scheduler, ws, pickle.dumps(function), keys))
    while not (await asyncio.wait([call], timeout=_LOOK_SECONDS))[0]:
        if ws not in responsive(scheduler):
            call.cancel()
            return None
    answer = call.result()
    return answer and pickle.loads(answer[0])
