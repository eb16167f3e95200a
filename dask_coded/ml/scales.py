"""A basis in which features have no units, so that a solver's tolerance means the same for all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

_FEW_FEATURES = 64


@dataclass(frozen=True)
class Scales:
    """Of the columns of a weighted, centred X."""

    norms: np.ndarray
    factor: np.ndarray | None  # R of their QR, unless they are too many
    blur: np.ndarray  # the norm of the rounding in each
    samples: int

    @property
    def decorrelates(self) -> bool:
        """Few samples leave most directions to the penalty, and there the factor does not help.

        Few features always use it, so that a weight and a repeated sample give one result.
        """
        return self.factor is not None and len(self.norms) < max(_FEW_FEATURES, 2 * self.samples)

    def basis(self, penalty: float) -> Any:
        """A matrix P that brings ``P.T @ (X.T @ X + penalty * I) @ P`` close to the identity.

        Unless it `decorrelates`, only the diagonal. Directions of mere rounding are left out.
        """
        live, sizes = self.norms > self.blur, np.hypot(self.norms, np.sqrt(penalty))
        many_fit = self.samples <= len(sizes) or not penalty
        if many_fit and live.any() and not self.decorrelates:
            sizes = self._levelled(sizes, live, penalty)
        units = live / np.where(live, sizes, 1)
        if self.factor is None or not (self.decorrelates and live.any()):
            return sparse.diags_array(units)
        stacked = np.vstack([self.factor, np.sqrt(penalty) * np.eye(len(units))])
        _, values, vectors = linalg.svd((stacked * units)[:, live], full_matrices=False)
        real = values > linalg.norm(vectors * (self.blur * units)[live], axis=1)
        real &= values > len(values) * np.finfo(float).eps
        directions = np.zeros((len(units), len(values)))
        directions[live] = np.where(real | (np.abs(vectors.T) > 1e-8), vectors.T, 0)
        directions *= units[:, None]
        basis, idle = directions[:, real] / values[real], directions[:, ~real]
        # Of the coefficients that fit equally well, take those of least norm.
        return basis - idle @ np.linalg.lstsq(idle, basis, rcond=1e-8)[0]

    def _levelled(self, sizes: np.ndarray, live: np.ndarray, penalty: float) -> np.ndarray:
        """Where many solutions fit, unequal scales lead away from the one of least norm.

        So only features that dwarf the rest are scaled, and stay so large that their coefficients
        cost next to nothing. A penalty leads back by itself, and allows more scaling.
        """
        usual = np.sort(sizes[live])[-self.samples :][0]
        return np.maximum(usual, sizes / (10 if penalty else 1000 * np.sqrt(len(sizes))))
