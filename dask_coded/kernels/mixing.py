"""Any shard as the scaled, finite floats that a code's table speaks of."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dask_coded.codes.code import WEIGHT_BITS
from dask_coded.codes.padding import spans
from dask_coded.kernels import integers, plain, precision, scaling
from dask_coded.kernels.encode import survey
from dask_coded.kernels.records import Block, Marks, Shard


def rows_of(length: int, count: int, index: int) -> slice:
    """Those of one of ``count`` blocks."""
    return spans(length, (count,))[1][index]


def within(marks: Marks, count: int, index: int) -> Marks:
    """Those of one block, as if it were the chunk."""
    rows, planes = rows_of(marks.rows, count, index), len(marks.planes) or 1
    exponents = marks.exponents[rows.start * planes : rows.stop * planes]
    holes, shape = marks.holes and marks.holes.within(rows), (len(exponents), marks.shape[1])
    return replace(marks, shape=shape, exponents=exponents, holes=holes, padding=0)


def unit(marks: Marks) -> int:
    """The exponent of the power of two whose multiples the mixtures of bytes are."""
    return -WEIGHT_BITS - (max(0, int(marks.exponents.max())) if marks.exponents.size else 0)


def as_integers(payload: np.ndarray, marks: Marks) -> np.ndarray:
    return np.rint(payload * 2.0 ** -unit(marks)).astype(np.int32)


def marks_of(shard: Shard | Block) -> Marks:
    return shard.marks or as_mixture(shard).marks


def as_mixture(shard: Shard | Block) -> Shard:
    if isinstance(shard, Shard):
        if shard.payload.dtype.kind != "i":
            return shard
        return replace(shard, payload=shard.payload * 2.0 ** unit(shard.marks))
    if shard.marks is None:
        marked = survey(shard.values, side="left", dtype=shard.coded_as)
        values, marks = marked.values, marked.marks
    elif (marks := shard.marks).planes:
        bits = integers.plane_bits(marks.shape[1])
        values = integers.stacked(integers.to_planes(shard.values, bits, len(marks.planes)))
    else:
        values = precision.as_partial(shard.values, shard.coded_as)
        values = np.where(np.isfinite(values), values, 0) if marks.holes else values
    payload = np.zeros_like(values, shape=(_height(shard, marks), values.shape[1]))
    scaling.shift(values, _scales(shard, marks)[:, None], out=payload[: len(values)])
    return Shard(payload, marks, shard.drift)


def _height(block: Block, marks: Marks) -> int:
    return spans(marks.shape[0], (block.count,))[0]


def _scales(block: Block, marks: Marks) -> np.ndarray:
    start, planes = block.index * _height(block, marks), len(marks.planes) or 1
    return scaling.inverse(marks.exponents[start : start + len(block.values) * planes])


def times(rows: np.ndarray, shard: Shard | Block, *, across: bool) -> np.ndarray:
    """``rows`` times the mixture's transpose, or ``across`` its first rows.

    Where it can, this scales the operand or the result in place of the shard.
    """
    if isinstance(shard, Shard):
        product = _times(rows, shard.payload, across)
        return product * 2.0 ** unit(shard.marks) if shard.payload.dtype.kind == "i" else product
    marks, rows = marks_of(shard), precision.at_least(rows, shard.coded_as)
    scales, largest = _scales(shard, marks), np.finfo(precision.working(shard.coded_as)).maxexp
    if marks.holes or len(marks.planes) > 1 or scaling.reach(scales) > largest // 8:
        return _times(rows, as_mixture(shard).payload, across)
    if across:
        shared = min(rows.shape[1], len(scales))
        return _times(scaling.shift(rows[:, :shared], scales[:shared]), shard.values, across)
    product = _times(rows, shard.values, across)
    padded = np.zeros_like(product, shape=(len(rows), _height(shard, marks)))
    scaling.shift(product, scales, out=padded[:, : len(scales)])
    return padded


def _times(rows: np.ndarray, payload: np.ndarray, across: bool) -> np.ndarray:
    if rows.dtype.kind == "c" and payload.dtype.kind != "c":  # spare a complex copy of the shard
        both = _times(np.concatenate([rows.real, rows.imag]), payload, across)
        return both[: len(rows)] + 1j * both[len(rows) :]
    dtype = np.promote_types(rows.dtype, precision.working(payload.dtype))
    matrix = payload[: rows.shape[1]] if across else payload
    rows = rows[:, : len(matrix)] if across else rows
    return plain.by_matrix(rows, matrix, across=across, dtype=dtype)
