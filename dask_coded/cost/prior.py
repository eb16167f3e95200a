"""A non-negative linear model of latency that a few wrong measurements do not move."""

import numpy as np
from scipy.optimize import nnls

_STEPS = 40
_LEAST_NOISE = 0.02  # With few rows the fit is near exact, and any error would look an outlier.
_CAUCHY_WIDTH = 2.385  # In units of the noise: 95% as efficient as least squares on normal errors.


def noise_of(log_errors: np.ndarray) -> float:
    """Return the errors' standard deviation, from their median so that outliers do not count."""
    return max(1.4826 * float(np.median(np.abs(log_errors))), _LEAST_NOISE)


def fit_prior(terms: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the coefficients of `terms`, the first of which is constant.

    Minimises a Cauchy loss of log(measured / predicted), by reweighted Gauss-Newton steps that
    are each a non-negative least-squares problem. The logarithm makes errors relative, and
    treats a time ten times too short like one ten times too long.
    """
    # In these units, a coefficient is about the share of the time that its term explains.
    unit = np.array([_typical(term / seconds) for term in terms.T])
    terms = terms / unit
    count = terms.shape[1]
    # Every prediction must be positive, even for a row of zeros.
    floor = np.eye(count)[0] * 1e-6 * seconds.min() * unit[0]

    shares = np.full(count, 1 / count)
    for _ in range(_STEPS):
        predicted = terms @ shares
        errors = np.log(seconds / predicted)
        noise = noise_of(errors)
        trust = 1 / np.hypot(1, errors / (_CAUCHY_WIDTH * noise))
        # The ridge shares the time among terms that the rows cannot tell apart. Without it one
        # of them takes all, and the planner believes that the others are free.
        system = np.vstack([terms * (trust / predicted)[:, None], noise * np.eye(count)])
        target = np.concatenate([trust * (1 + errors), np.zeros(count)])
        step = np.maximum(nnls(system, target, maxiter=50 * count)[0], floor)
        shares = (shares + step) / 2  # Full steps can overshoot and cycle.
    return step / unit


def _typical(amounts: np.ndarray) -> float:
    """Return a high value among those that are not zero. The highest may be a typo."""
    return float(np.quantile(amounts[amounts > 0], 0.75)) if amounts.any() else 1.0
