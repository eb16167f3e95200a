"""`encode`: from a matrix to a `CodedArray`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dask_coded.coding import precision
from dask_coded.coding.chunks import check_bare, is_pydata, is_sparse
from dask_coded.coding.code import Code, Side, is_plain, whole_number
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.operands import entry, frames, labels, lazy, validation
from dask_coded.operands.validation import Operand
from dask_coded.stored import storages
from dask_coded.stored.coded_array import CodedArray, check_is_coded
from dask_coded.stored.shards.recoding import check_lengths


class _Default(str):
    """A default argument that can be told apart from the same string passed by the caller."""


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
    """Store a matrix with redundancy, to multiply it many times. The result is lazy: `persist` it.

    Parameters
    ----------
    a : array_like
        A matrix of floats, complex numbers, integers or booleans. It may be sparse, as SciPy's
        or pydata's.
    code : Code, optional
        By default the matrix is kept as ordinary chunks with parity, and no fault changes a bit.
        With a code it is kept as shards that are all mixtures, of which any K give a product.
    side : {"left", "right"}
        Which operand it will be in a product of two coded matrices.
    stragglers : int, optional
        How many workers may fail. The default is what ``code`` tolerates, or else as in
        `coded_matmul`.
    hosts : int, optional
        How many whole machines may fail instead, with all their workers. The default is none.
    chunks : int, tuple or "auto"
        By default they are the matrix's own, as whole rows, and split if too few to spread. With a
        code they are as large as memory allows.
    dtype : data-type, optional
        Convert the matrix to this type first. With a code, mix in that precision too, and not in
        doubles, which serve products of any type.
    like : CodedArray, optional
        Make this array's partner: the other side, in the same code and inner chunks.
    exact : bool
        Keep no mixtures, so that every result is plain BLAS's whatever fails. Otherwise `matvec`
        may recover a late worker's rows, each within ``tol * (abs(a) @ abs(w))``.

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
    if not isinstance(exact, bool | np.bool_):
        raise CodedTypeError(f"`exact` must be True or False, not {exact!r}.")
    if like is not None:
        side = _side_of_partner(like, code, side)
        code, hosts = like.code, like._storage.tolerance.hosts if hosts is None else hosts
    hosts = whole_number("hosts", 0 if hosts is None else hosts, least=0)
    side = "left" if side == "left" else "right"
    request = storages.Request(matrix, kept_as, side, stragglers, hosts, chunks)
    is_mixed = code is not None if like is None else like._shards is not None
    if code is not None and is_mixed and not (exact or is_sparse(validation.sample_of(matrix))):
        # Mixing rounds, so single-precision shards could never give a product of doubles.
        coded_as = precision.widest(kept_as) if dtype is None else kept_as
        partner = None if like is None else like._shards
        return CodedArray(storages.as_shards(request, code, coded_as, partner), labels=labels.of(a))
    if is_mixed and not (isinstance(code, Code) and is_plain(code) and like is None):
        raise CodedValueError(
            "A sparse matrix, or one with `exact=True`, is kept as it is, and this `code` or "
            "`like` mixes rows. Leave that out."
        )
    if like is not None:
        check_lengths(matrix.shape[side == "left"], like.shape[like._inner_axis])
    if code is not None and stragglers is None:
        request = replace(request, stragglers=code.shards - 1 if like is None else like.stragglers)
    options: dict[str, Any] = {"is_exact": bool(exact), "like": None if like is None else code}
    if is_pydata(sample := validation.sample_of(a)):
        options["meta"] = sample.asformat("coo").from_numpy(np.zeros((0, 0), kept_as))
    return CodedArray(storages.as_chunks(request, **options), labels=labels.of(a))


def _side_of_partner(like: CodedArray, code: Code | None, side: Side) -> Side:
    check_is_coded(like)
    if code not in (None, like.code):
        raise CodedValueError(f"`like` has {like.code}, and `code` is {code}. Give only one.")
    if side is not _LEFT and side == like.side:
        raise CodedValueError(
            f"`like` is a {side} operand, so its partner cannot be one. Leave `side` out."
        )
    if like._transposed:
        raise CodedValueError("`like` is transposed. Use `encode(b.T, like=X).T`.")
    return "right" if like.side == "left" else "left"


def _checked(a: Any, side: Any, dtype: DTypeLike | None) -> tuple[Operand, np.dtype]:
    if isinstance(a, CodedArray):
        raise CodedTypeError(
            "This matrix is encoded already. Use its `reencode` to change the code."
        )
    if side not in ("left", "right"):
        raise CodedValueError(f"`side` must be 'left' or 'right', not {side!r}.")
    matrix = entry.as_operand(frames.checked_for_rounding(a))
    if matrix.ndim != 2:
        raise CodedValueError(
            f"Only a matrix can be encoded, and this has shape {matrix.shape}. Reshape it first."
        )
    check_bare(sample := validation.sample_of(matrix))
    validation.check_entries(*(zip(matrix.shape) if is_sparse(sample) else [matrix.shape]))
    dtype = validation.result_dtype(matrix.dtype, matrix.dtype, dtype)
    if not precision.is_codable(dtype):
        raise CodedTypeError(f"BLAS cannot code {dtype}. Convert it with `astype('float64')`.")
    return lazy.checked(matrix), dtype
