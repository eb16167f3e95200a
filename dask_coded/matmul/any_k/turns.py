"""The chunks on one host take turns to send their shards.

Until its last shard has left, a chunk takes room twice. Transfers share their host's link, and need
a core at each end, so more of them at once would cost memory and gain no time.
"""

from __future__ import annotations

from collections import defaultdict
from weakref import WeakKeyDictionary, WeakSet

from distributed import Scheduler
from distributed.scheduler import TaskState

from dask_coded.backups.lineage import first_input, role_of
from dask_coded.backups.roles import Step
from dask_coded.backups.workers.phases import ChunkPhase
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat import cluster
from dask_coded.matmul.any_k.shards import Chunk, Shards

_SMALL_BYTES = 2**24  # of a chunk whose room is not worth a wait
# Chunks for each thread. Of more, Dask's own queue admits a small part, and turns would defeat it.
_FEW = 4


class Turns:
    def __init__(self, scheduler: Scheduler, watchdog: Watchdog, shards: Shards) -> None:
        self._scheduler, self._watchdog, self._shards = scheduler, watchdog, shards
        self._asked = WeakKeyDictionary[Chunk, float]()
        self._sending = defaultdict[str, WeakSet[Chunk]](WeakSet)  # by host

    def may_send(self, shard: TaskState, now: float) -> bool:
        """No wait is long, and there is none while a worker is in trouble: a turn may never end."""
        chunk, made = self._shards.chunks[shard.key], first_input(shard)
        if not (made and made.who_has and isinstance(role_of(made), Step)):
            return True  # it is refined or rebuilt, and little moves
        is_long = len(shard.group) > _FEW * self._scheduler.total_nthreads * chunk.storage.shards
        if is_long or made.nbytes * chunk.storage.shards < _SMALL_BYTES:
            return True
        host = next(iter(made.who_has)).host
        longest = min(self._watchdog.limits.grace, cluster.no_workers_timeout(self._scheduler)) / 2
        self._asked.setdefault(chunk, now)
        sending = self._sending[host]
        for other in list(sending):
            if other.phase is not ChunkPhase.PERSISTING or self._asked[other] < now - 2 * longest:
                sending.remove(other)
        has_room = len(sending) < max(1, cluster.cores_of(self._scheduler, host) // 2)
        if has_room or self._watchdog.suspects or self._asked[chunk] < now - longest:
            sending.add(chunk)
        return chunk in sending
