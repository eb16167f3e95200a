"""`Stored` keeps a labelled array as a coded matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from dask_coded.coding.chunks import is_sparse
from dask_coded.operands import chunking, entry, lazy
from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.encoding import encode
from dask_coded.xarray import dimensions
from dask_coded.xarray.dimensions import Dims, grouped, labelled, without


@dataclass(frozen=True, eq=False)
class Stored:
    """A coded matrix, with the labels and dimensions of the array that it stands for."""

    matrix: CodedArray
    labels: xr.DataArray
    rows: Dims
    columns: Dims
    has_no_nan: bool  # as far as is known without computing
    has_no_inf: bool  # the same

    @classmethod
    def of(cls, array: xr.DataArray, dim: Any, skipna: bool, **options: Any) -> Stored:
        columns = dimensions.named(dim, array.dims)
        array = checked(array)
        rows = without(array.dims, columns)
        if isinstance(chunks := options.get("chunks"), dict) and not chunks.keys() <= {0, 1}:
            dimensions.named(chunks, array.dims)
            array = array.chunk(chunks)
            options["chunks"] = grouped(array, rows, columns).chunks
        matrix = encode(grouped(array, rows, columns), **options)
        if skipna and array.dtype.kind in "fc":
            matrix = _skipping_nan(matrix, grouped(filled(array), rows, columns), options)
        is_whole, is_at_hand = array.dtype.kind in "biu", isinstance(array.data, np.ndarray)
        known = skipna or is_whole or (is_at_hand and not array.isnull().any())
        finite = is_whole or (is_at_hand and not np.isinf(array).any())
        return cls(matrix, dimensions.outline(array), rows, columns, known, finite)

    @property
    def order(self) -> Dims:
        return [*self.rows, *self.columns]

    def labelled_as(self, array: xr.DataArray) -> Stored:
        return replace(self, labels=dimensions.outline(array))

    def decoded(self) -> xr.DataArray:
        return labelled(self.matrix.decode(), self.order, self.labels)

    def as_operand(self) -> xr.DataArray:
        """Return the array as products see it: with zeros for NaN, if it skips those."""
        return labelled(self.matrix._operand().copy(), self.order, self.labels)


def _skipping_nan(matrix: CodedArray, zeroed: Any, options: dict[str, Any]) -> CodedArray:
    """Return a matrix whose products take NaN for zero. Shards can only hold the zeros."""
    if matrix._shards is not None or is_sparse(matrix._meta):
        return encode(zeroed, **options)
    return CodedArray(matrix._storage.skipping_nan())


def checked(array: xr.DataArray) -> xr.DataArray:
    """Return the array with its chunks checked, before xarray aligns, fills or sums them."""
    if array.chunks is None:
        entry.as_operand(array.data, any_rank=True)
        return array
    data = array.data.decode() if isinstance(array.data, CodedArray) else array.data
    return array.copy(
        deep=False, data=chunking.without_empty_chunks(lazy.checked(entry.as_operand(data)))
    )


def filled(array: xr.DataArray) -> xr.DataArray:
    return array.fillna(0) if array.dtype.kind in "fc" else array
