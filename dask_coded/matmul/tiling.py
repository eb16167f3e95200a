"""Turn a recipe into a dask array. No other code makes the tasks of a product."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dask.array as da
import distributed
import numpy as np
from dask.task_spec import TaskRef

from dask_coded import settings
from dask_coded.backups.journal import TrainingSample
from dask_coded.backups.roles import Decode, Output, PlainTile, ProductRole, Step
from dask_coded.coding import precision
from dask_coded.coding.kernels import plain
from dask_coded.cost.model import COLUMNS
from dask_coded.errors import CodedWarning
from dask_coded.matmul.builder import Builder, Index, without
from dask_coded.matmul.threads import kernel
from dask_coded.operands import chunking, validation
from dask_coded.operands.validation import check_size
from dask_coded.planning.plan import Plan
from dask_coded.planning.recipes.recipe import FAN_IN, Recipe, Source, Stage
from dask_coded.planning.sizes import Chunks
from dask_coded.plugin.installation import Installer

Coordinates = dict[str, int]  # along each axis


def tiled(
    builder: Builder,
    recipe: Recipe,
    sources: Mapping[str, Callable[..., Any]],
    *,
    chunks: Sequence[Chunks],
    meta: Any,
    inputs: Sequence[Any],
    drop: tuple[int, ...] = (),
    forecast: Plan | None = None,
    warns: bool = False,
) -> da.Array:
    """Return a recipe's array. Each of the ``sources`` maps coordinates to a task's argument.

    The axes in ``drop`` have length one, and are left out of the array. With ``warns``, a decode
    warns of entries that are lost in rounding.
    """
    check_size(sum(int(recipe.count(stage.axes)) for stage in recipe.stages))
    tasks, dtype = _Tasks(builder, recipe, sources), meta.dtype
    parts = list(tasks.places(recipe.summed_axes))
    options: dict[str, Any] = {"dtype": dtype if len(parts) == 1 else precision.partial(dtype)}
    if recipe.decodes:
        options |= {"quorum": recipe.quorum, "warn": _warn if warns else None}
    notes: dict[str, Any] = {"outline": recipe.outline()}
    if forecast:
        notes["predicted_seconds"] = forecast.seconds
    if forecast and settings.learn():
        features = {name: forecast._work[name] for name in COLUMNS}
        notes["sample"] = TrainingSample(int(recipe.started(recipe.product)), features)

    function = kernel(recipe.last.kernel, **options)
    function = functools.partial(_squeezed, function, drop) if drop else function
    role: Output = PlainTile(function, installer=Installer(), **notes)
    if recipe.decodes:
        role = Decode(function, installer=Installer(), quorum=recipe.quorum, **notes)

    def term(index: Index, place: Coordinates) -> TaskRef:
        arguments = tasks.arguments(recipe.last, place)
        return builder.add(recipe.last.kind, index, role, *arguments)

    indices, kind = np.ndindex(*map(len, chunks)), recipe.last.kind if len(parts) == 1 else "sum"
    for index, tile in zip(indices, tasks.places(recipe.tile_axes), strict=True):
        index = without(index, drop)
        if recipe.is_symmetric and index[0] > index[1]:
            builder.add(kind, index, operator.attrgetter("T"), builder.has(kind, index[::-1]))
        elif len(parts) == 1:
            term(index, tile | parts[0])
        else:
            terms = [term((*index, number), tile | part) for number, part in enumerate(parts)]
            _add_up(builder, index, terms, dtype)
    return da.Array(
        builder.graph(kind, inputs), builder.name(kind), without(chunks, drop), meta=meta
    )


class _Tasks:
    def __init__(
        self, builder: Builder, recipe: Recipe, sources: Mapping[str, Callable[..., Any]]
    ) -> None:
        self._builder, self._recipe, self._sources = builder, recipe, sources
        # It must not refer to us: in a cycle, shards would outlive their array.
        self._function = functools.cache(functools.partial(_function, recipe))

    def places(
        self, axes: Sequence[str], within: Coordinates | None = None
    ) -> Iterator[Coordinates]:
        recipe = self._recipe
        ranges = (
            recipe.groups[within[recipe.within[axis]]]
            if within and axis in recipe.within
            else range(int(recipe.counts[axis]))
            for axis in axes
        )
        return (dict(zip(axes, index)) for index in itertools.product(*ranges))

    def arguments(self, stage: Stage, place: Coordinates) -> list[Any]:
        return [
            self._argument(read, place | more)
            for read in stage.reads
            for more in self.places([axis for axis in read.axes if axis not in stage.axes], place)
        ]

    def _argument(self, node: Source | Stage, place: Coordinates) -> Any:
        index = tuple(place[axis] for axis in node.axes)
        if isinstance(node, Source):
            return self._sources[node.name](*index)
        index = index if node.operand is None else (node.operand, *index)
        if known := self._builder.has(node.kind, index):
            return known
        function = self._function(node, *(place[axis] for axis in node.given))
        return self._builder.add(node.kind, index, function, *self.arguments(node, place))


def _function(recipe: Recipe, stage: Stage, *given: int) -> Callable[..., Any]:
    function = kernel(stage.kernel, **dict(zip(stage.given, given)))
    if stage is recipe.product:
        return ProductRole(function, stage.follows)
    return Step(function) if stage.follows else function


def _add_up(
    builder: Builder, index: Index, terms: Sequence[TaskRef], dtype: np.dtype, level: int = 0
) -> None:
    if len(terms) <= FAN_IN:
        builder.add("sum", index, functools.partial(plain.total, dtype=dtype), *terms)
        return
    add_up = functools.partial(plain.total, dtype=precision.partial(dtype))
    sums = [
        builder.add("subtotal", (*index, level, start), add_up, *terms[start : start + FAN_IN])
        for start in range(0, len(terms), FAN_IN)
    ]
    _add_up(builder, index, sums, dtype, level + 1)


def _squeezed(decode: Callable[..., Any], axes: tuple[int, ...], *products: Any) -> Any:
    return decode(*products).squeeze(axes)


def _warn(message: str) -> None:
    """Warn the clients, from a worker."""
    distributed.warn(message, CodedWarning)


def is_empty(inner: Chunks, chunks: Sequence[Chunks]) -> bool:
    """Return whether a result in these chunks is `zeros`. Unknown sizes need real tasks."""
    return 0 in map(sum, (inner, *chunks)) and not any(map(validation.is_unknown, chunks))


def zeros(chunks: Sequence[Chunks], like: Any) -> da.Array:
    """Return the product of operands that have no entries."""
    check_size(math.prod(map(len, chunks)))
    shape = tuple(map(sum, chunks))
    meta = chunking.empty_like(like, len(shape), like.dtype)
    return da.zeros(shape, chunks=tuple(chunks), dtype=like.dtype, meta=meta)
