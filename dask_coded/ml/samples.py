"""`Samples`: what a fit is given, brought into matching chunks of whole rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coded.linalg import alignment, passes, spectrum
from dask_coded.linalg.kernels import targets
from dask_coded.linalg.rows import Rows
from dask_coded.ml.inputs import Features, is_lazy
from dask_coded.planning.environment import Environment
from dask_coded.planning.sizes import Chunks
from dask_coded.stored.coded_array import CodedArray, picked_rows


@dataclass(frozen=True)
class Samples:
    """A matrix with its targets, weights and folds: in this process, or as dask arrays."""

    matrix: Any
    y: Any
    weights: Any
    folds: Any
    source: CodedArray | None  # that the matrix is read from
    verbose: bool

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
        """Return the samples of a fit. ``folds`` gives their folds, from the chunks' heights."""
        verbose = bool(estimator.verbose)
        if not is_lazy(X):
            Environment.check(estimator.stragglers)
            return cls(X, y, weights, folds and np.asarray(folds(X.shape[:1])), None, verbose)
        if not folds and (picked := picked_rows(X)):
            X, y, weights = _weighted(*picked, y, weights)
        X = alignment.protected(X, estimator.stragglers, many_passes=many_passes)
        needs_lengths = bool(folds) or X.shape[1] > spectrum.DIRECT_COLUMNS  # it may be wide
        matrix, y, weights = alignment.aligned(
            X, needs_lengths=needs_lengths, y=y, sample_weight=weights
        )
        source = X if isinstance(X, CodedArray) else None
        return cls(matrix, y, weights, folds and folds(matrix.chunks[0]), source, verbose)

    def classes(self) -> targets.Classes:
        """Return the labels that occur in ``y``, with the total weight of each."""
        if not is_lazy(self.matrix):
            return targets.census(self.y, self.weights)
        return passes.computed(
            passes.folded(targets.census, targets.merged, [self.y, self.weights])
        )

    def rows(self, classes: targets.Classes | None = None) -> Rows:
        """Return the samples for passes, with a table of weights and targets beside each chunk."""
        is_weighted = bool(classes or np.ndim(self.weights) or self.weights != 1)
        rows, table = Rows(self.matrix), None
        if is_weighted or self.y is not None:
            width = 1 + sum((*x.shape, 1)[1] for x in (self.y, self.folds) if x is not None)
            function = functools.partial(targets.table, classes=classes)
            columns = self.y, self.weights, self.folds
            table = rows.mapped(function, *columns, width=width, meta=np.empty((0, 0)))
        return Rows(self.matrix, table, self.verbose, is_weighted, self.source)


def _weighted(X: CodedArray, rows: np.ndarray, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Return a fold of a cross-validation as the whole matrix, with no weight on the other rows."""
    places, is_picked = np.zeros(X.shape[0], int), np.zeros(X.shape[0])
    places[rows], is_picked[rows] = np.arange(len(rows)), 1
    weights = weights[places] if np.ndim(weights) else weights
    return X, None if y is None else y[places], weights * is_picked
