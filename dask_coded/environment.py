"""What a call finds around it: the cluster, if there is one, and the cost model for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from dask_coded.codes.code import Code, whole_number
from dask_coded.cost.model import LatencyModel, shipped_model
from dask_coded.cost.profiles import load_profile
from dask_coded.errors import CodedTypeError
from dask_coded.planning.sizes import LOOPBACK, Cluster
from dask_coded.planning.tolerance import resolve_stragglers
from dask_coded.scheduling import queries

# A cluster that is asked for, and is not there yet, is taken to have this many workers.
_EXPECTED_WORKERS = 8
# A profile with fewer measurements predicts worse than the shipped model.
_FEWEST_MEASUREMENTS = 10


@dataclass(frozen=True)
class Environment:
    cluster: Cluster
    stragglers: int
    exists: bool  # whether the workers are real

    @classmethod
    def find(
        cls, stragglers: int | None = None, code: Code | None = None, workers: int | None = None
    ) -> Environment:
        if code is not None and not isinstance(code, Code):
            raise CodedTypeError(f"`code` must be a Code, such as Code(2, 1, 1, 4), not {code!r}.")
        if stragglers is not None:
            whole_number("stragglers", stragglers, least=0)
        client = queries.current_client()
        census = queries.census(client) if client else None
        if census and census["workers"]:
            cluster = _measured(census)
        else:
            threads = dask.config.get("num_workers", None) or CPU_COUNT
            cluster = Cluster(1, threads, CPU_COUNT, MEMORY_LIMIT)
        exists = bool(census and census["workers"]) and workers is None
        if workers is None and not exists and (client or stragglers or code):
            workers = max(code.shards if code else _EXPECTED_WORKERS, 2 * (stragglers or 0))
        if workers is not None:
            cluster = _resized(cluster, whole_number("workers", workers, least=1), census)
        if bandwidth := dask.config.get("coded.bandwidth"):
            cluster = replace(cluster, bandwidth=parse_bytes(bandwidth))
        return cls(cluster, resolve_stragglers(stragglers, cluster.workers), exists)


def cost_model() -> LatencyModel:
    path = dask.config.get("coded.profile")
    profile = load_profile(path) if path else None
    if profile and len(profile.measurements) >= _FEWEST_MEASUREMENTS:
        return profile.model
    return shipped_model()


def _measured(census: dict[str, Any]) -> Cluster:
    # On one host, Dask's estimate of bandwidth measures only how busy the processor was.
    bandwidth = census["bandwidth"] if census["hosts"] > 1 else LOOPBACK
    sizes = (census[name] for name in ("workers", "threads", "cores", "memory"))
    return Cluster(*sizes, bandwidth=bandwidth, hosts=census["hosts"])


def _resized(cluster: Cluster, workers: int, census: dict[str, Any] | None) -> Cluster:
    """As many workers like those at hand; with none, single threads that have a core each."""
    if not (census and census["workers"]):
        return Cluster(workers, 1, workers, MEMORY_LIMIT / min(workers, _EXPECTED_WORKERS))
    growth = max(1, workers / cluster.workers)
    cores, hosts = round(cluster.cores * growth), round(cluster.hosts * growth)
    return replace(cluster, workers=workers, cores=cores, hosts=hosts)
