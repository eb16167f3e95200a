"""The three kinds of product: shard by shard, shard by uncoded chunk, and plain."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from dask_coded.codes.padding import spans
from dask_coded.kernels import blocks, integers, precision, scaling
from dask_coded.kernels.chunks import check_bare, is_sparse, is_wrapper
from dask_coded.kernels.encode import check_inner, mark
from dask_coded.kernels.holes import Holes, signs_of
from dask_coded.kernels.records import Margin, Marked, Marks, Product, Shard


def plain(*chunks: Any, dtype: np.dtype) -> Any:
    """An uncoded tile: the first half of ``chunks`` times the second, pair by pair, summed."""
    half = len(chunks) // 2
    with np.errstate(invalid="ignore", over="ignore"):
        tile, term = _plain_term(chunks[0], chunks[half], dtype), None
        for a, b in zip(chunks[1:half], chunks[half + 1 :]):
            term = _plain_term(a, b, dtype, scratch=term)
            tile += term
    return tile


def _plain_term(a: Any, b: Any, dtype: np.dtype, scratch: Any = None) -> Any:
    check_inner(a.shape[-1], b.shape[-2])
    if any(is_sparse(x) or is_wrapper(x) for x in (a, b)) or not precision.is_codable(dtype):
        dtype = precision.partial(dtype)
        return a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)
    if precision.is_exact(dtype):
        return integers.exact_matmul(a, b, dtype)
    return np.matmul(precision.as_partial(a, dtype), precision.as_partial(b, dtype), out=scratch)


def total(*parts: Any, dtype: np.dtype) -> Any:
    """The sum of a tile's parts along the inner axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        tile = parts[0] + parts[1] if len(parts) > 1 else parts[0]
        for part in parts[2:]:
            tile += part
        return np.asarray(tile, dtype) if np.isscalar(tile) else tile.astype(dtype, copy=False)


def pair(left: Shard, right: Shard, *, dtype: np.dtype) -> Product:
    """A shard times its partner."""
    check_inner(left.marks.shape[1], right.marks.shape[1])
    exact = left.marks.planes and right.marks.planes
    if exact and _largest(left.marks) + _largest(right.marks) > precision.EXACT_BITS:
        raise integers.inexact()
    # Shards that were cut with each other's notes name both chunks, and must name the same two.
    agree = len(left.stamp) == 1 or left.stamp == right.stamp
    return Product(
        (precision.at_least(left.payload, dtype) @ right.payload.T)[None],
        _margin(left.marks),
        _margin(right.marks),
        left.stamp + right.stamp if agree else (),
        left.drift + right.drift,
    )


def _largest(marks: Marks) -> int:
    """The exponent of the largest row of integers."""
    return max(0, int(marks.exponents.max())) if marks.exponents.size else 0


def _margin(marks: Marks) -> Margin:
    margin = Margin(marks.exponents, marks.planes, signs=marks.signs)
    if not marks.holes:
        return margin
    void, infinite = marks.holes.nan_rows.copy(), np.unique(marks.holes.inf_rows)
    if marks.signs is None:  # what the infinities meet is unknown
        void[infinite] = True
        return replace(margin, void=void)
    return replace(margin, void=void, infinite=infinite)


def one_sided(
    shard: Shard, other: Any, *, cuts: tuple[int, ...], across: bool, flip: bool, dtype: np.dtype
) -> Product:
    """An uncoded chunk, as the product's rows, times a shard.

    The sum runs along the shard's inner axis, or ``across`` its rows. The shard meets every one of
    the blocks that ``cuts`` makes along that axis; decoding picks the pairs that belong together.
    """
    check_bare(other)
    other = other if is_sparse(other) else np.asarray(other, like=shard.payload)
    other = other.T if flip else other
    marks = shard.marks
    length = marks.shape[0] // (len(marks.planes) or 1) if across else marks.shape[1]
    check_inner(other.shape[1], length)
    payload, holes, columns = shard.payload, marks.holes, Margin(marks.exponents, marks.planes)
    if across:
        payload, holes = payload.T, holes and holes.T
        columns = Margin(np.zeros(marks.shape[1], np.int16, like=payload))
    if is_sparse(other):
        if precision.is_exact(dtype):
            raise integers.inexact_sparse()
        other = precision.at_least(other.tocsr(), dtype)
        return _by_sparse(shard, other, payload, holes, columns, cuts, across)

    other = precision.as_partial(other, dtype)
    marked, offsets = _fit(other, marks, across, dtype)
    stack = blocks.cut(marked.values, ((), cuts), scaling.inverse(marked.marks.exponents))
    stack = precision.at_least(stack, payload.dtype)
    values = _times(stack.reshape(len(stack) * stack.shape[1], stack.shape[2]), payload.T)
    values = values.reshape(*stack.shape[:2], len(payload))
    rows = replace(_margin(marked.marks), exponents=scaling.plus(marked.marks.exponents, offsets))
    if holes:
        rows, columns = _meet_holes(other, holes, rows, columns)
    return Product(values, rows, columns, marks.stamp + marked.marks.stamp, shard.drift)


