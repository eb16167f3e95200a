"""Multiply a shard by its partner, or by an uncoded chunk."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import check_bare, is_sparse
from dask_coded.coding.kernels import blocks, integers, plain, scaling
from dask_coded.coding.kernels.encode import check_inner, checksum, measure
from dask_coded.coding.kernels.nonfinite import NonFinite, signs_of
from dask_coded.coding.kernels.records import ChunkInfo, Margin, Prepared, Shard, ShardProduct
from dask_coded.coding.padding import spans


def pair(left: Shard, right: Shard, *, dtype: np.dtype) -> ShardProduct:
    """Return the product of a left shard and the right shard in the same slot."""
    check_inner(left.info.shape[1], right.info.shape[1])
    exact = left.info.planes and right.info.planes
    if exact and _largest(left.info) + _largest(right.info) > precision.EXACT_BITS:
        raise integers.inexact()
    # Shards that were cut with each other's summaries name both chunks, and must name the same two.
    agree = len(left.input_checksum) == 1 or left.input_checksum == right.input_checksum
    return ShardProduct(
        (precision.at_least(left.payload, dtype) @ right.payload.T)[None],
        _margin(left.info),
        _margin(right.info),
        left.input_checksum + right.input_checksum if agree else (),
        left.repair_error + right.repair_error,
    )


def _largest(info: ChunkInfo) -> int:
    """Return the exponent of the largest row of an integer chunk."""
    return max(0, int(info.exponents.max())) if info.exponents.size else 0


def _margin(info: ChunkInfo) -> Margin:
    margin = Margin(info.exponents, info.planes, signs=info.signs)
    if not info.nonfinite:
        return margin
    all_nan, infinite = info.nonfinite.nan_rows.copy(), np.unique(info.nonfinite.inf_rows)
    if info.signs is None:  # what the infinities meet is unknown
        all_nan[infinite] = True
        return replace(margin, all_nan=all_nan)
    return replace(margin, all_nan=all_nan, infinite=infinite)


def _as_rows(other: Any, like: np.ndarray, flip: bool) -> Any:
    """Return an uncoded chunk with the summed axis last, on the shard's device."""
    check_bare(other)
    other = other if is_sparse(other) else np.asarray(other, like=like)
    other = other.T if flip else other
    return other.tocsr() if is_sparse(other) else other


def checksum_of(rows: Any) -> int:
    if is_sparse(rows):
        return zlib.crc32(b"".join(x.tobytes() for x in (rows.data, rows.indices, rows.indptr)))
    return checksum(rows)


def one_sided(
    shard: Shard,
    other: Any,
    *,
    cuts: tuple[int, ...],
    across: bool,
    flip: bool,
    dtype: np.dtype,
) -> ShardProduct:
    """Return an uncoded chunk times a shard. With ``flip`` that chunk is on the right.

    The sum runs along the shard's inner axis, or ``across`` its rows. The shard meets every one of
    the blocks that ``cuts`` makes along that axis; decoding picks the pairs that belong together.
    """
    info, rows = shard.info, _as_rows(other, shard.payload, flip)
    input_checksum = *shard.input_checksum, checksum_of(rows)
    check_inner(rows.shape[1], info.rows if across else info.shape[1])
    nonfinite, columns = info.nonfinite, Margin(info.exponents, info.planes)
    if across:
        nonfinite = nonfinite and nonfinite.T
        columns = Margin(np.zeros(info.shape[1], np.int16, like=info.exponents))
    if is_sparse(rows):
        if precision.is_exact(dtype):
            raise integers.inexact_sparse()
        payload, rows = shard.payload, precision.at_least(rows, dtype)
        values, margin, patch = _by_sparse(payload, info, rows, nonfinite, cuts, across)
        return ShardProduct(values, margin, columns, input_checksum, shard.repair_error, patch)

    rows = precision.as_partial(rows, dtype)
    prepared, offsets = _fit(rows, info, across, dtype)
    stack = blocks.cut(prepared.values, ((), cuts), scaling.inverse(prepared.info.exponents))
    stack = precision.at_least(stack, shard.payload.dtype)
    count, height, width = stack.shape
    values = _times(stack.reshape(count * height, width), shard.payload, across)
    values = values.reshape(count, height, values.shape[1])
    margin = _margin(prepared.info)
    margin = replace(margin, exponents=scaling.plus(margin.exponents, offsets))
    if nonfinite:
        margin, columns = _with_nonfinite(rows, nonfinite, margin, columns)
    return ShardProduct(values, margin, columns, input_checksum, shard.repair_error)


