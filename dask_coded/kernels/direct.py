"""A product without tasks: what each holder of shards computes, and how their answers combine.

The asker knows which K slots it will use. So across the rows, the decoding weights go into the
operand, and any K shards do just the arithmetic of a plain product.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dask_coded.codes.quorum import Quorum
from dask_coded.kernels import plain, stored
from dask_coded.kernels.records import Bundle


def answer(
    slot: int,
    together: tuple[int, ...],
    *shards: Any,
    product: Callable[..., Bundle],
    cut: Callable[..., Any],
    quorum: Quorum,
    pieces: Sequence[np.ndarray],
) -> Bundle:
    if not together:
        return product(*shards, *pieces)
    if together == quorum.preferred:
        return stored.summed(product, *shards, *pieces, cut=cut, block=together.index(slot))
    weights = quorum.goal.weights(together)[:, together.index(slot)]
    return product(*shards, *pieces, fold=weights.reshape(-1, quorum.goal.code.p).T)


def combined(
    answers: Mapping[int, Bundle],
    *,
    decode: Callable[..., np.ndarray],
    quorum: Quorum,
    is_joint: bool,
    dtype: np.dtype,
) -> np.ndarray:
    slots = range(quorum.goal.code.shards)
    if not is_joint or tuple(sorted(answers)) != quorum.preferred:
        return decode(*map(answers.get, slots), quorum=quorum, folded=is_joint, dtype=dtype)
    quorums = (replace(quorum, block=block) for block in range(len(answers)))
    terms = (decode(*map(answers.get, slots), quorum=each, dtype=dtype) for each in quorums)
    return plain.total(*terms, dtype=dtype)
