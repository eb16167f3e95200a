"""`Rows` holds a matrix in chunks of whole rows, and makes passes over it."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client
from threadpoolctl import threadpool_limits

from dask_coded.backups.protection import origin_of
from dask_coded.backups.roles import SCRATCH
from dask_coded.coding.chunks import is_sparse
from dask_coded.linalg import alignment, passes
from dask_coded.linalg.kernels import linear, moments, strips
from dask_coded.linalg.kernels.moments import Detail, Moments
from dask_coded.matmul.threads import kernel
from dask_coded.operands import lazy, validation
from dask_coded.planning.sizes import even
from dask_coded.plugin import queries
from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.passes import products, rounds

logger = logging.getLogger(__name__)

# Dask warns of a graph of 10 MB, which a block of wide vectors is.
_LARGE_GRAPH, _LARGE_BYTES = "distributed.admin.large-graph-warning-threshold", 2**22
# With no more columns than this, finding the empty ones costs more than it can save.
_FEW_COLUMNS = 2**15
# A mean of this many standard deviations costs too many digits unless it is taken off first.
_FAR_MEAN = 100


class Centring(NamedTuple):
    """How a mean is taken off the rows, which is never done to the stored ones.

    Workers subtract the ``shift`` from each strip, which takes as long as a product. So where it
    loses no digits, the mean is an ``offset`` instead, and only changes a model's last row.
    """

    shift: np.ndarray | None
    offset: np.ndarray

    def model(self, block: np.ndarray, constants: Any = 0) -> np.ndarray:
        """Return the model with which a kernel computes ``(X - mean) @ block + constants``."""
        return np.vstack([block, constants - self.offset @ block])

    def adjoint(self, total: np.ndarray) -> np.ndarray:
        """Turn a kernel's ``[X, 1].T @ values`` into ``[X - mean, 1].T @ values``."""
        return total - np.multiply.outer(np.r_[self.offset.conj(), 0], total[-1])


