"""Choose which tile starts next. Only a few are under way at a time, which bounds the memory."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Tile = TypeVar("Tile")

# Products under way for each thread: one runs while the next one's inputs arrive.
PRODUCTS_PER_THREAD = 2


class Window(Generic[Tile]):
    def __init__(self) -> None:
        self.ready: dict[Tile, Any] = {}  # with its entry in its job's queue
        self.weights: dict[Tile, int] = {}
        self._queues: dict[Hashable, list[tuple[Any, int, Hashable, Tile]]] = {}
        self._loads = Counter[Hashable]()
        self._news: dict[Hashable, float] = {}  # when a tile of the job last began or ended
        self._numbers = itertools.count()

    def queue(self, tile: Tile, job: Hashable, priority: Any) -> None:
        self.ready[tile] = priority, next(self._numbers), job, tile
        heapq.heappush(self._queues.setdefault(job, []), self.ready[tile])

    def withdraw(self, tile: Tile, job: Hashable) -> None:
        """Take a tile out of its job's queue, if it is in it."""
        self.ready.pop(tile, None)
        queue = self._queues.get(job, [])
        while queue and self.ready.get(queue[0][-1]) is not queue[0]:
            heapq.heappop(queue)
        if not queue:
            self._queues.pop(job, None)

    def weigh(self, tile: Tile, job: Hashable, weight: int, now: float) -> None:
        """Set the room that a tile takes, in halves of a product."""
        if change := weight - self.weights.pop(tile, 0):
            self._loads[job] += change
            self._news[job] = now
            if not self._loads[job]:
                del self._loads[job], self._news[job]
        if weight:
            self.weights[tile] = weight

    def admit(self, threads: int, stuck_since: float) -> Tile | None:
        """Return the next tile if there is room. Ignore jobs stalled since ``stuck_since``."""
        stuck = {job for job, news in self._news.items() if news < stuck_since}
        load = sum(load for job, load in self._loads.items() if job not in stuck)
        if load >= 2 * max(PRODUCTS_PER_THREAD * threads, 1):
            return None
        heads = [queue[0] for job, queue in self._queues.items() if job not in stuck]
        if not heads:
            return None
        *_, job, tile = min(heads)
        self.withdraw(tile, job)
        return tile
