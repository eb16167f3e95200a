"""Carry a model over to another cluster, by a few measurements there."""

import numpy as np
from scipy.optimize import least_squares

from dask_coded.cost.boosting import TreeSettings, boost, forest_of
from dask_coded.cost.features import terms_of
from dask_coded.cost.formula import Formula

# In logarithms: how far a time is off, and how far one coefficient may move beside the others.
_NOISE, _DRIFT = 0.12, 0.8
_TREES = TreeSettings(
    n_estimators=40, max_depth=2, learning_rate=0.05, min_child_weight=4, subsample=0.8
)


def adapted(formula: Formula, features: np.ndarray, seconds: np.ndarray) -> Formula:
    """Return the formula with all coefficients scaled alike, and each more if the rows ask.

    Ordinary jobs never try a bad plan, so a fresh fit would take some kinds of work to be free.
    """
    terms = terms_of(features)

    def coefficients(logs: np.ndarray) -> np.ndarray:
        return formula.coefficients * np.exp(logs[0] + logs[1:])

    def errors(logs: np.ndarray) -> np.ndarray:
        return np.log(seconds / (terms @ coefficients(logs)))

    def misfit(logs: np.ndarray) -> np.ndarray:
        tamed = np.arcsinh(errors(logs) / _NOISE)  # so that a wild timing counts little
        return np.concatenate([tamed, logs[1:] / _DRIFT])

    start = np.zeros(1 + terms.shape[1])
    start[0] = np.median(errors(start))
    logs = least_squares(misfit, start).x
    forest = forest_of(boost(features, errors(logs), _TREES, seed=0), _TREES.max_depth)
    return Formula(coefficients(logs), forest, features.min(axis=0), features.max(axis=0))
