"""How wrong predictions are, and what that costs in the plans that they choose."""

import numpy as np

from dask_coded.cost.tuning import folds_of
from estimators.dataset import Dataset
from estimators.methods import Method


def cross_validate(method: Method, data: Dataset) -> np.ndarray:
    """Predict each row with a model that saw no plan for the same product."""
    predicted = np.empty(len(data.seconds))
    for train, test in folds_of(data.products, seed=0):
        predicted[test] = method(data, train, test)
    return predicted


def relative_error(measured: np.ndarray, predicted: np.ndarray) -> float:
    """The median of the errors, each as a share of the measured time."""
    return float(np.median(np.abs(predicted / measured - 1)))


def regrets(measured: np.ndarray, predicted: np.ndarray, products: np.ndarray) -> np.ndarray:
    """For each product with several plans, how much slower the chosen is than the best.

    Among plans that are predicted alike, the choice is taken to be at random.
    """
    found = []
    for product in np.unique(products):
        times, guesses = measured[products == product], predicted[products == product]
        if len(times) > 1:
            chosen = np.isclose(guesses, guesses.min(), rtol=1e-12, atol=0)
            found.append(times[chosen].mean() / times.min() - 1)
    return np.array(found)
