"""`encode`: from a matrix to a `CodedArray`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dask_coded.stored.coded_array import CodedArray, check_is_coded
from dask_coded.shards.recoding import check_partner
from dask_coded.codes.code import Code, Form, Side, in_form, is_plain, whole_number
from dask_coded.codes.decoding import Goal
from dask_coded.codes.quorum import Quorum
from dask_coded.environment import Environment
from dask_coded.errors import CodedTypeError, CodedValueError, warn
from dask_coded.graphs import door, labels, lazy, operands, shards
from dask_coded.graphs.builder import check_size
from dask_coded.graphs.operands import Operand
from dask_coded.kernels import precision
from dask_coded.kernels.chunks import check_bare, is_on_device, is_pydata, is_sparse, stored_arrays
from dask_coded.planning import storage, tolerance
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.sizes import Axis, Chunks, Cluster, even
from dask_coded.planning.text import counted

_SPARSE_BYTES = 2**23  # less is not worth another worker


class _Default(str):
    """A default that can be told from the same word in a call."""


_LEFT: Any = _Default("left")


def encode(
    a: Any,
    code: Code | None = None,
    *,
    side: Side = _LEFT,
    stragglers: int | None = None,
    hosts: int | None = None,
    chunks: Any = "auto",
    dtype: DTypeLike | None = None,
    like: CodedArray | None = None,
    exact: bool = False,
) -> CodedArray:
    """Code a matrix, to multiply it many times. The result is lazy: `persist` it.

    Parameters
    ----------
    a : array_like
        A matrix of floats, complex numbers, integers or booleans. A sparse one, SciPy's or
        pydata's, is kept as copies, since mixing would fill it in.
    code : Code, optional
        The default stores the least that tolerates ``stragglers``, and most of its shards are the
        matrix's own blocks. With a code that is given, every shard is a mixture.
    side : {"left", "right"}
        Which operand it will be in a product of two coded matrices.
    stragglers : int, optional
        How many workers may fail. The default is what ``code`` tolerates, or else as in
        `coded_matmul`.
    hosts : int, optional
        How many whole machines may fail instead, with all their workers. The default is none.
    chunks : int, tuple or "auto"
        Each chunk is coded on its own. By default they are as large as memory allows.
    dtype : data-type, optional
        Convert the matrix to this type first, and mix in that precision. By default mixtures
        are doubles, which serve products of any type.
    like : CodedArray, optional
        Make this array's partner: the other side, in the same code and inner chunks.
    exact : bool
        Keep copies, so that every result is plain BLAS's whatever fails. Otherwise rows that are
        recovered from mixtures have the rounding of those that they were mixed with.

    Returns
    -------
    CodedArray

    Examples
    --------
    >>> X = encode(np.eye(4) * 2, stragglers=1).persist()
    >>> (X @ np.arange(4.0)).compute()
    array([0., 2., 4., 6.])
    >>> (X @ encode(np.ones((4, 1)), like=X)).sum().compute()
    np.float64(8.0)
    """
    matrix, kept_as = _checked(a, side, dtype)
    # Mixing rounds, so single-precision shards could never give a product of doubles.
    dtype, coded_as = kept_as, precision.widest(kept_as) if dtype is None else kept_as
    if like is not None:
        check_is_coded(like)
        if code not in (None, like.code):
            raise CodedValueError(f"`like` has {like.code}, and `code` is {code}. Give only one.")
        if side is not _LEFT and side == like.side:
            raise CodedValueError(
                f"`like` is a {side} operand, so its partner cannot be one. Leave `side` out."
            )
        code, side = like._shards.code, "right" if like.side == "left" else "left"
        if like._transposed:
            raise CodedValueError("`like` is transposed. Use `encode(b.T, like=X).T`.")
    form, sparse = _form(dtype, exact), is_sparse(operands.sample_of(matrix))
    exact, form = (True, "exact") if sparse else (exact, form)
    side = "left" if side == "left" else "right"
    if exact and code is not None:
        code = _as_copies(code, like)
    if hosts is None:
        hosts = 0 if like is None else like._shards.hosts
    hosts = whole_number("hosts", hosts, least=0)
    on_device = is_on_device(operands.sample_of(matrix))
    environment = Environment.find(stragglers, code, hosts=hosts, on_device=on_device)
    cluster, order = environment.cluster, slice(None, None, 1 if side == "left" else -1)

    if operands.is_auto(chunks) and sparse:
        outer, inner = _sparse_chunks(matrix, order, cluster)
    elif operands.is_auto(chunks):
        present = (Axis(c, fixed=operands.is_unknown(c)) for c in operands.chunks_of(matrix)[order])
        outer_axis, inner_axis = present
        inner = like._shards.inner if like is not None else storage.inner_chunks(inner_axis)
        count = code.shards if code else 2 * environment.stragglers
        keeps = code is None or code._form != "mixed"
        outer = storage.outer_chunks(outer_axis, inner, coded_as, cluster, count, systematic=keeps)
    else:
        outer, inner = operands.requested_chunks(chunks, matrix.shape, dtype)[order]
    if like is not None:
        check_partner(operands.chunks_of(matrix)[order][1], like._shards)
        inner = like._shards.inner
    check_size(len(outer) * len(inner) * (code.shards if code else 1))
    matrix = operands.in_chunks(matrix, (outer, inner)[order])

    headroom = precision.headroom(coded_as, Axis(inner).largest)
    if code is None:
        stragglers, length = environment.stragglers, 1 if exact else Axis(outer).largest
        holders, by_host = max(environment.awake, stragglers + 1), environment.by_host
        if hosts:
            code = tolerance.host_storage_code(
                side, form, length, by_host, stragglers, hosts, headroom
            )
        else:
            code = tolerance.storage_code(side, form, length, holders, stragglers, headroom)
    elif like is not None and stragglers is None:
        stragglers = like.stragglers
    else:
        stragglers = _tolerance_of(Quorum(Goal(code), headroom), cluster.workers, stragglers)
        hosts = hosts and _hosts_of(Quorum(Goal(code), headroom), environment, hosts)
    outer, inner = matrix.chunks[order]
    bands = max(1, cluster.workers // code.shards)
    held = Encoding(code, side, outer, inner, dtype, coded_as, stragglers, hosts, bands, cluster)
    coded = shards.encoded(matrix, held, environment.losses)
    if is_pydata(a):
        coded = replace(coded, meta=a.asformat("coo").from_numpy(np.zeros((0, 0), dtype)))
    return CodedArray(coded, labels=labels.of(a), source=matrix)


def _sparse_chunks(matrix: Operand, order: slice, cluster: Cluster) -> tuple[Chunks, Chunks]:
    """Whole rows. Each chunk is sent its own copy of a vector, so they are few."""
    outer, inner = operands.chunks_of(matrix)[order]
    if is_sparse(matrix):
        nbytes = sum(each.nbytes for each in stored_arrays(matrix))
        count = max(min(cluster.cores, nbytes // _SPARSE_BYTES), nbytes / cluster.chunk_room, 1)
        outer = even(sum(outer), max(1, math.ceil(sum(outer) / count))) or (0,)
    return outer, inner if operands.is_unknown(inner) else (sum(inner),)


def _form(dtype: np.dtype, exact: Any) -> Form:
    if not isinstance(exact, bool | np.bool_):
        raise CodedTypeError(f"`exact` must be True or False, not {exact!r}.")
    return "exact" if exact else "bytes" if dtype.itemsize == 1 else "systematic"


def _as_copies(code: Code, like: CodedArray | None) -> Code:
    if isinstance(code, Code) and is_plain(code) and (like is None or code._form == "exact"):
        return in_form(code, "exact")
    raise CodedValueError(
        "A sparse matrix, or one with `exact=True`, is kept as copies, and this `code` or `like` "
        "mixes rows. Leave that out."
    )


def _checked(a: Any, side: Any, dtype: DTypeLike | None) -> tuple[Operand, np.dtype]:
    if isinstance(a, CodedArray):
        raise CodedTypeError(
            "This matrix is encoded already. Use its `reencode` to change the code."
        )
    if side not in ("left", "right"):
        raise CodedValueError(f"`side` must be 'left' or 'right', not {side!r}.")
    matrix = door.as_operand(a)
    if matrix.ndim != 2:
        raise CodedValueError(
            f"Only a matrix can be encoded, and this has shape {matrix.shape}. Reshape it first."
        )
    check_bare(sample := operands.sample_of(matrix))
    operands.check_entries(*(zip(matrix.shape) if is_sparse(sample) else [matrix.shape]))
    dtype = operands.result_dtype(matrix.dtype, matrix.dtype, dtype)
    if not precision.is_codable(dtype):
        raise CodedTypeError(f"BLAS cannot code {dtype}. Convert it with `astype('float64')`.")
    return lazy.checked(matrix), dtype


def _tolerance_of(quorum: Quorum, workers: int, asked: int | None) -> int:
    """That of a code which the user chose. Warn if it is less than it seems."""
    code, kept = quorum.goal.code, max(0, tolerance.can_lose(quorum, workers))
    if shortfall := tolerance.shortfall(quorum, workers, asked):
        warn(shortfall)
    elif asked is None and not kept and workers > 1 and code.shards > code.threshold:
        warn(
            f"On {workers} workers, {code} cannot lose one: each holds more shards than it can "
            "spare. Give it more shards, or pass `stragglers=0` to accept that."
        )
    return kept if asked is None else min(asked, kept)


def _hosts_of(quorum: Quorum, environment: Environment, asked: int) -> int:
    by_host = environment.by_host if environment.exists else (1,) * environment.cluster.workers
    kept = max(0, tolerance.can_lose_hosts(quorum, by_host))
    if kept < asked:
        warn(
            f"{quorum.goal.code} on {counted(len(by_host), 'host')} tolerates the loss of {kept}, "
            f"not of the {asked} that `hosts` asks for. Give it more shards, or leave `code` out."
        )
    return min(kept, asked)
