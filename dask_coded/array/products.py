"""Products in which an operand is coded already."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dask_coded.array import recoding
from dask_coded.codes.code import Code, Side, cuts, outer_axis, whole_number
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.codes.refinement import descends
from dask_coded.environment import Environment, cost_model
from dask_coded.errors import CodedTypeError, CodedValueError, warn
from dask_coded.graphs import contraction, door, operands, stored
from dask_coded.graphs.builder import check_size
from dask_coded.graphs.operands import Operand
from dask_coded.graphs.shards import Shards
from dask_coded.graphs.view import View
from dask_coded.kernels import precision
from dask_coded.kernels.chunks import check_bare, is_sparse
from dask_coded.planning import tolerance
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import Planner
from dask_coded.planning.sizes import Axis, Chunks, Problem
from dask_coded.planning.storage import stored_plan
from dask_coded.planning.work import Method

# A wide operand is cut so that no task holds more entries of it, or of the result, than this.
_PIECE_ENTRIES = 2**24


def matmul(a: Any, b: Any, *, dtype: Any = None, tol: float | None = None) -> da.Array:
    a, b, dtype = _checked(a, b, dtype)
    if isinstance(a, View) and isinstance(b, View):
        left, right = _partners(a, b)
        for shards in left, right:
            _check_accuracy(shards, None, dtype, tol)
        product = stored.paired(left, right, dtype, tol)
        return product.T if a._transposed else product
    coded_first = isinstance(a, View)
    coded, other = (a, b) if coded_first else (b, a)
    if other.ndim > 2:
        return _by_stack(a, b, functools.partial(matmul, dtype=dtype, tol=tol))
    _check_accuracy(coded._shards, coded.side, dtype, tol)
    drop = (int(coded_first),) if other.ndim == 1 else ()
    if drop:
        other = other[:, None] if coded_first else other[None, :]
    return stored.one_sided(
        coded._shards,
        other,
        across=_is_across(coded, coded_first),
        coded_first=coded_first,
        dtype=dtype,
        tol=tol,
        drop=drop,
        free=_free_chunks(coded, other, coded_first),
    )


def _by_stack(a: Any, b: Any, multiply: Callable[..., da.Array]) -> da.Array:
    """The stack's matrices are set side by side, so that one product serves them all."""
    product = contraction.tensordot(a, b, (-1, -2), lambda a, b, chunks: multiply(a, b))
    return da.moveaxis(product, 0, -2) if isinstance(a, View) else product


def _check_accuracy(shards: Shards, side: Side | None, dtype: np.dtype, tol: float | None) -> None:
    """The code was checked against the default ``tol`` when it was chosen."""
    if tol is None and precision.default_tol(shards.coded_as) > precision.default_tol(dtype):
        warn(
            f"The matrix was encoded with dtype={shards.coded_as}, so this {dtype} product has "
            "only single precision. Encode it without `dtype`, or accept that by `tol=1e-4`."
        )
    headroom = stored.product_headroom(shards, dtype, tol)
    if tol is not None and headroom < shards.headroom:
        workers = Environment.find(code=shards.code).cluster.workers
        quorum = Quorum(Goal(shards.code, side), headroom)
        if shortfall := tolerance.shortfall(quorum, workers, shards.stragglers):
            warn(shortfall)


def plan(a: Any, b: Any, *, workers: int | None, dtype: Any) -> Plan:
    a, b, dtype = _checked(a, b, dtype)
    coded_first = isinstance(a, View)
    coded, other = (a, b) if coded_first else (b, a)
    kept, summed = coded.chunks[:: 1 if coded_first else -1]
    method: Method = coded.side
    if isinstance(other, View):
        code, method, free = _partners(a, b)[0].code, "both", other.chunks[1]
    else:
        code, free = coded.code, _free_chunks(coded, other, coded_first) if other.ndim > 1 else (1,)
        if _is_across(coded, coded_first):
            method = "left across" if coded.side == "left" else "right across"
    rows, inner, columns = (Axis(chunks, fixed=True) for chunks in (kept, summed, free))
    problem = Problem(rows, inner, columns, np.promote_types(dtype, coded._shards.coded_as))
    cluster = Environment.find(code=code, workers=workers).cluster
    planner = Planner(problem, cluster, cost_model(), coded.stragglers, method)
    return replace(stored_plan(planner, code), dask_seconds=planner.plain_dask().seconds)


