"""How a `CodedArray` with a `Code` is kept: as shards that are all mixtures, as in the paper."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from distributed import Client

from dask_coded.coding.code import Code, Side
from dask_coded.coding.quorum import Tolerance
from dask_coded.stored import keeping
from dask_coded.stored.health import Health
from dask_coded.stored.shards import product_graphs, products, verification
from dask_coded.stored.shards.health import client_of, health
from dask_coded.stored.shards.shard_graphs import Shards


@dataclass(frozen=True, eq=False)
class ShardStorage:
    """A matrix as shards. It has the same interface as a `ChunkStorage`."""

    shards: Shards
    source: da.Array | None = None  # until the shards are persisted

    matmul = staticmethod(products.matmul)
    plan = staticmethod(products.plan)

    @property
    def code(self) -> Code:
        return self.shards.code

    @property
    def side(self) -> Side:
        return self.shards.side

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.shards.stragglers, self.shards.hosts)

    @property
    def is_lazy(self) -> bool:
        return self.shards.is_lazy

    @property
    def client(self) -> Client | None:
        return client_of(self.shards)

    @functools.cached_property
    def array(self) -> da.Array:
        """The matrix, as a plain dask array whose tasks decode it."""
        return product_graphs.decoded(self.shards)

    def operand(self, transposed: bool) -> da.Array:
        return self.array.T if transposed else self.array

    def checked(self) -> da.Array:
        return self.array if self.source is None else self.source

    def nbytes(self) -> float:
        """Return the bytes of all shards. For integers, the most that values could need."""
        shards = self.shards
        if math.isnan(sum(shards.outer + shards.inner)):
            return math.nan
        return sum(
            shards.chunk_bytes(shards.outer[i], shards.inner[k]) for i, k in shards.positions
        )

    def persisted(self, persist: Callable[[Any], Any]) -> ShardStorage:
        shards = self.shards
        keys = [key for position in shards.positions for key in shards.keys(position)]
        results = keeping.persisted(shards.graph, keys, persist)
        graph = HighLevelGraph.from_collections(shards.name, results)
        return ShardStorage(replace(shards, graph=graph))

    def health(self) -> Health:
        return health(self.shards)

    def verify(self) -> list[str]:
        damage = verification.damage(self.shards)
        if self.client and (missing := self.health().missing):
            verification.warn_of_unchecked([f"that hold {missing} of the shards"])
        return sorted({worker for slots in damage.values() for worker in slots.values()})
