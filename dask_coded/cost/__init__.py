"""Predict how long a distributed matrix product takes.

    seconds = prior(features) * exp(trees(features))

The prior is linear, so it carries on past the largest product that was measured. The trees learn
what is left, and fade out where there were no measurements.

Fitting (``regressor``, ``prior``, ``boosting``, ``tuning``) needs scikit-learn, SciPy and XGBoost,
which take seconds to import. Every other module needs only NumPy.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dask_coded.cost.regressor import LatencyRegressor

__all__ = ["LatencyRegressor"]


def __getattr__(name: str) -> type:
    if name == "LatencyRegressor":
        from dask_coded.cost.regressor import LatencyRegressor

        return LatencyRegressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
