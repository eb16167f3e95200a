"""`LogisticRegression` classifies samples by a linear model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.linalg.checks import check_side
from dask_coded.linalg.kernels.logistic import log_probabilities
from dask_coded.linalg.kernels.targets import Classes
from dask_coded.ml import inputs, parameters
from dask_coded.ml.base import Estimator
from dask_coded.ml.progress import Iterations
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers import newton
from dask_coded.ml.solvers.scales import Scales, suits_direct


class LogisticRegression(ClassifierMixin, Estimator):
    """Fit a binary or multinomial logistic regression with an L2 penalty.

    X is a NumPy, sparse, Dask or coded matrix, or a DataFrame. It is never centred, made dense or
    gathered, and nor is a lazy ``y``. A lazy X is kept in the cluster's memory during the fit.

    Parameters
    ----------
    C : float
        The inverse of the penalty's weight. ``numpy.inf`` means no penalty.
    fit_intercept : bool
        Whether to fit an intercept, which is not penalised.
    class_weight : dict or "balanced", optional
        What each class's samples are weighted by. "balanced" gives all classes one total weight.
    solver : {"auto", "newton-cholesky", "lbfgs"}
        "auto" takes a Newton step when its Hessian costs less than the passes that it saves, and
        steps of L-BFGS otherwise.
    max_iter : int
        An iteration is mostly one pass.
    tol : float
        Stop when a Newton step would gain less than ``tol**2`` of the loss, whatever the features'
        units are.
    warm_start : bool
        Whether to start from the last fit.
    stragglers : int, optional
        How many workers may fail, for data that cannot be computed again and so is encoded.
    verbose : int
        Whether to show a progress bar.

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
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        stragglers: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.stragglers = stragglers
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to the labels ``y``."""
        penalty = 1 / parameters.number("C", self.C, positive=True, finite=False)
        most = whole_number("max_iter", self.max_iter, least=1)
        tol = parameters.number("tol", self.tol)
        centre = parameters.flag("fit_intercept", self.fit_intercept)
        solver = parameters.choice("solver", self.solver, "auto", "newton-cholesky", "lbfgs")
        is_warm = parameters.flag("warm_start", self.warm_start) and hasattr(self, "coef_")
        if not (self.class_weight is None or isinstance(self.class_weight, Mapping)):
            parameters.choice("class_weight", self.class_weight, "balanced")
        X = inputs.features(self, X, fitting=True)
        y, weights = self._labels(y, X), inputs.weights(sample_weight, X)

        samples = Samples.of(self, X, y, weights, many_passes=True)
        classes = self._weighted(samples.classes())
        columns = len(classes.labels) if len(classes.labels) > 2 else 1
        if solver == "newton-cholesky":
            check_side(f"solver={solver!r}", X.shape[1] * columns, "Leave `solver` out.")
        rows = samples.rows(classes).kept()
        scales = Scales.measure(rows, "gram" if suits_direct(X) else "squares", centre)
        start = np.zeros((rows.columns + 1, columns))
        if is_warm and self.coef_.shape == (columns, X.shape[1]):
            coef = self.coef_ if rows.used is None else self.coef_[:, rows.used]
            start = np.vstack([coef.T, self.intercept_ + coef @ scales.mean])
        iterations = Iterations("LogisticRegression", most, "`max_iter` or `tol`", rows.verbose)
        problem = newton.Problem(rows, scales, columns, penalty, centre)
        with rows.iterating():
            model = newton.minimise(problem, start, solver, tol, iterations)

        dtype = inputs.float_type(X)
        self.classes_ = classes.labels
        self.coef_: np.ndarray = rows.widened(model[:-1].T).astype(dtype)
        self.intercept_: np.ndarray = (model[-1] - scales.mean @ model[:-1]).astype(dtype)
        self.n_iter_ = np.array([iterations.count])
        return self

    def _labels(self, y: Any, X: inputs.Features) -> Any:
        y = inputs.targets(self, y, X, numeric=False)
        if not inputs.is_lazy(y):
            with inputs.coded_errors():
                y = column_or_1d(y, warn=True)
                check_classification_targets(y)
        if y.shape[1:] not in ((), (1,)):
            raise CodedValueError(f"y should be a 1d array of labels, not of shape {y.shape}.")
        return y

    def _weighted(self, found: Classes) -> Classes:
        """Return the classes with the weight of each one's samples, in place of their total."""
        labels, given = found.labels, self.class_weight or {}
        if len(labels) < 2:
            raise CodedValueError(
                f"y has only one class, {labels.tolist()}. Give samples of at least 2 classes."
            )
        if isinstance(given, str):
            return Classes(labels, found.weights.mean() / np.where(found.weights, found.weights, 1))
        unweighted = [label for label in labels.tolist() if label not in given]
        if unweighted and len(labels) - len(unweighted) != len(given):
            raise CodedValueError(
                f"The classes, {unweighted}, are not in class_weight, which names others instead. "
                "Give it the labels of y."
            )
        each = [given.get(label, 1) for label in labels.tolist()]
        return Classes(labels, parameters.numbers("class_weight", each))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each class's score. With two classes, return only the second one's."""
        scores = inputs.scores(self, X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`."""
        return log_probabilities(inputs.scores(self, X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each sample, as a NumPy array."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)]
