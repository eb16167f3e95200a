"""Boosted trees as three arrays, evaluated with NumPy.

XGBoost's own files do not promise to load in its older releases, and importing it takes longer
than most plans run. These arrays have neither trouble, and are a fraction of the size.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Forest:
    """Complete binary trees, one a row. The children of node i are 2i + 1 and 2i + 2."""

    features: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the sum of the leaves that each row reaches."""
        # XGBoost compares in single precision, and sends a tie to the right.
        values = np.minimum(features, np.finfo(np.float32).max).astype(np.float32)
        trees, splits = self.features.shape
        row_start = np.arange(len(values))[:, None] * values.shape[1]
        tree = np.arange(trees)
        node = np.zeros((len(values), trees), dtype=np.intp)
        for _ in range(splits.bit_length()):
            split = tree * splits + node
            value = values.take(row_start + self.features.take(split))
            node = 2 * node + 1 + (value >= self.thresholds.take(split))
        return self.leaves[tree, node - splits].sum(axis=1, dtype=float)
