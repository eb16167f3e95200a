"""What a fit works on: chunks of whole samples, each beside its targets, and passes over them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import futures_of

from dask_coded.backups.roles import SCRATCH
from dask_coded.coding.chunks import is_sparse
from dask_coded.linalg import passes
from dask_coded.linalg.kernels import strips, targets
from dask_coded.matmul.api import check_protection
from dask_coded.ml import progress
from dask_coded.ml.inputs import Features, is_lazy
from dask_coded.operands import chunking, lazy, validation
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Axis, Chunks
from dask_coded.plugin import queries
from dask_coded.stored.coded_array import CodedArray, picked_rows
from dask_coded.stored.encoding import encode

# Chunks that have to be joined or cut get at most this many entries.
_CHUNK_ENTRIES = 2**24
# Dask warns of a graph of 10 MB, which a block of wide vectors is.
_LARGE_GRAPH, _LARGE_BYTES = "distributed.admin.large-graph-warning-threshold", 2**22


@dataclass(frozen=True)
class Samples:
    """In this process, or as dask arrays. Then nothing that grows with the rows comes here."""

    matrix: Any
    y: Any
    weights: Any
    coded: CodedArray | None  # that the matrix is read from
    is_kept: bool  # in memory, for many passes
    verbose: bool
    folds: Any = None
    targets: Any = None  # see `prepared`

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Features,
        y: Any = None,
        weights: Any = 1.0,
        *,
        many_passes: bool,
        folds: Callable[[Chunks], Any] | None = None,
    ) -> Samples:
        """``folds`` gives each sample's, for chunks of these heights."""
        shown = bool(estimator.verbose)
        if not is_lazy(X):
            Environment.check(estimator.stragglers)
            return cls(X, y, weights, None, True, shown, folds and np.asarray(folds(X.shape[:1])))
        if not folds and (picked := picked_rows(X)):
            X, y, weights = _weighted(*picked, y, weights)
        X = _protected(X, estimator.stragglers, many_passes)
        coded = X if isinstance(X, CodedArray) else None
        matrix = X if coded is None else chunking.without_empty_chunks(coded._operand())
        matrix, y, weights = _aligned(matrix, y, weights, needs_lengths=bool(folds))
        return cls(matrix, y, weights, coded, many_passes, shown, folds and folds(matrix.chunks[0]))

    @property
    def features(self) -> int:
        return self.matrix.shape[1]

    @property
    def is_sparse(self) -> bool:
        return is_sparse(validation.sample_of(self.matrix))

    def classes(self) -> targets.Classes:
        return self._fold(targets.census, targets.merged, self.y, self.weights)

    def prepared(self, classes: targets.Classes | None = None) -> Samples:
        """For `fold`: with a table of weights and targets beside each chunk."""
        table = functools.partial(targets.table, classes=classes)
        columns = [self.matrix, self.y, self.weights, self.folds]
        if not is_lazy(self.matrix):
            return replace(self, targets=table(*columns))
        width = 1 + sum((*each.shape, 1)[1] for each in (self.y, self.folds) if each is not None)
        matrix, beside = self.matrix, passes.mapped(table, columns, width)
        if self.is_kept:
            with dask.annotate(**{SCRATCH: True}):
                matrix, beside = dask.persist(lazy.source_of(matrix), beside)
        return replace(self, matrix=lazy.checked(matrix), targets=beside)

    def fold(
        self,
        function: Callable[..., Any],
        merge: Callable[..., Any] = strips.added,
        *,
        shown: bool = False,
        **parameters: Any,
    ) -> Any:
        """One pass. If it is ``shown``, a verbose fit gives it a bar of its own."""
        is_large = sum(getattr(each, "nbytes", 0) for each in parameters.values()) > _LARGE_BYTES
        with dask.config.set({_LARGE_GRAPH: "1 TB"}) if is_large else contextlib.nullcontext():
            function = functools.partial(function, **parameters)
            return self._fold(function, merge, self.matrix, self.targets, shown=shown)

    def _fold(
        self, function: Callable[..., Any], merge: Any, *columns: Any, shown: bool = False
    ) -> Any:
        if not is_lazy(self.matrix):
            return function(*columns)
        total = passes.folded(function, merge, columns)
        return progress.computed(total) if shown and self.verbose else total.compute()


def _weighted(X: CodedArray, rows: np.ndarray, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """A fold of a cross-validation is the whole matrix, with no weight on the other rows."""
    places, is_picked = np.zeros(X.shape[0], int), np.zeros(X.shape[0])
    places[rows], is_picked[rows] = np.arange(len(rows)), 1
    weights = weights[places] if np.ndim(weights) else weights
    return X, None if y is None else y[places], weights * is_picked


def _protected(X: Features, stragglers: int | None, many_passes: bool) -> Features:
    """Backups serve for all that can be computed again. What cannot, such as scattered data, is
    encoded if it is needed for longer than that takes.
    """
    if isinstance(X, CodedArray):
        check_protection(X, None, None, stragglers)
        return X._kept()
    Environment.check(stragglers)
    if client := queries.current_client():
        queries.census(client)  # which tells of workers that lack this package
        keys = [future.key for future in futures_of(X)] if many_passes else []
        if keys and not queries.can_recompute(client, keys):
            return encode(X, stragglers=stragglers).persist()
    return X


def _aligned(matrix: da.Array, *columns: Any, needs_lengths: bool) -> list[Any]:
    arrays = [matrix, *(each for each in columns if np.ndim(each))]
    heights = [chunking.chunks_of(each)[0] for each in arrays]
    pair_up = all(map(validation.is_unknown, heights)) and len(set(map(len, heights))) == 1
    measure = lazy.checked if pair_up and not needs_lengths else _measured
    matrix = measure(matrix)
    rows = _heights(matrix)

    def beside(column: Any, name: str) -> Any:
        if not np.ndim(column):
            return column
        column = measure(column)
        targets.check_length(name, column.shape[0], matrix.shape[0])
        return chunking.in_chunks(column, (rows, *((n,) for n in column.shape[1:])))

    others = map(beside, columns, ("y", "sample_weight"))
    return [chunking.in_chunks(matrix, (rows, matrix.shape[1:])), *others]


def _measured(array: Any) -> Any:
    """With its heights known, which may take a pass."""
    if is_lazy(array) and validation.is_unknown(array.chunks[0]):
        heights = passes.folded(targets.length, targets.joined, [array]).compute()
        array = da.Array(array.dask, array.name, (heights, *array.chunks[1:]), meta=array._meta)
    return lazy.checked(array)


def _heights(matrix: da.Array) -> Chunks:
    """A chunk should not be smaller than its Gram matrix, nor huge once its columns are joined."""
    heights, features = matrix.chunks[0], matrix.shape[1]
    if validation.is_unknown(heights) or is_sparse(matrix._meta):
        return heights
    axis, most = Axis(heights), max(1, _CHUNK_ENTRIES // features)
    if matrix.numblocks[1] > 1 and axis.largest > most:
        return axis.regrouped(most)
    least = min(features, most // 8)
    return axis.regrouped(least) if 2 * axis.largest < least else heights
