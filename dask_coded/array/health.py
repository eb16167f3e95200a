"""Where a matrix's shards are, and how many more workers it can lose."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from distributed import Future

from dask_coded.codes.refinement import usual_homes
from dask_coded.environment import Environment
from dask_coded.graphs.shards import Position, Shards
from dask_coded.scheduling import queries


@dataclass(frozen=True)
class Health:
    """The state of a `CodedArray`, by its weakest chunk. A frozen worker counts as gone.

    Attributes
    ----------
    can_lose : int
        How many more workers may go; -1 if too many have gone already.
    shards, missing : int
        How many of the code's shards can be read now, and how many cannot.
    workers : int
        How many workers hold those that can.

    Examples
    --------
    >>> import dask_coded as dc
    >>> dc.encode([[1.0, 2.0], [3.0, 4.0]], dc.Code(2, 1, 1, shards=4)).health()
    Health(can_lose=2, shards=4, missing=0, workers=4)
    """

    can_lose: int
    shards: int
    missing: int
    workers: int


@dataclass(frozen=True)
class Whereabouts:
    """The worker of each readable shard of a chunk, and the most that repairs have added."""

    homes: tuple[tuple[int, Hashable], ...]
    drift: float = 0.0


def future_of(shards: Shards) -> Future | None:
    """One of the shards, if they are persisted on a cluster."""
    node = shards.graph[shards.keys((0, 0))[0]]
    return node if isinstance(node, Future) else None


def locate(shards: Shards) -> dict[Position, Whereabouts]:
    """Ask the scheduler. Shards that are not persisted are taken to be where they would go."""
    if not (future := future_of(shards)):
        homes = usual_homes(shards.code, Environment.find(code=shards.code).cluster.workers)
        return dict.fromkeys(shards.positions, Whereabouts(tuple(homes.items())))
    positions = list(shards.positions)
    found = queries.locate(future.client, [shards.keys(position) for position in positions])
    return {
        position: Whereabouts(tuple(homes.items()), drift)
        for position, (homes, drift) in zip(positions, found)
    }


def health(shards: Shards) -> Health:
    def of(chunk: Whereabouts) -> Health:
        homes = dict(chunk.homes)
        readable = shards.quorum.can_lose(homes, chunk.drift)
        can_lose = min(readable, max(0, shards.product_quorum.can_lose(homes, chunk.drift)))
        return Health(
            can_lose, len(homes), shards.code.shards - len(homes), len(set(homes.values()))
        )

    return min(map(of, set(locate(shards).values())), key=lambda each: (each.can_lose, each.shards))
