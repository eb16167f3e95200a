"""The numerical methods. They see the data only as a LinearOperator, coded or not.

Each product costs a round trip to the cluster, so all targets, classes or components share one.
"""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.exceptions import ConvergenceWarning

from dask_coded.ml.inputs import check_finite

_LSQR_OUT_OF_ITERATIONS = 7
_SVD_TOL = 1e-8
_REMEMBERED = 3  # blocks of directions that the SVD keeps from one step to the next


class Centred(LinearOperator):
    """``X - mean``, which is never formed. Without ``centre``, the mean is taken as zero."""

    def __init__(self, X: LinearOperator, weights: np.ndarray, centre: bool = True) -> None:
        super().__init__(np.float64, X.shape)
        mean = X.rmatvec(weights / weights.sum())
        check_finite(mean)
        self._X, self.mean, self.weights, self.centre = X, mean * centre, weights, centre

    def _matmat(self, block: np.ndarray) -> np.ndarray:
        return self._X.matmat(block) - self.mean @ block

    def _rmatmat(self, block: np.ndarray) -> np.ndarray:
        return self._X.rmatmat(block) - np.outer(self.mean, block.sum(axis=0))


class Fit(NamedTuple):
    coef: np.ndarray  # a row for each target
    intercept: np.ndarray
    iterations: int


def ridge(
    X: Centred,
    y: np.ndarray,
    basis: Any = None,
    *,
    alpha: float = 1.0,
    tol: float = 1e-6,
    max_iter: int | None = None,
) -> Fit:
    """LSQR for the coefficients in a ``basis``, as one problem with a block for each target."""
    samples, features = X.shape
    basis = sparse.eye_array(features) if basis is None else basis
    y, root, damping = y.reshape(samples, -1), np.sqrt(X.weights)[:, None], np.sqrt(alpha)
    offset, count = np.average(y, axis=0, weights=X.weights) * X.centre, y.shape[1]
    y = np.vstack([root * (y - offset), np.zeros((features, count))])
    # The targets share one stopping rule, which would otherwise heed only the largest.
    norms = np.linalg.norm(y, axis=0)
    norms[norms == 0] = 1

    def forward(flat: np.ndarray) -> np.ndarray:
        coef = basis @ flat.reshape(-1, count)
        return np.vstack([root * X.matmat(coef), damping * coef]).ravel()

    def backward(flat: np.ndarray) -> np.ndarray:
        residual, penalised = np.vsplit(flat.reshape(-1, count), [samples])
        return (basis.T @ (X.rmatmat(root * residual) + damping * penalised)).ravel()

    stacked = LinearOperator((y.size, basis.shape[1] * count), forward, backward, dtype=np.float64)
    solution, stop, iterations, *_ = lsqr(
        stacked,
        (y / norms).ravel(),
        atol=tol,
        btol=tol,
        conlim=0,
        iter_lim=max_iter or 10 * features,
    )
    if stop == _LSQR_OUT_OF_ITERATIONS:
        _warn_unconverged("lsqr", iterations, "`max_iter` or `tol`")
    coef = basis @ solution.reshape(-1, count) * norms
    return Fit(coef.T, offset - X.mean @ coef, iterations)


def logistic(
    X: Centred, labels: np.ndarray, basis: Any, *, C: float, tol: float, max_iter: int
) -> Fit:
    """L-BFGS on the log of the mean loss. ``labels`` count from zero; two classes share a row."""
    classes, total = labels.max() + 1, X.weights.sum()
    truth = np.eye(classes)[labels]
    free = slice(int(classes == 2), None)
    basis, shape = basis * np.sqrt(total), (basis.shape[1] + 1, truth[:, free].shape[1])
    share, penalty = X.weights[:, None] / total, 1 / (C * total)

    def unpacked(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coordinates, (intercept,) = np.vsplit(flat.reshape(shape), [-1])
        return basis @ coordinates, intercept

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coef, intercept = unpacked(flat)
        logs = log_probabilities(X.matmat(coef) + intercept)
        residual = (share * (np.exp(logs) - truth))[:, free]
        slope = basis.T @ (X.rmatmat(residual) + penalty * coef)
        loss = penalty / 2 * np.sum(coef**2) - np.sum(share * truth * logs)
        gradient = np.vstack([slope, residual.sum(axis=0) * X.centre]).ravel()
        # Where classes nearly separate, the loss and its gradient are tiny far from the optimum.
        loss += max(tol, 1e-12)
        return np.log(loss), gradient / loss

    # The gradient decides when to stop. A small step in the loss does so only at rounding level.
    limits = {"maxiter": max_iter, "gtol": tol, "ftol": 1e-14, "maxls": 50}
    found = optimize.minimize(
        loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=limits
    )
    if not found.success:
        _warn_unconverged("lbfgs", found.nit, "`max_iter` or `tol`")
    coef, intercept = unpacked(found.x)
    return Fit(coef.T, intercept - X.mean @ coef, found.nit)


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """A single column of scores is the second class's, against zero for the first."""
    if scores.shape[1] == 1:
        return special.log_expit(np.hstack([-scores, scores]))
    return special.log_softmax(scores, axis=1)


def leading_svd(
    X: LinearOperator,
    count: int,
    width: int,
    *,
    noise: np.ndarray,
    max_iter: int,
    random: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """The ``count`` largest singular values, and their right vectors as rows.

    A block Krylov method that follows ``width`` directions, until the residuals are small beside
    the values, or in no feature larger than that one's ``noise``.
    """
    basis, residuals = np.zeros((X.shape[1], 0)), random.normal(size=(X.shape[1], width))
    for _ in range(max_iter):
        basis = linalg.qr(np.hstack([basis, residuals]), mode="economic")[0]
        # All of it anew: what was kept from earlier steps would carry a large feature's rounding.
        left, values, right = linalg.svd(X.matmat(basis), full_matrices=False)
        basis = basis @ right[: _REMEMBERED * width].T
        residuals = X.rmatmat(left[:, :width]) - basis[:, :width] * values[:width]
        excess = np.maximum(0, np.abs(residuals[:, :count]) - noise[:, None])
        settled = linalg.norm(excess, axis=0) <= _SVD_TOL * values[:count]
        if settled.all() or basis.shape[1] == X.shape[1]:
            break
    else:
        _warn_unconverged("The SVD", max_iter, "`iterated_power` or `n_oversamples`", depth=5)
    return values[:count], basis[:, :count].T


def _warn_unconverged(solver: str, iterations: int, remedy: str, depth: int = 4) -> None:
    warnings.warn(
        f"{solver} failed to converge after {iterations} iterations. Raise {remedy}.",
        ConvergenceWarning,
        stacklevel=depth,
    )
