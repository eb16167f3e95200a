"""How a default `CodedArray` is kept: as ordinary chunks, with parity and mixtures beside them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed import Client, Future
from tlz import identity

from dask_coded.coding.chunks import is_on_device, is_pydata, is_sparse
from dask_coded.coding.code import Code, Side
from dask_coded.coding.parity import mixtures
from dask_coded.coding.quorum import Tolerance
from dask_coded.compat.fusion import Alias
from dask_coded.matmul.cloning import cloneable
from dask_coded.operands import chunking
from dask_coded.operands.lazy import Pinned
from dask_coded.planning import storage
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Chunks
from dask_coded.plugin import queries
from dask_coded.stored import forms, inspection, keeping
from dask_coded.stored.durability import queries as stored
from dask_coded.stored.durability import tasks
from dask_coded.stored.health import Health

Position = tuple[int, int]

# Appended rows of less than this are sooner stored again than given tasks and parity of their own.
_TINY_BYTES = 2**19
_LEAST_BYTES = 2**16  # of an appended chunk that is split off for another worker
_SPARSE_ROW_BYTES = 2**10  # what a row is taken for, since lazy chunks do not say how full they are


class Part(NamedTuple):
    """Chunks that were stored together: by `encode`, or by one `append`."""

    array: da.Array  # lazy, or persisted
    batch: str
    axis: int | None  # along which it was appended; None for the first


@dataclass(frozen=True, eq=False)
class ChunkStorage:
    """A matrix as parts. One that has grown shares all but its last part with its predecessor."""

    parts: tuple[Part, ...]
    meta: Any  # of the chunks that users see
    code: Code  # the shape of a stripe, as it was when the matrix was encoded
    side: Side
    tolerance: Tolerance
    is_exact: bool = False
    skips_nan: bool = False  # products take NaN for zero
    sparse_nbytes: float = math.nan

    def holding(self, matrix: da.Array, environment: Environment) -> ChunkStorage:
        """Return a lazy storage like this one, of another matrix."""
        return replace(self, parts=(self._part(matrix, None, environment),))

    def _part(self, array: da.Array, axis: int | None, environment: Environment) -> Part:
        is_mixed = self._gets_mixtures(array) and not axis
        rows = (self.meta.dtype.str, array.shape[1]) if is_mixed else None
        after = None if axis is None else self.parts[-1].batch
        token = tokenize(
            array.name, self.meta.dtype, self.tolerance, rows, after, environment.losses
        )
        options = {"batch": f"encode-{token}", "tolerance": self.tolerance, "after": after}
        convert = converter(self.meta)
        keep = keeping.role(functools.partial(tasks.keep, convert=convert), rows=rows, **options)
        return Part(keeping.marked(array, keep, convert(self.meta)), f"encode-{token}", axis)

    def _gets_mixtures(self, array: da.Array) -> bool:
        is_dense = type(array._meta) is np.ndarray
        is_wanted = not (self.is_exact or self.skips_nan)
        return is_dense and is_wanted and mixtures.suits(self.meta.dtype, array.chunks[1])

    # The matrix

    @functools.cached_property
    def chunks(self) -> tuple[Chunks, ...]:
        chunks = list(self.parts[0].array.chunks)
        for part in self.parts[1:]:
            chunks[part.axis or 0] += part.array.chunks[part.axis]
        return tuple(chunks)

    @functools.cached_property
    def keys(self) -> dict[Position, Key]:
        """The key of each stored chunk, by its position."""
        keys, ends = dict[Position, Key](), [0, 0]
        for array, _, axis in self.parts:
            top, left = ends[0] if axis == 0 else 0, ends[1] if axis == 1 else 0
            keys |= {
                (top + i, left + j): (array.name, i, j) for i, j in np.ndindex(array.numblocks)
            }
            ends = [top + array.numblocks[0], left + array.numblocks[1]]
        return keys

    @functools.cached_property
    def nodes(self) -> dict[Key, Any]:
        """The task, the future or the value of each stored chunk."""
        layers = (part.array.dask.layers[part.array.name] for part in self.parts)
        return {key: layer[key] for layer in layers for key in layer}

    @functools.cached_property
    def _stored(self) -> da.Array:
        """The stored chunks, as one array.

        `Client.cancel` ends every future that it finds in a graph, so those of the earlier parts,
        which other arrays share, are tucked into tasks.
        """
        *earlier, last = (part.array for part in self.parts)
        if not earlier:
            return last
        name, layer = f"coded-rows-{tokenize([part.batch for part in self.parts])}", {}
        for position, key in self.keys.items():
            is_shared = isinstance(self.nodes[key], Future) and key[0] != last.name
            own = (name, *position)
            layer[own] = Task(own, identity, self.nodes[key]) if is_shared else Alias(own, key)
        visible = [x for x in earlier if not isinstance(self.nodes[x.name, 0, 0], Future)]
        graph = cloneable(HighLevelGraph.from_collections(name, layer, [*visible, last]))
        return da.Array(graph, name, self.chunks, meta=last._meta)

    @functools.cached_property
    def array(self) -> da.Array:
        if not is_pydata(self.meta):
            return self._stored
        return self._stored.map_blocks(type(self.meta).from_scipy_sparse, meta=self.meta)

    def operand(self, transposed: bool) -> da.Array:
        """Return the matrix or its transpose, for a product to read where it lies."""
        array = self._stored
        if self.skips_nan:
            array = array.map_blocks(forms.without_nan, meta=array._meta)
        array = array.T if transposed else array
        pinned = Pinned(array.dask, array.name, array.chunks, meta=array._meta)
        pinned.read = functools.partial(_read, self.keys, transposed, self.skips_nan)
        return pinned

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.nodes[self.parts[-1].array.name, 0, 0], Task)

    @property
    def client(self) -> Client | None:
        """The client of the cluster where all the chunks are persisted, or None."""
        node = self.nodes[self.parts[-1].array.name, 0, 0]
        return (node.client or queries.current_client()) if isinstance(node, Future) else None

    @property
    def has_mixtures(self) -> bool:
        return self._gets_mixtures(self._stored)

    @property
    def redundancy(self) -> float:
        """The ratio of the bytes that are kept to the bytes of the matrix, by design."""
        if is_on_device(self.meta):  # such chunks are kept as whole copies
            return 1 + self.code.shards - self.code.threshold
        return 1 + (1 + self.has_mixtures) * (self.code.shards / self.code.threshold - 1)

    def nbytes(self) -> float:
        """Return the bytes that are kept. Only a cluster knows those of lazy sparse chunks."""
        if not is_sparse(self.meta):
            plain = self._stored.nbytes
        elif math.isnan(plain := self.sparse_nbytes) and not self.is_lazy:
            if self.client:
                return queries.ask(self.client, stored.nbytes, list(self.nodes)) or math.nan
            plain = sum(map(forms.sparse_nbytes, self.nodes.values()))
        return plain if math.isnan(plain) else round(plain * self.redundancy)

    # New storages

    def persisted(self, persist: Callable[[Any], Any]) -> ChunkStorage:
        """Return the storage with its chunks in memory. Those that are there already stay."""
        if not self.is_lazy:
            return self
        lazy = [
            part.array for part in self.parts if isinstance(self.nodes[part.array.name, 0, 0], Task)
        ]
        graph = HighLevelGraph.merge(*(array.dask for array in lazy))
        keys = [key for key, node in self.nodes.items() if isinstance(node, Task)]
        return self.with_results(keeping.persisted(graph, keys, persist))

    def with_results(self, results: Mapping[Key, Any]) -> ChunkStorage:
        """Return the storage in which these futures or values stand for their tasks."""

        def done(array: da.Array) -> da.Array:
            keys = [(array.name, *index) for index in np.ndindex(array.numblocks)]
            if keys[0] not in results:
                return array
            graph = HighLevelGraph.from_collections(array.name, {key: results[key] for key in keys})
            return da.Array(graph, array.name, array.chunks, meta=array._meta)

        return replace(self, parts=tuple(x._replace(array=done(x.array)) for x in self.parts))

    def skipping_nan(self) -> ChunkStorage:
        """Return a lazy storage whose products take NaN for zero. NaN would spoil mixtures."""
        return replace(self, skips_nan=True).holding(self._stored, Environment.find(code=self.code))

    def checked(self, parts: slice = slice(None)) -> da.Array:
        """Return some parts as one array, in which any damaged chunk is rebuilt from parity."""
        first, *others = self.parts[parts]
        view = replace(self, parts=(first._replace(axis=None), *others))
        return keeping.marked(replace(view, skips_nan=False).operand(False), keeping.role())

    def restored(self, tolerance: Tolerance, environment: Environment) -> ChunkStorage:
        """Return a lazy storage of the same chunks, spread and given parity anew."""
        array, workers = self.checked(), environment.cluster.workers
        if not is_sparse(self.meta):
            axis = self._long_axis()
            array = chunking.in_chunks(
                array, keeping.spread(self.chunks, axis, array.dtype, workers)
            )
        code = code_of(keeping.stripe_shape(environment, tolerance), self.side)
        return replace(self, tolerance=tolerance, code=code).holding(array, environment)

    def _long_axis(self) -> int:
        rows, columns = self.chunks
        return int(len(columns) > 1 and sum(columns) > sum(rows))

    def appended(self, new: Any, axis: int) -> ChunkStorage:
        """Return a lazy storage with a block at the end of an axis. Small last parts join it."""
        environment, across = Environment.find(code=self.code), self.chunks[1 - axis]
        line_bytes = _SPARSE_ROW_BYTES if is_sparse(self.meta) else sum(across) * new.dtype.itemsize
        tail = itertools.takewhile(lambda part: part.axis in (axis, None), reversed(self.parts))
        lengths = tuple(part.array.shape[axis] for part in tail)[::-1]
        kept = len(self.parts) - storage.absorbed(lengths, new.shape[axis], line_bytes, _TINY_BYTES)

        def along(chunks: Chunks) -> tuple[Chunks, ...]:
            return (across, chunks) if axis else (chunks, across)

        new = chunking.in_chunks(new, along(chunking.chunks_of(new)[axis]))
        if is_sparse(self.meta):  # in one format, since not every one can be joined and cut
            new = new.map_blocks(converter(self.meta), meta=self._stored._meta)
        if kept < len(self.parts):
            new = da.concatenate([self.checked(slice(kept, None)), new], axis)
        if not math.isnan(nbytes := new.shape[axis] * line_bytes):
            workers = min(environment.cluster.workers, max(1, nbytes // _LEAST_BYTES))
            chunks = (new.shape[axis],) if nbytes < 3 * storage.FINAL_BYTES else new.chunks[axis]
            new = chunking.in_chunks(new, keeping.spread(along(chunks), axis, new.dtype, workers))
        head = replace(self, parts=self.parts[:kept], sparse_nbytes=math.nan)
        return replace(
            head, parts=(*head.parts, head._part(new, axis if kept else None, environment))
        )

    # Inspection

    def health(self) -> Health:
        """Return the health. Chunks that are not on a cluster count as if they had been placed."""
        if self.client and (found := queries.ask(self.client, stored.health, list(self.nodes))):
            return found
        shards, (workers, hosts) = self.code.shards, self.tolerance
        if self.client:  # the scheduler has yet to hear of them
            return Health(-1, 0, shards, 0, -1)
        return Health(workers, shards, 0, shards, hosts if queries.current_client() else workers)

    def verify(self) -> list[str]:
        return inspection.verify_keys(self.client, list(self.nodes)) if self.client else []


def code_of(shape: tuple[int, int], side: Side) -> Code:
    """Return the `Code` that has as many blocks and shards as a stripe has data and pieces."""
    data, parity = shape
    return Code(*((data, 1) if side == "left" else (1, data)), 1, data + parity)


def converter(meta: Any) -> Callable[[Any], Any]:
    """Return the function that brings chunks into the stored form of a matrix like this."""
    return functools.partial(forms.by_rows, dtype=meta.dtype, sparse=is_sparse(meta))


def _read(
    keys: Mapping[Position, Key], transposed: bool, skips_nan: bool, index: tuple[int, ...]
) -> Task | TaskRef:
    chunk = TaskRef(keys[index[::-1] if transposed else index])  # type: ignore[index]
    chunk = Task(None, forms.without_nan, chunk) if skips_nan else chunk
    return Task(None, forms.transposed, chunk) if transposed else chunk
