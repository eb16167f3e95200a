"""A product without tasks: what each holder of shards computes, and how their answers combine.

The asker knows which K slots it will use. So across the rows, the decoding weights go into the
operand, and any K shards do just the arithmetic of a plain product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dask_coded.coding.kernels.records import Bundle
from dask_coded.coding.quorum import Quorum


def answer(
    slot: int,
    together: tuple[int, ...],
    *shards: Any,
    product: Callable[..., Bundle],
    quorum: Quorum,
    pieces: Sequence[np.ndarray],
) -> Bundle:
    if not together:
        return product(*shards, *pieces)
    weights = quorum.goal.weights(together)[:, together.index(slot)]
    return product(*shards, *pieces, fold=weights.reshape(-1, quorum.goal.code.p).T)
