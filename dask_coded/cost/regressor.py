"""The latency model as a scikit-learn regressor."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from dask_coded.cost.boosting import TreeSettings, boost, forest_of
from dask_coded.cost.features import features_of, terms_of
from dask_coded.cost.formula import Formula
from dask_coded.cost.prior import fit_prior
from dask_coded.cost.tuning import tune_trees
from dask_coded.errors import CodedValueError

_LIMITS: dict[str, tuple[Any, float, float]] = {
    "n_estimators": (Integral, 0, math.inf),
    "max_depth": (Integral, 1, 10),  # Trees are stored complete, so each level doubles them.
    "learning_rate": (Real, 0, 1),
    "min_child_weight": (Real, 0, math.inf),
    "subsample": (Real, 0, 1),
    "trials": (Integral, 1, math.inf),
}


class LatencyRegressor(RegressorMixin, BaseEstimator):
    """Predict the time of a matrix product from its block shape.

    The columns of ``X`` are ``lr, lc, rc``, for an ``lr × lc`` block times an ``lc × rc`` one,
    and then any other non-negative amounts of work, such as bytes moved or tasks. With fewer than
    three columns the missing sides are 1, so two describe a matrix-vector product.

    A non-negative linear prior is fitted on relative error, with little heed to outliers. XGBoost
    then fits the logarithm of what is left, from eight features of the shape and the further
    columns. Outside the measured range its correction fades, and the prior remains.

    Parameters
    ----------
    n_estimators : int, default=100
        How many trees to grow. With 0, the model is the prior alone.
    max_depth : int, default=3
        Levels of splits in a tree.
    learning_rate : float, default=0.05
        The share of each tree's correction that is kept.
    min_child_weight : float, default=3
        The fewest rows in a leaf.
    subsample : float, default=0.8
        The share of the rows that each tree sees.
    tune : bool, default=False
        Search for better values of the five above, by Bayesian optimisation under 10-fold
        cross-validation.
    trials : int, default=20
        How many settings the search tries, the given ones among them.
    random_state : int, RandomState or None, default=0
        Seeds the subsamples, the folds and the search.

    Attributes
    ----------
    formula_ : Formula
        The prior's coefficients, the trees and the measured range.
    settings_ : TreeSettings
        The hyperparameters that were used.
    n_features_in_ : int
        How many columns ``X`` had.

    Examples
    --------
    >>> import numpy as np
    >>> shapes = np.random.default_rng(0).integers(100, 2000, size=(40, 3))
    >>> seconds = 0.05 + shapes.prod(axis=1) / 1e9
    >>> regressor = LatencyRegressor().fit(shapes, seconds)
    >>> regressor.predict([[4000, 4000, 4000]]).round()
    array([64.])
    """

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_depth: int = 3,
        learning_rate: float = 0.05,
        min_child_weight: float = 3,
        subsample: float = 0.8,
        tune: bool = False,
        trials: int = 20,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.min_child_weight = min_child_weight
        self.subsample = subsample
        self.tune = tune
        self.trials = trials
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the prior, and then the trees.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Block shapes, and any further columns.
        y : array-like of shape (n_samples,)
            Positive times, in any one unit.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label stay in the same fold while tuning.

        Returns
        -------
        self
        """
        self._check_parameters()
        table, times = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        check_non_negative(table, "LatencyRegressor.fit")
        times = times.astype(np.float64)
        if times.min() <= 0:
            raise CodedValueError(
                f"Times must be positive, and y[{times.argmin()}] is {times.min():g}. "
                "Drop that row, or measure it with a finer clock."
            )
        labels = np.arange(len(times)) if groups is None else np.asarray(groups)
        check_consistent_length(times, labels)

        features = features_of(table)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        settings = TreeSettings(*(getattr(self, name) for name in TreeSettings._fields))
        if self.tune:
            settings = tune_trees(features, times, labels, settings, self.trials, seed)

        terms = terms_of(features)
        coefficients = fit_prior(terms, times)
        booster = boost(features, np.log(times / (terms @ coefficients)), settings, seed)
        forest = forest_of(booster, settings.max_depth)
        self.formula_ = Formula(coefficients, forest, features.min(axis=0), features.max(axis=0))
        self.settings_ = settings
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict times, in the unit of the ``y`` that was fitted.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self, "formula_")
        table = validate_data(self, X, dtype=np.float64, reset=False)
        check_non_negative(table, "LatencyRegressor.predict")
        return self.formula_.predict(features_of(table))

    def _check_parameters(self) -> None:
        for name, (kind, least, most) in _LIMITS.items():
            value = getattr(self, name)
            if not (isinstance(value, kind) and least <= value <= most):
                noun = "an integer" if kind is Integral else "a number"
                raise CodedValueError(f"{name} must be {noun} in [{least}, {most}], not {value!r}.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.target_tags.positive_only = True
        return tags
