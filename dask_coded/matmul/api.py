"""Products of operands that are not coded yet, and their plans."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from dask_coded import settings
from dask_coded.coding import precision
from dask_coded.coding.chunks import is_on_device, is_sparse, is_wrapper
from dask_coded.coding.code import Code, Side, is_plain, whole_number
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.errors import CodedValueError, warn
from dask_coded.matmul import chain, contraction, single
from dask_coded.matmul.builder import without
from dask_coded.matmul.pairing import Pairing
from dask_coded.operands import chunking, entry, validation
from dask_coded.operands.lazy import Pinned
from dask_coded.operands.view import View, has_shards
from dask_coded.planning import tolerance
from dask_coded.planning.environment import Environment, cost_model
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import Planner
from dask_coded.planning.recipes import single as recipes
from dask_coded.planning.sizes import Axis
from dask_coded.stored.shards import products

_BOOL = np.dtype(bool)  # which converts to every type
_PLAIN = Code(1, 1, 1, 1)
# With more workers the scheduler limits a job, and spares and decodes are not worth its time.
_CROWD = 64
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
    """``a @ b`` as a lazy dask array that does not wait for slow, frozen or dead workers.

    Parameters
    ----------
    a, b : array_like
        Dask, NumPy, SciPy sparse or coded arrays, or lists, in the shapes of `numpy.matmul`.
    stragglers : int, optional
        How many workers may fail. The default is one in eight, from one to four; with no cluster or
        a single worker, none.
    code : Code, optional
        The code to use. By default the cost model chooses; see `plan`.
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
        result = products.matmul(a, b, dtype=dtype, tol=tol)
    else:
        pairing = Pairing.of(a, b, dtype)
        planner, codes = _weigh(pairing, None, spared, code, chunks, tol)
        result = single.build(pairing, planner.best(codes, runners_up=0), tol)
    return chunking.in_requested_chunks(result, chunks)


def coded_tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> da.Array:
    """`numpy.tensordot` through `coded_matmul`.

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
    """`numpy.linalg.multi_dot`: a chain of `coded_matmul`, in the order of least arithmetic.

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


def plan(
    a: Any,
    b: Any,
    *,
    workers: int | None = None,
    stragglers: int | None = None,
    code: Code | None = None,
    chunks: Any = "auto",
    dtype: DTypeLike | None = None,
    tol: float | None = None,
) -> Plan:
    """How `coded_matmul` would multiply, and how long it would take. No data is touched.

    Parameters
    ----------
    a, b : array_like or tuple of int
        The operands, or only their shapes.
    workers : int, optional
        Plan for this many workers. The default is the cluster at hand.
    stragglers, code, chunks, dtype, tol
        As in `coded_matmul`.

    Returns
    -------
    Plan

    Examples
    --------
    >>> chosen = plan((20_000, 20_000), (20_000, 20_000), workers=16, stragglers=2)
    >>> chosen.code.shards - chosen.code.threshold
    2
    """
    validation.check_tol(tol)
    a, b = _stand_in(a, dtype), _stand_in(b, dtype)
    spared = check_protection(a, b, code, stragglers)
    if has_shards(a) or has_shards(b):
        result = coded_matmul(a, b, chunks=chunks, dtype=dtype, tol=tol)
        return replace(products.plan(a, b, workers=workers, dtype=dtype), chunks=result.chunks)
    pairing = Pairing.of(a, b, dtype)
    planner, codes = _weigh(pairing, workers, spared, code, chunks, tol)
    best = planner.best(codes)

    def as_seen(plan: Plan) -> Plan:
        if chunking.is_auto(chunks):
            return replace(plan, chunks=without(plan.chunks, pairing.drop))
        return replace(plan, chunks=chunking.requested_chunks(chunks, pairing.shape, pairing.dtype))

    others = tuple(map(as_seen, best.alternatives))
    return replace(as_seen(best), alternatives=others, dask_seconds=planner.plain_dask().seconds)


def check_protection(a: Any, b: Any, code: Code | None, stragglers: int | None) -> int | None:
    """Return the stragglers of a product. A stored operand has settled them, and the code too."""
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


