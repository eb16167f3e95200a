"""What all our graphs share: names, a limit on size, and tiles that are sums of decodes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dask_coded import settings
from dask_coded.codes.quorum import Quorum
from dask_coded.errors import CodedValueError
from dask_coded.graphs.lazy import identity_of, source_of
from dask_coded.graphs.threads import kernel
from dask_coded.kernels import multiply, precision
from dask_coded.planning.sizes import Chunks
from dask_coded.scheduling.installation import Installer
from dask_coded.scheduling.roles import Decode, Role, RoleTask

Index = tuple[int, ...]

_FAN_IN = 4


def check_size(tasks: int) -> None:
    limit = settings.max_tasks()
    if tasks > limit:
        raise CodedValueError(
            f"This needs about {tasks:,} tasks, and the limit is {limit:,.0f}. Use larger "
            "`chunks`, work on a slice at a time, or raise the setting `coded.max-tasks`."
        )


class Builder:
    """Collects tasks named ``coded-<kind>-<token>``; ``identity`` is all that they depend on."""

    def __init__(self, *identity: Any) -> None:
        if dask.config.get("array.query-planning", None):
            raise CodedValueError(
                "dask-coded builds task graphs, which Dask's array query planning cannot hold. "
                "Unset `array.query-planning` before importing dask.array."
            )
        settings.check_names()
        self._spares = settings.spares()
        self._token = tokenize(*map(identity_of, identity), self._spares)
        self._tasks: dict[Any, Task] = {}

    def name(self, kind: str) -> str:
        return f"coded-{kind}-{self._token}"

    def add(self, kind: str, index: Index, function: Callable[..., Any], *args: Any) -> TaskRef:
        key = (self.name(kind), *index)
        if key not in self._tasks:
            task_type = RoleTask if isinstance(function, Role) else Task
            self._tasks[key] = task_type(key, function, *args)
        return TaskRef(key)

    def graph(self, kind: str, inputs: Sequence[Any]) -> HighLevelGraph:
        lazy = [source_of(each) for each in inputs if dask.is_dask_collection(each)]
        return HighLevelGraph.from_collections(self.name(kind), self._tasks, lazy)

    def tiled(
        self,
        products: Callable[[Index, int], Sequence[TaskRef]],
        *,
        decode: Callable[..., Any],
        quorum: Quorum,
        parts: int,
        chunks: Sequence[Chunks],
        meta: Any,
        inputs: Sequence[Any],
        drop: tuple[int, ...] = (),
        predicted_seconds: float | None = None,
    ) -> da.Array:
        """An array whose every tile is the sum of ``parts`` decodes of ``products(tile, part)``.

        The axes in ``drop`` have length one, and are left out of the array.
        """
        dtype = meta.dtype
        decode = kernel(decode, dtype=dtype if parts == 1 else precision.partial(dtype))
        if drop:
            decode = functools.partial(_squeezed, decode, drop)
        role = Decode(
            decode,
            installer=Installer(),
            quorum=quorum,
            spares=self._spares,
            predicted_seconds=predicted_seconds,
        )
        for tile in itertools.product(*(range(len(sizes)) for sizes in chunks)):
            index = without(tile, drop)
            if parts == 1:
                self.add("decode", index, role, *products(tile, 0))
            else:
                terms = [
                    self.add("decode", (*index, part), role, *products(tile, part))
                    for part in range(parts)
                ]
                self._sum(index, terms, dtype)
        kind = "decode" if parts == 1 else "sum"
        return da.Array(self.graph(kind, inputs), self.name(kind), without(chunks, drop), meta=meta)

    def _sum(self, index: Index, terms: Sequence[TaskRef], dtype: np.dtype, level: int = 0) -> None:
        if len(terms) <= _FAN_IN:
            self.add("sum", index, functools.partial(multiply.total, dtype=dtype), *terms)
            return
        add_up = functools.partial(multiply.total, dtype=precision.partial(dtype))
        sums = [
            self.add("subtotal", (*index, level, start), add_up, *terms[start : start + _FAN_IN])
            for start in range(0, len(terms), _FAN_IN)
        ]
        self._sum(index, sums, dtype, level + 1)


def without(values: Sequence[Any], axes: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(value for axis, value in enumerate(values) if axis not in axes)


def _squeezed(decode: Callable[..., Any], axes: tuple[int, ...], *products: Any) -> Any:
    return decode(*products).squeeze(axes)
