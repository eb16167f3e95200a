"""A product as stages of tasks: what each reads and writes, and which arrivals suffice.

Counts and sizes may be arrays, with an entry for each tiling, to weigh thousands at once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from dask_coded.coding.quorum import Quorum

SLOT = "slot"  # the axis along which a decode takes one product for each shard
FAN_IN = 4  # how many terms one task adds up, in Dask's graphs as in ours


@dataclass(frozen=True, eq=False)
class Source:
    """Chunks or shards that exist already: one for each combination of the ``axes``."""

    name: str
    axes: tuple[str, ...]
    nbytes: Any  # of each
    stored: bool = False  # they lie where they are needed
    made_from: Any = 0  # how many of the operand's own chunks each joins, if they are rechunked
    own_nbytes: float = 0  # of one of those


@dataclass(frozen=True, eq=False)
class Stage:
    """Tasks of one kind: one for each combination of the ``axes``.

    A task reads all along the axes that it lacks. Its kernel is told its place on those ``given``.
    """

    kind: str
    axes: tuple[str, ...]
    reads: tuple[Source | Stage, ...]
    kernel: Callable[..., Any]
    nbytes: Any  # of a task's result
    copies: Any = 0  # bytes that a task passes over, beside a product's arithmetic
    is_view: bool = False  # its result takes no new memory
    follows: bool = True  # it runs where its first input lies
    given: tuple[str, ...] = ()
    operand: int | None = None  # tells apart two stages of one kind


class Arithmetic(NamedTuple):
    """The sizes of the multiplication that one task does."""

    rows: Any
    inner: Any
    columns: Any
    weight: float  # flops in double precision for each of rows × inner × columns
    stacked: int = 1  # how many matrices it has


@dataclass(frozen=True, eq=False)
class Recipe:
    """A tile is a sum of results of the ``last`` stage, which is as a rule a decode.

    ``tile`` has the axes along each of the result's.
    """

    last: Stage
    quorum: Quorum
    tile: tuple[tuple[str, ...], ...]
    counts: Mapping[str, Any]
    arithmetic: Arithmetic
    within: Mapping[str, str] = field(default_factory=dict)  # an axis, and the one that groups it
    groups: Sequence[Sequence[int]] = ()  # its members, once the chunks are settled
    is_symmetric: bool = False  # tiles below the diagonal are mirror images, and have no products

    @property
    def decodes(self) -> bool:
        return self.last.kind == "decode"

    @property
    def product(self) -> Stage:
        (product,) = self.last.reads if self.last.kind in ("decode", "rename") else (self.last,)
        assert isinstance(product, Stage)
        return product

    @property
    def tile_axes(self) -> tuple[str, ...]:
        return tuple(axis for axes in self.tile for axis in axes)

    @property
    def summed_axes(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.last.axes if axis not in self.tile_axes)

    @cached_property
    def nodes(self) -> list[Source | Stage]:
        """The sources and stages, each after all that it reads."""

        def upstream(node: Source | Stage) -> list[Source | Stage]:
            reads = node.reads if isinstance(node, Stage) else ()
            return [*(each for read in reads for each in upstream(read)), node]

        return list(dict.fromkeys(upstream(self.last)))

    @property
    def stages(self) -> list[Stage]:
        return [node for node in self.nodes if isinstance(node, Stage)]

    def count(self, axes: Sequence[str]) -> Any:
        total: Any = 1
        for axis in axes:
            total = total * self.counts[axis]
        if self.is_symmetric and {"row", "column"} <= set(axes):
            return total * (self.counts["row"] + 1) // (2 * self.counts["row"])
        return total

    @property
    def mirrors(self) -> Any:
        return self.counts["row"] * (self.counts["row"] - 1) // 2 if self.is_symmetric else 0

    def started(self, node: Source | Stage) -> Any:
        others = self.count([axis for axis in node.axes if axis != SLOT])
        return others * (self.quorum.fewest if SLOT in node.axes else 1)

    def outline(self) -> str:
        """Return a count of the tasks, such as "6 multiply (2 spare), 1 decode"."""
        kinds: dict[str, tuple[int, int]] = {}
        for stage in self.stages:
            started, built = kinds.get(stage.kind, (0, 0))
            kinds[stage.kind] = started + self.started(stage), built + self.count(stage.axes)
        kinds |= {"mirror": (self.mirrors,) * 2} if self.mirrors else {}
        return ", ".join(
            f"{int(started):,} {kind}"
            + f" ({int(built - started):,} spare)" * bool(built > started)
            for kind, (started, built) in kinds.items()
        )
