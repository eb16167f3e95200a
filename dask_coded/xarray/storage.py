"""A labelled array as a coded matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from dask_coded.array import CodedArray, encode
from dask_coded.shards.products import by_block
from dask_coded.graphs import door, lazy, operands
from dask_coded.xarray import dimensions
from dask_coded.xarray.dimensions import Dims, grouped, labelled, without


@dataclass(frozen=True, eq=False)
class Stored:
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
        matrix = encode(grouped(filled(array) if skipna else array, rows, columns), **options)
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
        return labelled(by_block(self.matrix), self.order, self.labels)


def checked(array: xr.DataArray) -> xr.DataArray:
    """Before xarray aligns, fills or sums its chunks."""
    if array.chunks is None:
        door.as_operand(array.data, any_rank=True)
        return array
    data = by_block(array.data) if isinstance(array.data, CodedArray) else array.data
    return array.copy(
        deep=False, data=operands.without_empty_chunks(lazy.checked(door.as_operand(data)))
    )


def filled(array: xr.DataArray) -> xr.DataArray:
    return array.fillna(0) if array.dtype.kind in "fc" else array
