"""`Ridge`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.ml import inputs, parameters
from dask_coded.ml.base import Estimator
from dask_coded.ml.progress import Iterations
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers import least_squares
from dask_coded.ml.solvers.scales import Scales, check_direct, suits_direct

_DIRECT, _ITERATIVE = ("cholesky", "svd"), ("sparse_cg", "lsqr")


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    def predict(self, X: Any) -> np.ndarray:
        """The targets, as a NumPy array."""
        return inputs.scores(self, X)

    def _keep(self, coef: np.ndarray, scales: Scales, X: inputs.Features, y: Any) -> None:
        intercept = scales.moments.mean[len(coef) :] - scales.mean @ coef
        coef, intercept = (each.astype(inputs.float_type(X)) for each in (coef.T, intercept))
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = intercept[0] if y.ndim == 1 else intercept


class Ridge(Regressor):
    """Least squares with an L2 penalty, for a NumPy, sparse, Dask or coded matrix, or a DataFrame.

    X is never centred, made dense or gathered, and nor is a lazy ``y``.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
        The weight of the penalty.
    fit_intercept : bool
        Whether to fit an intercept, which is not penalised.
    solver : {"auto", "cholesky", "svd", "sparse_cg", "lsqr"}
        "cholesky" is one pass for the Gram matrix, and "svd" one for a QR. The last two are both
        conjugate gradients. "auto" takes those for sparse X or over 2,048 features, and else the
        Gram matrix, followed by the QR if that is too coarse.
    max_iter : int, optional
        Of conjugate gradients, each one pass. The default is ten for each feature.
    tol : float
        How closely they solve, whatever the features' units are.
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
        """Fit to ``y``, which has one target or a column for each."""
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
        if solver in _DIRECT:
            check_direct(X, f"solver={solver!r}", "Leave `solver` out.")
        is_direct = solver in _DIRECT or (solver == "auto" and suits_direct(X))

        samples = Samples.of(self, X, y, weights, many_passes=not is_direct).prepared()
        iterations = Iterations(
            "Ridge", most or 10 * X.shape[1], "`max_iter` or `tol`", samples.verbose
        )
        if is_direct:
            scales, path = least_squares.direct(samples, alphas, centre, solver)
            coef = path.coefficients(alphas)
        else:
            scales = Scales.measure(samples, "squares", centre)
            coef = least_squares.conjugate_gradients(samples, scales, alphas, tol, iterations)
        self._keep(coef, scales, X, y)
        self.n_iter_ = np.full(count, max(1, iterations.count))
        used = {"squares": "sparse_cg", "gram": "cholesky", "factor": "svd"}[scales.moments.detail]
        self.solver_ = used if solver == "auto" else solver
        return self
