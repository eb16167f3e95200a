"""Turn a chunk into shards: `survey` measures it, `cut` stacks its blocks, `encode` mixes them."""

from __future__ import annotations

import zlib
from dataclasses import replace

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import check_bare, is_sparse, stored_arrays
from dask_coded.coding.code import Code, Side, cuts, outer_axis, table
from dask_coded.coding.kernels import blocks, integers, scaling, tiny_entries
from dask_coded.coding.kernels.nonfinite import NonFinite, signs_of
from dask_coded.coding.kernels.records import ChunkInfo, ColumnSummary, Prepared, Shard
from dask_coded.errors import CodedTypeError, CodedValueError


def operand_cuts(code: Code, side: Side) -> blocks.Cuts:
    return cuts(code, outer_axis(side)), cuts(code, "p")


def checksum(matrix: np.ndarray) -> int:
    """Return a checksum that is the same on every machine, and quicker than a hash of all bytes."""
    if is_sparse(matrix):
        return zlib.crc32(b"".join(b"%d" % zlib.crc32(x.tobytes()) for x in stored_arrays(matrix)))
    if matrix.dtype.kind == "c":
        return checksum(matrix.real) ^ (checksum(matrix.imag) >> 1)
    words = matrix.view(f"u{matrix.itemsize}")
    # Sums of rows miss columns that swapped places, which the columns of a few rows show.
    few = words[::16].sum(0, words.dtype)
    return zlib.crc32(np.concatenate([words.sum(1, words.dtype), few]).tobytes())


def measure(matrix: np.ndarray, planes: tuple[int, ...] = ()) -> Prepared:
    """Take NaN and infinity out of a matrix of floats, and find the scales of its rows."""
    input_checksum, nonfinite = checksum(matrix), None
    squares = scaling.row_squares(matrix)
    if not np.isfinite(squares).all():
        matrix, nonfinite = NonFinite.take(matrix)
        squares = scaling.row_squares(matrix)
    exponents = scaling.row_exponents(matrix, squares)
    return Prepared(
        matrix, ChunkInfo(matrix.shape, exponents, (input_checksum,), nonfinite, None, planes)
    )


def as_matrix(chunk: np.ndarray, side: Side) -> np.ndarray:
    check_bare(chunk)
    if is_sparse(chunk):
        raise CodedTypeError(
            "A dask array that is declared dense has a sparse chunk, which coding would fill in. "
            "Give it a sparse `meta` where it is made, or make its chunks dense."
        )
    matrix = chunk[(0,) * (chunk.ndim - 2)]
    return matrix if side == "left" else matrix.T


def survey(chunk: np.ndarray, *, side: Side, dtype: np.dtype, paired: bool = False) -> Prepared:
    """Make a chunk fit for coding. If it is ``paired``, summarise it for the other operand."""
    matrix = as_matrix(chunk, side)
    if precision.is_exact(dtype):
        bits = integers.plane_bits(matrix.shape[1])
        planes = integers.to_planes(matrix if paired else matrix.astype(dtype, copy=False), bits)
        prepared = measure(integers.stacked(planes), tuple(planes))
    else:
        prepared = measure(precision.as_partial(matrix, dtype))
    return replace(prepared, notes=_summarise_columns(prepared)) if paired else prepared


def _summarise_columns(prepared: Prepared) -> ColumnSummary:
    info = prepared.info
    if info.planes or not prepared.values.size:  # balancing would spoil the proof of exactness
        columns = np.zeros((2, info.shape[1]), np.int16, like=prepared.values)
    else:
        columns = scaling.column_exponents(prepared.values, info.exponents)
    empty = columns[0, :0].astype(np.intp)
    infinite = np.unique(info.nonfinite.inf_columns) if info.nonfinite else empty
    return ColumnSummary(info.input_checksum[0], columns, infinite)


def notes(prepared: Prepared) -> ColumnSummary | None:
    return prepared.notes


def cut(
    prepared: Prepared, partner: ColumnSummary | None = None, *, code: Code, side: Side
) -> Prepared:
    """Scale a surveyed chunk, and stack its blocks."""
    matrix, info, own = prepared.values, prepared.info, prepared.notes
    scales = scaling.inverse(info.exponents)
    if own and partner:
        left, right = (own, partner) if side == "left" else (partner, own)
        check_inner(left.column_exponents.shape[1], right.column_exponents.shape[1])
        info = _paired(prepared, left, right)
        balance = scaling.balance(left.column_exponents, right.column_exponents)
        if balance is not None:
            matrix = scaling.shift(matrix, scales[:, None])
            matrix = scaling.shift(matrix, balance[int(side == "right")], out=matrix)
            rest = scaling.row_exponents(matrix)
            scales = scaling.inverse(rest)
            info = replace(info, exponents=scaling.plus(rest, info.exponents))
    return Prepared(blocks.cut(matrix, operand_cuts(code, side), scales), info)


def prepare(chunk: np.ndarray, *, code: Code, side: Side, dtype: np.dtype) -> Prepared:
    """Apply `survey` and `cut` to a chunk that is stored before its partners are known."""
    stack = cut(survey(chunk, side=side, dtype=dtype), code=code, side=side)
    has_tiny_entries = any(map(tiny_entries.any_tiny, stack.values))
    return replace(stack, info=replace(stack.info, has_tiny_entries=has_tiny_entries))


def _paired(prepared: Prepared, left: ColumnSummary, right: ColumnSummary) -> ChunkInfo:
    columns = np.unique(np.concatenate([left.inf_columns, right.inf_columns]))
    signs, nonfinite = None, prepared.info.nonfinite
    if columns.size:
        signs = signs_of(prepared.values[:, columns])
        signs = nonfinite.place_infinities(signs, columns) if nonfinite else signs
    return replace(
        prepared.info, input_checksum=(left.input_checksum, right.input_checksum), signs=signs
    )


def check_inner(one: int, other: int) -> None:
    if one != other:
        raise CodedValueError(
            f"Chunks of unknown size do not line up along the inner axis: {one} against {other}. "
            "Call `compute_chunk_sizes()` on both operands first."
        )


def encode(stack: Prepared, *, code: Code, side: Side, slot: int) -> Shard:
    weights = table(code, side)[slot].reshape(1, -1)
    return Shard(blocks.mix(weights, stack.values)[0], stack.info)
