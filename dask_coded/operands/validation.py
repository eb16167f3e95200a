"""Check shapes, types and sizes as NumPy would, before any graph is built."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dask_coded import settings
from dask_coded.errors import CodedTypeError, CodedValueError

# A dask Array, or an array in this process: NumPy's, or a sparse one of SciPy's. Or a `View`.
Operand = Any
_ROOMY_CHUNK = 2**27  # entries
_LONGEST_AXIS = 2**40


def sample_of(operand: Operand) -> Any:
    """Return an object of the same type as the operand's chunks."""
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


def is_unknown(sizes: Sequence[Any]) -> bool:
    return math.isnan(sum(sizes))


def unknown_sizes(consequence: str) -> CodedValueError:
    return CodedValueError(
        f"Some chunk sizes are unknown, so {consequence}. Call `compute_chunk_sizes()` first."
    )


def check_size(tasks: int) -> None:
    limit = settings.max_tasks()
    if tasks > limit:
        raise CodedValueError(
            f"This needs about {tasks:,} tasks, and the limit is {limit:,.0f}. Use larger "
            "`chunks`, work on a slice at a time, or raise the setting `coded.max-tasks`."
        )
