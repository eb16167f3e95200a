"""`Ridge`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin

from dask_coded.codes.code import whole_number
from dask_coded.ml import inputs, solvers
from dask_coded.ml.data import prepare


class Ridge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Least squares with an L2 penalty, by LSQR on coded products.

    X may be a NumPy, Dask or coded array. It is encoded once, and never centred or gathered.

    Parameters
    ----------
    alpha : float
        The weight of the penalty.
    fit_intercept : bool
        Whether to fit an intercept, which is not penalised.
    max_iter : int, optional
        The default is ten for each feature. An iteration takes two products.
    tol : float
        How closely to solve, whatever the features' units are.
    stragglers : int, optional
        How many workers may fail, as in `dask_coded.encode`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : ndarray of shape (n_targets,)
    n_features_in_ : int

    Examples
    --------
    >>> model = Ridge(alpha=0).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> model.predict([[10.0]]).round(6)
    array([21.])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-6,
        stragglers: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.stragglers = stragglers

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to ``y``, which has one target or a column for each, and is held in memory."""
        settings: dict[str, Any] = {
            "alpha": inputs.number("alpha", self.alpha),
            "tol": inputs.number("tol", self.tol),
        }
        if self.max_iter is not None:
            settings["max_iter"] = whole_number("max_iter", self.max_iter, least=1)
        centre = inputs.flag("fit_intercept", self.fit_intercept)
        X = inputs.features(self, X, fitting=True)
        y = inputs.targets(self, y, X.shape[0], np.float64)
        weights = inputs.weights(sample_weight, len(y))

        data = prepare(X, weights, centre, self.stragglers)
        if not data.scales.decorrelates:  # features that are nearly alike show only in the square
            settings["tol"] **= 2
        fit = solvers.ridge(data.centred, y, data.scales.basis(settings["alpha"]), **settings)
        coef, intercept = (x.astype(inputs.float_type(X)) for x in (fit.coef, fit.intercept))
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = intercept[0] if y.ndim == 1 else intercept
        self.n_iter_ = np.full(len(coef), fit.iterations)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The targets, as a NumPy array."""
        return inputs.scores(self, X)
