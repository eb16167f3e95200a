"""The first pass of every fit: where the features lie, how they vary, and what rounding hides."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_sparse
from dask_coded.coding.code import is_plain
from dask_coded.errors import CodedValueError, warn
from dask_coded.linalg.kernels import moments
from dask_coded.linalg.kernels.moments import Detail, Moments
from dask_coded.ml import inputs
from dask_coded.ml.samples import Samples
from dask_coded.operands import validation

# With no more features than this, a Gram matrix costs less than the passes that it saves.
DIRECT_FEATURES = 2048
# A Gram matrix of more would take over half a gigabyte in each task.
_MOST_DIRECT_FEATURES = 8192
# An entry is taken to be off by at most this many units in the last place.
_ROUNDINGS_OF_COPIES, _ROUNDINGS = 4, 64


def suits_direct(X: inputs.Features) -> bool:
    return X.shape[1] <= DIRECT_FEATURES and not is_sparse(validation.sample_of(X))


def check_direct(X: inputs.Features, what: str, remedy: str, classes: int = 1) -> None:
    if X.shape[1] * classes > _MOST_DIRECT_FEATURES:
        raise CodedValueError(
            f"{what} needs a matrix of all pairs of coefficients. There are "
            f"{X.shape[1] * classes:,}, and the limit is {_MOST_DIRECT_FEATURES:,}. {remedy}"
        )


@dataclass(frozen=True)
class Scales:
    """Of the weighted features: less their mean if the fit has an intercept."""

    moments: Moments  # with the targets
    norms: np.ndarray
    blur: np.ndarray  # the norm of the rounding in each

    @classmethod
    def measure(cls, samples: Samples, detail: Detail, centre: bool) -> Scales:
        return cls.of(samples, measured(samples, detail), centre)

    @classmethod
    def of(cls, samples: Samples, found: Moments | None, centre: bool) -> Scales:
        found, count = checked(found), samples.features
        sizes = np.hypot(np.sqrt(found.squares), found.mean * np.sqrt(found.weight))[:count]
        found = found if centre else found.about(0 * found.mean)
        norms = np.sqrt(found.squares[:count])
        least = _ROUNDINGS_OF_COPIES * np.finfo(float).eps * sizes
        blur = np.maximum(least, _blur_of_shards(samples, sizes))
        swamped = (blur > 1000 * least) & (blur > 1e-3 * norms) & (norms > 0)
        faint = (least < norms) & (norms <= np.maximum(blur, 8 * least))
        if (drowned := np.flatnonzero(swamped | faint)).size:
            warn(
                f"Features {drowned[:5].tolist()} are constant, or vary so little that rounding "
                "hides it. Drop them, or standardise the matrix before it is encoded or fitted."
            )
        return cls(found, norms, blur)

    @property
    def mean(self) -> np.ndarray:
        return self.moments.mean[: len(self.norms)]

    @property
    def live(self) -> np.ndarray:
        """The others are constant, as far as can be told, and get no coefficient."""
        return self.norms > self.blur

    def units(self, penalty: float) -> np.ndarray:
        """What brings the diagonal of ``X.T @ X + penalty`` to one."""
        return self.live / np.where(self.live, np.hypot(self.norms, np.sqrt(penalty)), 1)

    def preconditioner(self, penalty: float) -> np.ndarray:
        """The squares of the `units`, unless many solutions fit: unequal scales would then lead
        away from the one of least norm.

        So only features that dwarf the rest are scaled, and stay so large that their coefficients
        cost next to nothing. A penalty that is felt leads back by itself, and allows more scaling.
        """
        live, count = self.live, self.moments.rows
        if not live.any() or (penalty and count > len(live)):
            return self.units(penalty) ** 2
        sizes = np.hypot(self.norms, np.sqrt(penalty))
        usual = np.sort(sizes[live])[-count:][0]
        is_felt = penalty > 1e-6 * usual**2
        return live / np.maximum(usual, sizes / (10 if is_felt else 1000 * len(live) ** 0.5)) ** 2


def measured(samples: Samples, detail: Detail) -> Moments:
    return checked(samples.fold(moments.of, moments.merged, shown=True, detail=detail))


def checked(found: Moments | None) -> Moments:
    if found is None:
        raise CodedValueError("There are no samples, or their weights are all zero. Give some.")
    inputs.check_finite(found.mean)
    if not np.isfinite(found.values).all():
        raise CodedValueError("X has entries so large that their squares overflow. Scale it down.")
    return found


def _blur_of_shards(samples: Samples, sizes: np.ndarray) -> np.ndarray | float:
    """Stored chunks are exact. The shards of a code round, and may mix features."""
    X = samples.coded
    if X is None or X._shards is None or is_plain(X.code) or precision.is_exact(X.dtype):
        return 0.0
    mixed_in = sizes.max() if X._inner_axis == 1 and X.code.p > 1 else sizes
    return _ROUNDINGS * np.finfo(precision.working(X._shards.coded_as)).eps * mixed_in
