"""The recipes of a single product. A plain tile is one task; a coded one has N slots and a decode.

plain:   a, b ──► multiply

coded:   a ──► survey ──► cut ──► encode ×N ──┐
                 notes ╳                      ├──► multiply ×N ──► decode
         b ──► survey ──► cut ──► encode ×N ──┘
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tlz import identity

from dask_coded.coding import precision
from dask_coded.coding.code import Code, Side, is_plain
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import decode, encode, multiply, plain
from dask_coded.coding.quorum import Quorum
from dask_coded.planning.recipes.recipe import SLOT, Arithmetic, Recipe, Source, Stage
from dask_coded.planning.sizes import THINNEST, Axis, Chunks, MatmulProblem

_SIDES: tuple[Side, Side] = "left", "right"


def piece_size(inner: Axis, size: Any) -> Any:
    """Return the length of the inner chunks that a task reads. Only thin ones are joined."""
    if inner.fixed:
        return size
    chunks = -(-size // inner.largest)
    pieces = np.maximum(1, chunks // -(-THINNEST // inner.largest))
    return np.minimum(size, -(-chunks // pieces) * inner.largest)


def ours(problem: MatmulProblem, code: Code, sizes: np.ndarray) -> Recipe:
    """Return our recipe. The last axis of ``sizes`` is a tile's height, inner length and width."""
    if is_plain(code) and problem.is_symmetric:
        return _Tiling(problem, sizes, joins=True).triangle(code)
    if is_plain(code):
        return _Tiling(problem, sizes, joins=True).plain(code)
    return _Tiling(problem, sizes).coded(code)


def dasks(problem: MatmulProblem, code: Code, sizes: np.ndarray) -> Recipe:
    """Return the recipe of Dask's ``a @ b``, in which a task renames a product that is whole."""
    recipe = _Tiling(problem, sizes).plain(code)
    product = recipe.last
    rename = Stage("rename", (*product.axes, "alone"), (product,), identity, product.nbytes)
    rename = replace(rename, is_view=True)
    alone = recipe.counts["part"] == 1
    return replace(recipe, last=rename, counts={**recipe.counts, "alone": alone})


def settled(recipe: Recipe, rows: Chunks, parts: Sequence[Chunks], columns: Chunks) -> Recipe:
    """Return the recipe with these chunks' exact counts. Each part lists its pieces' sizes."""
    edges = list(itertools.accumulate(map(len, parts), initial=0))
    counts = {"row": len(rows), "column": len(columns), "part": len(parts), "piece": edges[-1]}
    groups = list(itertools.starmap(range, itertools.pairwise(edges)))
    return replace(recipe, counts={**recipe.counts, **counts}, groups=groups)


