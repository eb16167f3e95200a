"""Choose the chunks of a matrix that is to be stored, and make its storage."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_on_device, is_sparse
from dask_coded.coding.code import Code, Side
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.errors import warn
from dask_coded.operands import chunking, validation
from dask_coded.operands.validation import Operand, check_size
from dask_coded.planning import storage, tolerance
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Axis, Chunks, Cluster, even
from dask_coded.stored import forms, keeping
from dask_coded.stored.chunk_storage import ChunkStorage, code_of
from dask_coded.stored.shards import shard_graphs
from dask_coded.stored.shards.recoding import check_partner
from dask_coded.stored.shards.storage import ShardStorage
from dask_coded.text import counted


@dataclass(frozen=True)
class Request:
    """A checked matrix, and what the user has asked for."""

    matrix: Operand
    dtype: np.dtype
    side: Side
    stragglers: int | None
    hosts: int
    chunks: Any = "auto"

    def environment(self, code: Code | None = None) -> Environment:
        on_device = is_on_device(validation.sample_of(self.matrix))
        return Environment.find(self.stragglers, code, hosts=self.hosts, on_device=on_device)


def as_chunks(request: Request, like: Code | None = None, **options: Any) -> ChunkStorage:
    """Return the default storage. The options are fields of a `ChunkStorage`."""
    matrix, environment = request.matrix, request.environment()
    asked = keeping.tolerance_in(environment, request.hosts)
    if chunking.is_auto(request.chunks):
        chunks = default_chunks(matrix, request.dtype, environment.cluster)
    else:
        chunks = list(chunking.requested_chunks(request.chunks, matrix.shape, request.dtype))
    array = chunking.in_chunks(matrix, chunks)
    code = like or code_of(keeping.stripe_shape(environment, asked), request.side)
    if is_sparse(matrix):
        options["sparse_nbytes"] = forms.sparse_nbytes(matrix.astype(request.dtype, copy=False))
    meta = options.pop("meta") if "meta" in options else _stored_meta(array, request.dtype)
    empty = ChunkStorage((), meta, code, request.side, asked, **options)
    return empty.holding(array, environment)


def _stored_meta(array: Operand, dtype: np.dtype) -> Any:
    return (array._meta.tocsr() if is_sparse(array._meta) else array._meta).astype(dtype)


def default_chunks(matrix: Operand, dtype: np.dtype, cluster: Cluster) -> list[Chunks]:
    """Return the matrix's own chunks, as whole rows unless those are long, and enough of them."""
    rows, columns = chunking.chunks_of(matrix)
    sparse = is_sparse(validation.sample_of(matrix))
    if not validation.is_unknown(columns):
        columns = (sum(columns),) if sparse else storage.inner_chunks(Axis(columns))
    if validation.is_unknown(rows + columns):
        return [rows, columns]
    if is_sparse(matrix):  # by its entries, where a lazy one keeps to its own chunks
        count = max(1, math.ceil(forms.sparse_nbytes(matrix) / cluster.chunk_room))
        rows = even(sum(rows), max(1, -(-sum(rows) // count))) or (0,)
    elif not sparse:
        most = cluster.chunk_room // max(1, max(columns) * dtype.itemsize)
        rows = Axis(rows).regrouped(max(1, min(int(most), Axis(rows).largest)))
    axis = int(len(columns) > 1 and sum(columns) > sum(rows))
    return keeping.spread([rows, columns], axis, dtype, cluster.workers)


def as_shards(
    request: Request, code: Code, coded_as: np.dtype, like: shard_graphs.Shards | None = None
) -> ShardStorage:
    """Return the storage in a code. ``like`` has the shards of its partner, if there is one."""
    matrix, side, environment = request.matrix, request.side, request.environment(code)
    cluster, order = environment.cluster, slice(None, None, 1 if side == "left" else -1)
    if chunking.is_auto(request.chunks):
        present = chunking.chunks_of(matrix)[order]
        outer_axis, inner_axis = (Axis(c, fixed=validation.is_unknown(c)) for c in present)
        inner = like.inner if like is not None else storage.inner_chunks(inner_axis)
        outer = storage.outer_chunks(outer_axis, inner, coded_as, cluster, code.shards)
    else:
        outer, inner = chunking.requested_chunks(request.chunks, matrix.shape, request.dtype)[order]
    if like is not None:
        check_partner(chunking.chunks_of(matrix)[order][1], like)
        inner = like.inner
    check_size(len(outer) * len(inner) * code.shards)
    matrix = chunking.in_chunks(matrix, (outer, inner)[order])

    quorum = Quorum(Goal(code), precision.headroom(coded_as, Axis(inner).largest))
    hosts = request.hosts
    if like is not None and request.stragglers is None:
        stragglers = like.stragglers
    else:
        stragglers = _tolerance_of(quorum, cluster.workers, request.stragglers)
        hosts = hosts and _hosts_of(quorum, environment, hosts)
    (outer, inner), types = matrix.chunks[order], (request.dtype, coded_as)
    bands = max(1, cluster.workers // code.shards)
    encoding = Encoding(code, side, outer, inner, *types, stragglers, hosts, bands, cluster)
    return ShardStorage(shard_graphs.encoded(matrix, encoding, environment.losses), matrix)


def _tolerance_of(quorum: Quorum, workers: int, asked: int | None) -> int:
    """Return how many workers a user's code can lose. Warn if that is fewer than it seems."""
    code, kept = quorum.goal.code, max(0, tolerance.can_lose(quorum, workers))
    if shortfall := tolerance.shortfall(quorum, workers, asked):
        warn(shortfall)
    elif asked is None and not kept and workers > 1 and code.shards > code.threshold:
        warn(
            f"On {workers} workers, {code} cannot lose one: each holds more shards than it can "
            "spare. Give it more shards, or pass `stragglers=0` to accept that."
        )
    return kept if asked is None else min(asked, kept)


def _hosts_of(quorum: Quorum, environment: Environment, asked: int) -> int:
    by_host = environment.by_host if environment.exists else (1,) * environment.cluster.workers
    kept = max(0, tolerance.can_lose_hosts(quorum, by_host))
    if kept < asked:
        warn(
            f"{quorum.goal.code} on {counted(len(by_host), 'host')} tolerates the loss of {kept}, "
            f"not of the {asked} that `hosts` asks for. Give it more shards, or leave `code` out."
        )
    return min(kept, asked)
