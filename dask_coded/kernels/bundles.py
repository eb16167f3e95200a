"""Several chunks' products in one task. With a narrow operand, tasks cost more than arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coded.kernels import precision
from dask_coded.kernels.multiply import total
from dask_coded.kernels.records import Product, Record


@dataclass(frozen=True, eq=False)
class Bundle(Record):
    products: tuple[Product, ...]

    @property
    def nbytes(self) -> int:
        return sum(product.nbytes for product in self.products)

    @property
    def stamp(self) -> tuple[int, ...]:
        return tuple(part for product in self.products for part in product.stamp)

    @property
    def drift(self) -> float:
        return max(product.drift for product in self.products)


def multiply(product: Callable[..., Product], *operands: Any) -> Bundle:
    """The first half of ``operands`` are shards. The second half has what each multiplies."""
    half = len(operands) // 2
    return Bundle(tuple(map(product, operands[:half], operands[half:])))


def decode(
    tile: Callable[..., Any], axis: int | None, *bundles: Bundle | None, dtype: np.dtype
) -> np.ndarray:
    """Decode each chunk's products. Join the results along ``axis``, or with none, add them up."""
    count = len(next(filter(None, bundles)).products)
    arrivals = ([each and each.products[index] for each in bundles] for index in range(count))
    if axis is None:
        return total(
            *(tile(*each, dtype=precision.partial(dtype)) for each in arrivals), dtype=dtype
        )
    return np.concatenate([tile(*each, dtype=dtype) for each in arrivals], axis)
