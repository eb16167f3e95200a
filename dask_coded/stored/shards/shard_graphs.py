"""The shards of a matrix, and the graphs that make them: from chunks, or from other shards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dask_coded.backups.roles import ALIAS, Decode, ShardRole, ShardSpec, Step, alias
from dask_coded.coding.code import Code, lineage
from dask_coded.coding.kernels import checksums, encode, refine, restore
from dask_coded.coding.quorum import Tolerance
from dask_coded.coding.refinement import parent_slot
from dask_coded.matmul.builder import Builder
from dask_coded.matmul.threads import kernel
from dask_coded.operands import chunking
from dask_coded.operands.lazy import read
from dask_coded.operands.validation import check_size
from dask_coded.planning.encoding import Encoding, Position
from dask_coded.plugin.installation import Installer

Slots = Mapping[Position, Collection[int]]


@dataclass(frozen=True, eq=False)
class Shards(Encoding):
    """A matrix's shards, as tasks with the keys ``(name, outer chunk, inner chunk, slot)``.

    Chunks that are shared with other arrays keep those arrays' keys, which begin with ``prefixes``.
    """

    graph: HighLevelGraph
    name: str
    meta: Any
    prefixes: Mapping[Position, tuple[Any, ...]] = field(default_factory=dict)

    def __dask_graph__(self) -> HighLevelGraph:
        return self.graph

    def __dask_layers__(self) -> tuple[str]:
        return (self.name,)

    @property
    def encoding(self) -> Encoding:
        """The description of the shards without their graph, which would keep them alive."""
        return Encoding(**{each.name: getattr(self, each.name) for each in fields(Encoding)})

    def prefix(self, position: Position) -> tuple[Any, ...]:
        return self.prefixes.get(position) or (self.name, *position)

    def keys(self, position: Position) -> list[tuple[Any, ...]]:
        return [(*self.prefix(position), slot) for slot in range(self.code.shards)]

    def ref(self, outer: int, inner: int, slot: int) -> TaskRef:
        return TaskRef((*self.prefix((outer, inner)), slot))

    @functools.cached_property
    def node(self) -> Any:
        """A task, future or value of the last chunk. If any chunk is lazy, that one is."""
        return self.graph[self.ref(len(self.outer) - 1, len(self.inner) - 1, 0).key]

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.node, Task)


class _ShardTasks:
    """A collector of the tasks that give the shards of ``target``, which lacks only its graph."""

    def __init__(self, builder: Builder, target: Shards) -> None:
        check_size(2 * target.count)
        self._builder, self._target = builder, target
        history = [repr(code) for code in lineage(target.code)[::-1]]
        self._storages = [
            ShardSpec(
                layout=(history[0], band),
                ancestors=tuple((code, band) for code in history[1:]),
                band=band,
                shards=target.code.shards,
                quorum=target.product_quorum,
                tolerance=Tolerance(target.stragglers, target.hosts),
                rebuilder=functools.partial(_rebuilder, target.encoding),
            )
            for band in range(target.bands)
        ]
        self._roles: dict[tuple[Any, ...], ShardRole] = {}

    def keep(
        self, position: Position, slot: int, function: Any, source: TaskRef, *, follows: bool
    ) -> None:
        band = self._target.band(position)
        role = ShardRole(function, follows, Installer(), storage=self._storages[band])
        role = self._roles.setdefault((function, follows, band), role)
        self._builder.add("shard", (*position, slot), role, source)

    def finish(self, source: Any) -> Shards:
        graph = self._builder.graph("shard", [source])
        return replace(self._target, graph=graph, name=self._builder.name("shard"), prefixes={})


def _rebuilder(encoding: Encoding, slot: int, barred: frozenset[int] = frozenset()) -> Decode:
    quorum = replace(encoding.quorum, goal=replace(encoding.quorum.goal, slot=slot), barred=barred)
    return Decode(kernel(restore.shard, quorum=quorum), quorum=quorum)


def encoded(matrix: da.Array, encoding: Encoding, history: Any = 0) -> Shards:
    """Return a matrix's shards. A chunk is encoded where it lies, and only shards travel.

    ``history``, such as the cluster's count of losses, keeps it from getting a dead array's keys.
    """
    meta = chunking.empty_like(matrix, 2, encoding.dtype)
    target = Shards(**vars(encoding), graph=matrix.dask, name="", meta=meta)
    types, tolerance = (encoding.dtype, encoding.coded_as), (encoding.stragglers, encoding.hosts)
    builder = Builder(
        matrix, encoding.code, encoding.side, types, tolerance, encoding.bands, history
    )
    tasks = _ShardTasks(builder, target)
    how: dict[str, Any] = {"code": encoding.code, "side": encoding.side}
    cut = Step(kernel(encode.prepare, dtype=encoding.coded_as, **how))
    roles = [Step(kernel(encode.encode, slot=slot, **how)) for slot in range(encoding.code.shards)]
    for position in target.positions:
        chunk = read(matrix, position if encoding.side == "left" else position[::-1])
        stack = builder.add("cut", position, cut, chunk)
        for slot, role in enumerate(roles):
            shard = builder.add("encode", (*position, slot), role, stack)
            tasks.keep(position, slot, checksums.with_checksum, shard, follows=False)
    return tasks.finish(matrix)


def refined(shards: Shards, code: Code) -> Shards:
    """Return the shards in ``code``, which must follow from their own by local steps alone."""
    builder = Builder(shards.name, code, shards.stragglers)
    tasks = _ShardTasks(builder, replace(shards, code=code))
    later = lineage(code)[len(lineage(shards.code)) :]
    for slot in range(code.shards):
        path: list[tuple[Code, int]] = []
        origin = slot
        for descendant in later[::-1]:
            path.insert(0, (descendant, origin))
            origin = parent_slot(descendant, origin) or 0
        function = kernel(refine.refine, side=shards.side, path=path)
        for position in shards.positions:
            tasks.keep(position, slot, function, shards.ref(*position, origin), follows=True)
    return tasks.finish(shards)


def rebuilt(shards: Shards, code: Code, missing: Slots, damaged: Slots | None = None) -> Shards:
    """Make the ``missing`` and ``damaged`` shards from the others, and those that ``code`` adds."""
    damaged = damaged or {}
    faults = [sorted((key, sorted(x)) for key, x in each.items()) for each in (missing, damaged)]
    builder = Builder(shards.name, code, shards.stragglers, faults)
    target = replace(shards, code=code)
    tasks = _ShardTasks(builder, target)
    rebuilder = functools.cache(functools.partial(_rebuilder, target.encoding))
    for position, slot in itertools.product(shards.positions, range(code.shards)):
        barred = frozenset(damaged.get(position, ()))
        if slot < shards.code.shards and slot not in barred.union(missing.get(position, ())):
            tasks.keep(position, slot, alias, shards.ref(*position, slot), follows=True)
        else:
            every = _aliases(builder, shards, position, slot)
            shard = builder.add("rebuild", (*position, slot), rebuilder(slot, barred), *every)
            tasks.keep(position, slot, alias, shard, follows=False)
    return tasks.finish(shards)


def _aliases(builder: Builder, shards: Shards, position: Position, *to: int) -> list[TaskRef]:
    return [
        builder.add("alias", (*position, *to, slot), ALIAS, shards.ref(*position, slot))
        for slot in range(shards.code.shards)
    ]