def _times(rows: np.ndarray, payload: np.ndarray) -> np.ndarray:
    if rows.dtype.kind == "c" and payload.dtype.kind != "c":  # spare a complex copy of the shard
        both = np.concatenate([rows.real, rows.imag]) @ payload
        return both[: len(rows)] + 1j * both[len(rows) :]
    return rows @ payload


def _fit(
    other: np.ndarray, marks: Marks, across: bool, dtype: np.dtype
) -> tuple[Marked, np.ndarray | int]:
    """The uncoded operand as floats that the shard can multiply, exactly if need be.

    Each of its rows is too small by a power of two, whose exponent is returned with it.
    """
    planes = {0: other}
    if precision.is_exact(dtype):
        size = _norms(marks).sum() if across else 2 ** _largest(marks) * marks.shape[1] ** 0.5
        bits = precision.EXACT_BITS - 1 - int(size).bit_length()
        if bits < 1:
            raise integers.inexact()
        planes = integers.to_planes(other, bits)
    matrix = integers.stacked(planes)
    lows = tuple(planes) if precision.is_exact(dtype) else ()
    if not across:
        return mark(matrix, lows), 0
    if len(marks.planes) > 1:  # each stored plane meets its own copy
        with np.errstate(invalid="ignore"):
            matrix = np.kron(np.eye(len(marks.planes), like=matrix), matrix)
        lows = tuple(stored + low for stored in marks.planes for low in planes)
    matrix, offsets = scaling.weighted(matrix, marks.exponents)
    return mark(matrix, lows), offsets


def _norms(marks: Marks) -> np.ndarray:
    return np.ldexp(np.float64(1), marks.exponents)


def _meet_holes(
    other: np.ndarray, holes: Holes, rows: Margin, columns: Margin
) -> tuple[Margin, Margin]:
    columns = replace(columns, void=holes.nan_rows)
    if not holes.inf_rows.size:
        return rows, columns
    met = np.unique(holes.inf_columns)
    signs = np.zeros((len(holes.nan_rows), len(met)), holes.inf_values.dtype, like=other)
    signs, infinite = holes.place_infinities(signs, met), np.unique(holes.inf_rows)
    rows = replace(rows, signs=signs_of(other[:, met]))
    return rows, replace(columns, infinite=infinite, signs=signs)


def _by_sparse(
    shard: Shard,
    other: Any,
    payload: np.ndarray,
    holes: Holes | None,
    columns: Margin,
    cuts: tuple[int, ...],
    across: bool,
) -> Product:
    """As in SciPy, a hole in the dense operand reaches only the rows that have an entry for it."""
    arrays = other.data, other.indices, other.indptr
    stamp, patch = zlib.crc32(b"".join(array.tobytes() for array in arrays)), None
    if holes:
        only_holes = np.zeros((len(holes.nan_rows), other.shape[1]), payload.dtype)
        patch = other @ holes.restore(only_holes).T
    scales = None
    if across:
        from scipy.sparse import hstack  # slow to import, and loaded by now

        lows = shard.marks.planes or (0,)
        scales = shard.marks.exponents + np.repeat(lows, other.shape[1])
        other = hstack([other] * len(lows), format="csr")
    other, exponents = scaling.weighted_sparse(other, scales)
    dense = np.ascontiguousarray(payload.T)
    parts = spans(other.shape[1], cuts)[1]
    values = np.stack([other[:, part] @ dense[: part.stop - part.start] for part in parts])
    return Product(values, Margin(exponents), columns, (*shard.stamp, stamp), shard.drift, patch)