@dataclass(frozen=True)
class Rows:
    """A matrix and its targets: in this process, or as dask arrays in matching chunks."""

    matrix: Any
    targets: Any = None
    verbose: bool = False  # whether a pass that is made once shows a progress bar
    is_weighted: bool = True  # if not, the targets' weights are all one
    source: CodedArray | None = None  # the stored matrix that they are read from
    used: np.ndarray | None = None  # if columns were dropped, a flag for each of the original ones
    client: Client | None = None  # on whose cluster they are kept, if they are
    workers: int = 0  # of that cluster

    @property
    def columns(self) -> int:
        """The matrix has this many columns."""
        return self.matrix.shape[1]

    @property
    def is_lazy(self) -> bool:
        """The matrix is a dask array, and not in this process."""
        return isinstance(self.matrix, da.Array)

    @property
    def is_sparse(self) -> bool:
        """The matrix's chunks are sparse."""
        return is_sparse(validation.sample_of(self.matrix))

    def kept(self, least_columns: int = 1) -> Rows:
        """Return the rows in memory, for many passes. Empty sparse columns may be dropped."""
        rows = self._persisted()
        if not self.is_sparse:
            return rows
        used = rows._used_columns(least_columns)
        sample = validation.sample_of(self.matrix)
        is_ready = getattr(sample, "format", "") == "csr" and sample.dtype == strips.double(sample)
        if is_ready and used is None:
            return rows
        columns = None if used is None else np.flatnonzero(used)
        compress = functools.partial(linear.compressed, columns=columns)
        width = self.columns if columns is None else len(columns)
        meta = linear.compressed(sample, columns=None) if self.is_lazy else None
        matrix = rows.mapped(compress, width=width, meta=meta)
        return replace(rows, matrix=matrix, used=used)._persisted()

    def _persisted(self) -> Rows:
        if not self.is_lazy:
            return self
        with dask.annotate(**{SCRATCH: True}):
            matrix, targets = dask.persist(lazy.source_of(self.matrix), self.targets)
        rows = replace(self, matrix=lazy.checked(matrix), targets=targets)
        if client := queries.current_client():
            return replace(rows, client=client, workers=queries.census(client)["workers"])
        return rows

    def _used_columns(self, least: int) -> np.ndarray | None:
        if self.columns <= _FEW_COLUMNS:
            return None
        used = np.zeros(self.columns, bool)
        used[:least] = used[self.fold(linear.used_columns, linear.union)] = True
        if used.mean() > 0.75:
            return None
        logger.info("Only %d of %d columns have entries, and are used.", used.sum(), len(used))
        return used

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Return values along a last axis of columns, with zeros for those that `kept` dropped."""
        if self.used is None:
            return values
        widened = np.zeros_like(values, shape=(*values.shape[:-1], len(self.used)))
        widened[..., self.used] = values
        return widened

    def mapped(self, function: Callable[..., Any], *more: Any, width: int, meta: Any) -> Any:
        """Return the matrix of each chunk's ``function(chunk, *more)``. It is lazy if this is."""
        if not self.is_lazy:
            return function(self.matrix, *more)
        return passes.mapped(function, [self.matrix, *more], width, meta)

    def times(self, block: np.ndarray) -> Any:
        """Return ``matrix @ block``. It is lazy if the matrix is."""
        meta = np.empty((0, 0), strips.double(self.matrix, block))
        multiply = functools.partial(linear.times, block=block)
        return self.mapped(multiply, width=block.shape[1], meta=meta)

    def gathered(self) -> np.ndarray:
        """Return a small dense matrix in this process, by tasks that have backups."""
        return self.fold(linear.itself, linear.stacked)

    def gathered_targets(self) -> np.ndarray:
        """Return the targets of a few rows in this process."""
        return Rows(self.targets).gathered()

    def gram(self) -> np.ndarray:
        """Return the Gram matrix of dense rows that have no weights, with no mean taken off."""
        return self.fold(linear.gram)

    def transposed(self, mean: np.ndarray) -> Rows:
        """Return the transpose of ``sqrt(weights) * (matrix - mean)``, which is dense."""
        if not self.is_lazy:
            return Rows(linear.centred_columns(self.matrix, self.targets, slice(None), mean).T)
        height, count = self.matrix.shape[0], self.matrix.numblocks[0]
        # Each chunk will give a Gram matrix, so it should be larger than one.
        width = max(height, min(-(-self.columns // count), alignment.CHUNK_ENTRIES // height))
        widths = even(self.columns, -(-self.columns // max(1, self.columns // width)))
        rows = Rows(passes.transposed(self.matrix, self.targets, mean, widths), None, self.verbose)
        return rows if self.is_sparse else rows.kept()

    def fold(
        self, function: Callable[..., Any], merge: Callable[..., Any] = strips.added, **how: Any
    ) -> Any:
        """Return the merged ``function(chunk, targets, **how)`` of all chunks, by tasks."""
        return self._fold(functools.partial(function, **how), merge, how, with_bar=self.verbose)

    def sum(
        self, function: Callable[..., Any], operand: np.ndarray, *, nbytes: int = 0, **how: Any
    ) -> np.ndarray:
        """Return the sum of ``function(chunk, targets, operand, **how)``, with no tasks if kept.

        ``nbytes`` is the size of the sum, if that is larger than the operand.
        """
        copies = min(self.matrix.numblocks[0], self.workers) if self.client else 0
        is_small = 0 < copies * max(nbytes, operand.nbytes) <= products.MOST_BYTES
        if is_small and (total := self._asked(function, operand, how)) is not None:
            return total
        bound = functools.partial(_with_operand, function, operand, **how)
        return self._fold(bound, strips.added, {"operand": operand}, with_bar=False)

    def iterating(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context for a solver's loop, in which this process's BLAS has one thread.

        Its other threads would spin while they wait for the next small product, and take the cores
        of any workers on this host. The limit is the whole process's, so only one thread sets it.
        """
        if self.client and threading.current_thread() is threading.main_thread():
            return threadpool_limits(1, "blas")
        return contextlib.nullcontext()

    def _fold(self, function: Any, merge: Any, parameters: Any, *, with_bar: bool) -> Any:
        if not self.is_lazy:
            return function(self.matrix, self.targets)
        is_large = sum(getattr(each, "nbytes", 0) for each in parameters.values()) > _LARGE_BYTES
        with dask.config.set({_LARGE_GRAPH: "1 TB"}) if is_large else contextlib.nullcontext():
            total = passes.folded(function, merge, [self.matrix, self.targets])
            return passes.computed(total, with_bar=with_bar)

    def _asked(self, function: Any, operand: np.ndarray, how: Any) -> np.ndarray | None:
        """Return the sum by asking the workers directly, or None if that takes tasks."""
        count, name = self.matrix.numblocks[0], lazy.source_of(self.matrix).name
        terms = [rounds.Term((name, index, 0), operand) for index in range(count)]
        if self.targets is None:
            function = functools.partial(_without_targets, function)
        else:
            terms = [x._replace(beside=((self.targets.name, n, 0),)) for n, x in enumerate(terms)]
        assert self.client is not None
        request = rounds.Pass(terms, kernel(function, **how), origin=origin_of(self.client))
        if sums := queries.ask(self.client, rounds.run, request):
            return sums[0]
        logger.info("A pass takes tasks, because a worker could not answer for its chunks.")
        return None

    def moments(self, detail: Detail) -> Moments:
        """Return the moments of the matrix and its targets, in one pass."""
        return moments.required(self.fold(moments.of, moments.merged, detail=detail))

    def centring(self, found: Moments) -> Centring:
        """Return how to take off the mean of these moments."""
        mean, spread = found.mean[: self.columns], np.sqrt(found.squares / found.weight)
        if self.is_sparse or np.all(abs(mean) <= _FAR_MEAN * spread[: self.columns]):
            return Centring(None, mean)
        return Centring(mean, np.zeros_like(mean))

    def normal(self, block: np.ndarray, centring: Centring) -> np.ndarray:
        """Return the weighted Gram matrix of the centred rows times a block, in one pass."""
        rows = self if self.is_weighted else replace(self, targets=None)
        total = rows.sum(linear.normal, centring.model(block), shift=centring.shift)
        return centring.adjoint(total)[:-1]


def _with_operand(function: Any, operand: np.ndarray, chunk: Any, targets: Any, **how: Any) -> Any:
    return function(chunk, targets, operand, **how)


def _without_targets(function: Any, chunk: Any, operand: np.ndarray, **how: Any) -> Any:
    return function(chunk, None, operand, **how)
