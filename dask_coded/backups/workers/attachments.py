"""Install our extension on each worker before it gets our tasks, which need this package there."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Coroutine
from typing import Any

from distributed import Scheduler

from dask_coded.backups.workers.watchdog import limits, silences
from dask_coded.compat import cluster, worker
from dask_coded.compat.internals import UNKNOWN
from dask_coded.compat.state import WorkerState
from dask_coded.version import VERSION

_LOOK_SECONDS = 0.01


def refusal(refused: dict[str, str]) -> str:
    """Return the message for workers that cannot run our tasks, given each address's error."""
    address, error = min(refused.items())
    others = f", nor can {len(refused) - 1} more" if len(refused) > 1 else ""
    remedy = f"Install dask-coded {VERSION} on every worker."
    if UNKNOWN in error:
        remedy = "Give every worker the scheduler's release of distributed."
    if "'run' handler" in error:
        remedy = "Take `run` out of `distributed.worker.blocked-handlers`."
    return f"The worker {address} cannot run coded tasks ({error}){others}. {remedy}"


class Attachments:
    def __init__(self, scheduler: Scheduler, then: Callable[[], None]) -> None:
        self._scheduler, self._then, self._owner = scheduler, then, uuid.uuid4().hex
        self.ready: dict[WorkerState, set[str]] = {}  # with the workers that it was told to avoid
        self.refused: dict[WorkerState, str] = {}
        self._requests: dict[WorkerState, asyncio.Task[None]] = {}

    def attach(self, *, again: bool = False) -> None:
        """Attach each new worker. With ``again``, retry those that lacked the package before."""
        for ws in self._scheduler.workers.values():
            if not (ws in self.ready or ws in self._requests) and (again or ws not in self.refused):
                self._send(ws, self._attach(ws))

    def tell(self, avoided: set[str]) -> None:
        """Send the addresses to avoid to the workers that may be fetching, or have an old list."""
        for ws, told in self.ready.items():
            concerned = (ws.processing or told) and ws.address not in avoided
            if concerned and told != avoided and ws not in self._requests:
                self._send(ws, self._avoid(ws, avoided))

    def worker_left(self, address: str) -> None:
        for table in (self.ready, self.refused):
            for ws in [each for each in table if each.address == address]:
                del table[ws]

    async def answers(self) -> None:
        """Wait, for `coded.silence` at most, until the workers that are not frozen have replied."""
        silence = limits().silence
        for _ in range(int(silence / _LOOK_SECONDS)):
            overdue = silences(self._scheduler)
            if all(overdue.get(ws, float("inf")) > silence for ws in self._requests):
                return
            await asyncio.sleep(_LOOK_SECONDS)

    def detach_all(self) -> None:
        for ws in list(self._scheduler.workers.values()):
            if ws in self.ready or ws in self._requests:
                self._send(ws, self._detach(ws, self._requests.get(ws)))

    def close(self) -> None:
        for request in self._requests.values():
            request.cancel()

    async def _attach(self, ws: WorkerState) -> None:
        error = await self._call(ws, worker.attach, VERSION, self._owner)
        if self._is_here(ws):
            if error is None:
                self.ready[ws] = set()
                self.refused.pop(ws, None)
            else:
                self.refused[ws] = error
            self._then()

    async def _avoid(self, ws: WorkerState, avoided: set[str]) -> None:
        await self._call(ws, worker.avoid, avoided)
        if ws in self.ready:
            self.ready[ws] = avoided

    async def _detach(self, ws: WorkerState, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await earlier
        await self._call(ws, worker.detach, self._owner)

    async def _call(self, ws: WorkerState, *call: Any) -> str | None:
        while self._is_here(ws):
            with contextlib.suppress(OSError):
                return await cluster.call(self._scheduler, ws, *call)
            await asyncio.sleep(limits().patience)
        return None

    def _is_here(self, ws: WorkerState) -> bool:
        return self._scheduler.workers.get(ws.address) is ws

    def _send(self, ws: WorkerState, request: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            if self._requests.get(ws) is task:
                del self._requests[ws]

        self._requests[ws] = asyncio.create_task(request)
        self._requests[ws].add_done_callback(done)
