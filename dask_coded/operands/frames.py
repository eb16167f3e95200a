"""Turn a lazy DataFrame into a dask array whose columns go by name in every partition."""

from __future__ import annotations

import sys
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from dask_coded.compat.fusion import Alias
from dask_coded.errors import CodedValueError


def is_lazy_frame(value: Any) -> bool:
    dd = sys.modules.get("dask.dataframe")
    return dd is not None and isinstance(value, dd.DataFrame | dd.Series)


def graph_of(frame: Any) -> dict[Any, Any]:
    """Return a frame's tasks, mending the aliases of `from_delayed(verify_meta=False)`."""
    return {
        key: Alias(key, node.target) if isinstance(node, Alias) else node
        for key, node in frame.__dask_graph__().items()
    }


def checked_for_rounding(value: Any) -> Any:
    """Return the value, but refuse a frame whose integers would round in a common type."""
    pd = sys.modules.get("pandas")
    if pd and isinstance(value, pd.DataFrame):
        return _unrounded(value)
    if is_lazy_frame(value) and value.ndim == 2 and len(set(value.dtypes)) > 1:
        return value.map_partitions(_unrounded, meta=value._meta, enforce_metadata=False)
    return value


def _unrounded(frame: Any) -> Any:
    common = frame.iloc[:0].to_numpy().dtype
    for name, column in frame.items():
        if common.kind in "fc" and column.dtype.kind in "iu":
            whole = column.to_numpy()
            with np.errstate(invalid="ignore"):
                is_exact = (whole.astype(common).real.astype(whole.dtype) == whole).all()
            if not is_exact:
                raise CodedValueError(
                    f"The column {name!r} holds integers that {common} would round. Drop it, or "
                    "keep the frame as it is with `dask_coded.persist`."
                )
    return frame


def as_array(frame: Any) -> da.Array:
    """Return a frame's values. Dask's `values` would let each partition order its columns."""
    frame, like = frame.optimize(fuse=False), frame.to_dask_array()
    graph = graph_of(frame)
    name, columns = f"values-{tokenize(frame)}", frame.columns if frame.ndim == 2 else None
    for number, partition in enumerate(frame.__dask_keys__()):
        key = (name, number, 0)[: 1 + frame.ndim]
        graph[key] = Task(key, _values, TaskRef(partition), columns)
    chunks = (float("nan"),) * frame.npartitions, *like.chunks[1:]
    return da.Array(graph, name, chunks, meta=like._meta)


def _values(partition: Any, columns: Any) -> Any:
    if columns is None or partition.columns.equals(columns):
        return partition.values
    if not columns.is_unique or set(partition.columns) != set(columns):
        raise CodedValueError(
            f"A partition has the columns {list(partition.columns[:10])}, and its DataFrame has "
            f"{list(columns[:10])}. Give every partition the same columns, as with `usecols=`."
        )
    return partition[columns].values
