"""From the columns lr, lc, rc and any others to the features that the model sees."""

from collections.abc import Sequence

import numpy as np

SHAPE_FEATURES = ("lr", "lc", "rc", "lr*rc", "lr*lc", "lc*rc", "lr*lc+lc*rc", "lr*lc*rc")

# lr*lc+lc*rc is the sum of two other terms, and a side alone is neither bytes nor arithmetic.
_NOT_IN_PRIOR = [SHAPE_FEATURES.index(name) for name in ("lr", "lc", "rc", "lr*lc+lc*rc")]


def features_of(X: np.ndarray) -> np.ndarray:
    """Return the eight features of the shape, then the further columns. A missing side is 1."""
    lr, lc, rc = np.column_stack([X[:, :3], np.ones((len(X), 2))]).T[:3]
    left, right = lr * lc, lc * rc
    return np.column_stack([lr, lc, rc, lr * rc, left, right, left + right, left * rc, X[:, 3:]])


def terms_of(features: np.ndarray) -> np.ndarray:
    """Return the prior's terms: a constant, the blocks' sizes and volume, and the rest."""
    return np.column_stack([np.ones(len(features)), np.delete(features, _NOT_IN_PRIOR, axis=1)])


def feature_names(columns: Sequence[str]) -> list[str]:
    """Name the columns of `features_of`."""
    return [*SHAPE_FEATURES, *columns[3:]]


def term_names(columns: Sequence[str]) -> list[str]:
    """Name the columns of `terms_of`."""
    names = feature_names(columns)
    return ["constant", *(name for i, name in enumerate(names) if i not in _NOT_IN_PRIOR)]
