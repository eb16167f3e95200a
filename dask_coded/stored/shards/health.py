"""Where a matrix's shards are, and how many more workers it can lose."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace

from distributed import Client, Future

from dask_coded.coding.quorum import can_lose_shards
from dask_coded.coding.refinement import usual_homes
from dask_coded.planning.encoding import Position
from dask_coded.planning.environment import Environment
from dask_coded.planning.tolerance import host_ring
from dask_coded.plugin import queries
from dask_coded.stored.health import Health
from dask_coded.stored.shards.shard_graphs import Shards


@dataclass(frozen=True)
class Whereabouts:
    """The worker and host of each readable shard of a chunk, and the error that repairs added."""

    homes: tuple[tuple[int, tuple[Hashable, Hashable]], ...]
    repair_error: float = 0.0


def client_of(shards: Shards) -> Client | None:
    """Return the client of the cluster where the shards are persisted, or None."""
    if not isinstance(shards.node, Future):
        return None
    return shards.node.client or queries.current_client()


def locate(shards: Shards) -> dict[Position, Whereabouts]:
    """Return where each chunk's shards lie, or where they would go if they are not persisted."""
    if not (client := client_of(shards)):
        found = Environment.find(code=shards.code)
        workers = found.cluster.workers
        ring = host_ring(found.by_host if found.exists else (1,) * workers)
        homes = usual_homes(shards.code, workers).items()
        places = tuple((slot, (worker, ring[worker % len(ring)])) for slot, worker in homes)
        return dict.fromkeys(shards.positions, Whereabouts(places))
    positions = list(shards.positions)
    located = queries.locate(client, [shards.keys(position) for position in positions])
    return {
        position: Whereabouts(tuple(homes.items()), repair_error)
        for position, (homes, repair_error) in zip(positions, located)
    }


def health(shards: Shards) -> Health:
    can_lose = functools.partial(can_lose_shards, shards.quorum, shards.product_quorum)

    def of(chunk: Whereabouts) -> Health:
        workers, hosts = ({slot: place[axis] for slot, place in chunk.homes} for axis in (0, 1))
        return Health(
            can_lose=can_lose(workers, chunk.repair_error),
            shards=len(workers),
            missing=shards.code.shards - len(workers),
            workers=len(set(workers.values())),
            can_lose_hosts=can_lose(hosts, chunk.repair_error),
        )

    chunks = list(map(of, set(locate(shards).values())))
    weakest = min(chunks, key=lambda each: (each.can_lose, each.shards))
    return replace(weakest, can_lose_hosts=min(each.can_lose_hosts for each in chunks))
