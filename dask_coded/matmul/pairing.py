"""Check two operands, line them up as `numpy.matmul` would, and describe them for the planner."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.errors import CodedValueError
from dask_coded.matmul.builder import without
from dask_coded.operands import chunking, entry, validation
from dask_coded.operands.chunking import chunks_of
from dask_coded.operands.lazy import Pinned, source_of
from dask_coded.operands.validation import Operand, check_size, is_unknown
from dask_coded.operands.view import View
from dask_coded.planning.sizes import Axis, Chunks, MatmulProblem

# Lazy sparse chunks do not say how full they are.
_ASSUMED_DENSITY = 0.01
_BATCH_CHUNK_ENTRIES = 2**22
_CHEAP_TO_SEND = 2**20  # entries


@dataclass(frozen=True)
class Pairing:
    """Two operands with two axes or more. ``drop`` lists the result's axes added for vectors."""

    a: Operand
    b: Operand
    dtype: np.dtype
    drop: tuple[int, ...]
    original: int | None = None  # the operand that the other is the transpose of

    @classmethod
    def of(cls, a: Any, b: Any, dtype: Any) -> Pairing:
        a, b, dtype = entry.for_matmul(a, b, dtype)
        a, b = (x._operand() if isinstance(x, View) else x for x in (a, b))
        ndim = max(a.ndim, b.ndim, 2)
        drop = tuple(axis for axis, x in [(ndim - 2, a), (ndim - 1, b)] if x.ndim == 1)
        a, b = a[None, :] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        may_mirror = ndim == 2 and not drop and dtype.kind != "O"  # objects may not commute
        pairing = cls(a, b, dtype, drop, _original(a, b) if may_mirror else None)
        if any(pairing.sparse) and ndim > 2:
            raise CodedValueError(
                f"A sparse matrix cannot multiply a stack: the shapes are {a.shape} and {b.shape}. "
                "Use `coded_tensordot`, or reshape the stack to two dimensions."
            )
        shapes = a.shape, b.shape, (*map(sum, pairing.batch), a.shape[-2], b.shape[-1])
        sparse = *pairing.sparse, all(pairing.sparse)
        validation.check_entries(*(shape for shape, thin in zip(shapes, sparse) if not thin))
        return pairing

    @property
    def sparse(self) -> tuple[bool, bool]:
        return is_sparse(validation.sample_of(self.a)), is_sparse(validation.sample_of(self.b))

    @property
    def batch(self) -> tuple[Chunks, ...]:
        """The chunks of the broadcast leading axes."""
        leading = (chunks_of(operand)[-3::-1] for operand in (self.a, self.b))
        axes = []
        for one, other in itertools.zip_longest(*leading, fillvalue=(1,)):
            if sum(one) != 1 and sum(other) != 1:
                chunking.check_aligned(one, other)
            axes.append(max(one, other, key=lambda chunks: (sum(chunks) != 1, len(chunks))))
        return tuple(axes[::-1])

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of the result, as the user sees it."""
        return without((*map(sum, self.batch), self.a.shape[-2], self.b.shape[-1]), self.drop)

    def problem(self, chunks: Any, tol: float | None, *, unstacked: bool) -> MatmulProblem:
        """Return the sizes to plan for. ``unstacked`` splits a stack into matrices, for coding."""
        rows, columns = self._axis(0, -2), self._axis(1, -1)
        batch = self._batch_chunks()
        if not chunking.is_auto(chunks):
            asked = list(chunking.requested_chunks(chunks, self.shape, self.dtype))
            for axis in self.drop:
                asked.insert(axis, (1,))
            batch = tuple(map(chunking.without_empty, asked[:-2]))
            rows = rows if rows.fixed else Axis(asked[-2], fixed=True)
            columns = columns if columns.fixed else Axis(asked[-1], fixed=True)
        if unstacked:
            if any(map(is_unknown, batch)):
                raise validation.unknown_sizes("the matrices of this stack cannot be coded")
            check_size(math.prod(map(sum, batch)))
            batch = tuple((1,) * sum(sizes) or (0,) for sizes in batch)
        return MatmulProblem(
            rows,
            self._inner(),
            columns,
            self.dtype,
            left=_chunk_shape(self.a, -2, -1),
            right=_chunk_shape(self.b, -1, -2),
            batch=batch,
            density=(_density(self.a), _density(self.b)),
            tol=tol,
            is_symmetric=self.original is not None and rows == columns and not unstacked,
        )

    def _axis(self, which: int, axis: int) -> Axis:
        operand = (self.a, self.b)[which]
        chunks = chunks_of(operand)[axis]
        lazy_sparse = self.sparse[which] and isinstance(operand, da.Array)
        stays = isinstance(operand, Pinned) and not self._must_regroup
        return Axis(chunks, fixed=lazy_sparse or stays or is_unknown(chunks))

    @property
    def _must_regroup(self) -> bool:
        """Whether a stored operand's chunks are too thin to be multiplied where they lie."""
        is_thin = _is_outweighed(self.a, self.b.shape[-1]), _is_outweighed(self.b, self.a.shape[-2])
        return any(is_thin) and not any(self.sparse)

    def _inner(self) -> Axis:
        """Return the inner axis of the operand that would cost more to rechunk."""
        sides = (self._axis(0, -1), self.a), (self._axis(1, -2), self.b)
        chunking.check_aligned(*(axis.chunks for axis, _ in sides))

        def weight(side: tuple[Axis, Operand]) -> tuple[Any, ...]:
            axis, operand = side
            size = math.prod(Axis(chunks).length for chunks in chunks_of(operand))
            return is_unknown(axis.chunks), axis.fixed, isinstance(operand, da.Array), size

        return max(sides, key=weight)[0]

    def _batch_chunks(self) -> tuple[Chunks, ...]:
        """Return the chunks of the leading axes, split where a chunk would be too large."""
        sides = *chunks_of(self.a)[-2:], chunks_of(self.b)[-1]
        rows, inner, columns = (Axis(chunks).length for chunks in sides)
        room = _BATCH_CHUNK_ENTRIES // max(rows * inner, inner * columns, rows * columns)
        axes = []
        for chunks in self.batch[::-1]:
            axis = Axis(chunks, fixed=is_unknown(chunks))
            size = max(1, min(room, axis.largest))
            check_size(axis.length // size)
            axes.append(axis.regrouped(size))
            room //= axis.largest
        return tuple(axes[::-1])


def _original(a: Operand, b: Operand) -> int | None:
    if a.shape[::-1] != b.shape and not is_unknown(a.shape):
        return None
    if type(a) is type(b) is np.ndarray:
        return 1 if a.T.__array_interface__ == b.__array_interface__ else None
    a, b = source_of(a), source_of(b)
    if not all(isinstance(x, da.Array) and type(x._meta) is np.ndarray for x in (a, b)):
        return None
    if a.name == b.T.name:
        return 1
    return 0 if b.name == a.T.name else None


def _is_outweighed(operand: Operand, partner_length: int) -> bool:
    """Return whether each stored chunk would cost a transfer that is larger than itself.

    That is a slab of the other operand, or a term of the result. ``partner_length`` is the other
    operand's outer length.
    """
    if not isinstance(operand, Pinned):
        return False
    axes = [Axis(chunks) for chunks in operand.chunks]
    entries = math.prod(axis.largest for axis in axes)
    thickness = min((axis.largest for axis in axes if len(axis.chunks) > 1), default=math.inf)
    return entries * partner_length / thickness > max(entries, _CHEAP_TO_SEND)


def _chunk_shape(operand: Operand, outer: int, inner: int) -> tuple[int, int] | None:
    if not isinstance(operand, da.Array):
        return None
    return Axis(operand.chunks[outer]).largest, Axis(operand.chunks[inner]).largest


def _density(operand: Operand) -> float:
    if not is_sparse(validation.sample_of(operand)):
        return 1.0
    if isinstance(operand, da.Array):
        return _ASSUMED_DENSITY
    return min(1.0, (operand.nnz + 1) / max(1, math.prod(operand.shape)))
