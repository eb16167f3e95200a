"""Products in which an operand is kept as shards."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.chunks import check_bare, is_sparse
from dask_coded.coding.code import Side, cuts, outer_axis
from dask_coded.coding.decoding import Goal
from dask_coded.coding.quorum import Quorum
from dask_coded.coding.refinement import descends
from dask_coded.cost.model import LatencyModel
from dask_coded.errors import CodedTypeError, warn
from dask_coded.matmul import contraction
from dask_coded.operands import chunking, entry, validation
from dask_coded.operands.validation import Operand, check_size
from dask_coded.operands.view import View, has_shards
from dask_coded.planning import tolerance
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.environment import Environment, cost_model
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import Planner
from dask_coded.planning.recipes import stored as recipes
from dask_coded.planning.recipes.recipe import Recipe
from dask_coded.planning.recipes.stored import OneSided
from dask_coded.planning.sizes import Axis, Chunks, MatmulProblem
from dask_coded.planning.storage import stored_plan
from dask_coded.stored.shards import product_graphs, recoding
from dask_coded.stored.shards.shard_graphs import Shards

# A wide operand is cut so that no task holds more entries of it, or of the result, than this.
_PIECE_ENTRIES = 2**24


class _Method(NamedTuple):
    """A way to multiply. Its fields are values, so that like products share one prediction."""

    describe: Callable[..., Recipe]
    arguments: tuple[Any, ...]
    encoding: Encoding
    build: Callable[..., da.Array]  # takes the plan


def matmul(a: Any, b: Any, *, dtype: Any = None, tol: float | None = None) -> da.Array:
    a, b, dtype = checked(a, b, dtype)
    if max(a.ndim, b.ndim) > 2:
        return _by_stack(a, b, functools.partial(matmul, dtype=dtype, tol=tol))
    method = _choose_method(a, b, dtype, tol)
    return method.build(_forecast(*method[:3], cost_model()))


@functools.lru_cache(maxsize=64)
def _forecast(
    describe: Callable[..., Recipe],
    arguments: tuple[Any, ...],
    encoding: Encoding,
    model: LatencyModel,
) -> Plan:
    return stored_plan(describe(*arguments), encoding, (), encoding.cluster, model)


def _choose_method(a: Any, b: Any, dtype: np.dtype, tol: float | None) -> _Method:
    if not (has_shards(a) and has_shards(b)):
        product, shards, other, drop = one_sided(a, b, dtype, tol)
        build = functools.partial(product_graphs.one_sided, product, shards, other, drop)
        return _Method(OneSided.recipe, (product,), product.encoding, build)
    if partners := _partners(a, b):
        method = _of_partners(*partners, dtype, tol)
        return method._replace(build=lambda plan: method.build(plan).T) if a._transposed else method
    # One stays coded: that whose shards hold whole sums, or else the larger.
    if (a._inner_axis == 1, a.shape[0]) >= (b._inner_axis == 0, b.shape[1]):
        return _choose_method(a, decoded(b, warns=tol is None), dtype, tol)
    return _choose_method(decoded(a, warns=tol is None), b, dtype, tol)


def decoded(matrix: View, **options: bool) -> da.Array:
    entry.check_reachable(matrix)
    array = product_graphs.decoded(matrix._shards, **options)
    return array.T if matrix._transposed else array


def one_sided(
    a: Any, b: Any, dtype: np.dtype, tol: float | None
) -> tuple[OneSided, Shards, Operand, tuple[int, ...]]:
    """Return the product, its shards, its uncoded operand as a matrix, and any added axis."""
    stored_is_left = has_shards(a)
    coded, other = (a, b) if stored_is_left else (b, a)
    shards, drop = coded._shards, (int(stored_is_left),) if other.ndim == 1 else ()
    _check_accuracy(shards, shards.side, dtype, tol)
    if drop:
        other = other[:, None] if stored_is_left else other[None, :]
    across = coded._inner_axis != int(stored_is_left)
    free = _free_chunks(coded, other, stored_is_left)
    product = OneSided(shards.encoding, free, dtype, across, stored_is_left, tol, "chunks")
    chunking.check_aligned(product.summed, chunking.chunks_of(other)[1 - stored_is_left])
    if product_graphs.fits_in_tasks(other, product.summed):
        product = replace(product, other="inline")
    return product, shards, other, drop


def _of_partners(left: Shards, right: Shards, dtype: np.dtype, tol: float | None) -> _Method:
    for shards in left, right:
        _check_accuracy(shards, None, dtype, tol)
    arguments = left.encoding, right.encoding, dtype, tol
    build = functools.partial(
        product_graphs.paired, recipes.paired(*arguments), left, right, dtype, tol
    )
    return _Method(recipes.paired, arguments, left.encoding, build)


def _by_stack(a: Any, b: Any, multiply: Callable[..., da.Array]) -> da.Array:
    """Multiply by a stack of matrices, set side by side so that one product serves them all."""
    product = contraction.tensordot(a, b, (-1, -2), lambda a, b, chunks: multiply(a, b))
    return da.moveaxis(product, 0, -2) if has_shards(a) else product


def _check_accuracy(shards: Shards, side: Side | None, dtype: np.dtype, tol: float | None) -> None:
    """Warn if the shards cannot give this accuracy. The default ``tol`` was checked at `encode`."""
    if tol is None and precision.default_tol(shards.coded_as) > precision.default_tol(dtype):
        warn(
            f"The matrix was encoded with dtype={shards.coded_as}, so this {dtype} product has "
            "only single precision. Encode it without `dtype`, or accept that by `tol=1e-4`."
        )
    headroom = shards.headroom_for(dtype, tol)
    if tol is not None and headroom < shards.headroom:
        workers = Environment.find(code=shards.code).cluster.workers
        quorum = Quorum(Goal(shards.code, side), headroom)
        if shortfall := tolerance.shortfall(quorum, workers, shards.stragglers):
            warn(shortfall)


def plan(a: Any, b: Any, *, workers: int | None, dtype: Any) -> Plan:
    a, b, dtype = checked(a, b, dtype)
    if a.ndim > 2 or b.ndim > 2:  # a stack's matrices are set side by side
        a = a if a.ndim < 3 else da.empty((math.prod(a.shape[:-1]), b.shape[0]), dtype=a.dtype)
        b = b if b.ndim < 3 else da.empty((a.shape[1], b.size // max(1, a.shape[1])), dtype=b.dtype)
    (describe, arguments, encoding, _), model = _choose_method(a, b, dtype, None), cost_model()
    cluster = Environment.find(code=encoding.code, workers=workers).cluster
    (*rows, inner), (summed, *columns) = chunking.chunks_of(a), chunking.chunks_of(b)
    inner = inner if has_shards(a) else summed
    axes = (Axis(each, fixed=True) for each in (*(rows or [(1,)]), inner, *(columns or [(1,)])))
    dtype = np.promote_types(dtype, encoding.coded_as)
    problem = MatmulProblem(next(axes), next(axes), next(axes), dtype)
    theirs = Planner(problem, cluster, model, encoding.stragglers, encoding.code).plain_dask()
    ours = stored_plan(describe(*arguments), encoding, (), cluster, model)
    return replace(ours, dask_seconds=theirs.seconds)


def checked(a: Any, b: Any, dtype: Any) -> tuple[Any, Any, np.dtype]:
    a, b, dtype = entry.for_matmul(a, b, dtype)
    a, b = (x._operand() if isinstance(x, View) and not has_shards(x) else x for x in (a, b))
    uncoded = next((validation.sample_of(x) for x in (a, b) if not has_shards(x)), None)
    check_bare(uncoded)
    sparse = is_sparse(uncoded)
    if not precision.is_codable(dtype) or (sparse and precision.is_exact(dtype)):
        raise CodedTypeError(
            f"Shards cannot give a{' sparse' if sparse else ''} product of type {dtype}. Pass "
            "`dtype='float64'` to `coded_matmul`, or multiply the CodedArray's `decode()`."
        )
    return a, b, dtype


def _free_chunks(coded: View, other: Operand, stored_is_left: bool) -> Chunks:
    chunks, shards = chunking.chunks_of(other)[-1 if stored_is_left else -2], coded._shards
    if validation.is_unknown(chunks) or is_sparse(validation.sample_of(other)):
        return chunks
    axis = outer_axis(shards.side) if coded._inner_axis != int(stored_is_left) else "p"
    met = math.prod(cuts(shards.code, axis))
    size = max(64, _PIECE_ENTRIES // (max(Axis(sizes).largest for sizes in coded.chunks) * met))
    check_size(shards.count * (sum(chunks) // size))
    return Axis(chunks).regrouped(size)


def _partners(a: View, b: View) -> tuple[Shards, Shards] | None:
    """Return both operands' shards, refined to one code, or None if they cannot be paired."""
    if (a._inner_axis, b._inner_axis) != (1, 0) or a.side == b.side:
        return None
    left, right = (a._shards, b._shards)[:: -1 if a._transposed else 1]
    if not (descends(left.code, right.code) or descends(right.code, left.code)):
        return None
    chunking.check_aligned(left.inner, right.inner)
    if left.inner != right.inner and not validation.is_unknown(left.inner + right.inner):
        return None
    code = left.code if descends(left.code, right.code) else right.code
    return recoding.advanced(left, code), recoding.advanced(right, code)
