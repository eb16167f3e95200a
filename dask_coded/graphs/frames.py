"""Turn a lazy DataFrame into a dask array whose columns go by name in every partition."""

from __future__ import annotations

import sys
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.task_spec import Alias, Task, TaskRef

from dask_coded.errors import CodedValueError


def is_lazy_frame(value: Any) -> bool:
    """Return whether this is a Dask DataFrame or Series."""
    dd = sys.modules.get("dask.dataframe")
    return dd is not None and isinstance(value, dd.DataFrame | dd.Series)


def as_array(frame: Any) -> da.Array:
    """Return its values. Dask's own `values` takes each partition's columns in their own order."""
    frame, like = frame.optimize(fuse=False), frame.to_dask_array()
    # `from_delayed(verify_meta=False)` gives its aliases the wrong keys, which breaks fusion.
    graph = {
        key: Alias(key, node.target) if isinstance(node, Alias) else node
        for key, node in frame.__dask_graph__().items()
    }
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
