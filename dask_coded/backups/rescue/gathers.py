"""Race a gather that hangs on a frozen worker against a second one from the other holders."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable
from typing import Any

from distributed import Scheduler

from dask_coded.backups.workers.judging import FROZEN
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat import cluster
from dask_coded.compat.state import Status, TaskState, WorkerState

_LOOK_SECONDS = 0.025


class Gathers:
    def __init__(self, scheduler: Scheduler, watchdog: Watchdog) -> None:
        self._scheduler, self._watchdog = scheduler, watchdog
        self.wanted = Counter[TaskState]()

    async def race(self, gather: Awaitable[Any], tasks: set[TaskState], serializers: Any) -> Any:
        first = asyncio.ensure_future(gather)
        attempts, asked, avoided = {first}, set[WorkerState](), set[WorkerState]()
        self.wanted.update(tasks)
        try:
            while True:
                asked.update(*(ts.who_has or () for ts in tasks))
                done, attempts = await asyncio.wait(
                    attempts, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if answers := [each.result() for each in done if each is first or each.result()]:
                    return answers[0]
                frozen = set(filter(self._is_out_of_reach, asked))
                if frozen <= avoided:
                    continue
                holders = {
                    ts.key: [ws.address for ws in (ts.who_has or set()) - frozen] for ts in tasks
                }
                if all(holders.values()):
                    avoided = frozen
                    second = cluster.gather_from(self._scheduler, holders, serializers)
                    attempts.add(asyncio.ensure_future(second))
        finally:
            self.wanted -= Counter(tasks)
            for attempt in attempts:
                attempt.cancel()

    def _is_out_of_reach(self, ws: WorkerState) -> bool:
        return self._watchdog.phase(ws) is FROZEN or ws.status == Status.closed
