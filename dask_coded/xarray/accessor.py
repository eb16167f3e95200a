"""``DataArray.coded``."""

from __future__ import annotations

from typing import Any

import xarray as xr

from dask_coded.xarray import labelled


@xr.register_dataarray_accessor("coded")
class CodedAccessor:
    """Coded products of this array."""

    def __init__(self, array: xr.DataArray) -> None:
        self._array = array

    def dot(self, other: Any, dim: Any = None, **options: Any) -> xr.DataArray:
        """`dask_coded.xarray.dot` of this array and ``other``.

        Examples
        --------
        >>> x = xr.DataArray([1, 2, 3], dims="cell")
        >>> int(x.coded.dot(x))
        14
        """
        return labelled.dot(self._array, other, dim, **options)

    def encode(self, dim: Any, *, skipna: bool = False, **options: Any) -> labelled.CodedDataArray:
        """Code this array as a matrix, to multiply it many times. It is lazy: `persist` it.

        Parameters
        ----------
        dim : str or iterable of hashable
            The dimensions that products will sum over. They become the matrix's columns.
        skipna : bool
            Encode NaN as zero.
        **options
            As in `dask_coded.encode`.

        Returns
        -------
        CodedDataArray

        Examples
        --------
        >>> field = xr.DataArray([[[1.0, 2.0], [3.0, 4.0]]], dims=("time", "lat", "lon"))
        >>> field.coded.encode(["lat", "lon"]).matrix.shape
        (1, 4)
        """
        return labelled.encoded(self._array, dim, skipna, **options)
