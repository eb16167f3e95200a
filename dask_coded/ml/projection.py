"""What `PCA` and `TruncatedSVD` share."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import check_is_fitted

from dask_coded.coding.code import whole_number
from dask_coded.ml import inputs, parameters
from dask_coded.ml.base import Estimator
from dask_coded.ml.progress import Iterations
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers import scales, svd
from dask_coded.stored.coded_array import CodedArray

_MOST_ROUNDS = 200
DIRECT, ITERATIVE = ("covariance_eigh", "full"), ("randomized", "arpack")


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    components_: np.ndarray
    n_oversamples: int
    random_state: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components. ``y`` is ignored."""
        self._fit(inputs.features(self, X, fitting=True))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` and `transform`."""
        X = inputs.features(self, X, fitting=True)
        self._fit(X)
        scores = self._project(X._kept() if isinstance(X, CodedArray) else X)
        return scores.astype(inputs.float_type(X))

    def transform(self, X: Any) -> Any:
        """The samples in the components' basis: a lazy dask array, unless X is in memory."""
        return self._project(inputs.features(self, X, fitting=False))

    def inverse_transform(self, X: Any) -> Any:
        """Back to the features' basis: a lazy dask array, unless X is in memory."""
        check_is_fitted(self)
        with inputs.coded_errors():
            X = X if inputs.is_lazy(X) else check_array(inputs.unmasked(X))
            basis = self.components_ * self._scales()[:, None]
            return inputs.times(X, basis, self.stragglers) + self._origin()

    def _fit(self, X: inputs.Features) -> None:
        raise NotImplementedError

    def _origin(self) -> np.ndarray:
        return np.zeros_like(self.components_[0])

    def _scales(self) -> np.ndarray:
        return np.ones_like(self.components_[:, 0])

    def _project(self, X: inputs.Features) -> Any:
        basis = self.components_.T / self._scales()
        return inputs.times(X, basis, self.stragglers) - self._origin() @ basis

    def _spectrum(
        self, X: inputs.Features, count: svd.Count, *, centre: bool, solver: str, rounds: str
    ) -> svd.Spectrum:
        """``solver`` and ``rounds`` name parameters. Sets the components and their values."""
        chosen = parameters.choice(solver, getattr(self, solver), "auto", *DIRECT, *ITERATIVE)
        most = getattr(self, rounds)
        most = _MOST_ROUNDS if most == "auto" else whole_number(rounds, most, least=0)
        oversamples = whole_number("n_oversamples", self.n_oversamples, least=0)
        with inputs.coded_errors():
            random = check_random_state(self.random_state)
        if chosen in DIRECT:
            scales.check_direct(X, f"{solver}={chosen!r}", f"Leave `{solver}` out.")
        is_direct = chosen in DIRECT or (chosen == "auto" and self._suits_direct(X))
        samples = Samples.of(self, X, many_passes=not is_direct).prepared()
        if is_direct:
            found = svd.direct(samples, count, centre, chosen)
        else:
            remedy = f"`{rounds}` or `n_oversamples`"
            iterations = Iterations("The SVD", 1 + most, remedy, samples.verbose)
            found = svd.krylov(samples, count, centre, oversamples, iterations, random)
        dtype = inputs.float_type(X)
        self.components_ = svd_flip(None, found.vectors, u_based_decision=False)[1].astype(
            dtype, "C"
        )
        self.singular_values_ = found.values.astype(dtype)
        return found

    def _suits_direct(self, X: inputs.Features) -> bool:
        return scales.suits_direct(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
