"""`PCA`."""

from __future__ import annotations

from typing import Any, Self

import dask
import numpy as np
from scipy import linalg
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import check_is_fitted

from dask_coded.array import CodedArray
from dask_coded.codes.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.ml import inputs, solvers
from dask_coded.ml.data import prepare

_MOST_ROUNDS = 200


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal components of a coded matrix.

    X may be a NumPy, Dask or coded array. It is encoded once, and never centred or gathered.
    Up to 2,048 features take one pass and an exact SVD. More take coded products until the
    components settle, with ``4 * (n_components + n_oversamples)`` numbers a sample in memory.

    Parameters
    ----------
    n_components : int
        How many components to find. There is no "all": that would be as large as X.
    whiten : bool
        Whether `transform` scales each component to unit variance.
    iterated_power : int or "auto"
        The most iterations that may sharpen the result; 200 by default. Each takes two products.
    n_oversamples : int
        How many more directions than ``n_components`` are followed.
    random_state : int or RandomState, optional
    stragglers : int, optional
        How many workers may fail, as in `dask_coded.encode`.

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
    >>> PCA(1).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]]).components_.round(6)
    array([[0.6, 0.8]])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        whiten: bool = False,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        random_state: Any = None,
        stragglers: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.stragglers = stragglers

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components. ``y`` is ignored."""
        self._fit(inputs.features(self, X, fitting=True))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` and `transform`, which share one encoding."""
        X = inputs.features(self, X, fitting=True)
        coded = self._fit(X)
        if isinstance(X, np.ndarray):
            return self._project(X)
        return self._project(coded).astype(inputs.float_type(X))

    def transform(self, X: Any) -> Any:
        """The samples in the components' basis: a lazy dask array, unless X is in memory."""
        return self._project(inputs.features(self, X, fitting=False))

    def inverse_transform(self, X: Any) -> Any:
        """Back to the features' basis: a lazy dask array, unless X is in memory."""
        check_is_fitted(self)
        with inputs.coded_errors():
            X = X if dask.is_dask_collection(X) else check_array(inputs.unmasked(X))
            basis = self.components_ * self._scales()[:, None]
            return inputs.times(X, basis, self.stragglers) + self.mean_

    def _fit(self, X: inputs.Features) -> CodedArray:
        samples, rank = X.shape[0], min(X.shape)
        count = whole_number("n_components", self.n_components, least=1)
        if count > rank or samples < 2:
            raise CodedValueError(
                f"n_components={count} is too many for n_samples={samples} and "
                f"n_features={X.shape[1]}. Ask for no more than either, of two samples or more."
            )
        width = count + whole_number("n_oversamples", self.n_oversamples, least=0)
        rounds = _MOST_ROUNDS
        if self.iterated_power != "auto":
            rounds = whole_number("iterated_power", self.iterated_power, least=0)
        inputs.flag("whiten", self.whiten)
        with inputs.coded_errors():
            random = check_random_state(self.random_state)

        data, dtype = prepare(X, np.ones(samples), True, self.stragglers), inputs.float_type(X)
        scales = data.scales
        if scales.factor is not None:
            _, values, vectors = linalg.svd(scales.factor, full_matrices=False)
        else:
            values, vectors = solvers.leading_svd(
                data.centred, count, width, noise=scales.blur, max_iter=2 + rounds, random=random
            )
        variances, total = values**2 / (samples - 1), np.sum(scales.norms**2) / (samples - 1)

        self.n_samples_, self.n_components_ = samples, count
        self.mean_ = data.centred.mean.astype(dtype)
        self.components_ = svd_flip(None, vectors[:count], u_based_decision=False)[1].astype(dtype)
        self.singular_values_ = values[:count].astype(dtype)
        self.explained_variance_ = variances[:count].astype(dtype)
        self.explained_variance_ratio_ = (variances[:count] / (total or 1)).astype(dtype)
        rest = np.sum(values[count:] ** 2)
        if len(values) < rank:  # feature by feature, or a large one's rounding would swamp it
            left = scales.norms**2 - values**2 @ vectors**2
            rest = left[left > 1e-12 * scales.norms**2].sum()
        self.noise_variance_ = rest / (samples - 1) / max(1, rank - count)
        return data.coded

    def _project(self, X: inputs.Features) -> Any:
        basis = self.components_.T / self._scales()
        return inputs.times(X, basis, self.stragglers) - self.mean_ @ basis

    def _scales(self) -> np.ndarray:
        spread = np.sqrt(self.explained_variance_)
        return spread.clip(np.finfo(spread.dtype).eps) if self.whiten else np.ones_like(spread)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
