"""Which workers are about to retire, and whether the cluster may still grow."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection

from dask_coded.backups.workers.watchdog import limits
from dask_coded.compat.state import Status, WorkerState, time

_LOOK_SECONDS = 0.05


class Scaling:
    """The workers that are to retire. Dask marks them too late for stored data to leave them."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.leaving: dict[WorkerState, float] = {}  # until when we believe it
        self.adaptive_until = 0.0  # until when the cluster counts as adaptive

    def is_leaving(self, ws: WorkerState) -> bool:
        return ws in self.leaving or ws.status in (Status.closing_gracefully, Status.closing)

    def expect_to_leave(self, ws: WorkerState, now: float) -> None:
        """Have stored data leave a worker, for a while, without waiting for it."""
        is_new = ws not in self.leaving
        self.leaving[ws] = max(self.leaving.get(ws, 0.0), now + limits().grace)
        if is_new:
            self._on_change()

    def expire(self, now: float) -> None:
        """Count again on the workers that were to retire some time ago, and have stayed."""
        for ws in [each for each, until in self.leaving.items() if until < now]:
            del self.leaving[ws]
            self._on_change()

    async def vacate(
        self,
        workers: Collection[WorkerState],
        must_wait_for: Callable[[WorkerState], bool],
    ) -> None:
        """Mark these workers as leaving, and wait until their stored data has gone elsewhere."""
        self.leaving.update(dict.fromkeys(workers, float("inf")))
        try:
            self._on_change()
            while workers:
                await asyncio.sleep(_LOOK_SECONDS)
                if not any(map(must_wait_for, workers)):
                    return
        finally:
            self.leaving.update(dict.fromkeys(workers, time() + limits().grace))