class _Tiling:
    def __init__(self, problem: MatmulProblem, sizes: np.ndarray, joins: bool = False) -> None:
        self.problem, dtype = problem, problem.dtype
        self.height, self.length, self.width = sizes.T.astype(float)
        self.piece = piece_size(problem.inner, self.length) if joins else self.length
        self.pieces = np.ceil(self.length / self.piece)
        batch = {f"stack {index}": Axis(chunks) for index, chunks in enumerate(problem.batch)}
        self.stack, self.stacked = tuple(batch), math.prod(axis.largest for axis in batch.values())
        self.unit = *self.stack, "row", "column", "part"
        self.counts = dict(zip(("row", "part", "column"), map(Axis.count, problem.axes, sizes.T)))
        self.counts |= {name: np.array(len(axis.chunks)) for name, axis in batch.items()}
        self.counts["piece"] = self.counts["part"] * self.pieces
        held = precision.working(dtype) if precision.is_codable(dtype) else dtype
        self.item = held.itemsize * self.stacked
        self.tile_bytes = self.height * self.width * self.item

    def plain(self, code: Code) -> Recipe:
        product = Stage(
            "multiply",
            self.unit,
            self._sources("piece"),
            partial(plain.tile, work=self.problem.dtype),
            self.tile_bytes,
            copies=2 * self.tile_bytes * (self.pieces - 1),
            follows=False,
        )
        return self._recipe(product, Quorum(Goal(code)), self.height, self.length, self.width)

    def triangle(self, code: Code) -> Recipe:
        """Return the recipe of ``a.T @ a``. On the diagonal, BLAS computes only half a tile."""
        whole, side = self.plain(code), self.counts["row"]
        a, b = whole.product.reads
        assert isinstance(b, Source)
        b = Source(b.name, b.axes, b.nbytes * (side - 1) / (side + 1))
        product = replace(whole.product, reads=(a, b))
        arithmetic = whole.arithmetic._replace(inner=self.length * side / (side + 1))
        return replace(whole, last=product, arithmetic=arithmetic, is_symmetric=True)

    def coded(self, code: Code) -> Recipe:
        dtype, sources = self.problem.dtype, self._sources("part")
        sizes = self.height / code.m, self.length / code.p, self.width / code.n
        rows, inner, columns = map(np.ceil, sizes)
        surveys, notes, shards = [], [], []
        for operand, (side, chunk) in enumerate(zip(_SIDES, sources)):
            survey = partial(encode.survey, side=side, dtype=dtype, paired=True)
            surveyed = Stage("survey", chunk.axes, (chunk,), survey, chunk.nbytes, 3 * chunk.nbytes)
            surveys.append(replace(surveyed, is_view=True, follows=False, operand=operand))
            notes.append(
                Stage("notes", chunk.axes, (surveys[-1],), encode.notes, 0, operand=operand)
            )
        for operand, (side, outer) in enumerate(zip(_SIDES, (rows, columns))):
            size, both = sources[operand].nbytes, (surveys[operand], notes[1 - operand])
            cut = partial(encode.cut, code=code, side=side)
            stack = Stage("cut", self.unit, both, cut, size, 2 * size, operand=operand)
            mix = partial(encode.encode, code=code, side=side)
            nbytes = outer * inner * self.item * self.problem.density[operand]
            shard = Stage("encode", (*self.unit, SLOT), (stack,), mix, nbytes, size / 2)
            shards.append(replace(shard, given=(SLOT,), operand=operand))
        pair, output = partial(multiply.pair, dtype=dtype), rows * columns * self.item
        product = Stage("multiply", (*self.unit, SLOT), tuple(shards), pair, output, follows=False)
        headroom = precision.headroom(dtype, int(np.max(self.length)), self.problem.tol)
        copies = 2 * code.threshold * output + 3 * self.tile_bytes
        solve = partial(decode.tile, batch=len(self.stack))
        last = Stage("decode", self.unit, (product,), solve, self.tile_bytes, copies)
        return self._recipe(last, Quorum(Goal(code), headroom), rows, inner, columns)

    def _sources(self, inner: str) -> tuple[Source, ...]:
        problem = self.problem

        def source(name: str, axis: str, outer: Any, own: Any, density: float) -> Source:
            item = self.item * density
            found = Source(name, (*self.stack, axis, inner), outer * self.piece * item)
            if own is None:
                return found
            joined = np.maximum(outer / own[0], 1) * np.maximum(self.piece / own[1], 1)
            changed = (outer != own[0]) | (self.piece != own[1])
            return replace(found, made_from=changed * joined, own_nbytes=own[0] * own[1] * item)

        outer, own = (self.height, self.width), (problem.left, problem.right)
        return tuple(map(source, "ab", ("row", "column"), outer, own, problem.density))

    def _recipe(self, last: Stage, quorum: Quorum, *sizes: Any) -> Recipe:
        problem = self.problem
        weight = self.item / 4 * min(problem.density) * (2 if problem.dtype.kind == "c" else 1)
        rows, inner, columns = sizes
        return Recipe(
            last,
            quorum,
            tuple((axis,) for axis in (*self.stack, "row", "column")),
            {**self.counts, SLOT: quorum.goal.code.shards},
            Arithmetic(rows, inner, columns, weight, self.stacked),
            within={"piece": "part"},
        )
