"""Products of operands that are not coded yet, and their plans."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
from numpy.typing import DTypeLike

from dask_coded.coding.code import Code, whole_number
from dask_coded.errors import CodedValueError, warn
from dask_coded.matmul import chain, contraction, single
from dask_coded.matmul.builder import without
from dask_coded.matmul.choice import planner_for
from dask_coded.matmul.pairing import Pairing
from dask_coded.operands import chunking, entry, validation
from dask_coded.operands.view import View, has_shards
from dask_coded.planning.plan import Plan
from dask_coded.planning.sizes import Axis

logger = logging.getLogger(__name__)

_LONGEST_CHAIN = 256  # finding the order takes the cube of that


def coded_matmul(
    a: Any,
    b: Any,
    *,
    stragglers: int | None = None,
    code: Code | None = None,
    chunks: Any = "auto",
    dtype: DTypeLike | None = None,
    tol: float | None = None,
) -> da.Array:
    """Return ``a @ b`` as a lazy dask array that waits for no slow, frozen or dead worker.

    Parameters
    ----------
    a, b : array_like
        Dask, NumPy, SciPy sparse or coded arrays, or lists, in the shapes of `numpy.matmul`.
    stragglers : int, optional
        How many workers may fail. The default is one in eight, from one to four; with no cluster or
        a single worker, none.
    code : Code, optional
        A code of which any K of N products give each tile. By default tiles are plain products,
        which get backups when they are late. That is faster.
    chunks : int, tuple or "auto"
        The chunks of the result.
    dtype : data-type, optional
        The type to multiply in, as in `numpy.matmul`.
    tol : float, optional
        Coding keeps each entry within ``tol * norm(row of a) * norm(column of b)`` of the exact
        value. The default is 1e-10 in double precision and 1e-4 in single. Integers are exact.

    Returns
    -------
    dask.array.Array

    Warns
    -----
    CodedWarning
        If the product gets less protection or accuracy than was asked for.

    Examples
    --------
    >>> import dask.array as da
    >>> a = da.arange(6, chunks=2).reshape(2, 3)
    >>> coded_matmul(a, a.T, code=Code(2, 1, 1, shards=4)).compute()
    array([[ 5, 14],
           [14, 50]])
    """
    validation.check_tol(tol)
    spared = check_protection(a, b, code, stragglers)
    if has_shards(a) or has_shards(b):
        result = _shard_storage(a, b).matmul(a, b, dtype=dtype, tol=tol)
    else:
        pairing = Pairing.of(a, b, dtype)
        chosen = planner_for(pairing, None, spared, code, chunks, tol).best(runners_up=0)
        logger.info("Chose the fastest tiles that fit in memory. %s", chosen)
        result = single.build(pairing, chosen, tol)
    return chunking.in_requested_chunks(result, chunks)


def coded_tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> da.Array:
    """Return `numpy.tensordot` of two operands, computed by `coded_matmul`.

    Parameters
    ----------
    a, b : array_like
    axes : int or pair of sequences of int
        How many of a's last axes to sum against b's first ones, or which axes of each.
    **options
        As in `coded_matmul`.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import numpy as np
    >>> coded_tensordot(np.ones((2, 3, 4)), np.ones((3, 4))).compute()
    array([12., 12.])
    """
    a, b = entry.for_tensordot(a, b, axes, options.get("dtype"))
    chunks = options.pop("chunks", "auto")
    return contraction.tensordot(a, b, axes, functools.partial(coded_matmul, **options), chunks)


def multi_dot(arrays: Sequence[Any], **options: Any) -> da.Array:
    """Return the product of a chain by `coded_matmul`, in the order of least arithmetic.

    Parameters
    ----------
    arrays : sequence of array_like
        From 2 to 256 matrices. The first and the last may be vectors.
    **options
        As in `coded_matmul`. ``chunks`` are the result's, and ``tol`` holds for each product.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import numpy as np
    >>> multi_dot([np.ones((100, 2)), np.ones((2, 100)), np.ones(100)])[:2].compute()
    array([200., 200.])
    """
    if not isinstance(arrays, Sequence) or not 2 <= len(arrays) <= _LONGEST_CHAIN:
        raise CodedValueError(f"`arrays` must be a list of 2 to {_LONGEST_CHAIN} operands.")
    shapes, chunks = [entry.as_operand(x).shape for x in arrays], options.pop("chunks", "auto")
    for pair in itertools.pairwise(shapes):
        validation.check_shapes(*pair)
    if any(len(shape) != 2 for shape in shapes[1:-1]) or max(map(len, shapes)) > 2:
        raise CodedValueError(
            f"The shapes are {shapes}. Give matrices; only the first and the last may be vectors."
        )
    first, last = (1, *shapes[0])[-2], (*shapes[-1], 1)[1]
    sides = [first, *(shape[0] for shape in shapes[1:]), last]
    middles = chain.splits([Axis((side,)).length for side in sides])

    def product(start: int, stop: int, chunks: Any = "auto") -> Any:
        if stop == start + 1:
            return arrays[start]
        at = middles[start, stop]
        return coded_matmul(product(start, at), product(at, stop), chunks=chunks, **options)

    return product(0, len(arrays), chunks)


def plan_product(
    a: Any,
    b: Any,
    workers: int | None,
    stragglers: int | None,
    code: Code | None,
    chunks: Any,
    dtype: DTypeLike | None,
    tol: float | None,
) -> Plan:
    """Return the plan that `coded_matmul` would follow, with its rivals."""
    validation.check_tol(tol)
    spared = check_protection(a, b, code, stragglers)
    if has_shards(a) or has_shards(b):
        result = coded_matmul(a, b, chunks=chunks, dtype=dtype, tol=tol)
        found = _shard_storage(a, b).plan(a, b, workers=workers, dtype=dtype)
        return replace(found, chunks=result.chunks)
    pairing = Pairing.of(a, b, dtype)
    planner = planner_for(pairing, workers, spared, code, chunks, tol)
    best = planner.best()

    def as_seen(plan: Plan) -> Plan:
        if chunking.is_auto(chunks):
            return replace(plan, chunks=without(plan.chunks, pairing.drop))
        return replace(plan, chunks=chunking.requested_chunks(chunks, pairing.shape, pairing.dtype))

    others = tuple(map(as_seen, best.alternatives))
    return replace(as_seen(best), alternatives=others, dask_seconds=planner.plain_dask().seconds)


def check_protection(a: Any, b: Any, code: Code | None, stragglers: int | None) -> int | None:
    """Return a product's `stragglers`. A stored operand fixes that number, and the code too."""
    stored = [each for each in (a, b) if isinstance(each, View)]
    for matrix in stored:
        if code is not None and code != matrix.code:
            raise CodedValueError(
                f"The operand is encoded with {matrix.code}, not {code}. "
                "Leave `code` out, or `reencode` the operand."
            )
        asked = 0 if stragglers is None else whole_number("stragglers", stragglers, least=0)
        if asked > matrix.stragglers:
            warn(
                f"The operand tolerates {matrix.stragglers} stragglers, not {stragglers}. "
                f"Use `reencode(stragglers={stragglers})` for more."
            )
    return min((matrix.stragglers for matrix in stored), default=stragglers)


def _shard_storage(a: Any, b: Any) -> Any:
    """Return the storage of an operand that has shards. It builds that kind of product."""
    return (a if has_shards(a) else b)._storage
