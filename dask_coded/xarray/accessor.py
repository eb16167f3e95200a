"""This module registers the accessors ``DataArray.coded`` and ``Dataset.coded``."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import xarray as xr

from dask_coded.linalg.decompositions import SVDResult
from dask_coded.xarray import dimensions, modes, products
from dask_coded.xarray.coded import CodedDataArray
from dask_coded.xarray.storage import Stored


@xr.register_dataarray_accessor("coded")
class CodedAccessor:
    """The ``coded`` accessor multiplies, decomposes and encodes a DataArray."""

    def __init__(self, array: xr.DataArray) -> None:
        self._array = array

    def dot(self, other: Any, dim: Any = None, **options: Any) -> xr.DataArray:
        """Return `dask_coded.xarray.dot` of this array and ``other``.

        Examples
        --------
        >>> x = xr.DataArray([1, 2, 3], dims="cell")
        >>> int(x.coded.dot(x))
        14
        """
        return products.dot(self._array, other, dim=dim, **options)

    def svd(self, dim: Any, k: int | None = None, *, mode_dim: Hashable = "mode") -> SVDResult:
        """Compute `dask_coded.xarray.svd` of this array, with patterns over ``dim``.

        Examples
        --------
        >>> field = xr.DataArray([[3.0, 4.0], [0.0, 0.0]], dims=("time", "cell"))
        >>> field.coded.svd("cell", k=1).S.values.round(9)
        array([5.])
        """
        return modes.svd(self._array, dim, k, mode_dim=mode_dim)

    def encode(self, dim: Any, *, skipna: bool = False, **options: Any) -> CodedDataArray:
        """Code this array as a matrix, to multiply it many times. It is lazy: `persist` it.

        Parameters
        ----------
        dim : str or iterable of hashable
            The dimensions that products will sum over. They become the matrix's columns.
        skipna : bool
            Count NaN as zero in products. Reads still give NaN, unless a ``code`` is given.
        **options
            As in `dask_coded.encode`. ``chunks`` may also map dimensions to sizes.

        Returns
        -------
        CodedDataArray

        Examples
        --------
        >>> field = xr.DataArray([[[1.0, 2.0], [3.0, 4.0]]], dims=("time", "lat", "lon"))
        >>> field.coded.encode(["lat", "lon"]).matrix.shape
        (1, 4)
        """
        return CodedDataArray(Stored.of(self._array, dim, skipna, **options))


@xr.register_dataset_accessor("coded")
class CodedDatasetAccessor:
    """The ``coded`` accessor multiplies and encodes each variable of a Dataset."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    def dot(self, other: Any, dim: Any = None, **options: Any) -> xr.Dataset:
        """Multiply each variable that has the summed dimensions by ``other``. The rest stay.

        Examples
        --------
        >>> fields = xr.Dataset({"rain": ("cell", [1, 2]), "snow": ("cell", [3, 4])})
        >>> int(fields.coded.dot(xr.DataArray([10, 1], dims="cell")).snow)
        34
        """
        dataset = self._dataset
        known = list({**dataset.sizes, **getattr(other, "sizes", {})})
        named = [] if dim in (None, ...) else dimensions.named(dim, known)

        def times(array: xr.DataArray) -> xr.DataArray:
            theirs = getattr(other, "dims", array.dims)
            meets = set(named) <= set(array.dims) if named else set(array.dims) & set(theirs)
            return products.dot(array, other, dim=dim, **options) if meets else array

        results = {name: times(array) for name, array in dataset.data_vars.items()}
        return xr.Dataset(results, attrs=dataset.attrs)

    def encode(self, dim: Any, **options: Any) -> dict[Hashable, CodedDataArray]:
        """Return ``coded.encode`` of each variable that has all of ``dim``, by name.

        Examples
        --------
        >>> fields = xr.Dataset({"rain": (("time", "cell"), [[1.0, 2.0]])})
        >>> fields.coded.encode("cell")["rain"].matrix.shape
        (1, 2)
        """
        columns = dimensions.named(dim, list(self._dataset.sizes))
        arrays = self._dataset.data_vars.items()
        wanted = ((name, array) for name, array in arrays if set(columns) <= set(array.dims))
        return {name: array.coded.encode(columns, **options) for name, array in wanted}
