"""`Projection` is what `PCA` and `TruncatedSVD` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import check_is_fitted

from dask_coded.coding.chunks import is_sparse
from dask_coded.coding.code import whole_number
from dask_coded.linalg import spectrum
from dask_coded.linalg.checks import check_side
from dask_coded.linalg.kernels.moments import Detail, Moments
from dask_coded.linalg.rows import Rows
from dask_coded.ml import inputs, parameters
from dask_coded.ml.base import Estimator
from dask_coded.ml.progress import Iterations
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers.scales import Scales
from dask_coded.operands.validation import sample_of
from dask_coded.stored.coded_array import CodedArray

_MOST_RESTARTS = 200
DIRECT, ITERATIVE = ("covariance_eigh", "full"), ("randomized", "arpack")
# Up to this ratio of singular values, a Gram matrix gives the lesser one to eight digits.
_RESOLVED = 1e4

# It says how many values to keep, from the number of samples and all the values if they are known.
Count = Callable[[int, np.ndarray | None], int]


class Components(NamedTuple):
    """The leading singular values and vectors of the samples, and how all the features vary."""

    values: np.ndarray
    vectors: np.ndarray  # as rows
    rest: float  # the sum of the other values' squares
    moments: Moments  # about the mean


class Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The base of the estimators that project samples on their leading singular vectors."""

    components_: np.ndarray
    n_oversamples: int
    random_state: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components. ``y`` is ignored."""
        self._fit(inputs.features(self, X, fitting=True))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Find the components, and return the samples in their basis."""
        X = inputs.features(self, X, fitting=True)
        self._fit(X)
        scores = self._project(X._kept() if isinstance(X, CodedArray) else X)
        return scores.astype(inputs.float_type(X))

    def transform(self, X: Any) -> Any:
        """Return the samples in the components' basis. They are lazy unless X is in memory."""
        return self._project(inputs.features(self, X, fitting=False))

    def inverse_transform(self, X: Any) -> Any:
        """Return the samples in the features' basis. They are lazy unless X is in memory."""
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
        self,
        X: inputs.Features,
        asked: int | None,
        count: Count,
        *,
        centre: bool,
        solver: str,
        rounds: str,
    ) -> Components:
        """Find and set the components. ``solver`` and ``rounds`` are the names of parameters.

        ``asked`` is the number of components, or None if that depends on all the values.
        """
        chosen = parameters.choice(solver, getattr(self, solver), "auto", *DIRECT, *ITERATIVE)
        most = getattr(self, rounds)
        most = _MOST_RESTARTS if most == "auto" else whole_number(rounds, most, least=0)
        spare = whole_number("n_oversamples", self.n_oversamples, least=0)
        with inputs.coded_errors():
            random = check_random_state(self.random_state)

        def iterates(shape: tuple[int, ...]) -> bool:
            if asked is None or chosen != "auto":
                return asked is not None and chosen in ITERATIVE
            return spectrum.suits_lanczos(_side(shape), asked, is_sparse(sample_of(X)))

        rows = Samples.of(self, X, many_passes=iterates(X.shape)).rows()
        if iterates(rows.matrix.shape) and asked:
            check_side(f"n_components={asked}", asked, "Ask for fewer.")
            iterations = Iterations("The SVD", 0, f"`{rounds}` or `n_oversamples`", rows.verbose)
            how = spectrum.Lanczos(
                random, spare, 1 + most, iterations.count_pass, iterations.give_up
            )
            found = _by_lanczos(rows.kept(asked), count, centre, how)
            if rows.verbose:
                print()
        else:
            remedy = f"Ask for a number of components, and leave `{solver}` out."
            check_side("A direct SVD", _side(rows.matrix.shape), remedy)
            found = _directly(rows, count, centre, chosen)
        dtype = inputs.float_type(X)
        vectors = svd_flip(None, found.vectors, u_based_decision=False)[1]
        self.components_ = vectors.astype(dtype, "C")
        self.singular_values_ = found.values.astype(dtype)
        return found

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _side(shape: tuple[int, ...]) -> int:
    """Return the side whose Gram matrix is taken. Turning the samples must be worth moving them."""
    samples, features = shape
    is_wide = samples < features and (2 * samples < features or features > spectrum.DIRECT_COLUMNS)
    return samples if is_wide else features


def _directly(rows: Rows, count: Count, centre: bool, solver: str) -> Components:
    """Return the components from a Gram matrix of the shorter side, or a QR if that is coarse."""
    detail: Detail = "factor" if solver == "full" else "gram"
    is_wide = _side(rows.matrix.shape) < rows.columns
    insists = solver == "covariance_eigh" or (rows.is_sparse and not is_wide)
    rows = rows.kept(rows.matrix.shape[0]) if is_wide and rows.is_sparse else rows
    found = rows.moments("squares" if is_wide else detail)
    scales, rank = Scales.of(rows, found, centre), min(found.rows, rows.columns)
    tall = rows.transposed(scales.mean) if is_wide else rows
    values, vectors = spectrum.direct(
        tall,
        tall.moments(detail) if is_wide else found,
        lambda values: count(found.rows, values[:rank]),
        centre=centre and not is_wide,
        condition=np.inf if insists else _RESOLVED,
    )
    kept = len(vectors)
    if is_wide:
        vectors = Rows(spectrum.left_vectors(tall, values[:kept], vectors.T)).gathered().T
    return _widened(rows, values[:kept], vectors, np.sum(values[kept:rank] ** 2), found)


def _by_lanczos(rows: Rows, count: Count, centre: bool, how: spectrum.Lanczos) -> Components:
    found = rows.moments("squares")
    squares = Scales.of(rows, found, centre).norms ** 2
    values, vectors = spectrum.leading(rows, found, count(found.rows, None), how, centre=centre)
    left = squares - values**2 @ vectors**2  # by feature, or a large one's would swamp the rest
    return _widened(rows, values, vectors, left[left > 1e-12 * squares].sum(), found)


def _widened(
    rows: Rows, values: np.ndarray, vectors: np.ndarray, rest: float, found: Moments
) -> Components:
    """Return the components with zeros for any empty columns that were dropped."""
    found = found._replace(mean=rows.widened(found.mean))
    return Components(values, rows.widened(vectors), rest, found)
