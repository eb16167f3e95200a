"""`dot` multiplies labelled arrays by the names of their dimensions."""

from __future__ import annotations

from collections import Counter
from typing import Any

import xarray as xr

from dask_coded.errors import CodedTypeError, warn
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands import chunking, validation
from dask_coded.operands.view import has_shards
from dask_coded.xarray import dimensions
from dask_coded.xarray.dimensions import Dims, grouped, labelled, without
from dask_coded.xarray.storage import Stored, checked, filled

Operand = xr.DataArray | Stored


def dot(
    a: Any, b: Any = None, *more: Any, dim: Any = None, skipna: bool = False, **options: Any
) -> Any:
    """Return `xarray.dot` of the arrays, by coded products.

    Parameters
    ----------
    a, b, *more : DataArray, CodedDataArray or Variable
        One or more, multiplied in their order. Coordinates are aligned and kept as in `xarray.dot`.
    dim : str, iterable of hashable or ..., optional
        The dimensions to sum over. The default is those that operands share.
    skipna : bool
        Count NaN as zero.
    **options
        As in `coded_matmul`. ``chunks`` may also map the result's dimensions to sizes.

    Returns
    -------
    DataArray
        It holds a plain, lazy dask array.

    Warns
    -----
    CodedWarning
        If the shards of a `CodedDataArray` cannot serve this product, so that it is decoded.

    Examples
    --------
    >>> field = xr.DataArray([[1, 2], [3, float("nan")]], dims=("time", "cell"))
    >>> area = xr.DataArray([10, 1], dims="cell")
    >>> dot(field, area, skipna=True).values
    array([12., 30.])
    """
    arrays = [a] if b is None else [a, b, *more]
    given, chunks = list(map(_operand, arrays)), options.pop("chunks", "auto")
    options.pop("optimize", None)  # which `xarray.dot` passes to `einsum`
    counts = Counter(name for each in given for name in _labels(each).dims)
    shared = [name for name, count in counts.items() if count > 1]
    summed = shared if dim is None else dimensions.named(dim, list(counts))
    labels = dimensions.labels_of_product(list(map(_labels, given)), summed)

    result, *rest = given if len(given) > 1 else [*given, xr.DataArray(True)]
    while rest:
        other = rest.pop(0)
        own = [name for name in summed if name in (*_labels(result).dims, *_labels(other).dims)]
        now = without(own, *(_labels(each).dims for each in rest))
        result = _of_two(result, other, now, skipna, options)
    assert isinstance(result, xr.DataArray)
    result = _in_chunks(labels.copy(deep=False, data=result.transpose(*labels.dims).data), chunks)
    if chunking.is_auto(chunks):
        result = dimensions.in_regular_chunks(result, *arrays)
    return result.variable if all(isinstance(each, xr.Variable) for each in arrays) else result


def _operand(value: Any) -> Operand:
    if not isinstance(value, xr.DataArray | xr.Variable):
        raise CodedTypeError(
            f"`dot` takes DataArrays, not {type(value).__name__}. Name dimensions with `dim=`. "
            "A Dataset has `coded.dot`, and `coded_matmul` takes arrays without labels."
        )
    if isinstance(value, xr.Variable):
        return xr.DataArray(value)
    find = getattr(type(value), "_stored", None)
    return (find(value) or value.copy(deep=False)) if find else value


def _labels(operand: Operand) -> xr.DataArray:
    return operand.labels if isinstance(operand, Stored) else operand


def _of_two(
    a: Operand, b: Operand, summed: Dims, skipna: bool, options: dict[str, Any]
) -> xr.DataArray:
    first, second = _labels(a), _labels(b)
    labels = dimensions.labels_of_product([first, second], summed)
    if isinstance(a, Stored) and _must_decode(a, second, summed, skipna):
        a = a.as_operand()
    if isinstance(b, Stored) and _must_decode(b, first, summed, skipna):
        b = b.as_operand()
    if isinstance(a, Stored) and isinstance(b, Stored):
        if has_shards(b.matrix):
            warn("Only one operand's shards can serve a product, so the second is decoded for it.")
        b = b.as_operand()
    a, b = (checked(x) if isinstance(x, xr.DataArray) else x for x in (a, b))
    a, b = (filled(x) if skipna and isinstance(x, xr.DataArray) else x for x in (a, b))
    if isinstance(a, Stored):
        return labelled(*_by_shards(a, b, options), labels)
    if isinstance(b, Stored):
        return labelled(*_by_shards(b, a, options), labels)
    return labelled(*_afresh(a, b, summed, options), labels)


def _must_decode(coded: Stored, other: xr.DataArray, summed: Dims, skipna: bool) -> bool:
    """Return whether the shards cannot serve this product. If so, warn."""
    own = coded.labels
    shared = {name for name in own.dims if name in other.dims}

    def drops_labels() -> bool:
        return xr.align(own, other, join="inner", copy=False)[0].shape != own.shape

    if shared != set(summed) or shared not in (set(coded.rows), set(coded.columns)):
        reason = (
            f"The shards serve sums over {coded.rows} or over {coded.columns}, where the "
            "operands share just those. Encode with another `dim`"
        )
    elif not coded.has_no_nan and (skipna or drops_labels()):
        reason = (
            "The shards may hold NaN that this product has to leave out. Encode with `skipna=True`"
        )
    elif not coded.has_no_inf and drops_labels():
        reason = "The shards may hold an infinity that this product has to leave out. Align first"
    else:
        return False
    if has_shards(coded.matrix):  # stored chunks serve any product as they are
        warn(f"{reason}. As it is, the matrix is decoded for this product, and data moves.")
    return True


def _by_shards(coded: Stored, other: Any, options: dict[str, Any]) -> tuple[Any, Dims]:
    matrix, kept, summed = coded.matrix, coded.rows, coded.columns
    if set(summed) != set(coded.labels.dims) & set(other.dims):
        matrix, kept, summed = matrix.T, summed, kept
    # Shards cannot drop the labels that the other operand lacks, so it gets zeros there.
    own, other = (x.reset_coords(drop=True) for x in (coded.labels, other))
    other = xr.align(own, other, join="left", fill_value=other.dtype.type(0), copy=False)[1]
    free = without(other.dims, summed)
    return coded_matmul(matrix, grouped(other, summed, free), **options), [*kept, *free]


def _afresh(
    a: xr.DataArray, b: xr.DataArray, summed: Dims, options: dict[str, Any]
) -> tuple[Any, Dims]:
    a, b = xr.align(a, b, join="inner", copy=False)
    # What only one operand sums is summed first, in the type in which einsum would.
    dtype = validation.result_dtype(a.dtype, b.dtype, options.get("dtype"))
    a, b = (
        x.sum(alone, skipna=False, dtype=dtype) if (alone := without(summed, y.dims)) else x
        for x, y in ((a, b), (b, a))
    )
    rows, columns = without(a.dims, b.dims), without(b.dims, a.dims)
    stack = without(a.dims, rows, summed)
    inner, leading = without(a.dims, rows, stack), [[name] for name in stack]
    left, right = grouped(a, *leading, rows, inner), grouped(b, *leading, inner, columns)
    return coded_matmul(left, right, **options), [*stack, *rows, *columns]


def _in_chunks(result: xr.DataArray, chunks: Any) -> xr.DataArray:
    if isinstance(chunks, dict):
        dimensions.named(chunks, result.dims)
        chunks = tuple(chunks.get(name, own) for name, own in zip(result.dims, result.data.chunks))
    return result.copy(deep=False, data=chunking.in_requested_chunks(result.data, chunks))
