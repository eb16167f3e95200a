"""`LogisticRegression`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from dask_coded.codes.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.ml import inputs, solvers
from dask_coded.ml.data import prepare

# The loss's second derivative, on average, near a usual fit. Only the speed depends on it.
_CURVATURE = 0.02


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """Binary or multinomial logistic regression with an L2 penalty, by L-BFGS on coded products.

    X may be a NumPy, Dask or coded array. It is encoded once, and never centred or gathered.

    Parameters
    ----------
    C : float
        The inverse of the penalty's weight. ``numpy.inf`` means no penalty.
    fit_intercept : bool
        Whether to fit an intercept, which is not penalised.
    max_iter : int
        An iteration mostly takes two products.
    tol : float
        Stop when no entry of the gradient is a larger share of the loss, in a basis of features
        that have no units.
    stragglers : int, optional
        How many workers may fail, as in `dask_coded.encode`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
    n_iter_ : ndarray of shape (1,)
    n_features_in_ : int

    Examples
    --------
    >>> model = LogisticRegression().fit([[0.0], [1.0], [4.0], [5.0]], ["lo", "lo", "hi", "hi"])
    >>> model.predict([[0.5], [6.0]])
    array(['lo', 'hi'], dtype='<U2')
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        fit_intercept: bool = True,
        max_iter: int = 100,
        tol: float = 1e-4,
        stragglers: int | None = None,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.stragglers = stragglers

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the labels ``y``, which are held in memory."""
        settings: dict[str, Any] = {
            "C": inputs.number("C", self.C, positive=True, finite=False),
            "max_iter": whole_number("max_iter", self.max_iter, least=1),
            "tol": inputs.number("tol", self.tol),
        }
        centre = inputs.flag("fit_intercept", self.fit_intercept)
        X = inputs.features(self, X, fitting=True)
        with inputs.coded_errors():
            y = column_or_1d(inputs.targets(self, y, X.shape[0], None), warn=True)
            check_classification_targets(y)
        weights = inputs.weights(sample_weight, len(y))
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise CodedValueError(
                f"y has only one class, {classes[0]}. Give samples of two or more."
            )

        data = prepare(X, weights, centre, self.stragglers)
        basis = data.scales.basis(1 / (_CURVATURE * settings["C"]))
        fit = solvers.logistic(data.centred, labels, basis, **settings)
        self.classes_ = classes
        self.coef_ = fit.coef.astype(inputs.float_type(X))
        self.intercept_ = fit.intercept.astype(inputs.float_type(X))
        self.n_iter_ = np.array([fit.iterations])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score; with two classes, only the second one's."""
        scores = inputs.scores(self, X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return solvers.log_probabilities(inputs.scores(self, X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each sample, as a NumPy array."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)]
