"""`Ridge` fits least squares with an L2 penalty."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.linalg.checks import check_side
from dask_coded.linalg.rows import Rows
from dask_coded.ml import inputs, parameters
from dask_coded.ml.base import Estimator
from dask_coded.ml.progress import Iterations
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers import least_squares, wide
from dask_coded.ml.solvers.scales import Scales, suits_direct

_DIRECT, _ITERATIVE = ("cholesky", "svd"), ("sparse_cg", "lsqr")


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    """The base of `Ridge` and `RidgeCV` holds the fitted model, and predicts from it."""

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets, as a NumPy array."""
        return inputs.scores(self, X)

    def _keep(self, coef: np.ndarray, scales: Scales, rows: Rows, dtype: np.dtype, y: Any) -> None:
        means = scales.moments.mean[len(coef) :][: coef.shape[1]]  # a column of folds may follow
        intercept = (means - scales.mean @ coef).astype(dtype)
        coef = rows.widened(coef.T).astype(dtype)
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = intercept[0] if y.ndim == 1 else intercept


class Ridge(Regressor):
    """Fit least squares with an L2 penalty.

    X is a NumPy, sparse, Dask or coded matrix, or a DataFrame. It is never gathered.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The weight of the penalty.
    fit_intercept : bool
        Whether to fit an intercept, which is not penalised.
    solver : {"auto", "cholesky", "svd", "sparse_cg", "lsqr"}
        "cholesky" takes the Gram matrix of the shorter side, and "svd" a QR and its SVD. The last
        two both run conjugate gradients. "auto" chooses by the shape of X, and takes a QR if the
        Gram matrix is too coarse.
    max_iter : int, optional
        The most steps of conjugate gradients, each one pass. The default is ten for each feature.
    tol : float
        How closely they solve, whatever the features' units are. For a wide, dense X, "auto"
        finds all the digits.
    stragglers : int, optional
        How many workers may fail, for data that cannot be computed again and so is encoded.
    verbose : int
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : ndarray of shape (n_targets,)
        One, if the solver does not iterate.
    solver_ : str
    n_features_in_ : int

    Examples
    --------
    >>> model = Ridge(alpha=0).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> model.predict([[10.0]]).round(6)
    array([21.])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int | None = None,
        tol: float = 1e-6,
        stragglers: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.stragglers = stragglers
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to ``y``, which has one target or a column for each."""
        alphas, tol = parameters.numbers("alpha", self.alpha), parameters.number("tol", self.tol)
        most = None if self.max_iter is None else whole_number("max_iter", self.max_iter, least=1)
        centre = parameters.flag("fit_intercept", self.fit_intercept)
        solver = parameters.choice("solver", self.solver, "auto", *_DIRECT, *_ITERATIVE)
        X = inputs.features(self, X, fitting=True)
        y, weights = inputs.targets(self, y, X), inputs.weights(sample_weight, X)
        if len(alphas) not in (1, count := (*y.shape, 1)[1]):
            raise CodedValueError(
                f"Number of targets and number of penalties do not correspond: {len(alphas)} != "
                f"{count}. Give one `alpha`, or one for each target."
            )
        is_direct = solver in _DIRECT or (solver == "auto" and suits_direct(X))
        rows = Samples.of(self, X, y, weights, many_passes=not is_direct).rows()
        is_wide = wide.suits(rows.matrix.shape)
        if is_direct and not is_wide:
            check_side(f"solver={solver!r}", X.shape[1], "Leave `solver` out.")
        elif not is_direct or rows.is_sparse:
            rows = rows.kept()

        iterations = Iterations(
            "Ridge", most or 10 * X.shape[1], "`max_iter` or `tol`", rows.verbose
        )
        if is_direct:
            scales, coef, used = _directly(rows, alphas, centre, solver)
        else:
            scales = Scales.measure(rows, "squares", centre)
            if solver == "auto" and is_wide and not rows.is_sparse and wide.is_even(scales):
                coef, used = _of_wide(rows, scales, alphas, centre, solver, iterations)
            else:
                coef, used = _by_iteration(rows, scales, alphas, tol, iterations), "sparse_cg"
        self._keep(coef, scales, rows, inputs.float_type(X), y)
        self.n_iter_ = np.full(count, max(1, iterations.count))
        self.solver_ = used if solver == "auto" else solver
        return self


def _directly(
    rows: Rows, alphas: np.ndarray, centre: bool, solver: str
) -> tuple[Scales, np.ndarray, str]:
    """Return the scales, the coefficients, and the name of the direct solver that found them."""
    if wide.suits(rows.matrix.shape):
        scales = Scales.measure(rows, "squares", centre)
        if wide.is_chosen(rows, scales):
            return scales, *_of_wide(rows, scales, alphas, centre, solver)
    scales, path = least_squares.direct(rows, alphas, centre, solver)
    used = "cholesky" if scales.moments.detail == "gram" else "svd"
    return scales, path.coefficients(alphas), used


def _of_wide(
    rows: Rows,
    scales: Scales,
    alphas: np.ndarray,
    centre: bool,
    solver: str,
    iterations: Iterations | None = None,
) -> tuple[np.ndarray, str]:
    """Return the coefficients by the cheapest method that finds all their digits, and its name."""
    coef = wide.by_quick_iteration(rows, scales, alphas, iterations) if iterations else None
    if coef is not None:
        return coef, "sparse_cg"
    if solver != "svd" and (coef := wide.by_cholesky(rows, scales, alphas, centre)) is not None:
        return coef, "cholesky"
    small, restored = wide.reduced(rows, scales)
    return restored(least_squares.direct(small, alphas, centre)[1].coefficients(alphas)), "svd"


def _by_iteration(
    rows: Rows, scales: Scales, alphas: np.ndarray, tol: float, iterations: Iterations
) -> np.ndarray:
    inverse = np.column_stack([scales.preconditioner(alpha) for alpha in alphas])
    # Features that are nearly alike show only faintly in the residual of the normal equations.
    tol = max(tol / 1000, 1e-14)
    return least_squares.conjugate_gradients(rows, scales, alphas, inverse, tol, iterations.go_on)