def _times(rows: np.ndarray, payload: np.ndarray, across: bool) -> np.ndarray:
    if rows.dtype.kind == "c" and payload.dtype.kind != "c":  # spare a complex copy of the shard
        both = _times(np.concatenate([rows.real, rows.imag]), payload, across)
        return both[: len(rows)] + 1j * both[len(rows) :]
    dtype = np.promote_types(rows.dtype, precision.working(payload.dtype))
    matrix = payload[: rows.shape[1]] if across else payload
    rows = rows[:, : len(matrix)] if across else rows
    return plain.by_matrix(rows, matrix, across=across, dtype=dtype)


def _fit(
    other: np.ndarray, info: ChunkInfo, across: bool, dtype: np.dtype
) -> tuple[Prepared, np.ndarray | int]:
    """Return the uncoded operand as floats that the shard can multiply, exactly if need be.

    Each of its rows is too small by a power of two, whose exponent is returned with it.
    """
    planes = {0: other}
    if precision.is_exact(dtype):
        size = _norms(info).sum() if across else 2 ** _largest(info) * info.shape[1] ** 0.5
        bits = precision.EXACT_BITS - 1 - int(size).bit_length()
        if bits < 1:
            raise integers.inexact()
        planes = integers.to_planes(other, bits)
    matrix = integers.stacked(planes)
    lows = tuple(planes) if precision.is_exact(dtype) else ()
    if not across:
        return measure(matrix, lows), 0
    if len(info.planes) > 1:  # each stored plane meets its own copy
        with np.errstate(invalid="ignore"):
            matrix = np.kron(matrix, np.eye(len(info.planes), like=matrix))
        lows = tuple(low + stored for low in planes for stored in info.planes)
    matrix, offsets = scaling.weighted(matrix, info.exponents)
    return measure(matrix, lows), offsets


def _norms(info: ChunkInfo) -> np.ndarray:
    return np.ldexp(np.float64(1), info.exponents)


def _with_nonfinite(
    other: np.ndarray, nonfinite: NonFinite, rows: Margin, columns: Margin
) -> tuple[Margin, Margin]:
    columns = replace(columns, all_nan=nonfinite.nan_rows)
    if not nonfinite.inf_rows.size:
        return rows, columns
    met = np.unique(nonfinite.inf_columns)
    signs = np.zeros((len(nonfinite.nan_rows), len(met)), nonfinite.inf_values.dtype, like=other)
    signs, infinite = nonfinite.place_infinities(signs, met), np.unique(nonfinite.inf_rows)
    rows = replace(rows, signs=signs_of(other[:, met]))
    return rows, replace(columns, infinite=infinite, signs=signs)


def _by_sparse(
    payload: np.ndarray,
    info: ChunkInfo,
    rows: Any,
    nonfinite: NonFinite | None,
    cuts: tuple[int, ...],
    across: bool,
) -> tuple[np.ndarray, Margin, np.ndarray | None]:
    """Multiply by sparse rows. As in SciPy, NaN reaches only rows with an entry that meets it."""
    patch = scales = None
    if nonfinite:
        zeros = np.zeros((len(nonfinite.nan_rows), rows.shape[1]), payload.dtype)
        patch = rows @ nonfinite.restore(zeros).T
    if across:
        from scipy.sparse import kron  # slow to import, and loaded by now

        lows = info.planes or (0,)
        scales = info.exponents + np.tile(lows, len(info.exponents) // len(lows))
        rows = kron(rows, np.ones((1, len(lows)), rows.dtype), format="csr").astype(rows.dtype)
        rows.resize(rows.shape[0], len(scales))
    rows, exponents = scaling.weighted_sparse(rows, scales)
    dense = np.ascontiguousarray(payload if across else payload.T)
    parts = spans(rows.shape[1], cuts)[1]
    values = np.stack([rows[:, part] @ dense[: part.stop - part.start] for part in parts])
    return values, Margin(exponents), patch
