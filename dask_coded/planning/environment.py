"""What a call finds around it: the cluster, if there is one, and the cost model for it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import dask
from dask.system import CPU_COUNT

from dask_coded import settings
from dask_coded.coding.code import Code, whole_number
from dask_coded.compat.state import MEMORY_LIMIT
from dask_coded.cost.model import LatencyModel, shipped_model
from dask_coded.cost.profiles import LEARNED, Profile, load_profile
from dask_coded.errors import CodedTypeError, warn
from dask_coded.planning import learning
from dask_coded.planning.sizes import LOOPBACK, Cluster
from dask_coded.planning.tolerance import resolve_stragglers
from dask_coded.plugin import queries

# A cluster that is asked for, and is not there yet, is taken to have this many workers.
EXPECTED_WORKERS = 8
# A profile with fewer measurements predicts worse than the shipped model.
FEWEST_MEASUREMENTS = 10


@dataclass(frozen=True)
class Environment:
    cluster: Cluster
    stragglers: int
    exists: bool  # whether the workers are real
    by_host: tuple[int, ...]  # how many can be counted on, on each host
    losses: int = 0  # of shards that could not be rebuilt

    @property
    def awake(self) -> int:
        return sum(self.by_host)

    @staticmethod
    def check(stragglers: int | None) -> None:
        if stragglers is not None:
            whole_number("stragglers", stragglers, least=0)

    @classmethod
    def find(
        cls,
        stragglers: int | None = None,
        code: Code | None = None,
        workers: int | None = None,
        hosts: int = 0,
        on_device: bool = False,
    ) -> Environment:
        if code is not None and not isinstance(code, Code):
            raise CodedTypeError(f"`code` must be a Code, such as Code(2, 1, 1, 4), not {code!r}.")
        cls.check(stragglers)
        client = queries.current_client()
        census = queries.census(client) if client else {}
        if on_device and census.get("device_memory"):
            census["memory"] = census["device_memory"]
        found = _measured(census) if census.get("workers") else None
        spared = max(stragglers or 0, hosts)
        will_grow = found and census["adapts"] and found.workers <= spared
        if workers is not None:
            cluster = _imagined(whole_number("workers", workers, least=1), found)
        elif found and not will_grow:
            cluster = found
        elif client or spared or code:
            cluster = _imagined(max(code.shards if code else EXPECTED_WORKERS, 2 * spared), found)
        else:
            threads = dask.config.get("num_workers", None) or CPU_COUNT
            cluster = Cluster(1, threads, CPU_COUNT, MEMORY_LIMIT)
        cluster = replace(cluster, bandwidth=settings.bandwidth() or cluster.bandwidth)
        exists = found is not None and workers is None and not will_grow
        stragglers = resolve_stragglers(stragglers, cluster.workers)
        # A cluster that has yet to start may never have more workers than it must.
        certain = max(stragglers, hosts) + 1 if client and workers is None else cluster.workers
        by_host = tuple(census["by_host"]) if exists else (1,) * certain
        return cls(cluster, stragglers, exists, by_host, census.get("losses", 0))


def cost_model() -> LatencyModel:
    if settings.learn() and (found := Environment.find()).exists:
        learning.catch_up(asdict(found.cluster))
    profile = current_profile()
    rows = profile.measurements if profile else ()
    learned = (row.get("method") == LEARNED for row in rows)  # these adapt the shipped model
    if profile and (len(rows) >= FEWEST_MEASUREMENTS or any(learned)):
        return profile.model
    if profile:
        warn(
            f"The profile {settings.profile()} holds {len(profile.measurements)} of the "
            f"{FEWEST_MEASUREMENTS} measurements that it needs, so the shipped model plans this. "
            "Run `dask coded calibrate` again, or set `coded.profile` to null."
        )
    return shipped_model()


def current_profile() -> Profile | None:
    path = settings.profile()
    profile = load_profile(path) if path else None
    if path and not (profile or settings.is_default_profile(path) or settings.learn()):
        warn(
            f"The setting `coded.profile` names {path}, and there is no such file, so the shipped "
            "model plans this. Mend the path, or make the file with `dask coded calibrate`."
        )
    return profile


def _measured(census: Mapping[str, Any]) -> Cluster:
    # On one host, Dask's estimate of bandwidth measures only how busy the processor was.
    return _described(census if census["hosts"] > 1 else {**census, "bandwidth": LOOPBACK})


def _described(machine: Mapping[str, Any]) -> Cluster:
    workers, threads, cores = (math.ceil(machine[key]) for key in ("workers", "threads", "cores"))
    hosts = math.ceil(machine.get("hosts", 1))
    return Cluster(workers, threads, cores, machine.get("memory"), machine["bandwidth"], hosts)


def _imagined(workers: int, found: Cluster | None) -> Cluster:
    """Return workers like those at hand, like the calibrated ones, or with a host each."""
    if found:
        return found.resized(workers)
    if profile := current_profile():
        return _described(profile.machine).resized(workers)
    memory = MEMORY_LIMIT / min(workers, EXPECTED_WORKERS)
    return Cluster(workers, 1, workers, memory, hosts=workers)
