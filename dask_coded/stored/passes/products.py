"""Products that are computed at once. A solver's product is less work than building its graph."""

from __future__ import annotations

import contextlib
import itertools
import logging
from typing import Any

import dask
import numpy as np

from dask_coded.backups.protection import origin_of
from dask_coded.coding import precision
from dask_coded.coding.chunks import is_on_device
from dask_coded.errors import CodedTypeError
from dask_coded.matmul.api import coded_matmul
from dask_coded.matmul.threads import kernel
from dask_coded.operands import entry, validation
from dask_coded.operands.view import View
from dask_coded.plugin import queries
from dask_coded.stored import forms
from dask_coded.stored.chunk_storage import ChunkStorage
from dask_coded.stored.passes import rounds

logger = logging.getLogger(__name__)

# No more than this passes through the scheduler for one product.
MOST_BYTES = 2**27


def matmul(matrix: View, other: Any, dtype: Any = None) -> np.ndarray:
    """Return ``matrix @ other``, for a matrix that is persisted."""
    matrix, other, dtype = entry.for_matmul(matrix, other, dtype)
    storage, resources = matrix._storage, dask.get_annotations().get("resources")
    client = storage.client
    check_may_block(client)
    is_plain = isinstance(storage, ChunkStorage) and type(other) is np.ndarray
    if is_plain and other.ndim <= 2 and not resources:  # only tasks wait for resources
        block = other.reshape(len(other), 1) if other.ndim == 1 else other
        if (product := _of_chunks(matrix, block, dtype)) is not None:
            return product[:, 0] if other.ndim == 1 else product
    if client and not resources:
        key = next(iter(storage.nodes)) if matrix._shards is None else matrix._shards.node.key
        resources = queries.resources_of(client, key)
    with dask.annotate(resources=resources) if resources else contextlib.nullcontext():
        return coded_matmul(matrix, other, dtype=dtype).compute()


def gram_matmul(matrix: View, block: Any, dtype: np.dtype) -> np.ndarray:
    """Return ``matrix.conj().T @ (matrix @ block)``, in one pass if its chunks are whole rows."""
    storage = matrix._storage
    check_may_block(storage.client)
    if _suits_one_pass(matrix, block, dtype):
        terms = [rounds.Term(key, block) for key in storage.keys.values()]
        how = {"across": matrix._transposed, "dtype": dtype, "skips_nan": storage.skips_nan}
        if sums := _sums(storage, rounds.Pass(terms, kernel(forms.gram_times, **how))):
            return sums[0]
        logger.info("A Gram product takes two passes, because a worker could not answer.")
    return matmul(matrix.T, matmul(matrix, block, dtype).conj(), dtype).conj()


def check_may_block(client: Any) -> None:
    """Refuse to compute at once for an asynchronous client."""
    if client and client.asynchronous:
        raise CodedTypeError(
            "This is computed at once, which would block an asynchronous client. Call it in "
            "another thread. For a product, there is also `await client.compute(X @ w)`."
        )


def _suits_one_pass(matrix: View, block: Any, dtype: np.dtype) -> bool:
    storage = matrix._storage
    if not isinstance(storage, ChunkStorage) or is_on_device(storage.meta):
        return False
    if type(block) is not np.ndarray or dask.get_annotations().get("resources"):
        return False
    copies = min(len(storage.keys), storage.code.shards)
    return matrix.numblocks[1] == 1 and 0 < 2 * copies * block.size * dtype.itemsize <= MOST_BYTES


def _sums(storage: ChunkStorage, request: rounds.Pass) -> rounds.Sums | None:
    if client := storage.client:
        return queries.ask(client, rounds.run, request._replace(origin=origin_of(client)))
    chunks = (storage.nodes[term.key] for term in request.terms)
    return rounds.summed(request.multiply, request.terms, *chunks)


def _of_chunks(matrix: View, block: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Return the product by one pass over the stored chunks, or None if that takes tasks."""
    storage, across, (kept, summed) = matrix._storage, matrix._transposed, matrix.chunks
    if validation.is_unknown(kept + summed) or is_on_device(storage.meta):
        return None
    copies = min(len(storage.keys), storage.code.shards)
    entries = block.shape[1] * (copies * matrix.shape[not across] + matrix.shape[across])
    if not (block.size and sum(kept) and precision.is_codable(dtype)):
        return None
    if entries * dtype.itemsize > MOST_BYTES:
        return None
    edges = itertools.pairwise(itertools.accumulate(summed, initial=0))
    pieces = [block[start:stop].copy() for start, stop in edges]
    terms = [
        rounds.Term(key, pieces[at[not across]], at[across]) for at, key in storage.keys.items()
    ]
    multiply = kernel(forms.times, across=across, dtype=dtype, skips_nan=storage.skips_nan)
    tol = precision.default_tol(dtype) if storage.has_mixtures else None
    sums = _sums(storage, rounds.Pass(terms, multiply, across, tol))
    with np.errstate(over="ignore"):
        return np.concatenate([sums[n] for n in range(len(kept))]).astype(dtype) if sums else None
