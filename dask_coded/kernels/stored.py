"""What one worker does with its shard of a stored matrix. A data shard needs no coding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dask_coded.kernels import mixing, multiply, plain, precision, scaling
from dask_coded.kernels.chunks import is_sparse
from dask_coded.kernels.encode import check_inner
from dask_coded.kernels.records import Block, Bundle, Marks, Plain, Product, Shard


def times(
    shard: Shard | Block,
    other: Any,
    *,
    cuts: tuple[int, ...],
    across: bool,
    flip: bool,
    dtype: np.dtype,
    work: np.dtype,
    block: int | None = None,
    fold: np.ndarray | None = None,
) -> Product | Plain:
    """As `multiply.one_sided`. A data shard multiplies in the type ``work``.

    ``other`` is an uncoded chunk, or a partner's copy of one. With ``flip`` it is on the right.
    """
    like = shard.values if isinstance(shard, Block) else shard.payload
    rows = other.values if isinstance(other, Block) else multiply.as_rows(other, like, flip)

    def coded() -> Product:
        options: dict[str, Any] = {"block": block, "fold": fold}
        return multiply.one_sided(shard, rows, cuts=cuts, across=across, dtype=dtype, **options)

    if not isinstance(shard, Block):
        return coded()
    marks = shard.marks
    if marks and (precision.is_exact(dtype) or _is_blurred(shard)):
        return coded()
    if marks and across and block != shard.index:
        return coded()
    check_inner(rows.shape[1], shard.values.shape[0 if across else 1])
    cast = rows if is_sparse(rows) else precision.as_partial(rows, dtype)
    values = plain.by_matrix(cast, shard.values, across=across, flip=flip, dtype=work)
    if not marks or across:  # no other product is decoded with it
        return Plain(values, shard.stamp, shard.drift)
    stamp = *shard.stamp, multiply.stamp_of(rows)
    return Plain(values, stamp, shard.drift, None if _scales_back(values, marks, cast) else coded())


def _is_blurred(block: Block) -> bool:
    """It was rebuilt, and rounding may have swamped entries. Only a decode would notice."""
    return bool(block.drift and block.marks and block.marks.faint)


def _scales_back(values: np.ndarray, marks: Marks, rows: Any) -> bool:
    """Whether powers of two turn a plain product into that of the scaled operands."""
    if len(marks.planes) > 1 or not np.isfinite(values).all():
        return False
    if is_sparse(rows):
        exponents = scaling.weighted_sparse(precision.at_least(rows, values.dtype), None)[1]
    else:
        exponents = scaling.row_exponents(rows)
    least = min(0, scaling.least(marks.exponents)) + min(0, scaling.least(exponents))
    limits = np.finfo(values.dtype)
    return least > limits.minexp + 2 * limits.nmant


def rows_for(other: Any, *, count: int, block: int, flip: bool) -> Any:
    """The part of an uncoded chunk that meets one of ``count`` blocks in a sum across them."""
    other = other.tocsr() if is_sparse(other) else other
    part = mixing.rows_of(other.shape[0 if flip else 1], count, block)
    return other[part] if flip else other[:, part]


def each(
    product: Callable[..., Any],
    *operands: Any,
    across: bool,
    cut: Callable[..., Any] | None = None,
    **given: Any,
) -> Bundle:
    """Several chunks' products in one task: with a narrow operand, tasks cost more than arithmetic.

    The ``operands`` are shards, and then what they multiply: ``across`` them, one for each.
    """
    count = len(operands) // 2 if across else len(operands) - 1
    shards, others = operands[:count], operands[count:] * (1 if across else count)
    others = tuple(cut(other, **given) for other in others) if cut else others
    return Bundle(tuple(product(*pair, **given) for pair in zip(shards, others)))


def summed(products: Callable[..., Bundle], *operands: Any, **given: Any) -> Bundle:
    """Plain products across chunks are added up where they are made."""
    bundle = products(*operands, **given)
    if not all(isinstance(item, Plain) for item in bundle.items):
        return bundle
    terms = [item.values for item in bundle.items]
    return Bundle((Plain(plain.total(*terms, dtype=terms[0].dtype), bundle.stamp, bundle.drift),))


def apply(function: Callable[..., Any], *shards: Shard | Block, block: int = 0) -> Plain | Bundle:
    """``function`` of the blocks, if these are the ones wanted. Otherwise they help to decode."""
    bundle = Bundle(shards)
    own = [x for x in shards if isinstance(x, Block) and x.index == block and not _is_blurred(x)]
    if len(own) < len(shards):
        return bundle
    return Plain(function(*(shard.values for shard in own)), bundle.stamp, bundle.drift)


def alias(shard: Shard | Block) -> Shard | Block:
    return shard
