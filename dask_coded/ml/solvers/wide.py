"""Ridge regression of fewer samples than features works on the samples' side."""

from __future__ import annotations

import logging
from collections.abc import Callable

import numpy as np
from scipy import linalg

from dask_coded.errors import warn
from dask_coded.linalg import spectrum
from dask_coded.linalg.rows import Rows
from dask_coded.ml.progress import Iterations
from dask_coded.ml.solvers import least_squares
from dask_coded.ml.solvers.scales import Scales

logger = logging.getLogger(__name__)

# Features that are this much larger than the rest swamp them in the samples' Gram matrix.
_UNEVEN = 1000
# Conjugate gradients stand in for a direct solver here, so they go on until only rounding is left.
_TOL = 3e-15


def suits(shape: tuple[int, ...]) -> bool:
    """Return whether the features' Gram matrix is large, and the samples' is smaller and fits."""
    samples, features = shape
    is_large = features > spectrum.DIRECT_COLUMNS
    return is_large and samples < features and samples <= spectrum.MOST_COLUMNS


def is_even(scales: Scales) -> bool:
    """Return whether no few features dwarf all the others."""
    norms = np.sort(scales.norms[scales.live])[-scales.moments.rows :]
    return not norms.size or norms[-1] <= _UNEVEN * norms[0]


def is_chosen(rows: Rows, scales: Scales) -> bool:
    """Return whether a direct fit takes the samples' side. The features' is safe in any units."""
    if is_even(scales):
        return True
    if rows.columns > spectrum.MOST_COLUMNS:
        warn(
            f"Some features are over {_UNEVEN} times as large as the rest, which costs digits in a "
            'direct fit of wide data. Standardise them, or use `Ridge(solver="sparse_cg")`.'
        )
    return rows.columns > spectrum.MOST_COLUMNS


def by_quick_iteration(
    rows: Rows, scales: Scales, alphas: np.ndarray, iterations: Iterations
) -> np.ndarray | None:
    """Return the coefficients if conjugate gradients find them for less than `by_cholesky` costs.

    With no preconditioner they stay in the span of the samples. They are given up as soon as they
    fall behind the pace that would reach the goal in time.
    """
    budget, excess = min(iterations.limit, 20 + rows.matrix.shape[0] // 40), np.inf

    def go_on(now: float) -> bool:
        nonlocal excess
        excess, left = now, (budget - iterations.count) / (0.75 * budget)
        is_on_time = now <= 1 or left > 1 or now < _TOL ** (-2 * left)
        return is_on_time and iterations.go_on(now)

    units = scales.live[:, None].astype(float)
    coef = least_squares.conjugate_gradients(rows, scales, alphas, units, _TOL, go_on)
    if excess <= 1:
        return coef
    logger.info("Conjugate gradients are slow here, so the fit takes the samples' Gram matrix.")
    return None


def by_cholesky(rows: Rows, scales: Scales, alphas: np.ndarray, centre: bool) -> np.ndarray | None:
    """Return the coefficients, or None if the samples' Gram matrix has too few digits for them."""
    targets, turned = rows.gathered_targets(), rows.transposed(scales.mean)
    root = np.sqrt(targets[:, :1])
    y = root * (targets[:, 1:] - scales.moments.mean[rows.columns :])
    gram = turned.gram()
    typical = gram.trace() / scales.moments.rows
    if centre:  # centred samples are dependent, in a direction that y has no share of
        gram += typical / scales.moments.weight * root * root.T
    squares, dual = gram.diagonal() + typical * (root[:, 0] == 0), np.zeros(y.shape)
    for alpha in np.unique(alphas):
        np.fill_diagonal(gram, squares + alpha)
        if (upper := least_squares.cholesky(gram)) is None:
            logger.info("The samples' Gram matrix has too few digits, so the fit takes an SVD.")
            return None
        own = np.broadcast_to(alphas == alpha, y.shape[1])
        dual[:, own] = linalg.cho_solve((upper, False), y[:, own], check_finite=False)
    return scales.live[:, None] * Rows(turned.times(dual)).gathered()


def reduced(rows: Rows, scales: Scales) -> tuple[Rows, Callable[[np.ndarray], np.ndarray]]:
    """Return the samples in a basis of their span, in this process, and the way back from it.

    An L2 penalty is the same in any orthonormal basis. So a fit of these rows gives coefficients
    that the function turns into those of the features.
    """
    targets, turned = rows.gathered_targets(), rows.transposed(scales.mean)
    least = max(rows.matrix.shape) * np.finfo(float).eps
    most = max(1, scales.moments.rows - bool(scales.mean.any()))

    def rank(values: np.ndarray) -> int:
        return min(most, len(values))

    values, vectors = spectrum.direct(turned, turned.moments("gram"), rank, condition=1e4)
    values = values[: len(vectors)]
    is_real, root = values > least * values[0], np.sqrt(targets[:, :1])
    coordinates = vectors.T * (is_real * values) / np.where(root, root, np.inf)
    basis = vectors.T / np.where(is_real, values, np.inf)

    def restored(coef: np.ndarray) -> np.ndarray:
        return scales.live[:, None] * Rows(turned.times(basis @ coef)).gathered()

    return Rows(coordinates, targets), restored
