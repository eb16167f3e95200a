"""Choices for a matrix that is kept: its chunks, and the code to change to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.code import MAX_SHARDS, Code, CodeStep, Side, after, lineage
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import integers
from dask_coded.coding.quorum import Quorum
from dask_coded.coding.refinement import routes
from dask_coded.cost.model import LatencyModel
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import plan_of
from dask_coded.planning.recipes.counting import count_work
from dask_coded.planning.recipes.recipe import Recipe
from dask_coded.planning.recipes.stored import OneSided
from dask_coded.planning.sizes import Axis, Chunks, Cluster, even
from dask_coded.planning.tolerance import GROUP, can_lose_hosts, tolerates

# Inner chunks depend on nothing but the inner length, so that matrices encoded apart match.
_WIDEST = 2**15
# Exact products across more rows than this would leave the other operand no bits.
_TALLEST_EXACT = 2**14
FINAL_BYTES = 2**25  # an appended part of this size is never joined with a later one
_UNEVEN = 1.25  # the fullest worker's share, over an even one
# A new code must be this much faster, and earn back what it moves within this many products.
_WORTHWHILE, _PAYBACK = 0.9, 100
# Codes longer than this are dear to try, so a search takes ever longer strides among them.
_COARSE = 64


def inner_chunks(inner: Axis) -> Chunks:
    return inner.chunks if inner.fixed else even(sum(inner.chunks), _WIDEST) or (0,)


def outer_chunks(
    outer: Axis,
    inner: Chunks,
    dtype: np.dtype,
    cluster: Cluster,
    shards: int = GROUP,
) -> Chunks:
    """Return as few chunks as memory allows, but one for each group of ``shards`` workers.

    Each chunk of mixtures costs every product a decode.
    """
    row_bytes = Axis(inner).largest * precision.working(dtype).itemsize
    rows = cluster.chunk_room // row_bytes
    if precision.is_exact(dtype):
        rows = min(rows // integers.most_planes(dtype, Axis(inner).largest), _TALLEST_EXACT)
    count = max(outer.length / max(rows, 1), cluster.workers // max(GROUP, shards), 1)
    size = -(-outer.length // int(np.ceil(count)))
    whole = -(-size // outer.largest) * outer.largest  # merging keeps to the present boundaries
    return outer.regrouped(whole if outer.largest < size and whole <= rows else size)


def absorbed(heights: Chunks, rows: float, row_bytes: float, tiny_bytes: int = 0) -> int:
    """Return how many of the last parts of a matrix to join with rows that are appended.

    They join as the digits of a counter carry, so each row is stored only a few times, and few
    parts stay small. One of less than ``tiny_bytes`` always joins.
    """
    if math.isnan(sum(heights) + rows + row_bytes):
        return 0
    final, tiny = FINAL_BYTES / max(1, row_bytes), tiny_bytes / max(1, row_bytes)
    totals = itertools.accumulate(reversed(heights), initial=rows)
    pairs = zip(reversed(heights), totals)
    joins = (max(last, total) < final and last <= max(2 * total, tiny) for last, total in pairs)
    return len(list(itertools.takewhile(bool, joins)))


def spread(chunks: Chunks, workers: int) -> Chunks:
    """Return chunks that give each worker about as much: these, or parts of them if need be."""
    if math.isnan(total := sum(chunks)):
        return chunks
    for parts in 0, 1, 2, 4:
        size = max(1, math.ceil(total / (workers * parts))) if parts else max(1, *chunks)
        split = tuple(part for chunk in chunks for part in even(chunk, size)) or (0,)
        largest = sorted(split, reverse=True)
        if sum(largest[::workers]) <= _UNEVEN * math.ceil(total / workers):
            break
    return split


@dataclass(frozen=True)
class Guarantee:
    """What a stored matrix's code must give. Partners of one type share it, and so choose alike."""

    workers: int
    stragglers: int
    headroom: float
    hosts: int = 0
    by_host: tuple[int, ...] = ()

    def holds(self, code: Code) -> bool:
        sides: tuple[Side | None, ...] = None, "left", "right"
        return all(
            tolerates(quorum, self.workers, self.stragglers)
            and (not self.hosts or can_lose_hosts(quorum, self.by_host) >= self.hosts)
            for quorum in (Quorum(Goal(code, side), self.headroom) for side in sides)
        )

    def local_route(self, code: Code, m: int, n: int, p: int) -> Code | None:
        """Return the shortest code with these numbers that needs no data to move, if any."""
        return next(filter(self.holds, routes(code, m, n, p)), None)

    def fresh(self, m: int, n: int, p: int) -> Code:
        least = Code(m, n, p, p * m * n + p - 1)
        return self._lengthened(least, lambda more: Code(m, n, p, least.shards + more))

    def extended(self, code: Code) -> Code:
        return self._lengthened(code, lambda more: after(code, CodeStep("extend", "m", more)))

    def _lengthened(self, code: Code, longer: Callable[[int], Code]) -> Code:
        """Return a short code that keeps the guarantee, or else one that would but for rounding."""

        def candidates() -> Iterator[Code]:
            most = min(MAX_SHARDS, 2 * (max(self.stragglers, self.hosts) + 1) * code.threshold)
            count = max(code.shards + 1, code.threshold + self.stragglers)
            yield code
            while count <= most:
                yield longer(count - code.shards)
                count += 1 + count // _COARSE

        by_count = replace(self, headroom=np.inf)
        fitting = itertools.chain(
            filter(self.holds, candidates()), filter(by_count.holds, candidates())
        )
        return next(fitting, code)


def stored_plan(
    recipe: Recipe,
    encoding: Encoding,
    chunks: tuple[Chunks, ...],
    cluster: Cluster,
    model: LatencyModel,
) -> Plan:
    """Return the plan of a product of shards. Only the workers that hold them take part."""
    bands = max(1, cluster.workers // lineage(encoding.code)[0].shards)
    holders = min(cluster.workers, encoding.code.shards * bands)
    cluster = replace(cluster, workers=holders, cores=min(cluster.cores, holders * cluster.threads))
    work = count_work(recipe, cluster)
    seconds = model.predict(work.features[None], trees=True)[0]
    return plan_of(recipe, work, seconds, chunks, cluster, model, encoding.stragglers)


def best_refinement(encoding: Encoding, model: LatencyModel, guarantee: Guarantee) -> Code:
    """Return the code whose products with a vector are fastest on the encoding's cluster."""
    code, cluster = encoding.code, encoding.cluster
    matrix_bytes = (
        Axis(encoding.outer).length * Axis(encoding.inner).length * encoding.coded_as.itemsize
    )

    def seconds(candidate: Code) -> float:
        product = OneSided(replace(encoding, code=candidate), (1,), encoding.coded_as)
        narrowed = replace(cluster, workers=min(cluster.workers, candidate.shards))
        plan = stored_plan(product.recipe(), product.encoding, product.chunks, narrowed, model)
        joined = max(0, 1 - code.shards / plan.workers)
        return plan.seconds + joined * matrix_bytes / cluster.bandwidth / _PAYBACK

    factors = [(by, 1) if encoding.side == "left" else (1, by) for by in (2, 3, 4)]
    finer = (guarantee.local_route(code, code.m * m, code.n * n, code.p) for m, n in factors)
    best = min(filter(None, finer), key=seconds, default=code)
    return best if seconds(best) < _WORTHWHILE * seconds(code) else code
