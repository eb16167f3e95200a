"""The workers that a user's `workers=` and `resources=` allow."""

from __future__ import annotations

from typing import NamedTuple

from dask_coded.compat.state import TaskState, WorkerState


class Restriction(NamedTuple):
    workers: frozenset[str]
    hosts: frozenset[str]
    resources: frozenset[tuple[str, float]]
    is_loose: bool

    @classmethod
    def of(cls, ts: TaskState) -> Restriction:
        workers, hosts = ts.worker_restrictions or (), ts.host_restrictions or ()
        resources = frozenset((ts.resource_restrictions or {}).items())
        return cls(frozenset(workers), frozenset(hosts), resources, bool(ts.loose_restrictions))

    def allows(self, ws: WorkerState) -> bool:
        named = ws.address in self.workers or ws.host in self.hosts
        supplied = all(ws.resources.get(name, 0) >= amount for name, amount in self.resources)
        return supplied and (named or not (self.workers or self.hosts))
