"""The one way in for what users pass. It is checked at the call, and lazy chunks as they arrive."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from distributed import futures_of

from dask_coded.coding import chunks
from dask_coded.coding.chunks import is_pydata
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.operands import frames, labels, validation
from dask_coded.operands.lazy import checked
from dask_coded.operands.validation import Operand
from dask_coded.operands.view import View
from dask_coded.plugin import queries


def for_matmul(a: Any, b: Any, dtype: Any) -> tuple[Operand, Operand, np.dtype]:
    """Return the operands of ``a @ b``, with their labels aligned, and the product's type."""
    left, right, dtype = _admitted(a, b, dtype)
    validation.check_shapes(left.shape, right.shape)
    return *labels.aligned(left, right, labels.of(a), labels.of(b)), dtype


def for_tensordot(a: Any, b: Any, axes: Any, dtype: Any) -> tuple[Operand, Operand]:
    left, right, _ = _admitted(a, b, dtype, any_rank=True)
    labels.warn_if_ignored(labels.of(a), labels.of(b), validation.summed_axes(left, right, axes))
    return labels.dropped(left), labels.dropped(right)


def _admitted(
    a: Any, b: Any, dtype: Any, any_rank: bool = False
) -> tuple[Operand, Operand, np.dtype]:
    a, b = as_operand(a, any_rank), as_operand(b, any_rank)
    dtype = validation.result_dtype(a.dtype, b.dtype, dtype)
    return checked(a), checked(b), dtype


def as_operand(value: Any, any_rank: bool = False) -> Operand:
    """Convert a value, and check it without computing. Sparse matrices become SciPy's CSR."""
    if is_pydata(value):  # of its formats, only one converts
        value = value.asformat("coo")
        if value.fill_value != 0:
            raise CodedValueError(
                f"This sparse array stands for {value.fill_value} where it stores nothing, and a "
                "product takes that for zero. Subtract it first, or pass its `todense()`."
            )
        value = chunks.as_coo(value)
    if isinstance(value, View):
        check_reachable(value)
        return value
    if isinstance(value, da.Array):
        chunks.as_array(value._meta)
        return value
    if isinstance(value, Delayed):
        raise CodedTypeError("A delayed value has no shape. Use `dask.array.from_delayed` on it.")
    if chunks.is_sparse(value):
        if value.ndim > 2 and any_rank:
            return value
        if value.ndim > 2:
            raise CodedValueError(
                f"A sparse operand of shape {value.shape} must be reshaped to two dimensions, or "
                "be given to `coded_tensordot`."
            )
        return value.tocsr()
    if (xr := sys.modules.get("xarray")) and isinstance(value, xr.DataArray | xr.Variable):
        return as_operand(coded_matrix(value, value.data) if value.ndim == 2 else value.data)
    if isinstance(value, list | tuple) and not _holds_only_numbers(value):
        return _stacked([as_operand(row) for row in value])
    if frames.is_lazy_frame(value):
        return as_operand(frames.as_array(value))
    if dask.is_dask_collection(value):
        return as_operand(da.asanyarray(value))
    if isinstance(getattr(value, "chunks", None), tuple):
        # Such as Zarr's. Dask would name it by its path, whatever has been written there since.
        return as_operand(da.from_array(value, name=False, asarray=False))
    array = chunks.as_array(value)
    return array if isinstance(array, np.ndarray) else da.from_array(array, asarray=False)


def coded_matrix(value: Any, otherwise: Any) -> Any:
    """Return the `CodedArray` inside a `CodedDataArray`, or ``otherwise`` for any other value."""
    find = getattr(type(value), "_coded_matrix", None)
    return otherwise if find is None or (matrix := find(value)) is None else matrix


def check_reachable(collection: Any) -> None:
    """Refuse a persisted array that has no client, as when it comes from a pickle."""
    if not queries.current_client() and not all(x.client for x in futures_of(collection)):
        raise CodedValueError(
            "This array was persisted on a cluster, and its chunks or shards stayed behind when it "
            "was pickled. Connect a Client to that cluster, or pickle its `compute()`. For "
            "`n_jobs`, use joblib's Dask backend: `with joblib.parallel_config('dask')`."
        )


def _holds_only_numbers(rows: Sequence[Any]) -> bool:
    """Return whether NumPy may convert a nested list. It would compute or unwrap other arrays."""
    kinds = set(map(type, rows)) - {np.ndarray}
    if any(hasattr(kind, "__array_function__") for kind in kinds):
        return False
    nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return not nested or all(_holds_only_numbers(r) for r in rows if isinstance(r, list | tuple))


def _stacked(rows: Sequence[Operand]) -> Operand:
    stack = da.stack if any(isinstance(row, da.Array) for row in rows) else np.stack
    rows = [checked(row) for row in rows]
    try:
        return stack(rows)
    except ValueError as error:
        raise CodedValueError(f"An operand is not an array: {error}") from error
