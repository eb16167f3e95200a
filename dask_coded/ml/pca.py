"""`PCA` finds principal components."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.ml import inputs, parameters
from dask_coded.ml.projection import Projection
from dask_coded.operands.validation import is_unknown


class PCA(Projection):
    """Find the principal components of a NumPy, sparse, Dask or coded matrix, or a DataFrame.

    X is never gathered, and a sparse X is never made dense as a whole.

    Parameters
    ----------
    n_components : int, float or None
        How many components to find, or the share of the variance that they must explain, or all.
    whiten : bool
        Whether `transform` scales each component to unit variance.
    svd_solver : {"auto", "covariance_eigh", "full", "randomized", "arpack"}
        "covariance_eigh" takes the Gram matrix of the shorter side, and "full" a QR. The last two
        both run ARPACK's Lanczos iteration until it converges. "auto" does that for a few
        components of a sparse X, or of one whose sides are both over 2,048. Otherwise it takes the
        Gram matrix, followed by a QR if that is too coarse.
    iterated_power : int or "auto"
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
    mean_ : ndarray of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components that are left out.
    n_components_, n_samples_, n_features_in_ : int

    Examples
    --------
    >>> PCA(0.9).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]]).components_.round(6)
    array([[0.6, 0.8]])
    """

    def __init__(
        self,
        n_components: int | float | None = 2,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        random_state: Any = None,
        stragglers: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.stragglers = stragglers
        self.verbose = verbose

    def _fit(self, X: inputs.Features) -> None:
        parameters.flag("whiten", self.whiten)
        features, asked = X.shape[1], self.n_components
        share = asked if self._is_share() else None
        count = None if share or asked is None else whole_number("n_components", asked, least=1)

        def kept(samples: int, values: np.ndarray | None) -> int:
            rank = min(samples, features)
            if (count or 0) > rank or samples < 2:
                raise CodedValueError(
                    f"n_components={asked} is too many for n_samples={samples} and "
                    f"n_features={features}. Ask for no more than either, of two samples or more."
                )
            if share is None or values is None:
                return count or rank
            squares = values**2
            return min(rank, 1 + int(np.sum(np.cumsum(squares) <= share * squares.sum())))

        if not is_unknown(X.shape):
            kept(X.shape[0], None)
        if share and self.svd_solver in ("randomized", "arpack"):
            raise CodedValueError(
                f"n_components={share} needs all the variances. Leave `svd_solver` out."
            )
        found = self._spectrum(
            X, count, kept, centre=True, solver="svd_solver", rounds="iterated_power"
        )

        samples, dtype = found.moments.rows, inputs.float_type(X)
        self.n_samples_, self.n_components_ = samples, len(found.values)
        self.mean_ = found.moments.mean.astype(dtype)
        self.explained_variance_ = (found.values**2 / (samples - 1)).astype(dtype)
        total = found.moments.squares.sum() or 1
        self.explained_variance_ratio_ = (found.values**2 / total).astype(dtype)
        left_out = min(samples, features) - self.n_components_
        self.noise_variance_ = found.rest / (samples - 1) / left_out if left_out else 0.0

    def _is_share(self) -> bool:
        return isinstance(self.n_components, float | np.floating) and 0 < self.n_components < 1

    def _origin(self) -> np.ndarray:
        return self.mean_

    def _scales(self) -> np.ndarray:
        spread = np.sqrt(self.explained_variance_)
        return spread.clip(np.finfo(spread.dtype).eps) if self.whiten else np.ones_like(spread)
