"""Check the operands of `dask_coded.linalg`. The errors are of the types that NumPy raises."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np

from dask_coded.coding.chunks import check_bare, is_on_device, is_sparse
from dask_coded.errors import CodedError, CodedTypeError, CodedValueError
from dask_coded.linalg import alignment
from dask_coded.linalg.rows import Rows
from dask_coded.linalg.spectrum import MOST_COLUMNS
from dask_coded.operands import entry, validation
from dask_coded.operands.validation import Operand


class CodedLinAlgError(CodedError, np.linalg.LinAlgError):
    """A matrix has a shape or values that a decomposition cannot take."""


def operand(value: Any, *, sparse: bool = False) -> Operand:
    """Return an array of numbers whose shape is known. Unknown heights take a pass."""
    array = entry.as_operand(value)
    check_bare(sample := validation.sample_of(array))
    if array.dtype.kind not in "biufc":
        raise CodedTypeError(f"An array of {array.dtype} holds no numbers. Convert it first.")
    if is_on_device(sample):
        raise CodedTypeError("The chunks are on a GPU. Move them to the host first.")
    if is_sparse(sample) and not sparse:
        raise CodedTypeError(
            "This needs a dense matrix. Make the chunks dense, or ask `svd` for the `k` largest "
            "values, or give `encode(a).as_operator()` to one of SciPy's solvers."
        )
    if validation.is_unknown(array.shape[1:]):
        raise validation.unknown_sizes("the columns cannot be counted")
    return alignment.measured(array) if array.ndim else array


def matrix(value: Any, *, sparse: bool = False) -> Operand:
    """Return `operand` of a value that must have two dimensions."""
    array = operand(value, sparse=sparse)
    if array.ndim != 2:
        raise CodedLinAlgError(
            f"{array.ndim}-dimensional array given. Array must be two-dimensional: reshape it, or "
            "take one matrix of a stack at a time."
        )
    return array


def result_type(*arrays: Operand) -> np.dtype:
    """Return the type of the results, by the rules of `numpy.linalg`."""
    types = [each.dtype if each.dtype.kind in "fc" else np.dtype(float) for each in arrays]
    if others := [each for each in types if each.char not in "fdFD"]:
        raise CodedTypeError(
            f"array type {others[0]} is unsupported in linalg. Convert it with `astype(float)`."
        )
    return np.result_type(*types)


def check_side(what: str, side: int, remedy: str) -> None:
    """Refuse a problem whose small square matrix would be too large."""
    if side > MOST_COLUMNS:
        raise CodedValueError(
            f"{what} needs a square matrix of side {side:,} in one process, and the limit is "
            f"{MOST_COLUMNS:,}. {remedy}"
        )


def not_finite(what: str) -> CodedLinAlgError:
    return CodedLinAlgError(
        f"{what} did not converge: the matrix holds NaN or infinity. Drop or fill those entries."
    )


def rows_of(array: Operand, *, many_passes: bool = False) -> Rows:
    """Return a checked matrix as `Rows`."""
    if not isinstance(array, da.Array):
        return Rows(array)
    return Rows(*alignment.aligned(alignment.protected(array, None, many_passes=many_passes)))
