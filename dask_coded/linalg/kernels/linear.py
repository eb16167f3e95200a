"""The passes of least squares and of the SVD. X and y stand for the table less its ``mean``."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.linalg.kernels import strips


def normal(
    chunk: Any, targets: np.ndarray, *, mean: np.ndarray, block: np.ndarray | None
) -> tuple[np.ndarray]:
    """``X.T @ X @ block``, or else ``X.T @ y``, with the weights between."""
    features, width = chunk.shape[1], targets.shape[1] - 1 if block is None else block.shape[1]
    total = np.zeros((features, width))
    for rows, own in strips.centred(chunk, targets, mean[:features], width):
        values = own[:, 1:] - mean[features:] if block is None else rows.times(block)
        total += rows.transposed_times(own[:, :1] * values)
    return (total,)


def sketch(
    chunk: Any, targets: np.ndarray, *, mean: np.ndarray, block: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`normal`, and R of the QR of ``X @ block``."""
    total, factor = np.zeros(block.shape), np.zeros((0, block.shape[1]))
    for rows, own in strips.centred(chunk, targets, mean, block.shape[1]):
        values = rows.times(block)
        total += rows.transposed_times(own[:, :1] * values)
        factor = strips.factor(factor, np.sqrt(own[:, :1]) * values)
    return total, factor


def merged_sketches(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    totals, factors = zip(*parts)
    return sum(totals[1:], totals[0]), strips.factor(*factors)


@np.errstate(divide="ignore", invalid="ignore")
def left_out_errors(
    chunk: Any,
    targets: np.ndarray,
    *,
    mean: np.ndarray,
    directions: np.ndarray,
    pulls: np.ndarray,
    shrinkage: np.ndarray,
    own_share: float,
) -> tuple[np.ndarray, int]:
    """For each penalty and target, the squared errors of fits that each leave out one sample, and
    the number of samples.

    ``shrinkage`` has a column for each penalty. A sample of unit weight has ``own_share`` in the
    intercept.
    """
    features, total = chunk.shape[1], np.zeros((shrinkage.shape[1], pulls.shape[1]))
    fits = (shrinkage[:, :, None] * pulls[:, None, :]).reshape(len(pulls), total.size)
    height = strips.height(features, features)
    for start in range(0, len(targets), height):  # even sparse rows are dense once they are turned
        piece = chunk[start : start + height], targets[start : start + height]
        for rows, own in strips.centred(*piece, mean[:features], features):
            turned, weights = rows.times(directions), own[:, :1]
            leverage = weights * (turned**2 @ shrinkage + own_share)
            fitted = (turned @ fits).reshape(len(own), *total.shape)
            errors = ((own[:, 1:] - mean[features:])[:, None] - fitted) / (1 - leverage)[..., None]
            total += np.tensordot(weights[:, 0], errors**2, 1)
    return total, len(targets)
