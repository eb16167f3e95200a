"""Check shapes, types and chunks as NumPy would, and bring operands into a plan's chunks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.graphs.builder import check_size
from dask_coded.graphs.lazy import rechunked
from dask_coded.kernels.chunks import is_sparse
from dask_coded.planning.sizes import Chunks

# A dask Array, or an array in this process: NumPy's, or a sparse one of SciPy's. Or a `View`.
Operand = Any

_ROOMY_CHUNK = 2**27  # entries
_LONGEST_AXIS = 2**40


def sample_of(operand: Operand) -> Any:
    """Something of the type of the operand's chunks."""
    return operand._meta if isinstance(operand, da.Array) else operand


def check_shapes(a: Sequence[Any], b: Sequence[Any]) -> None:
    if not a or not b:
        raise CodedValueError(
            f"Shapes {a} and {b} have no matrix product: one is a scalar. Use `*` to scale."
        )
    inner = a[-1], b[-2 if len(b) > 1 else 0]
    if differ(*inner):
        raise CodedValueError(
            f"Shapes {a} and {b} have no matrix product: the inner dimensions are {inner[0]} and "
            f"{inner[1]}. Transpose an operand, or swap them."
        )
    if any(differ(x, y) and 1 not in (x, y) for x, y in zip(a[-3::-1], b[-3::-1])):
        raise CodedValueError(
            f"Shapes {a} and {b} have no matrix product: their leading dimensions do not "
            "broadcast. Make each pair equal, or one of them 1."
        )


def summed_axes(a: Operand, b: Operand, axes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    try:
        of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
        of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    except (TypeError, ValueError) as error:
        raise (CodedTypeError if isinstance(error, TypeError) else CodedValueError)(
            f"axes={axes!r} does not fit the shapes {a.shape} and {b.shape}: {error}. "
            "Give a count, or a list of axes for each operand."
        ) from error
    sizes = [a.shape[axis] for axis in of_a], [b.shape[axis] for axis in of_b]
    if len(of_a) != len(of_b) or any(map(differ, *sizes)):
        raise CodedValueError(
            f"Shapes {a.shape} and {b.shape} do not match along axes={axes!r}: the sizes are "
            f"{sizes[0]} and {sizes[1]}. Pair axes of equal size."
        )
    return of_a, of_b


def differ(one: float, other: float) -> bool:
    return one != other and not math.isnan(one + other)


def result_dtype(a: np.dtype, b: np.dtype, dtype: Any) -> np.dtype:
    try:
        return np.matmul(np.zeros((1, 1), a), np.zeros((1, 1), b), dtype=dtype).dtype
    except TypeError as error:
        raise CodedTypeError(
            f"Cannot multiply {a} by {b}{'' if dtype is None else f' as {dtype!r}'}: {error}. "
            "Convert the operands with `astype` first."
        ) from error


def check_tol(tol: Any) -> None:
    if tol is not None and (isinstance(tol, bool) or not isinstance(tol, Real)):
        raise CodedTypeError(f"`tol` must be a number such as 1e-10, not {tol!r}.")
    if tol is not None and not 0 < float(tol) < math.inf:
        raise CodedValueError(f"`tol` must be a positive number such as 1e-10, not {tol!r}.")


def check_entries(*shapes: Sequence[Any]) -> None:
    """Refuse dense arrays that no allowed graph could hold, before their chunks are listed."""
    known = [shape for shape in shapes if not is_unknown(shape)]
    check_size(sum(map(math.prod, known)) // _ROOMY_CHUNK)
    if (longest := max(itertools.chain(*known), default=0)) > _LONGEST_AXIS:
        raise CodedValueError(
            f"An axis has {longest:,} entries, and the limit is {_LONGEST_AXIS:,}. "
            "Work on a slice at a time."
        )


def requested_chunks(chunks: Any, shape: Sequence[Any], dtype: np.dtype) -> tuple[Chunks, ...]:
    """What a user's ``chunks=`` means for an array of this shape."""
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


def is_unknown(sizes: Sequence[Any]) -> bool:
    return math.isnan(sum(sizes))


def unknown_sizes(consequence: str) -> CodedValueError:
    return CodedValueError(
        f"Some chunk sizes are unknown, so {consequence}. Call `compute_chunk_sizes()` first."
    )


def chunks_of(operand: Operand) -> tuple[Chunks, ...]:
    return getattr(operand, "chunks", None) or tuple((length,) for length in operand.shape)


def without_empty(chunks: Chunks) -> Chunks:
    """Empty chunks upset broadcasting, `reshape` and `take`."""
    return tuple(size for size in chunks if size != 0) or (0,)


def check_aligned(one: Chunks, other: Chunks) -> None:
    """Chunks of unknown size can be paired only one to one."""
    if (is_unknown(one) or is_unknown(other)) and len(one) != len(other):
        raise unknown_sizes("the operands' chunks cannot be paired")


def in_chunks(operand: Operand, chunks: Sequence[Chunks]) -> da.Array:
    """The operand in these chunks. An axis with unknown sizes on either side keeps its own."""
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
    """A dense array with no entries, on the device that the operand's chunks are on."""
    sample = sample_of(operand)
    like = np.empty(0) if is_sparse(sample) else sample
    return np.zeros_like(like, dtype=dtype, shape=(0,) * ndim)
