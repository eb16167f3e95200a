"""`svd` decomposes a labelled array into modes, such as the EOFs of a field."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from dask_coded import linalg
from dask_coded.coding.chunks import is_sparse
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.linalg import checks
from dask_coded.linalg.decompositions import SVDResult
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands.validation import sample_of
from dask_coded.xarray import dimensions
from dask_coded.xarray.dimensions import Dims, grouped, labelled, without
from dask_coded.xarray.storage import checked


def svd(array: Any, dim: Any, k: int | None = None, *, mode_dim: Hashable = "mode") -> SVDResult:
    """Compute the singular value decomposition of an array over named dimensions.

    A place that is NaN throughout, such as land in a field of the sea, is left out, and is NaN in
    the modes. So is a time that is NaN everywhere. No mean is taken off.

    Parameters
    ----------
    array : DataArray
        Real or complex values, in any chunks.
    dim : str or iterable of hashable
        The dimensions of the patterns, which are the matrix's columns. The others are its rows.
    k : int, optional
        How many of the leading modes to find. The default is all.
    mode_dim : hashable
        The name of the new dimension, whose labels count from zero.

    Returns
    -------
    U, S, Vh : DataArray
        ``U`` has the other dimensions and then ``mode_dim``, and ``Vh`` has ``mode_dim`` and then
        ``dim``. As in `dask_coded.linalg.svd`, the larger of the two is lazy if the array is.

    Raises
    ------
    ValueError
        If a NaN lies outside such a mask.

    Examples
    --------
    >>> field = xr.DataArray([[3.0, np.nan, 4.0], [6.0, np.nan, 8.0]], dims=("time", "cell"))
    >>> series, values, patterns = svd(field, "cell", k=1)
    >>> abs(patterns.sel(mode=0)).values.round(9)
    array([0.6, nan, 0.8])
    """
    if not isinstance(array, xr.DataArray):
        raise CodedTypeError(
            f"`svd` takes a DataArray, not {type(array).__name__}. Pick one variable of a Dataset, "
            "or use `dask_coded.linalg.svd` for an array without labels."
        )
    columns = dimensions.named(dim, array.dims)
    rows = without(array.dims, columns)
    if not (rows and columns):
        raise CodedValueError(f"`dim` must name some of {list(array.dims)}, but not all of them.")
    if mode_dim in array.dims or mode_dim in array.coords:
        raise CodedValueError(f"The array already has {mode_dim!r}. Give another `mode_dim`.")
    matrix = checks.matrix(grouped(checked(array), rows, columns), sparse=k is not None)
    has_row, has_column = _unmasked(matrix)
    matrix = matrix if has_row.all() else matrix[has_row]
    u, s, vh = linalg.svd(matrix if has_column.all() else matrix[:, has_column], k)

    def with_labels(title: str, vectors: Any, dims: Dims) -> xr.DataArray:
        shape = [*(array.sizes[name] for name in dims), len(s)]
        coords = {name: x for name, x in array.coords.items() if set(x.dims) <= set(dims)}
        outline = xr.DataArray(da.empty(shape, chunks=-1), coords, [*dims, mode_dim], title)
        factor = dimensions.in_regular_chunks(labelled(vectors, outline.dims, outline), array)
        return factor.assign_coords({mode_dim: np.arange(len(s))})

    return SVDResult(
        with_labels("U", _masked(u, has_row), rows),
        with_labels("S", s, []),
        with_labels("Vh", _masked(vh.T, has_column), columns).transpose(mode_dim, ...),
    )


def _unmasked(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return flags for the rows and the columns that hold numbers. Refuse any other NaN."""
    height, width = matrix.shape
    if matrix.dtype.kind not in "fc" or is_sparse(sample_of(matrix)):
        return np.ones(height, bool), np.ones(width, bool)
    present = ~np.isnan(matrix)
    if isinstance(present, da.Array):  # as products, which have backups
        sums = (coded_matmul(each, np.ones(each.shape[1])) for each in (present, present.T))
        by_row, by_column = dask.compute(*sums)
    else:
        by_row, by_column = present.sum(axis=1), present.sum(axis=0)
    has_row, has_column = by_row > 0, by_column > 0
    if not has_row.any():
        raise CodedValueError("The array is empty, or all NaN. Select a part that holds numbers.")
    if gaps := int(has_row.sum() * has_column.sum() - by_row.sum()):
        raise CodedValueError(
            f"{gaps:,} entries are NaN at places that hold numbers at other times. Fill them with "
            "`fillna` or `interpolate_na`, or mask those places throughout with `where`."
        )
    return has_row, has_column


def _masked(vectors: Any, is_present: np.ndarray) -> Any:
    """Return the vectors with a row of NaN for each one that was left out."""
    if is_present.all():
        return vectors
    nearest = np.maximum(0, np.cumsum(is_present) - 1)
    return np.where(is_present[:, None], vectors[nearest], vectors.dtype.type(np.nan))
