"""The shards of a matrix, and the graphs that make them: from chunks, or from other shards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dask_coded.codes.code import Code, Side, lineage
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.codes.refinement import parent_slot
from dask_coded.graphs import operands
from dask_coded.graphs.builder import Builder, check_size
from dask_coded.graphs.lazy import read
from dask_coded.graphs.threads import kernel
from dask_coded.kernels import decode, encode, precision
from dask_coded.planning.sizes import Axis, Chunks
from dask_coded.scheduling.installation import Installer
from dask_coded.scheduling.policy.quorum import Tolerance
from dask_coded.scheduling.roles import ALIAS, Decode, Shard, Step, Storage, alias

Position = tuple[int, int]  # of a chunk, along the outer and the inner axis


@dataclass(frozen=True, eq=False)
class Shards:
    """Tasks with the keys ``(name, outer chunk, inner chunk, slot)``.

    The outer axis is a left operand's rows, or a right one's columns. On a large cluster, chunks
    take turns among ``bands`` groups of workers.
    """

    graph: HighLevelGraph
    name: str
    code: Code
    side: Side
    outer: Chunks
    inner: Chunks
    meta: Any
    coded_as: np.dtype  # the type that entries were given before they were mixed
    stragglers: int
    bands: int
    hosts: int = 0  # how many whole machines may go

    def __dask_graph__(self) -> HighLevelGraph:
        return self.graph

    def __dask_layers__(self) -> tuple[str]:
        return (self.name,)

    @property
    def dtype(self) -> np.dtype:
        return self.meta.dtype

    @property
    def positions(self) -> Iterator[Position]:
        return itertools.product(range(len(self.outer)), range(len(self.inner)))

    @property
    def count(self) -> int:
        return len(self.outer) * len(self.inner) * self.code.shards

    def keys(self, position: Position) -> list[tuple[Any, ...]]:
        return [(self.name, *position, slot) for slot in range(self.code.shards)]

    def ref(self, position: Position, slot: int) -> TaskRef:
        return TaskRef((self.name, *position, slot))

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.graph[self.name, 0, 0, 0], Task)

    def bundles(self, *, narrow: bool) -> list[tuple[int, ...]]:
        """The outer chunks whose shards one task multiplies: they weigh as much as one chunk."""
        together = narrow and self.bands == 1 and not self.is_lazy
        size, indices = self.quorum.fewest if together else 1, tuple(range(len(self.outer)))
        return [indices[start : start + size] for start in indices[::size]]

    @property
    def headroom(self) -> float:
        return precision.headroom(self.coded_as, Axis(self.inner).largest)

    @property
    def quorum(self) -> Quorum:
        """Of decoding the matrix itself."""
        return Quorum(Goal(self.code, self.side), self.headroom)

    @property
    def product_quorum(self) -> Quorum:
        return Quorum(Goal(self.code), self.headroom)


class _Keeper:
    """Adds the tasks that are the shards of ``target``, which lacks only its graph."""

    def __init__(self, builder: Builder, target: Shards) -> None:
        check_size(2 * target.count)
        self._builder, self._target = builder, target
        history = [repr(code) for code in lineage(target.code)[::-1]]
        self._storages = [
            Storage(
                layout=(history[0], band),
                ancestors=tuple((code, band) for code in history[1:]),
                band=band,
                shards=target.code.shards,
                quorum=target.product_quorum,
                tolerance=Tolerance(target.stragglers, target.hosts),
                rebuilder=functools.partial(_rebuilder, target.quorum),
            )
            for band in range(target.bands)
        ]
        self._roles: dict[tuple[Any, ...], Shard] = {}

    def keep(
        self, position: Position, slot: int, function: Any, source: TaskRef, *, follows: bool
    ) -> None:
        band = (position[0] * len(self._target.inner) + position[1]) % len(self._storages)
        role = Shard(function, follows, Installer(), storage=self._storages[band])
        role = self._roles.setdefault((function, follows, band), role)
        self._builder.add("shard", (*position, slot), role, source)

    def finish(self, source: Any) -> Shards:
        graph = self._builder.graph("shard", [source])
        return replace(self._target, graph=graph, name=self._builder.name("shard"))


def _rebuilder(quorum: Quorum, slot: int) -> Decode:
    quorum = replace(quorum, goal=replace(quorum.goal, slot=slot))
    return Decode(kernel(decode.rebuild, quorum=quorum), quorum=quorum)


def encoded(
    matrix: da.Array,
    code: Code,
    side: Side,
    dtype: np.dtype,
    coded_as: np.dtype,
    stragglers: int,
    workers: int,
    hosts: int = 0,
    losses: int = 0,
) -> Shards:
    """Each chunk is encoded where it lies, and each worker is sent only its shard.

    The cluster's count of ``losses`` keeps a new array from getting the keys of a dead one.
    """
    outer, inner = matrix.chunks if side == "left" else matrix.chunks[::-1]
    bands = max(1, workers // code.shards)
    meta = operands.empty_like(matrix, 2, dtype)
    target = Shards(
        matrix.dask, "", code, side, outer, inner, meta, coded_as, stragglers, bands, hosts
    )
    builder = Builder(matrix, code, side, dtype, coded_as, stragglers, bands, hosts, losses)
    keeper = _Keeper(builder, target)
    prepare = Step(kernel(encode.prepare, code=code, side=side, dtype=coded_as))
    combine = [
        Step(kernel(encode.encode, code=code, side=side, slot=slot)) for slot in range(code.shards)
    ]
    for position in target.positions:
        chunk = read(matrix, position if side == "left" else position[::-1])
        stack = builder.add("cut", position, prepare, chunk)
        for slot, role in enumerate(combine):
            shard = builder.add("encode", (*position, slot), role, stack)
            keeper.keep(position, slot, alias, shard, follows=False)
    return keeper.finish(matrix)


def refined(shards: Shards, code: Code) -> Shards:
    """Take the steps, all of them local, that lead from the shards' code to ``code``."""
    builder = Builder(shards.name, code, shards.stragglers)
    keeper = _Keeper(builder, replace(shards, code=code))
    later = lineage(code)[len(lineage(shards.code)) :]
    for slot in range(code.shards):
        path: list[tuple[Code, int]] = []
        origin = slot
        for descendant in later[::-1]:
            path.insert(0, (descendant, origin))
            origin = parent_slot(descendant, origin) or 0
        function = kernel(encode.refine, side=shards.side, path=path)
        for position in shards.positions:
            keeper.keep(position, slot, function, shards.ref(position, origin), follows=True)
    return keeper.finish(shards)


def rebuilt(shards: Shards, code: Code, missing: Mapping[Position, Collection[int]]) -> Shards:
    """Make the ``missing`` shards from the others, and those by which ``code`` is longer."""
    builder = Builder(shards.name, code, shards.stragglers, sorted(missing.items()))
    target = replace(shards, code=code)
    keeper = _Keeper(builder, target)
    rebuilder = functools.cache(functools.partial(_rebuilder, target.quorum))
    for position, slot in itertools.product(shards.positions, range(code.shards)):
        if slot < shards.code.shards and slot not in missing.get(position, ()):
            keeper.keep(position, slot, alias, shards.ref(position, slot), follows=True)
        else:
            every = aliases(builder, shards, position, slot)
            shard = builder.add("rebuild", (*position, slot), rebuilder(slot), *every)
            keeper.keep(position, slot, alias, shard, follows=False)
    return keeper.finish(shards)


def aliases(builder: Builder, shards: Shards, position: Position, *to: int) -> list[TaskRef]:
    return [
        builder.add("alias", (*position, *to, slot), ALIAS, shards.ref(position, slot))
        for slot in range(shards.code.shards)
    ]
