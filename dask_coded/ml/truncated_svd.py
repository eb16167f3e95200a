"""`TruncatedSVD` finds the leading singular vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.ml import inputs
from dask_coded.ml.projection import Projection


class TruncatedSVD(Projection):
    """Find the leading singular vectors of a matrix, as `PCA` does but with no mean taken off.

    Parameters
    ----------
    n_components : int
    algorithm : {"auto", "covariance_eigh", "full", "randomized", "arpack"}
        As `PCA`'s ``svd_solver``.
    n_iter : int or "auto"
        How often ARPACK may restart; 200 times by default.
    n_oversamples : int
        How many more Lanczos vectors it keeps than ``2 * n_components + 1``.
    random_state : int or RandomState, optional
    stragglers : int, optional
        How many workers may fail, for data that cannot be computed again and so is encoded.
    verbose : int
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        An entry for each component.
    n_features_in_ : int

    Examples
    --------
    >>> TruncatedSVD(1).fit([[3.0, 4.0], [6.0, 8.0]]).components_.round(6)
    array([[0.6, 0.8]])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "auto",
        n_iter: int | str = "auto",
        n_oversamples: int = 10,
        random_state: Any = None,
        stragglers: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.stragglers = stragglers
        self.verbose = verbose

    def _fit(self, X: inputs.Features) -> None:
        count = whole_number("n_components", self.n_components, least=1)
        if count > X.shape[1]:
            raise CodedValueError(
                f"n_components={count} is too many for n_features={X.shape[1]}. Ask for fewer."
            )

        def kept(samples: int, values: np.ndarray | None) -> int:
            return min(count, samples)

        found = self._spectrum(X, count, kept, centre=False, solver="algorithm", rounds="n_iter")
        table, dtype = found.moments, inputs.float_type(X)
        squares = np.maximum(0, found.values**2 - table.weight * (found.vectors @ table.mean) ** 2)
        self.explained_variance_ = (squares / table.weight).astype(dtype)
        self.explained_variance_ratio_ = (squares / (table.squares.sum() or 1)).astype(dtype)
