"""What one worker does with its shard of a stored matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dask_coded.coding.kernels import multiply
from dask_coded.coding.kernels.records import Bundle, Product, Shard


def times(
    shard: Shard,
    other: Any,
    *,
    cuts: tuple[int, ...],
    across: bool,
    flip: bool,
    dtype: np.dtype,
    fold: np.ndarray | None = None,
) -> Product:
    """As `multiply.one_sided`. ``other`` is an uncoded chunk. With ``flip`` it is on the right."""
    rows = multiply.as_rows(other, shard.payload, flip)
    return multiply.one_sided(shard, rows, cuts=cuts, across=across, dtype=dtype, fold=fold)


def each(product: Callable[..., Any], *operands: Any, across: bool, **given: Any) -> Bundle:
    """Several chunks' products in one task: with a narrow operand, tasks cost more than arithmetic.

    The ``operands`` are shards, and then what they multiply: ``across`` them, one for each.
    """
    count = len(operands) // 2 if across else len(operands) - 1
    shards, others = operands[:count], operands[count:] * (1 if across else count)
    return Bundle(tuple(product(*pair, **given) for pair in zip(shards, others)))


def alias(shard: Shard) -> Shard:
    return shard
