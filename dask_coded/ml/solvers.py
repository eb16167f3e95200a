"""The numerical methods. They see the data only as a LinearOperator, coded or not.

Each product costs a round trip to the cluster, so all targets, classes or components share one.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.exceptions import ConvergenceWarning

from dask_coded.ml.inputs import check_finite

_LSQR_OUT_OF_ITERATIONS = 7


class Centred(LinearOperator):
    """``X - mean``, which is never formed. Without ``centre``, the mean is taken as zero."""

    def __init__(self, X: LinearOperator, weights: np.ndarray, centre: bool = True) -> None:
        super().__init__(np.float64, X.shape)
        mean = X.rmatvec(weights / weights.sum())
        check_finite(mean)
        self._X, self.mean = X, mean * centre

    def _matmat(self, block: np.ndarray) -> np.ndarray:
        return self._X.matmat(block) - self.mean @ block

    def _rmatmat(self, block: np.ndarray) -> np.ndarray:
        return self._X.rmatmat(block) - np.outer(self.mean, block.sum(axis=0))


class Fit(NamedTuple):
    coef: np.ndarray  # a row for each target
    intercept: np.ndarray
    iterations: int


def ridge(
    X: LinearOperator,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    alpha: float = 1.0,
    fit_intercept: bool = True,
    tol: float = 1e-6,
    max_iter: int | None = None,
) -> Fit:
    """LSQR on one block-diagonal problem, with a block for each column of ``y``."""
    samples, features = X.shape
    y, weights = y.reshape(samples, -1), np.ones(samples) if weights is None else weights
    centred, root, count = Centred(X, weights, fit_intercept), np.sqrt(weights)[:, None], y.shape[1]
    offset = np.average(y, axis=0, weights=weights) * fit_intercept
    y = root * (y - offset)
    # The targets share one stopping rule, which would otherwise heed only the largest.
    norms = np.linalg.norm(y, axis=0)
    norms[norms == 0] = 1
    stacked = LinearOperator(
        (samples * count, features * count),
        matvec=lambda w: (root * centred.matmat(w.reshape(features, count))).ravel(),
        rmatvec=lambda r: centred.rmatmat(root * r.reshape(samples, count)).ravel(),
        dtype=np.float64,
    )
    solution, stop, iterations, *_ = lsqr(
        stacked,
        (y / norms).ravel(),
        damp=np.sqrt(alpha),
        atol=tol,
        btol=tol,
        conlim=0,
        iter_lim=max_iter or 10 * features,
    )
    if stop == _LSQR_OUT_OF_ITERATIONS:
        _warn_unconverged("lsqr", iterations)
    coef = solution.reshape(features, count) * norms
    return Fit(coef.T, offset - centred.mean @ coef, iterations)


def logistic(
    X: LinearOperator,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    C: float,
    fit_intercept: bool,
    tol: float,
    max_iter: int,
) -> Fit:
    """L-BFGS on the mean cross-entropy. ``labels`` count from zero; two classes share one row."""
    centred, classes = Centred(X, weights, fit_intercept), labels.max() + 1
    truth = np.eye(classes)[labels]
    free = slice(int(classes == 2), None)
    shape = X.shape[1] + 1, truth[:, free].shape[1]
    share, penalty = weights[:, None] / weights.sum(), 1 / (C * weights.sum())

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coef, intercept = np.vsplit(flat.reshape(shape), [-1])
        logs = log_probabilities(centred.matmat(coef) + intercept)
        residual = (share * (np.exp(logs) - truth))[:, free]
        gradient = centred.rmatmat(residual) + penalty * coef, residual.sum(axis=0) * fit_intercept
        loss = penalty / 2 * np.sum(coef**2) - np.sum(share * truth * logs)
        return loss, np.vstack(gradient).ravel()

    # The gradient decides when to stop. A small step in the loss does so only at rounding level.
    limits = {"maxiter": max_iter, "gtol": tol, "ftol": 1e-14, "maxls": 50}
    found = optimize.minimize(
        loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=limits
    )
    if not found.success:
        _warn_unconverged("lbfgs", found.nit)
    coef, (intercept,) = np.vsplit(found.x.reshape(shape), [-1])
    return Fit(coef.T, intercept - centred.mean @ coef, found.nit)


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """A single column of scores is the second class's, against zero for the first."""
    if scores.shape[1] == 1:
        return special.log_expit(np.hstack([-scores, scores]))
    return special.log_softmax(scores, axis=1)


def randomized_svd(
    X: LinearOperator, width: int, rounds: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """About the ``width`` largest singular values, and their right vectors as rows."""
    wide = X.shape[0] < X.shape[1]
    tall = X.H if wide else X
    if width >= tall.shape[1]:  # the sketch spans everything, and cannot be improved
        width, rounds = tall.shape[1], 0
    basis = _orthonormal(tall.matmat(random.normal(size=(tall.shape[1], width))))
    for _ in range(rounds):
        basis = _orthonormal(tall.matmat(_orthonormal(tall.rmatmat(basis))))
    left, values, right = linalg.svd(tall.rmatmat(basis).T, full_matrices=False)
    return values, (basis @ left).T if wide else right


def _orthonormal(block: np.ndarray) -> np.ndarray:
    return linalg.qr(block, mode="economic")[0]


def _warn_unconverged(solver: str, iterations: int) -> None:
    warnings.warn(
        f"{solver} failed to converge after {iterations} iterations. Raise `max_iter` or `tol`, "
        "or bring the features to one scale.",
        ConvergenceWarning,
        stacklevel=4,
    )
