"""The first pass of a fit finds where the features lie, how they vary, and what rounding hides."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_sparse
from dask_coded.coding.code import is_plain
from dask_coded.errors import CodedValueError, warn
from dask_coded.linalg import spectrum
from dask_coded.linalg.kernels import moments
from dask_coded.linalg.kernels.moments import Detail, Moments
from dask_coded.linalg.rows import Rows
from dask_coded.ml import inputs
from dask_coded.operands import validation

# An entry is taken to be off by at most this many units in the last place.
_ROUNDINGS_OF_COPIES, _ROUNDINGS = 4, 64


def suits_direct(X: inputs.Features) -> bool:
    """Return whether the features' Gram matrix costs less than iterating."""
    return X.shape[1] <= spectrum.DIRECT_COLUMNS and not is_sparse(validation.sample_of(X))


@dataclass(frozen=True)
class Scales:
    """The sizes of the weighted features, less their mean if the fit has an intercept."""

    moments: Moments  # with the targets
    norms: np.ndarray
    blur: np.ndarray  # the norm of the rounding in each

    @classmethod
    def measure(cls, rows: Rows, detail: Detail, centre: bool) -> Scales:
        """Return the scales of these rows, in one pass."""
        return cls.of(rows, rows.moments(detail), centre)

    @classmethod
    def of(cls, rows: Rows, found: Moments | None, centre: bool) -> Scales:
        """Return the scales for these moments. Warn of features that rounding hides."""
        found, count = checked(found), rows.columns
        sizes = np.hypot(np.sqrt(found.squares), found.mean * np.sqrt(found.weight))[:count]
        found = found if centre else found.about(0 * found.mean)
        norms = np.sqrt(found.squares[:count])
        least = _ROUNDINGS_OF_COPIES * np.finfo(float).eps * sizes
        blur = np.maximum(least, _blur_of_shards(rows, sizes))
        swamped = (blur > 1000 * least) & (blur > 1e-3 * norms) & (norms > 0)
        faint = (least < norms) & (norms <= np.maximum(blur, 8 * least))
        if (drowned := np.flatnonzero(rows.widened(swamped | faint))).size:
            warn(
                f"Features {drowned[:5].tolist()} are constant, or vary so little that rounding "
                "hides it. Drop them, or standardise the matrix before it is encoded or fitted."
            )
        return cls(found, norms, blur)

    @property
    def mean(self) -> np.ndarray:
        """The mean that is taken off the features is zero if the fit has no intercept."""
        return self.moments.mean[: len(self.norms)]

    @property
    def live(self) -> np.ndarray:
        """A feature is live unless it is constant, within rounding. Only those get coefficients."""
        return self.norms > self.blur

    def units(self, penalty: float) -> np.ndarray:
        """Return the factors that bring the diagonal of ``X.T @ X + penalty`` to one."""
        return self.live / np.where(self.live, np.hypot(self.norms, np.sqrt(penalty)), 1)

    def preconditioner(self, penalty: float) -> np.ndarray:
        """Return the squares of the `units`, unless many solutions fit.

        Unequal scales would then lead away from the solution of least norm. So only features that
        dwarf the rest are scaled, and stay so large that their coefficients cost next to nothing.
        A penalty that is felt leads back by itself, and allows more scaling.
        """
        live, count = self.live, self.moments.rows
        if not live.any() or (penalty and count > len(live)):
            return self.units(penalty) ** 2
        sizes = np.hypot(self.norms, np.sqrt(penalty))
        usual = np.sort(sizes[live])[-count:][0]
        is_felt = penalty > 1e-6 * usual**2
        return live / np.maximum(usual, sizes / (1 if is_felt else 1000 * len(live) ** 0.5)) ** 2


def checked(found: Moments | None) -> Moments:
    """Return the moments, unless they show that X is empty or not finite."""
    found = moments.required(found)
    inputs.check_finite(found.mean)
    if not np.isfinite(found.values).all():
        raise CodedValueError("X has entries so large that their squares overflow. Scale it down.")
    return found


def _blur_of_shards(rows: Rows, sizes: np.ndarray) -> np.ndarray | float:
    """Return the rounding that a code's shards add to each feature. Stored chunks are exact."""
    X = rows.source
    if X is None or X._shards is None or is_plain(X.code) or precision.is_exact(X.dtype):
        return 0.0
    mixed_in = sizes.max() if X._inner_axis == 1 and X.code.p > 1 else sizes
    return _ROUNDINGS * np.finfo(precision.working(X._shards.coded_as)).eps * mixed_in
