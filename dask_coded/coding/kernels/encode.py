"""From a chunk to shards that are all mixtures.

chunk --survey--> Marked --cut--> Marked blocks --encode--> Shard
"""

from __future__ import annotations

import zlib
from dataclasses import replace

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import check_bare, is_sparse, stored_arrays
from dask_coded.coding.code import Code, Side, cuts, outer_axis, table
from dask_coded.coding.kernels import blocks, integers, scaling, swamping
from dask_coded.coding.kernels.nonfinite import Holes, signs_of
from dask_coded.coding.kernels.records import Marked, Marks, Notes, Shard
from dask_coded.errors import CodedTypeError, CodedValueError


def operand_cuts(code: Code, side: Side) -> blocks.Cuts:
    return cuts(code, outer_axis(side)), cuts(code, "p")


def checksum(matrix: np.ndarray) -> int:
    """The same on every machine, and several times quicker than hashing all the bytes."""
    if is_sparse(matrix):
        return zlib.crc32(b"".join(b"%d" % zlib.crc32(x.tobytes()) for x in stored_arrays(matrix)))
    if matrix.dtype.kind == "c":
        return checksum(matrix.real) ^ (checksum(matrix.imag) >> 1)
    words = matrix.view(f"u{matrix.itemsize}")
    # Sums of rows miss columns that swapped places, which the columns of a few rows show.
    few = words[::16].sum(0, words.dtype)
    return zlib.crc32(np.concatenate([words.sum(1, words.dtype), few]).tobytes())


def mark(matrix: np.ndarray, planes: tuple[int, ...] = ()) -> Marked:
    """Take the holes out of a matrix of floats, and find its rows' scales."""
    input_checksum, holes = checksum(matrix), None
    squares = scaling.row_squares(matrix)
    if not np.isfinite(squares).all():
        matrix, holes = Holes.take(matrix)
        squares = scaling.row_squares(matrix)
    exponents = scaling.row_exponents(matrix, squares)
    return Marked(matrix, Marks(matrix.shape, exponents, (input_checksum,), holes, None, planes))


def as_matrix(chunk: np.ndarray, side: Side) -> np.ndarray:
    check_bare(chunk)
    if is_sparse(chunk):
        raise CodedTypeError(
            "A dask array that is declared dense has a sparse chunk, which coding would fill in. "
            "Give it a sparse `meta` where it is made, or make its chunks dense."
        )
    matrix = chunk[(0,) * (chunk.ndim - 2)]
    return matrix if side == "left" else matrix.T


def survey(chunk: np.ndarray, *, side: Side, dtype: np.dtype, paired: bool = False) -> Marked:
    """Make a chunk fit for coding. If it is ``paired``, take notes for the other operand."""
    matrix = as_matrix(chunk, side)
    if precision.is_exact(dtype):
        bits = integers.plane_bits(matrix.shape[1])
        planes = integers.to_planes(matrix if paired else matrix.astype(dtype, copy=False), bits)
        marked = mark(integers.stacked(planes), tuple(planes))
    else:
        marked = mark(precision.as_partial(matrix, dtype))
    return replace(marked, notes=_take_notes(marked)) if paired else marked


def _take_notes(marked: Marked) -> Notes:
    marks = marked.marks
    if marks.planes or not marked.values.size:  # balancing would spoil the proof of exactness
        columns = np.zeros((2, marks.shape[1]), np.int16, like=marked.values)
    else:
        columns = scaling.column_exponents(marked.values, marks.exponents)
    infinite = np.unique(marks.holes.inf_columns) if marks.holes else columns[0, :0].astype(np.intp)
    return Notes(marks.input_checksum[0], columns, infinite)


def notes(marked: Marked) -> Notes | None:
    return marked.notes


def cut(marked: Marked, partner: Notes | None = None, *, code: Code, side: Side) -> Marked:
    """Scale a surveyed chunk, and stack its blocks."""
    matrix, marks, own = marked.values, marked.marks, marked.notes
    scales = scaling.inverse(marks.exponents)
    if own and partner:
        left, right = (own, partner) if side == "left" else (partner, own)
        check_inner(left.column_exponents.shape[1], right.column_exponents.shape[1])
        marks = _paired(marked, left, right)
        balance = scaling.balance(left.column_exponents, right.column_exponents)
        if balance is not None:
            matrix = scaling.shift(matrix, scales[:, None])
            matrix = scaling.shift(matrix, balance[int(side == "right")], out=matrix)
            rest = scaling.row_exponents(matrix)
            scales = scaling.inverse(rest)
            marks = replace(marks, exponents=scaling.plus(rest, marks.exponents))
    return Marked(blocks.cut(matrix, operand_cuts(code, side), scales), marks)


def prepare(chunk: np.ndarray, *, code: Code, side: Side, dtype: np.dtype) -> Marked:
    """`survey` and `cut` a chunk whose partners are not known."""
    stack = cut(survey(chunk, side=side, dtype=dtype), code=code, side=side)
    faint = any(map(swamping.has_faint_entries, stack.values))
    return replace(stack, marks=replace(stack.marks, faint=faint))


def _paired(marked: Marked, left: Notes, right: Notes) -> Marks:
    columns = np.unique(np.concatenate([left.inf_columns, right.inf_columns]))
    signs, holes = None, marked.marks.holes
    if columns.size:
        signs = signs_of(marked.values[:, columns])
        signs = holes.place_infinities(signs, columns) if holes else signs
    return replace(
        marked.marks, input_checksum=(left.input_checksum, right.input_checksum), signs=signs
    )


def check_inner(one: int, other: int) -> None:
    if one != other:
        raise CodedValueError(
            f"Chunks of unknown size do not line up along the inner axis: {one} against {other}. "
            "Call `compute_chunk_sizes()` on both operands first."
        )


def encode(stack: Marked, *, code: Code, side: Side, slot: int) -> Shard:
    weights = table(code, side)[slot].reshape(1, -1)
    return Shard(blocks.mix(weights, stack.values)[0], stack.marks)
