"""The numbers that a fit produces, and how they turn into a latency."""

from dataclasses import dataclass

import numpy as np

from dask_coded.cost.features import terms_of
from dask_coded.cost.forest import Forest


@dataclass(frozen=True, eq=False)
class Formula:
    """The prior's coefficients, the trees, and each feature's range in the measurements."""

    coefficients: np.ndarray
    forest: Forest
    low: np.ndarray
    high: np.ndarray

    def prior(self, features: np.ndarray) -> np.ndarray:
        """Return the prediction of the linear part alone."""
        return terms_of(features) @ self.coefficients

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the prior, corrected by the trees as far as they have seen rows like these."""
        correction = self.familiarity(features) * self.forest.predict(features)
        return self.prior(features) * np.exp(correction)

    def familiarity(self, features: np.ndarray) -> np.ndarray:
        """Return 1 within the measured range, and 1/k where a feature is k times outside it."""
        nearest = np.clip(features, self.low, self.high)
        smaller, larger = np.minimum(features, nearest), np.maximum(features, nearest)
        ratios = np.divide(smaller, larger, out=np.ones_like(larger), where=larger > 0)
        return ratios.min(axis=1)
