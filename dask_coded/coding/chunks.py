"""Recognise and check the kinds of array that may enter a product, as operands or as chunks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dask_coded.errors import CodedTypeError, CodedValueError


def is_sparse(chunk: Any) -> bool:
    return hasattr(type(chunk), "tocsr")


def is_pydata(array: Any) -> bool:
    """Return whether this is a COO or GCXS array of the `sparse` package."""
    return hasattr(type(array), "maybe_densify")


def as_coo(array: Any) -> Any:
    """Convert SciPy's formats or pydata's COO to `coo_array`, which allows any number of axes."""
    from scipy.sparse import coo_array, issparse

    return coo_array(array if issparse(array) else (array.data, tuple(array.coords)), array.shape)


def stored_arrays(chunk: Any) -> tuple[np.ndarray, ...]:
    """Return the data, indices and index pointers of a sparse chunk."""
    chunk = chunk if hasattr(chunk, "indptr") else chunk.tocsr()
    return chunk.data, chunk.indices, chunk.indptr


def is_on_device(chunk: Any) -> bool:
    return hasattr(type(chunk), "__cuda_array_interface__")


def is_wrapper(chunk: Any) -> bool:
    """Return whether this is another library's array, which may carry units or the like."""
    kind = type(chunk)
    bare = isinstance(chunk, np.ndarray) or is_on_device(chunk)
    return hasattr(kind, "__array_function__") and not bare and not is_sparse(chunk)


def as_array(value: Any) -> Any:
    """Return `numpy.asarray` if that loses nothing. Other libraries' arrays stay as they are."""
    if not isinstance(value, np.ndarray):
        if is_sparse(value) or hasattr(type(value), "__array_function__"):
            return value
        try:
            value = np.asanyarray(value)
        except ValueError as error:
            raise CodedValueError(f"An operand is not an array: {error}") from error
    check_unmasked(value)
    if type(value).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise _dropped(value)
    return np.asarray(value)


def check_unmasked(value: Any) -> None:
    if isinstance(value, np.ma.MaskedArray):
        raise CodedTypeError(
            "A mask has no meaning in a matrix product. Say what masked entries stand for: "
            "`x.filled(0)`, or `dask.array.ma.filled(x, 0)`."
        )


def check_bare(chunk: Any) -> None:
    """Refuse an array that wraps its numbers, as with units, since coding keeps only numbers."""
    if is_wrapper(chunk):
        raise _dropped(chunk)


def _dropped(value: Any) -> CodedTypeError:
    return CodedTypeError(
        f"A {type(value).__name__} has arithmetic of its own, and this product would drop what it "
        "carries, such as units. Pass its bare numbers as a NumPy array, and wrap the result."
    )


def admit(chunk: Any, shape: tuple[Any, ...], *, declared: np.dtype) -> Any:
    """Return a lazy chunk if it is what its array declares, or converts to that with no loss."""
    chunk = as_array(chunk)
    fitting = (n == m or math.isnan(n) for n, m in zip(shape, chunk.shape))
    if len(shape) != chunk.ndim or not all(fitting):
        raise CodedValueError(
            f"A dask array declares a chunk of shape {shape}, and holds one of {chunk.shape}. "
            "Give the true `chunks` or `shape` where it is made, or call `compute_chunk_sizes()`."
        )
    if chunk.dtype == declared:
        return chunk
    values = chunk.tocsr().data if is_sparse(chunk) else chunk
    if _only_rounds(values, declared):  # Dask's own functions make such chunks
        return chunk.astype(np.promote_types(chunk.dtype, declared), copy=False)
    if fits(values, declared):
        return chunk.astype(declared)
    raise CodedTypeError(
        f"A dask array is declared {declared}, and has a chunk of {chunk.dtype} whose values do "
        "not fit that type. Give the true `dtype` or `meta` where the array is made."
    )


@np.errstate(over="ignore")
def _only_rounds(values: np.ndarray, dtype: np.dtype) -> bool:
    if dtype.kind not in "fc" or not np.can_cast(values.dtype, dtype, "same_kind"):
        return False
    if np.can_cast(values.dtype, dtype):
        return True
    return bool((np.isfinite(values.astype(dtype)) == np.isfinite(values)).all())


@np.errstate(all="ignore")
def fits(values: np.ndarray, dtype: np.dtype) -> bool:
    if np.can_cast(values.dtype, dtype):
        return True
    if values.dtype.kind not in ("biufOc" if dtype.kind == "c" else "biufO"):
        return False
    try:
        cast = values.astype(dtype)
    except (TypeError, ValueError, OverflowError):  # of objects
        return False
    return bool(((cast == values) | ((cast != cast) & (values != values))).all())
