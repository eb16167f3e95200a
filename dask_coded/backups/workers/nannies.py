"""Ask the nanny of a silent worker whether the worker is computing.

A task that holds the GIL stops its worker's heartbeats, but not its use of the processor.
"""

from __future__ import annotations

import asyncio

from distributed import Scheduler

from dask_coded.compat import cluster
from dask_coded.compat.state import WorkerState, time

_SAMPLE_SECONDS = 0.25
_WORKING_SHARE = 0.1  # of one core


class Nannies:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._watches: dict[WorkerState, asyncio.Task[None]] = {}
        self._seen_working: dict[WorkerState, float] = {}

    def watch(self, silent: set[WorkerState]) -> None:
        """Have these workers watched from now on, and no others."""
        for ws in self._watches.keys() - silent:
            self._watches.pop(ws).cancel()
            self._seen_working.pop(ws, None)
        for ws in silent - self._watches.keys():
            if ws.nanny:
                self._watches[ws] = asyncio.create_task(self._watch(ws))

    def has_seen_working(self, ws: WorkerState, since: float) -> bool:
        return self._seen_working.get(ws, 0.0) > since

    async def _watch(self, ws: WorkerState) -> None:
        before = None
        while (used := await cluster.processor_seconds(self._scheduler, ws)) is not None:
            now = time()
            if before and used - before[0] > _WORKING_SHARE * (now - before[1]):
                self._seen_working[ws] = now
            before = used, now
            await asyncio.sleep(_SAMPLE_SECONDS)
