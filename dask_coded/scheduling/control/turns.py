"""The chunks on one host take turns to send their shards.

Until its last shard has left, a chunk takes room twice. Transfers share their host's link, and need
a core at each end, so more of them at once would cost memory and gain no time.
"""

from __future__ import annotations

from collections import defaultdict
from weakref import WeakKeyDictionary

from distributed import Scheduler
from distributed.scheduler import TaskState

from dask_coded.scheduling.adapter import cluster
from dask_coded.scheduling.control.lineage import first_input, role_of, worker_of
from dask_coded.scheduling.control.shards import Chunk, Shards
from dask_coded.scheduling.control.watchdog import Watchdog
from dask_coded.scheduling.policy.phases import ChunkPhase

_SMALL_BYTES = 2**24  # of a chunk whose room is not worth a wait


class Turns:
    def __init__(self, scheduler: Scheduler, watchdog: Watchdog, shards: Shards) -> None:
        self._scheduler, self._watchdog, self._shards = scheduler, watchdog, shards
        self._asked = WeakKeyDictionary[Chunk, float]()
        self._begun = defaultdict[str, WeakKeyDictionary[Chunk, float]](WeakKeyDictionary)

    def may_send(self, shard: TaskState, now: float) -> bool:
        """No wait is long, and there is none while a worker is in trouble: a turn may never end."""
        chunk, made = self._shards.chunks[shard.key], first_input(shard)
        if chunk.phase is not ChunkPhase.PERSISTING or role_of(shard).follows or not made:
            return True
        source = worker_of(made)
        if not source or made.nbytes * chunk.storage.shards < _SMALL_BYTES:
            return True
        begun, long_ago = self._begun[source.host], now - self._watchdog.limits.grace / 2
        if chunk in begun:
            return True
        for other, when in list(begun.items()):
            if other.phase is not ChunkPhase.PERSISTING or when < long_ago:
                del begun[other]
        is_full = len(begun) >= max(1, cluster.cores_of(self._scheduler, source.host) // 2)
        if (
            is_full
            and self._asked.setdefault(chunk, now) > long_ago
            and not self._watchdog.suspects
        ):
            return False
        begun[chunk] = now
        return True
