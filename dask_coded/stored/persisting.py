"""`persist`, which keeps any collection in the cluster's memory with parity."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.utils import key_split

from dask_coded.backups.roles import Keep
from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedTypeError
from dask_coded.operands import chunking, entry, frames
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Chunks
from dask_coded.stored import keeping
from dask_coded.stored.coded_array import CodedArray

_SMALL_BYTES = 2**24  # whole copies of less cost too little to change a user's chunks for


def persist(
    x: Any, *, stragglers: int | None = None, hosts: int | None = None, **options: Any
) -> Any:
    """Keep a collection in the cluster's memory, so that losing workers loses no bit of it.

    The chunks are those that ``x.persist()`` would make, with parity beside them. A lost chunk is
    rebuilt in the background, and jobs that read the data do not wait for a slow or frozen worker.
    Once `distributed.wait` has returned, the data outlives the loss of ``stragglers`` workers. If
    the cluster cannot give that much, a `CodedWarning` says so.

    Parameters
    ----------
    x : dask array, DataFrame or Series, or xarray DataArray or Dataset
        A large array is split along its longest axis if it has too few chunks to spread.
    stragglers : int, optional
        How many workers may fail at once. The default is one in eight, from one to four.
    hosts : int, optional
        How many whole machines may fail instead, with all their workers. The default is none.
    **options
        As in `distributed.Client.persist`, such as ``workers`` and ``resources``.

    Returns
    -------
    The same type as ``x``. With no cluster it is simply ``x.persist()``.

    Examples
    --------
    >>> import dask.array as da
    >>> kept = persist(da.arange(24, chunks=6).reshape(2, 3, 4), stragglers=1)
    >>> int(kept.sum())
    276
    """
    if isinstance(x, CodedArray) and hosts is None:
        return (x if stragglers is None else x.reencode(stragglers=stragglers)).persist(**options)
    xr = sys.modules.get("xarray")
    is_labelled = xr is not None and isinstance(x, xr.DataArray | xr.Dataset)
    if not (is_labelled or isinstance(x, da.Array) or frames.is_lazy_frame(x)):
        raise CodedTypeError(
            "`persist` keeps a dask array, DataFrame or Series, or an xarray DataArray or Dataset, "
            f"not a {type(x).__name__}. Make it one of those first, as with `da.from_array`. "
            "`encode` takes a NumPy or SciPy matrix as it is."
        )
    entry.check_reachable(x)
    hosts = whole_number("hosts", 0 if hosts is None else hosts, least=0)
    environment = Environment.find(stragglers, hosts=hosts)
    tolerance, workers = keeping.tolerance_in(environment, hosts), environment.cluster.workers

    def kept(arrays: Sequence[da.Array]) -> Sequence[da.Array]:
        token = tokenize([each.name for each in arrays], tolerance, environment.losses)
        keep = keeping.role(batch=f"{key_split(arrays[0].name)}-{token}", tolerance=tolerance)
        return _persisted(arrays, keep, options)

    if is_labelled:
        return _of_xarray(x, kept, workers)
    return kept([_spread(x, workers)])[0] if isinstance(x, da.Array) else _of_frame(x, kept)


def _persisted(arrays: Sequence[da.Array], keep: Keep, options: dict[str, Any]) -> Sequence[Any]:
    return dask.persist(*(keeping.marked(each, keep) for each in arrays), traverse=False, **options)


def default_chunks(array: da.Array, workers: int) -> Sequence[Chunks]:
    """Return an array's own chunks, split if it is large and has too few to spread."""
    if not (array.ndim and array.nbytes > _SMALL_BYTES):
        return array.chunks
    axis = int(np.argmax(array.shape))
    chunks = keeping.spread(array.chunks, axis, array.dtype, workers)
    if chunks[axis] != array.chunks[axis]:  # Zarr takes only equal chunks, and a shorter last one
        (chunks[axis],) = da.core.normalize_chunks(max(chunks[axis]), (array.shape[axis],))
    return chunks


def _spread(array: da.Array, workers: int) -> da.Array:
    array = array.copy()  # a plain one, whatever it was
    chunks = default_chunks(array, workers)
    return array if chunks is array.chunks else chunking.in_chunks(array, chunks)


def _of_frame(frame: Any, kept: Callable[..., Sequence[da.Array]]) -> Any:
    """Persist a DataFrame, by keeping its partitions as the chunks of an array of objects."""
    frame = frame.optimize()
    (name, _), *_ = keys = frame.__dask_keys__()
    partitions = da.Array(frames.graph_of(frame), name, ((1,) * len(keys),), object)
    (array,) = kept([partitions])
    arguments = frame._meta, frame.divisions, array.__dask_keys__(), key_split(name)
    return sys.modules["dask.dataframe"].from_graph(dict(array.dask), *arguments)


def _of_xarray(x: Any, kept: Callable[..., Sequence[da.Array]], workers: int) -> Any:
    """Persist the lazy variables. Several keep their chunks, which must go on matching."""
    x = x.copy(deep=False)
    is_dataset = hasattr(x, "data_vars")
    data = x.data_vars.variables.values() if is_dataset else [x.variable]
    own = *data, *x.coords.variables.values()  # the first gives the stored data its name
    lazy = [variable for variable in own if variable.chunks is not None]
    arrays = [variable.data.copy() for variable in lazy]
    arrays = [_spread(arrays[0], workers)] if len(arrays) == 1 else arrays
    for variable, array in zip(lazy, kept(arrays) if arrays else ()):
        variable.data = array
    return x
