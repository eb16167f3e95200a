"""Which features matter, and how many are needed."""

from dataclasses import replace

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from dask_coded.cost import LatencyRegressor
from dask_coded.cost.features import features_of, terms_of
from estimators.dataset import Dataset

_REPEATS = 20


def split_importances(data: Dataset) -> np.ndarray:
    """The paper's measure: each feature's share of gradient boosting's gain, a row a seed."""
    features = features_of(data.X)
    models = (GradientBoostingRegressor(random_state=seed) for seed in range(_REPEATS))
    return np.array([model.fit(features, data.seconds).feature_importances_ for model in models])


def prior_shares(data: Dataset) -> np.ndarray:
    """The mean share of the predicted time that each term of the prior stands for."""
    formula = LatencyRegressor(n_estimators=0).fit(data.X, data.seconds).formula_
    parts = terms_of(features_of(data.X)) * formula.coefficients
    return (parts / parts.sum(axis=1, keepdims=True)).mean(axis=0)


def with_only(data: Dataset, features: np.ndarray) -> Dataset:
    """The same rows with just these features, as further columns after a constant shape."""
    constant_shape = np.ones((len(data.X), 3))
    return replace(data, X=np.hstack([constant_shape, features_of(data.X)[:, features]]))
