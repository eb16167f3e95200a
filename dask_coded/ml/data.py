"""What a fit works on: the samples as shards, less their mean, and how each feature varies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coded.array import CodedArray, encode
from dask_coded.array.operator import Operator
from dask_coded.array.products import check_protection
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
# Decoding is taken to be off by at most this many units in the last place.
_ROUNDINGS = 64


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
        if drowned.size:
            warn(
                f"Features {drowned[:5].tolist()} are constant, or vary so little that the shards' "
                "rounding hides it. Pass the matrix itself, or standardise it before `encode`."
            )
        return data
    coded = encode(X, stragglers=stragglers, dtype="float64").persist()
    data, drowned = _measured(coded, weights, centre)
    if drowned.size:  # copies mix nothing
        copies = Code(1, 1, 1, 1 + coded.stragglers)
        coded = encode(X, copies, stragglers=coded.stragglers, dtype="float64").persist()
        data, _ = _measured(coded, weights, centre)
    return data


def _measured(X: CodedArray, weights: np.ndarray, centre: bool) -> tuple[Data, np.ndarray]:
    """Also the features that coding has blurred too much."""
    held = precision.working(X._shards.coded_as)
    centred = Centred(Operator(X, precision.default_tol(held)), weights, centre)
    factored = X.shape[1] <= FACTORED_FEATURES
    found = moments.of(X.decode(), weights, centred.mean, factor=factored).compute()
    if not np.isfinite(found.energy):
        raise CodedValueError("X has entries so large that their squares overflow. Scale it down.")
    norms = np.sqrt(found.squares)
    sizes = np.hypot(norms, centred.mean * np.sqrt(weights.sum()))
    blur = _ROUNDINGS * np.finfo(held).eps * np.maximum(sizes, _mixed_in(X, found, weights))
    unavoidable = _ROUNDINGS * np.finfo(float).eps * sizes
    drowned = np.flatnonzero((blur > 100 * unavoidable) & (blur > 1e-3 * norms))
    scales = Scales(norms, found.factor if factored else None, blur, X.shape[0])
    return Data(X, centred, scales), drowned


def _mixed_in(X: CodedArray, found: Moments, weights: np.ndarray) -> np.ndarray | float:
    """The size of what each feature shares its shards with. Samples are scaled to one norm."""
    if is_plain(X.code) or X._inner_axis == 0:
        return 0.0
    shares = found.shares / weights.sum()
    return np.sqrt(found.energy * (shares if X.code.p == 1 else shares.max()))
