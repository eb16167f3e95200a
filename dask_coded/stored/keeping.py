"""The tasks that mark chunks for keeping, and the choices that `persist` and `encode` share."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from dask_coded.backups.roles import Keep
from dask_coded.coding.parity import galois, stripes
from dask_coded.coding.quorum import Tolerance
from dask_coded.errors import CodedValueError
from dask_coded.matmul.builder import Builder
from dask_coded.operands.lazy import read
from dask_coded.operands.validation import check_size
from dask_coded.planning import storage
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Chunks
from dask_coded.plugin.installation import Installer
from dask_coded.stored.durability import tasks
from dask_coded.text import counted

_LEAST_BYTES = 2**20  # of a chunk that is split off for more workers than one stripe has


class _Worker(NamedTuple):
    host: int
    number: int


def tolerance_in(environment: Environment, hosts: int) -> Tolerance:
    """Return the tolerance that is asked for, if the cluster could give it."""
    if environment.exists and hosts >= len(environment.by_host) > 0 and hosts:
        found = len(environment.by_host)
        raise CodedValueError(
            f"The workers are on {counted(found, 'host')}, which cannot spare {hosts}. "
            f"Use `hosts` <= {found - 1}, or add workers on other machines."
        )
    if max(environment.stragglers, hosts) > (most := galois.MOST_PIECES - stripes.WIDEST):
        raise CodedValueError(f"Stored data can outlive at most {most} workers. Ask for fewer.")
    return Tolerance(environment.stragglers, hosts)


def stripe_shape(environment: Environment, tolerance: Tolerance) -> tuple[int, int]:
    """Return how many pieces of data, and of parity, a stripe should have on this cluster."""
    by_host = environment.by_host if environment.exists else ()
    if sum(by_host) <= tolerance.workers:
        by_host = (1,) * max(environment.cluster.workers, max(tolerance) + 1)
    workers = [_Worker(host, n) for host, count in enumerate(by_host) for n in range(count)]
    return stripes.shape(workers, tolerance)


def spread(chunks: Sequence[Chunks], axis: int, dtype: np.dtype, workers: int) -> list[Chunks]:
    """Return these chunks, split along an axis if there are too few or too uneven to spread."""
    nbytes = math.prod(map(sum, chunks)) * dtype.itemsize
    if math.isnan(nbytes):
        return list(chunks)
    workers = min(workers, max(stripes.WIDEST + 2, nbytes // _LEAST_BYTES))
    others = math.prod(len(each) for number, each in enumerate(chunks) if number != axis)
    split = storage.spread(chunks[axis], -(-workers // others))
    return [split if number == axis else each for number, each in enumerate(chunks)]


def role(function: Callable[[Any], Any] = tasks.keep, **options: Any) -> Keep:
    """Return the function of a task that stores its argument. The options are those of `Keep`."""
    return Keep(function, installer=Installer(), **options)


def marked(array: da.Array, keep: Keep, meta: Any = None) -> da.Array:
    """Return an array with the same chunks, whose tasks have this role."""
    check_size(array.npartitions)
    builder = Builder(array, keep.batch)
    for index in np.ndindex(array.numblocks):
        builder.add("chunk", index, keep, read(array, index))
    graph = builder.graph("chunk", [array])
    return da.Array(
        graph, builder.name("chunk"), array.chunks, meta=array._meta if meta is None else meta
    )


def is_result(node: Any) -> bool:
    """Return whether this entry of a graph is a future or a computed chunk, and not a task."""
    return isinstance(node, TaskRef) or not (hasattr(node, "dependencies") or type(node) is tuple)


def persisted(
    graph: HighLevelGraph, keys: Sequence[Key], persist: Callable[..., Any]
) -> dict[Key, Any]:
    """Return the futures of some keys of a graph, or with no cluster their values."""
    lazy = [key for key in keys if isinstance(graph[key], Task)]
    found = persist(_Keys(graph, lazy)) if lazy else {}
    return {key: found[key] if key in found else graph[key] for key in keys}


def persister(**options: Any) -> Callable[[Any], Any]:
    """Return `dask.persist` of one collection, with these options."""
    return lambda collection: dask.persist(collection, traverse=False, **options)[0]


@dataclass(eq=False)
class _Keys:
    """A Dask collection of any keys of a graph, so that `dask.persist` can take them."""

    graph: HighLevelGraph
    keys: list[Key]

    __dask_optimize__ = staticmethod(da.Array.__dask_optimize__)
    __dask_scheduler__ = staticmethod(da.Array.__dask_scheduler__)

    def __dask_graph__(self) -> HighLevelGraph:
        return self.graph

    def __dask_keys__(self) -> list[Key]:
        return self.keys

    def __dask_tokenize__(self) -> list[Key]:
        return self.keys

    def __dask_postcompute__(self) -> tuple[Any, tuple[()]]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Callable[[Mapping[Key, Any]], Any], tuple[()]]:
        return dict, ()
