"""What a fit works on: the samples as shards, less their mean, and how each feature varies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coded.array import CodedArray, encode
from dask_coded.array.operator import Operator
from dask_coded.array.products import check_protection, decoded
from dask_coded.codes.code import Code, is_plain
from dask_coded.errors import CodedValueError, warn
from dask_coded.graphs import moments
from dask_coded.kernels import precision
from dask_coded.kernels.moments import Moments
from dask_coded.ml import inputs
from dask_coded.ml.scales import Scales
from dask_coded.ml.solvers import Centred

# With no more features than this, a QR tells all that a solver needs to know of how they relate.
FACTORED_FEATURES = 2048
# An entry is taken to be off by at most this many units in the last place.
_ROUNDINGS_OF_COPIES, _ROUNDINGS = 4, 64


@dataclass(frozen=True)
class Data:
    coded: CodedArray
    centred: Centred
    scales: Scales


def prepare(X: inputs.Features, weights: np.ndarray, centre: bool, stragglers: int | None) -> Data:
    """Nothing waits for all the shards, for a frozen worker's might never come."""
    if isinstance(X, CodedArray):
        check_protection(X, None, None, stragglers)
        data, drowned = _measured(X._kept(), weights, centre)
    else:
        coded = encode(X, stragglers=stragglers, dtype="float64").persist()
        data, drowned = _measured(coded, weights, centre)
        if drowned.size:  # copies mix nothing
            copies = Code(1, 1, 1, 1 + coded.stragglers)
            coded = encode(X, copies, stragglers=coded.stragglers, dtype="float64").persist()
            data, drowned = _measured(coded, weights, centre)
    if drowned.size:
        warn(
            f"Features {drowned[:5].tolist()} are constant, or vary so little that rounding hides "
            "it. Drop them, or standardise the matrix before it is encoded or fitted."
        )
    return data


def _measured(X: CodedArray, weights: np.ndarray, centre: bool) -> tuple[Data, np.ndarray]:
    """Also the features that coding has blurred too much."""
    held = precision.working(X._shards.coded_as)
    centred = Centred(Operator(X, precision.default_tol(held)), weights, centre)
    factored = X.shape[1] <= FACTORED_FEATURES
    found = moments.of(decoded(X, warns=False), weights, centred.mean, factor=factored).compute()
    if not np.isfinite(found.energy):
        raise CodedValueError("X has entries so large that their squares overflow. Scale it down.")
    if centre:  # the first mean has the rounding of a long sum, which this pass has measured
        centred.mean = centred.mean + found.sums / weights.sum()
        found = found.centred(weights.sum())
    norms = np.sqrt(found.squares)
    sizes = np.hypot(norms, centred.mean * np.sqrt(weights.sum()))
    least = _ROUNDINGS_OF_COPIES * np.finfo(float).eps * sizes
    blur = _ROUNDINGS * np.finfo(held).eps * np.maximum(sizes, _mixed_in(X, found, weights))
    blur = least if is_plain(X.code) and held == "float64" else blur
    swamped = (blur > 1000 * least) & (blur > 1e-3 * norms)
    faint = (least < norms) & (norms <= np.maximum(blur, 8 * least))
    drowned = np.flatnonzero(swamped | faint)
    scales = Scales(norms, found.factor[:, 1:] if factored else None, blur, X.shape[0])
    return Data(X, centred, scales), drowned


def _mixed_in(X: CodedArray, found: Moments, weights: np.ndarray) -> np.ndarray | float:
    """The size of what each feature shares its shards with. Samples are scaled to one norm."""
    if is_plain(X.code) or X._inner_axis == 0:
        return 0.0
    shares = found.shares / weights.sum()
    return np.sqrt(found.energy * (shares if X.code.p == 1 else shares.max()))
