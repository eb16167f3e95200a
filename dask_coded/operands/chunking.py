"""Interpret a user's ``chunks=``, and bring operands into a plan's chunks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import dask.array as da
import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.errors import CodedValueError
from dask_coded.operands.lazy import rechunked
from dask_coded.operands.validation import Operand, check_size, is_unknown, sample_of, unknown_sizes
from dask_coded.planning.sizes import Chunks


def requested_chunks(chunks: Any, shape: Sequence[Any], dtype: np.dtype) -> tuple[Chunks, ...]:
    """Return the chunks that a user's ``chunks=`` means for an array of this shape."""
    if is_unknown(shape):
        raise unknown_sizes("`chunks=` cannot be honoured")
    sizes = chunks if isinstance(chunks, tuple | list) else [chunks] * len(shape)
    if isinstance(chunks, dict):
        if others := [axis for axis in chunks if axis not in range(-len(shape), len(shape))]:
            raise CodedValueError(
                f"chunks={chunks!r} names the axis {others[0]!r}, and the shape is {tuple(shape)}. "
                f"Number the axes from 0 to {len(shape) - 1}."
            )
        chunks = {axis % len(shape): size for axis, size in chunks.items()}
        sizes = [chunks.get(axis) for axis in range(len(shape))]
    regular = ((n, size) for n, size in zip(shape, sizes) if isinstance(size, Integral))
    check_size(math.prod(-(-n // int(size)) for n, size in regular if int(size) > 0))
    try:
        normal = da.core.normalize_chunks(chunks, tuple(shape), dtype=dtype)
        if len(normal) != len(shape) or any(min(sizes) < 0 for sizes in normal):
            raise ValueError("there must be one size for each dimension, and none negative")
        return normal
    except (ValueError, TypeError, AssertionError, ZeroDivisionError) as error:
        raise CodedValueError(
            f"chunks={chunks!r} does not fit the shape {tuple(shape)}: {error}. "
            "Give a size for each dimension, or 'auto'."
        ) from error


def is_auto(chunks: Any) -> bool:
    return isinstance(chunks, str) and chunks == "auto"


def chunks_of(operand: Operand) -> tuple[Chunks, ...]:
    return getattr(operand, "chunks", None) or tuple((length,) for length in operand.shape)


def without_empty(chunks: Chunks) -> Chunks:
    """Return the sizes without zeros, which upset broadcasting, `reshape` and `take`."""
    return tuple(size for size in chunks if size != 0) or (0,)


def check_aligned(one: Chunks, other: Chunks) -> None:
    """Refuse axes with unknown sizes, unless their chunks can be paired one to one."""
    if (is_unknown(one) or is_unknown(other)) and len(one) != len(other):
        raise unknown_sizes("the operands' chunks cannot be paired")


def in_chunks(operand: Operand, chunks: Sequence[Chunks]) -> da.Array:
    """Return the operand in these chunks. An axis with unknown sizes keeps its own."""
    wanted = tuple(
        own if is_unknown(own) or is_unknown(new) else new
        for own, new in zip(chunks_of(operand), chunks)
    )
    check_size(math.prod(map(len, wanted)))
    if not isinstance(operand, da.Array):
        operand = operand.tocsr() if is_sparse(operand) else operand  # not every format has slices
        return da.from_array(operand, chunks=wanted, asarray=False)
    changed = {
        axis: new
        for axis, (own, new) in enumerate(zip(operand.chunks, wanted))
        if own is not new and own != new
    }
    return rechunked(operand, changed) if changed else operand


def without_empty_chunks(operand: Operand) -> Operand:
    if not isinstance(operand, da.Array):
        return operand
    return in_chunks(operand, [*map(without_empty, operand.chunks)])


def in_requested_chunks(array: da.Array, chunks: Any) -> da.Array:
    if is_auto(chunks):
        return array
    return in_chunks(array, requested_chunks(chunks, array.shape, array.dtype))


def empty_like(operand: Operand, ndim: int, dtype: np.dtype) -> Any:
    """Return a dense array with no entries, on the device of the operand's chunks."""
    sample = sample_of(operand)
    like = np.empty(0) if is_sparse(sample) else sample
    return np.zeros_like(like, dtype=dtype, shape=(0,) * ndim)
