"""The leading singular values and right vectors of the samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dask_coded.linalg.kernels import linear
from dask_coded.linalg.kernels.moments import Detail, Moments
from dask_coded.ml.progress import Iterations
from dask_coded.ml.samples import Samples
from dask_coded.ml.solvers.scales import Scales, measured

# A Gram matrix gives a square that is this share of the largest to eight digits.
_RESOLVED = 1e-8
_TOL = 1e-8
_REMEMBERED = 3  # blocks of directions that are kept from one step to the next


class Spectrum(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray  # as rows, for the values that were asked for
    rest: float  # the sum of the other squares
    moments: Moments  # about the mean


# From the number of samples, and the squares of all values if they are known: how many to keep.
Count = Callable[[int, np.ndarray | None], int]


def direct(samples: Samples, count: Count, centre: bool, solver: str) -> Spectrum:
    """A second pass, for a QR, is made only if the Gram matrix will not do."""
    detail: Detail = "factor" if solver == "full" else "gram"
    found = measured(samples, detail)
    table, rank = Scales.of(samples, found, centre).moments, min(found.rows, samples.features)
    if table.detail == "gram":
        squares, vectors = linalg.eigh(table.values, driver="evd")
        values, vectors = np.sqrt(np.maximum(0, squares[::-1])), vectors.T[::-1]
    else:
        padding = np.zeros((max(0, rank - len(table.values)), samples.features))
        _, values, vectors = linalg.svd(np.vstack([table.values, padding]), full_matrices=False)
    kept = count(found.rows, values[:rank] ** 2)
    is_coarse = table.detail == "gram" and values[kept - 1] ** 2 < _RESOLVED * values[0] ** 2
    if is_coarse and solver == "auto" and not samples.is_sparse:
        return direct(samples, count, centre, "full")
    return Spectrum(values[:kept], vectors[:kept], np.sum(values[kept:rank] ** 2), found)


def krylov(
    samples: Samples,
    count: Count,
    centre: bool,
    oversamples: int,
    iterations: Iterations,
    random: np.random.RandomState,
) -> Spectrum:
    """Block steps, until the residuals are small beside the values, or within the rounding."""
    found = measured(samples, "squares")
    scales, kept = Scales.of(samples, found, centre), count(found.rows, None)
    width, features = kept + oversamples, samples.features
    basis, residuals = np.zeros((features, 0)), random.normal(size=(features, width))
    while True:
        basis = linalg.qr(np.hstack([basis, residuals]), mode="economic")[0]
        # All of it anew: what was kept from earlier steps would carry a large feature's rounding.
        how = {"mean": scales.mean, "block": basis}
        image, factor = samples.fold(linear.sketch, linear.merged_sketches, **how)
        _, values, turn = linalg.svd(factor, full_matrices=False)
        is_whole = basis.shape[1] == features
        basis, leading = basis @ turn[: _REMEMBERED * width].T, values[:width]
        residuals = image @ turn[:width].T - basis[:, :width] * leading**2
        noise = np.outer(scales.blur, leading) + np.outer(
            scales.norms, scales.blur @ abs(basis[:, :width])
        )
        errors = linalg.norm(np.maximum(0, np.abs(residuals) - noise), axis=0)[:kept]
        excess = np.max(errors / np.maximum(_TOL * values[:kept] ** 2, np.finfo(float).tiny))
        if not iterations.go_on(0 if is_whole else excess):
            break
    values, vectors = values[:kept], basis[:, :kept].T
    left = scales.norms**2 - values**2 @ vectors**2  # by feature, or a large one's would swamp it
    return Spectrum(values, vectors, left[left > 1e-12 * scales.norms**2].sum(), found)
