"""Work out which dimensions are summed, and what the result's labels are."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import dask
import dask.array as da
import xarray as xr

from dask_coded.errors import CodedValueError

Dims = Sequence[Hashable]


def named(dim: Any, known: Dims) -> list[Hashable]:
    """Return the dimensions that ``dim`` names, in the order of ``known``."""
    if dim is ...:
        return list(known)
    names = [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else list(dim)
    if unknown := [name for name in names if name not in known]:
        raise CodedValueError(f"There is no dimension {unknown[0]!r}. Choose from {list(known)}.")
    return [name for name in known if name in names]


def without(dims: Dims, *others: Dims) -> list[Hashable]:
    return [name for name in dims if not any(name in other for other in others)]


def outline(array: xr.DataArray) -> xr.DataArray:
    """Return the array's labels, on data that takes no memory and is never computed."""
    return array.copy(deep=False, data=da.empty(array.shape, chunks=-1))


def labels_of_product(arrays: Sequence[xr.DataArray], summed: Dims) -> xr.DataArray:
    """Return the product's outline from xarray itself, so that its rules and options hold."""
    try:
        return xr.dot(*map(outline, arrays), dim=summed)
    except ValueError as error:
        raise CodedValueError(
            f"Arrays of sizes {[dict(each.sizes) for each in arrays]} cannot be aligned: {error}. "
            "Give each shared dimension one size, or an index in both."
        ) from error


def grouped(array: xr.DataArray, *groups: Dims) -> Any:
    """Return the array's data, with one axis for each group of dimensions."""
    data = array.variable.transpose(*(name for group in groups for name in group)).data
    return _reshaped(data, [math.prod(array.sizes[name] for name in group) for group in groups])


def labelled(data: Any, order: Dims, labels: xr.DataArray) -> xr.DataArray:
    """Undo `grouped`. ``order`` is that of the dimensions within ``data``."""
    data = _reshaped(data, [labels.sizes[name] for name in order])
    axes = [order.index(name) for name in labels.dims]
    return labels.copy(deep=False, data=data.transpose(axes) if axes else data)


def in_regular_chunks(result: xr.DataArray, *sources: xr.DataArray | xr.Variable) -> xr.DataArray:
    """Return a result in chunks that Zarr accepts, but for those that it shares with a source."""
    given = {pair for each in sources for pair in zip(each.dims, each.chunks or ())}
    sizes = {
        axis: max(chunks)
        for axis, (name, chunks) in enumerate(zip(result.dims, result.chunks or ()))
        if (name, chunks) not in given and set(chunks[:-1]) - {max(chunks)}
    }
    if not sizes:
        return result
    return result.copy(deep=False, data=result.data.rechunk(sizes, method="tasks"))


def _reshaped(data: Any, shape: list[int]) -> Any:
    if 0 in shape:  # which Dask cannot reshape
        return da.zeros(shape, dtype=data.dtype, chunks=-1)
    # A peer-to-peer rechunk needs every worker, and a frozen one would stop it.
    with dask.config.set({"array.rechunk.method": "tasks"}):
        return data.reshape(tuple(shape))
