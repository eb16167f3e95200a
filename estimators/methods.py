"""The estimators that the study compares.

Each is a function of a dataset and two masks. It learns from the first, and predicts the second.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import nnls
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

from dask_coded.cost import LatencyRegressor
from dask_coded.cost.features import features_of
from estimators.dataset import Dataset

Method = Callable[[Dataset, np.ndarray, np.ndarray], np.ndarray]

TUNED, UNTUNED, PRIOR = "prior and trees, tuned", "prior and trees, untuned", "prior alone"
BOOSTING, NNLS = "gradient boosting", "NNLS"
ERNESTS = ("Ernest-Element", "Ernest-Multiply")


def ours(data: Dataset, train: np.ndarray, test: np.ndarray, **settings: Any) -> np.ndarray:
    """Tuning sees only the training rows, so cross-validating this is nested."""
    regressor = LatencyRegressor(**settings)
    regressor.fit(data.X[train], data.seconds[train], data.products[train])
    return regressor.predict(data.X[test])


def ensemble(
    model: BaseEstimator, data: Dataset, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Trees straight on the times, as in the paper, given every feature that ours gets."""
    features = features_of(data.X)
    return clone(model).fit(features[train], data.seconds[train]).predict(features[test])


def least_squares(data: Dataset, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Non-negative least squares on a constant and every feature."""
    terms = np.column_stack([np.ones(len(data.X)), features_of(data.X)])
    return terms[test] @ _nnls(terms[train], data.seconds[train])


def ernest(data: Dataset, train: np.ndarray, test: np.ndarray, *, by_elements: bool) -> np.ndarray:
    """Ernest (Venkataraman et al., NSDI 2016): NNLS on 1, scale/machines, log machines, machines.

    The scale counts the operands' elements, or the multiplications. Ernest models one workload
    as it grows, so each family of shapes gets a fit of its own.
    """
    rows, inner, columns = data.sides.T
    scale = (rows + columns) * inner if by_elements else rows * inner * columns
    workers = data.workers
    terms = np.column_stack([np.ones(len(scale)), scale / workers, np.log(workers), workers])
    predicted = np.empty(len(scale))
    for family in np.unique(data.families[test]):
        members = data.families == family
        known = train & members if (train & members).any() else train
        predicted[members] = terms[members] @ _nnls(terms[known], data.seconds[known])
    return predicted[test]


def _nnls(terms: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    unit = np.where(terms.any(axis=0), terms.max(axis=0), 1)  # Terms span 15 orders of magnitude.
    return nnls(terms / unit, seconds, maxiter=50 * len(unit))[0] / unit


def methods(trials: int) -> dict[str, Method]:
    """Every estimator, by the name that the tables give it."""
    # What the paper's own search found, in its Table I.
    as_published = GradientBoostingRegressor(
        n_estimators=114, min_samples_split=14, max_features=6, random_state=0
    )
    return {
        TUNED: partial(ours, tune=True, trials=trials),
        UNTUNED: ours,
        PRIOR: partial(ours, n_estimators=0),
        BOOSTING: partial(ensemble, GradientBoostingRegressor(random_state=0)),
        f"{BOOSTING}, the paper's tuning": partial(ensemble, as_published),
        "random forest": partial(ensemble, RandomForestRegressor(random_state=0)),
        NNLS: least_squares,
        ERNESTS[0]: partial(ernest, by_elements=True),
        ERNESTS[1]: partial(ernest, by_elements=False),
    }