def check_protection(a: Any, b: Any, code: Code | None, stragglers: int | None) -> None:
    """A coded operand has settled both. Say so if the call asks for something else."""
    for coded in (x for x in (a, b) if isinstance(x, View)):
        if code is not None and code != coded.code:
            raise CodedValueError(
                f"The operand is encoded with {coded.code}, not {code}. "
                "Leave `code` out, or `reencode` the operand."
            )
        if (
            stragglers is not None
            and whole_number("stragglers", stragglers, least=0) > coded.stragglers
        ):
            warn(
                f"The operand tolerates {coded.stragglers} stragglers, not {stragglers}. "
                f"Use `reencode(stragglers={stragglers})` for more."
            )


def _checked(a: Any, b: Any, dtype: Any) -> tuple[Any, Any, np.dtype]:
    a, b, dtype = door.for_matmul(a, b, dtype)
    uncoded = next((operands.sample_of(x) for x in (a, b) if not isinstance(x, View)), None)
    check_bare(uncoded)
    sparse = is_sparse(uncoded)
    if not precision.is_codable(dtype) or (sparse and precision.is_exact(dtype)):
        raise CodedTypeError(
            f"Shards cannot give a{' sparse' if sparse else ''} product of type {dtype}. Pass "
            "`dtype='float64'` to `coded_matmul`, or multiply the CodedArray's `decode()`."
        )
    return a, b, dtype


def _is_across(coded: View, coded_first: bool) -> bool:
    return coded._inner_axis != int(coded_first)


def _free_chunks(coded: View, other: Operand, coded_first: bool) -> Chunks:
    chunks = operands.chunks_of(other)[-1 if coded_first else -2]
    if operands.is_unknown(chunks) or is_sparse(operands.sample_of(other)):
        return chunks
    axis = outer_axis(coded.side) if _is_across(coded, coded_first) else "p"
    longest = max(Axis(sizes).largest for sizes in coded.chunks)
    size = max(64, _PIECE_ENTRIES // (longest * math.prod(cuts(coded.code, axis))))
    check_size(coded._shards.count * (sum(chunks) // size))
    return Axis(chunks).regrouped(size)


def _partners(a: View, b: View) -> tuple[Shards, Shards]:
    """The left and the right operand's shards in one code. Whichever lacks steps takes them."""
    both = f"The operands are encoded with {a.code} on the {a.side} and {b.code} on the {b.side}"
    if (a._inner_axis, b._inner_axis) != (1, 0) or a.side == b.side:
        raise CodedValueError(
            f"{both}, and a product needs a left one times a right one, neither transposed. "
            "Use `encode(b, like=X)`, or multiply by one operand's `decode()`."
        )
    left, right = (a._shards, b._shards)[:: -1 if a._transposed else 1]
    if not (descends(left.code, right.code) or descends(right.code, left.code)):
        raise CodedValueError(f"{both}, which do not match. Use `Y.reencode(like=X)`.")
    operands.check_aligned(left.inner, right.inner)
    if left.inner != right.inner and not operands.is_unknown(left.inner + right.inner):
        raise CodedValueError(
            f"{both}, in inner chunks that differ: {left.inner} and {right.inner}. "
            "Use `Y.reencode(like=X)`."
        )
    code = left.code if descends(left.code, right.code) else right.code
    return recoding.advanced(left, code), recoding.advanced(right, code)
