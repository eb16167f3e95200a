"""NumPy's functions on a coded matrix. Products stay coded, and Dask does the rest."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.errors import CodedTypeError
from dask_coded.matmul import contraction
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands import entry, validation
from dask_coded.operands.view import View
from dask_coded.stored import sparse_sums, subscripts

_UNKNOWN_TO_DASK = "The `.*` function is not implemented by Dask"


def refusal(what: str) -> CodedTypeError:
    return CodedTypeError(
        f"{what} would gather the whole matrix into one process. Call its `compute()` if you mean "
        "that, or else do this step before `encode`. `decode()` gives a plain dask array, and "
        "`coded_matmul(a, b)` a product."
    )


def _plain(value: Any) -> Any:
    """Return the value with a plain dask array in the place of each coded matrix in it."""
    if isinstance(value, View):
        return value.copy()
    if type(value) is dict:
        return {name: _plain(each) for name, each in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def call(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Apply a NumPy function to arguments among which is a coded matrix."""
    name = f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"
    out = options.get("out")
    if any(isinstance(each, View) for each in (out if isinstance(out, tuple) else [out])):
        raise CodedTypeError("A CodedArray cannot be changed. Leave `out` out.")
    if function in (np.linalg.svd, np.linalg.qr, np.linalg.lstsq):
        return _of_linalg(function.__name__, args, options)
    if function in _FUNCTIONS and (result := _coded(function, name, args, options)) is not None:
        return result
    with warnings.catch_warnings():
        warnings.filterwarnings("error", _UNKNOWN_TO_DASK, FutureWarning)  # and then it computes
        try:
            return function(*_plain(args), **_plain(dict(options)))
        except FutureWarning:
            raise refusal(f"Dask lacks {name}, which") from None


def _of_linalg(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call ours of this name. Every result is a dask array, as it is for any other function."""
    from dask_coded import linalg  # which is built on stored matrices

    def lazy(value: Any) -> da.Array:
        return value if isinstance(value, da.Array) else da.from_array(np.asarray(value), -1)

    result = getattr(linalg, name)(*args, **options)
    return type(result)(*map(lazy, result)) if isinstance(result, tuple) else lazy(result)


def _coded(function: Any, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Return our own result for a NumPy function, or None if Dask should compute it."""
    handler = _FUNCTIONS[function]
    options = {key: value for key, value in options.items() if value is not None}
    try:
        inspect.signature(handler).bind(*args, **options)
    except TypeError as error:
        raise CodedTypeError(
            f"{name} of a CodedArray gives a new lazy array, and {error}. Leave that argument out."
        ) from None
    return handler(*args, **options)


def _matmul(a: Any, b: Any, *, dtype: Any = None) -> da.Array:
    return coded_matmul(a, b, dtype=dtype)


def _contract(a: Any, b: Any, axes: Any, dtype: Any = None) -> da.Array:
    def multiply(left: Any, right: Any, chunks: Any) -> da.Array:
        return coded_matmul(left, right, dtype=dtype)

    return contraction.tensordot(*entry.for_tensordot(a, b, axes, dtype), axes, multiply)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> da.Array | None:
    a, b = (x if hasattr(x, "ndim") else entry.as_operand(x) for x in (a, b))
    summed, _ = validation.summed_axes(a, b, axes)
    return _contract(a, b, axes) if len(summed) == 1 else None


def _dot(a: Any, b: Any) -> da.Array:
    left, right = (entry.as_operand(x).shape for x in (a, b))
    validation.check_shapes(left[-2:], right[-2:])
    return _contract(a, b, (-1, max(0, len(right) - 2)))


def _einsum(*args: Any, dtype: Any = None, optimize: Any = False) -> da.Array | None:
    """Two operands have one order of contraction, so ``optimize`` changes nothing."""
    if len(args) != 3 or not isinstance(args[0], str):
        return None
    a, b = args[1:]
    of_a, of_b, wanted = subscripts.parse(args[0], *(entry.as_operand(x).ndim for x in (a, b)))
    summed = [one for one in of_a for other in of_b if one == other]
    kept = [label for label in of_a + of_b if label not in summed]
    if len(summed) != 1 or sorted(kept) != sorted(wanted):
        return None
    axes = of_a.index(summed[0]), of_b.index(summed[0])
    return _contract(a, b, axes, dtype).transpose([kept.index(label) for label in wanted])


def _reduced(name: str, a: Any, *args: Any, **options: Any) -> da.Array | None:
    is_sparse_matrix = isinstance(a, View) and is_sparse(a._meta)
    return sparse_sums.reduced(a, name, *args, **options) if is_sparse_matrix else None


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.matmul: _matmul,
    np.dot: _dot,
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.count_nonzero: sparse_sums.count_nonzero,
    np.sum: functools.partial(_reduced, "sum"),
    np.mean: functools.partial(_reduced, "mean"),
    np.var: functools.partial(_reduced, "var"),
    np.std: functools.partial(_reduced, "std"),
    np.transpose: lambda a, axes=None: a.transpose(axes),
}
