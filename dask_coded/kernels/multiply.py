"""The three kinds of product: shard by shard, shard by uncoded chunk, and plain."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from dask_coded.codes.padding import spans
from dask_coded.kernels import blocks, integers, precision, scaling
from dask_coded.kernels.encode import check_inner, mark
from dask_coded.kernels.holes import Holes, signs_of
from dask_coded.kernels.records import Margin, Marked, Marks, Product, Shard


def is_sparse(chunk: Any) -> bool:
    return hasattr(chunk, "tocsr")


def plain(*chunks: Any, dtype: np.dtype) -> Any:
    """An uncoded tile: the first half of ``chunks`` times the second, pair by pair, summed."""
    half = len(chunks) // 2
    terms = (_plain_term(a, b, dtype) for a, b in zip(chunks[:half], chunks[half:]))
    tile = next(terms)
    for term in terms:
        tile += term
    return tile


def _plain_term(a: Any, b: Any, dtype: np.dtype) -> Any:
    if is_sparse(a) or is_sparse(b) or not precision.is_codable(dtype):
        dtype = precision.partial(dtype)
        return a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)
    if precision.is_exact(dtype):
        return integers.exact_matmul(a, b, dtype)
    with np.errstate(invalid="ignore"):
        return precision.as_partial(a, dtype) @ precision.as_partial(b, dtype)


def total(*parts: Any, dtype: np.dtype) -> Any:
    """The sum of a tile's parts along the inner axis."""
    with np.errstate(invalid="ignore", over="ignore"):
        return sum(parts[1:], parts[0]).astype(dtype, copy=False)


def pair(left: Shard, right: Shard) -> Product:
    """A shard times its partner."""
    check_inner(left.marks.shape[1], right.marks.shape[1])
    largest = int(left.marks.exponents.max(initial=0)) + int(right.marks.exponents.max(initial=0))
    if left.marks.planes and right.marks.planes and largest > precision.EXACT_BITS:
        raise integers.inexact()
    # Shards that were cut with each other's notes name both chunks, and must name the same two.
    agree = len(left.stamp) == 1 or left.stamp == right.stamp
    return Product(
        (left.payload @ right.payload.T)[None],
        _margin(left.marks),
        _margin(right.marks),
        left.stamp + right.stamp if agree else (),
        left.drift + right.drift,
    )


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
    other = other if is_sparse(other) else other.reshape(other.shape[-2:])
    other = other.T if flip else other
    marks = shard.marks
    length = marks.shape[0] // (len(marks.planes) or 1) if across else marks.shape[1]
    check_inner(other.shape[1], length)
    payload, holes, columns = shard.payload, marks.holes, Margin(marks.exponents, marks.planes)
    if across:
        payload, holes = payload.T, holes and holes.T
        columns = Margin(np.zeros(marks.shape[1], np.int16, like=payload))
    if is_sparse(other):
        return _by_sparse(shard, other.tocsr(), payload, holes, columns, cuts, across)

    marked = _fit(other, marks, across, dtype)
    stack = blocks.cut(marked.values, ((), cuts), scaling.inverse(marked.marks.exponents))
    real = stack.dtype.kind != "c"
    stack = stack.astype(np.result_type(payload.real.dtype, 1.0 if real else 1j), copy=False)
    values = stack.reshape(-1, stack.shape[2]) @ payload.T
    values = values.reshape(*stack.shape[:2], len(payload))
    rows = _margin(marked.marks)
    if holes:
        rows, columns = _meet_holes(other, holes, rows, columns)
    return Product(values, rows, columns, marks.stamp + marked.marks.stamp, shard.drift)


def _fit(other: np.ndarray, marks: Marks, across: bool, dtype: np.dtype) -> Marked:
    """The uncoded operand as floats that the shard can multiply, exactly if need be."""
    planes = {0: other}
    if precision.is_exact(dtype):
        norms = np.ldexp(1.0, marks.exponents)
        size = float(norms.sum() if across else norms.max(initial=0) * marks.shape[1] ** 0.5)
        bits = precision.EXACT_BITS - 1 - int(size).bit_length()
        if bits < 1:
            raise integers.inexact()
        planes = integers.to_planes(other, bits)
    matrix = np.concatenate(list(planes.values())) if len(planes) > 1 else planes[0]
    matrix = matrix.astype(precision.working(dtype), copy=False)
    lows = tuple(planes) if precision.is_exact(dtype) else ()
    if across:
        if len(marks.planes) > 1:  # each stored plane meets its own copy
            matrix = np.kron(np.eye(len(marks.planes), like=matrix), matrix)
            lows = tuple(stored + low for stored in marks.planes for low in planes)
        matrix = scaling.shift(matrix, marks.exponents)
    return mark(matrix, lows)


def _meet_holes(
    other: np.ndarray, holes: Holes, rows: Margin, columns: Margin
) -> tuple[Margin, Margin]:
    columns = replace(columns, void=holes.nan_rows)
    if not holes.inf_rows.size:
        return rows, columns
    met = np.unique(holes.inf_columns)
    signs = np.zeros((len(holes.nan_rows), len(met)), holes.inf_values.dtype, like=other)
    signs, infinite = holes.place_infinities(signs, met), np.unique(holes.inf_rows)
    rows = replace(rows, signs=signs_of(other[:, met] * 1.0))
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
    stamp, patch = zlib.crc32(other.data.tobytes(), zlib.crc32(other.indices.tobytes())), None
    if holes:
        only_holes = np.zeros((len(holes.nan_rows), other.shape[1]), payload.dtype)
        patch = other @ holes.restore(only_holes).T
    if across:
        other = other.multiply(np.ldexp(1.0, shard.marks.exponents)).tocsr()
    dense = np.ascontiguousarray(payload.T)
    parts = spans(other.shape[1], cuts)[1]
    values = np.stack([other[:, part] @ dense[: part.stop - part.start] for part in parts])
    rows = Margin(np.zeros(other.shape[0], np.int16))
    return Product(values, rows, columns, (*shard.stamp, stamp), shard.drift, patch)
