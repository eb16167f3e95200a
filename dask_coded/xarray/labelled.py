"""`dot`, and the labelled matrix that it can use again and again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from dask_coded.array import CodedArray, encode
from dask_coded.errors import CodedTypeError, warn
from dask_coded.graphs import door, lazy, operands
from dask_coded.matmul import coded_matmul
from dask_coded.xarray import dimensions
from dask_coded.xarray.dimensions import Dims, grouped, labelled, without


@dataclass(frozen=True, eq=False, repr=False)
class CodedDataArray:
    """A DataArray that is encoded as a matrix. Make one with ``array.coded.encode(dim)``.

    Its shards serve every `dot` that sums over ``dim``, or over all the other dimensions.

    Attributes
    ----------
    matrix : CodedArray
        Its columns run over ``dim``. Ask this for the code and for ``health()``.

    Examples
    --------
    >>> weights = xr.DataArray([[0.5, 0.5, 0], [0, 0.5, 0.5]], dims=("coarse", "fine"))
    >>> W = weights.coded.encode("fine", stragglers=1).persist()
    >>> (W @ xr.DataArray([1.0, 3.0, 5.0], dims="fine")).values.round(9)
    array([2., 4.])
    """

    matrix: CodedArray
    _labels: xr.DataArray
    _rows: Dims
    _columns: Dims
    _has_no_nan: bool  # as far as is known without computing
    _has_no_inf: bool  # the same

    def persist(self, **options: Any) -> CodedDataArray:
        """Encode now, and keep the shards. The options are those of `dask.persist`."""
        return replace(self, matrix=self.matrix.persist(**options))

    def decode(self) -> xr.DataArray:
        """The array again, holding a lazy dask array."""
        return labelled(self.matrix.decode(), [*self._rows, *self._columns], self._labels)

    def dot(self, other: Any, dim: Any = None, **options: Any) -> xr.DataArray:
        """``dot(self, other, dim, **options)``."""
        return dot(self, other, dim, **options)

    def __matmul__(self, other: Any) -> xr.DataArray:
        return dot(self, other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.matrix)  # which refuses

    def __repr__(self) -> str:
        rows, columns = (
            ", ".join(f"{name}: {self._labels.sizes[name]}" for name in dims)
            for dims in (self._rows, self._columns)
        )
        return f"CodedDataArray: ({rows}) × ({columns})\n{self.matrix}"


def encoded(array: xr.DataArray, dim: Any, skipna: bool, **options: Any) -> CodedDataArray:
    columns = dimensions.named(dim, array.dims)
    array = _checked(array)
    rows = without(array.dims, columns)
    matrix = encode(grouped(_filled(array) if skipna else array, rows, columns), **options)
    known = skipna or array.dtype.kind in "biu"
    known = known or (array.chunks is None and not array.isnull().any())
    finite = array.dtype.kind in "biu" or (array.chunks is None and not np.isinf(array).any())
    return CodedDataArray(matrix, dimensions.outline(array), rows, columns, known, finite)


def dot(
    a: xr.DataArray | CodedDataArray,
    b: xr.DataArray | CodedDataArray,
    dim: Any = None,
    *,
    skipna: bool = False,
    **options: Any,
) -> xr.DataArray:
    """`xarray.dot` of two arrays, as a coded product.

    Parameters
    ----------
    a, b : DataArray or CodedDataArray
        Their coordinates are aligned and kept as in `xarray.dot`.
    dim : str, iterable of hashable or ..., optional
        The dimensions to sum over. The default is those that the operands share.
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
    >>> field = xr.DataArray([[1, 2], [3, np.nan]], dims=("time", "cell"))
    >>> area = xr.DataArray([10, 1], dims="cell")
    >>> dot(field, area, skipna=True).values
    array([12., 30.])
    """
    first, second = _labels_of(a), _labels_of(b)
    known = [*first.dims, *without(second.dims, first.dims)]
    shared = [name for name in first.dims if name in second.dims]
    summed = shared if dim is None else dimensions.named(dim, known)
    labels = dimensions.labels_of_product(first, second, summed)
    chunks = options.pop("chunks", "auto")

    if isinstance(a, CodedDataArray) and _must_decode(a, second, summed, skipna):
        a = a.decode()
    if isinstance(b, CodedDataArray) and _must_decode(b, first, summed, skipna):
        b = b.decode()
    if isinstance(a, CodedDataArray) and isinstance(b, CodedDataArray):
        warn("Only one operand's shards can serve a product, so the second is decoded for it.")
        b = b.decode()
    a, b = (_checked(x) if isinstance(x, xr.DataArray) else x for x in (a, b))
    a, b = (_filled(x) if skipna and isinstance(x, xr.DataArray) else x for x in (a, b))
    if isinstance(a, CodedDataArray):
        data, order = _by_shards(a, b, options)
    elif isinstance(b, CodedDataArray):
        data, order = _by_shards(b, a, options)
    else:
        data, order = _afresh(a, b, summed, options)
    return _in_chunks(labelled(data, order, labels), chunks)


def _labels_of(operand: Any) -> xr.DataArray:
    if isinstance(operand, CodedDataArray):
        return operand._labels
    if not isinstance(operand, xr.DataArray):
        raise CodedTypeError(
            f"`dot` takes DataArrays, not {type(operand).__name__}. Pick a Dataset's variable, "
            "or use `coded_matmul` for arrays without labels."
        )
    return operand


def _checked(array: xr.DataArray) -> xr.DataArray:
    """Before xarray aligns, fills or sums its chunks."""
    data = operands.without_empty_chunks(lazy.checked(door.as_operand(array)))
    return array if array.chunks is None else array.copy(deep=False, data=data)


def _filled(array: xr.DataArray) -> xr.DataArray:
    return array.fillna(0) if array.dtype.kind in "fc" else array


def _must_decode(coded: CodedDataArray, other: xr.DataArray, summed: Dims, skipna: bool) -> bool:
    """Whether the shards cannot serve this product. If so, warn."""
    own = coded._labels
    shared = {name for name in own.dims if name in other.dims}

    def drops_labels() -> bool:
        return xr.align(own, other, join="inner", copy=False)[0].shape != own.shape

    if shared != set(summed) or shared not in (set(coded._rows), set(coded._columns)):
        reason = (
            f"The shards serve sums over {coded._rows} or over {coded._columns}, where the "
            "operands share just those. Encode with another `dim`"
        )
    elif not coded._has_no_nan and (skipna or drops_labels()):
        reason = (
            "The shards may hold NaN that this product has to leave out. Encode with `skipna=True`"
        )
    elif not coded._has_no_inf and drops_labels():
        reason = "The shards may hold an infinity that this product has to leave out. Align first"
    else:
        return False
    warn(f"{reason}. As it is, the matrix is decoded for this product, and data moves.")
    return True


def _by_shards(coded: CodedDataArray, other: Any, options: dict[str, Any]) -> tuple[Any, Dims]:
    matrix, kept, summed = coded.matrix, coded._rows, coded._columns
    if set(summed) != set(coded._labels.dims) & set(other.dims):
        matrix, kept, summed = matrix.T, summed, kept
    # Shards cannot drop the labels that the other operand lacks, so it gets zeros there.
    own, other = (x.reset_coords(drop=True) for x in (coded._labels, other))
    other = xr.align(own, other, join="left", fill_value=other.dtype.type(0), copy=False)[1]
    free = without(other.dims, summed)
    return coded_matmul(matrix, grouped(other, summed, free), **options), [*kept, *free]


def _afresh(
    a: xr.DataArray, b: xr.DataArray, summed: Dims, options: dict[str, Any]
) -> tuple[Any, Dims]:
    a, b = xr.align(a, b, join="inner", copy=False)
    # What only one operand sums is summed first, in the type in which einsum would.
    dtype = operands.result_dtype(a.dtype, b.dtype, options.get("dtype"))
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
    return result.copy(deep=False, data=operands.in_requested_chunks(result.data, chunks))
