"""Make a chunk's ``targets`` from ``y`` and the weights, as users bring them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dask_coded.errors import CodedValueError


class Classes(NamedTuple):
    """The labels of a classifier, and a weight for each."""

    labels: np.ndarray  # sorted
    weights: np.ndarray  # of each class's samples, in all


def table(
    chunk: Any, y: Any, weights: Any, folds: Any = None, *, classes: Classes | None = None
) -> np.ndarray:
    """Return the targets. A label becomes its number in ``classes``, and takes on its weight."""
    count = chunk.shape[0]
    weights = _weights(weights, count)
    if y is None:
        return weights[:, None]
    check_length("y", len(y), count)
    if classes is not None:
        y = np.searchsorted(classes.labels, y.ravel())
        weights = weights * classes.weights[y]
    columns = [weights, y] if folds is None else [weights, y, folds]
    targets = np.column_stack(columns).astype(float, copy=False)
    if not np.isfinite(targets).all():
        raise CodedValueError("y contains NaN or infinity. Drop those samples first.")
    return targets


def unit_weights(chunk: Any, columns: np.ndarray) -> np.ndarray:
    """Return the targets for these columns, with a weight of one for every row."""
    return np.column_stack([np.ones(len(columns)), columns])


def census(y: np.ndarray, weights: Any) -> Classes:
    """Return the labels that occur, with the total weight of each."""
    if y.dtype.kind == "f" and not (np.isfinite(y).all() and (y == y.round()).all()):
        raise CodedValueError(
            "Unknown label type: y is continuous, or contains NaN. Give each sample a class."
        )
    try:
        labels, numbers = np.unique(y.ravel(), return_inverse=True)
    except TypeError as error:
        raise CodedValueError(
            f"y has missing labels, or labels of several types ({error}). Give each sample a class."
        ) from error
    return Classes(labels, np.bincount(numbers, _weights(weights, len(y)), len(labels)))


def merged(*parts: Classes) -> Classes:
    return census(*(np.concatenate(each) for each in zip(*parts)))


def length(chunk: Any) -> tuple[int]:
    return (chunk.shape[0],)


def joined(*parts: tuple[int, ...]) -> tuple[int, ...]:
    return sum(parts, ())


def _weights(weights: Any, count: int) -> np.ndarray:
    if not np.ndim(weights):
        return np.full(count, float(weights))
    check_length("sample_weight", len(weights), count)
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise CodedValueError("Sample weights must be finite, and not negative.")
    return weights.astype(float, copy=False)


def check_length(name: str, length: float, count: float) -> None:
    """Refuse an array or a chunk with another length than X's. An unknown length passes."""
    if abs(length - count) > 0:
        raise CodedValueError(
            f"{count} samples of X meet {length} of {name}. Give one for each, in the same "
            "partitions, or else call `compute_chunk_sizes()` on both."
        )