def _stand_in(operand: Any, dtype: DTypeLike | None) -> Any:
    """For a shape, an array that takes no memory."""
    if isinstance(operand, tuple) and all(isinstance(n, int | np.integer) for n in operand):
        shape = [whole_number("shape", length, least=0) for length in operand]
        zero = np.zeros(
            (), float if dtype is None else validation.result_dtype(_BOOL, _BOOL, dtype)
        )
        try:
            return np.broadcast_to(zero, shape)
        except ValueError as error:
            raise CodedValueError(
                f"No array has the shape {operand}: NumPy's limit is 64 axes and 2**63 bytes. "
                "Plan a part of it."
            ) from error
    return operand


def _weigh(
    pairing: Pairing,
    workers: int | None,
    stragglers: int | None,
    code: Code | None,
    chunks: Any,
    tol: float | None,
) -> tuple[Planner, list[Code]]:
    """A planner for this product, and the codes that it may choose from."""
    on_device = any(is_on_device(validation.sample_of(x)) for x in (pairing.a, pairing.b))
    if isinstance(pairing.a, Pinned) or isinstance(pairing.b, Pinned):
        # Its chunks can be rebuilt, so a plain product has a backup wherever it is late.
        cluster = Environment.find(workers=workers, on_device=on_device).cluster
        if any(pairing.sparse):  # their sizes are unknown here, and they do fit where they lie
            cluster = replace(cluster, memory=None)
        problem, describe = pairing.problem(chunks, tol, unstacked=False), recipes.without_spares
        return Planner(problem, cluster, cost_model(), stragglers or 0, describe), [_PLAIN]
    environment = Environment.find(stragglers, code, workers, on_device=on_device)
    cluster, spared = environment.cluster, environment.stragglers
    if obstacle := _obstacle(pairing):
        spared = code.shards - code.threshold if code else spared
        if not (code and is_plain(code)):
            warn(
                f"{obstacle}, so this product runs uncoded: plain tiles with {spared} backups each."
            )
        code, stragglers = Code(1, 1, 1, 1 + spared), None
    problem = pairing.problem(chunks, tol, unstacked=bool(code and not is_plain(code)))
    is_crowded = code is None and cluster.workers > _CROWD and not settings.spares()
    describe = recipes.without_spares if is_crowded else recipes.ours
    if code is None:
        headroom = precision.headroom(pairing.dtype, problem.inner.length, tol)
        codes = list(tolerance.product_codes(cluster.workers, spared, headroom))
        mixes = not problem.is_symmetric  # a mixture of blocks has no triangle to spare
        codes = [each for each in codes if is_plain(each) or (mixes and _suits(each, pairing))]
    else:
        codes, quorum = [code], Quorum(Goal(code, _coded_side(pairing)))
        if not is_plain(code):
            headroom = precision.headroom(pairing.dtype, problem.inner.length, tol)
            quorum = replace(quorum, headroom=headroom)
        if shortfall := tolerance.shortfall(quorum, cluster.workers, stragglers):
            warn(shortfall)
        spared = max(0, tolerance.can_lose(quorum, cluster.workers))
    return Planner(problem, cluster, cost_model(), spared, describe), codes


def _obstacle(pairing: Pairing) -> str | None:
    if not precision.is_codable(pairing.dtype):
        return f"BLAS cannot code {pairing.dtype}"
    if wrappers := [x for x in map(validation.sample_of, (pairing.a, pairing.b)) if is_wrapper(x)]:
        return f"Coding would drop what a {type(wrappers[0]).__name__} carries"
    if all(pairing.sparse):
        return "Coding would make a sparse operand dense"
    if any(pairing.sparse) and precision.is_exact(pairing.dtype):
        return "A coded sparse product of integers could not be proved exact"
    if any(is_sparse(x) and np.isinf(x.data).any() for x in (pairing.a, pairing.b)):
        return "Coding would lose the signs of a sparse operand's infinities"
    return None


def _coded_side(pairing: Pairing) -> Side | None:
    """The only side that is coded, if the other is sparse."""
    left, right = pairing.sparse
    return None if left == right else "right" if left else "left"


def _suits(code: Code, pairing: Pairing) -> bool:
    uncut = {"left": code.n * code.p, "right": code.m * code.p, None: 1}[_coded_side(pairing)]
    return uncut == 1 and not pairing.batch
