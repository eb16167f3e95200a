"""``(X - mean) / std``: a lazy dask array whose products multiply X's shards, and are corrected."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import distributed
import numpy as np

from dask_coded.array import products
from dask_coded.errors import CodedWarning, warn
from dask_coded.graphs import door, lazy, operands
from dask_coded.graphs.view import View
from dask_coded.kernels import precision
from dask_coded.kernels.chunks import is_sparse

# Each operator's scale and shift, from its operand.
_OPERATORS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "__add__": lambda v: (None, v),
    "__radd__": lambda v: (None, v),
    "__sub__": lambda v: (None, -v),
    "__rsub__": lambda v: (-np.ones((1, 1), v.dtype), v),
    "__mul__": lambda v: (v, None),
    "__rmul__": lambda v: (v, None),
    "__truediv__": lambda v: (1 / v, None),
}
_SAMPLED_ROWS = 32
_LOSES_DIGITS = (
    "What was subtracted from the CodedArray dwarfs what is left, so a product on its shards "
    "loses digits. Drop constant columns, or subtract from the array's `decode()` instead."
)


class _Recipe(NamedTuple):
    """``inner * scale + shift``. Each of the two is None, or one row, or one column."""

    inner: Any  # coded or adjusted
    scale: Any
    shift: Any
    check: Any  # a lazy zero, whose task warns if the shift cancels too many digits
    offset: np.ndarray  # a bound on what has been added to the matrix, in all and after scaling

    @property
    def T(self) -> _Recipe:
        inner, scale, shift = (None if each is None else each.T for each in self[:3])
        return _Recipe(inner, scale, shift, self.check, self.offset.T)


class Adjusted(da.Array):
    _recipe: _Recipe
    _made_as: str  # its name, until it is assigned to

    @classmethod
    def of(cls, plain: da.Array, recipe: _Recipe) -> Adjusted:
        array = cls(plain.dask, plain.name, plain.chunks, meta=plain._meta)
        array._recipe, array._made_as = recipe, plain.name
        return array

    @property
    def T(self) -> da.Array:
        plain = self.copy().T
        return Adjusted.of(plain, self._recipe.T) if is_adjusted(self) else plain

    def __matmul__(self, other: Any) -> da.Array:
        return matmul(self, other) if suits(self, other) else self.copy() @ other

    def __rmatmul__(self, other: Any) -> da.Array:
        return matmul(other, self) if suits(other, self) else other @ self.copy()

    def dot(self, other: Any) -> da.Array:
        return matmul(self, other) if suits(self, other) else self.copy().dot(other)


def is_adjusted(value: Any) -> bool:
    return isinstance(value, Adjusted) and value._made_as == value.name


def remembering(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """An operator whose result, if it only scales or shifts rows or columns, is `Adjusted`."""
    if name not in _OPERATORS:
        return method

    @functools.wraps(method)
    def operator(self: Any, other: Any) -> Any:
        vector = _vector(other, self.shape)
        if vector is None or not (isinstance(self, View) or is_adjusted(self)):
            return method(self, other)
        is_filled = is_sparse(self._meta) and (np.ndim(other) or "add" in name or "sub" in name)
        plain = getattr(_dense(self), name)(other) if is_filled else method(self, other)
        if plain.dtype.kind not in "fc" or not precision.is_codable(plain.dtype):
            return plain
        with np.errstate(divide="ignore", over="ignore"):
            scale, shift = _OPERATORS[name](vector.astype(precision.working(plain.dtype)))
        is_thin = _stored(self)._shards.is_sparse  # and so has no other way
        if isinstance(vector, da.Array) and not is_thin:
            return plain  # it cannot be known whether the short cut would cost digits
        offset = _offset(self, scale, shift)
        limit = precision.default_tol(plain.dtype) / np.finfo(precision.working(plain.dtype)).eps
        if scale is not None and not 4 * offset.max(initial=0) <= limit:  # as for a constant column
            if not is_thin:
                return plain
            warn(_LOSES_DIGITS)
        check = None if shift is None or is_thin else _check(plain, shift)
        inner = self if isinstance(self, View) else Adjusted.of(self, self._recipe)  # as it is now
        return Adjusted.of(plain, _Recipe(inner, scale, shift, check, offset))

    return operator


for _name in _OPERATORS:
    setattr(Adjusted, _name, remembering(_name, getattr(da.Array, _name)))


@np.errstate(over="ignore", invalid="ignore")
def _offset(matrix: Any, scale: Any, shift: Any) -> np.ndarray:
    offset = np.zeros((1, 1)) if isinstance(matrix, View) else matrix._recipe.offset
    for combine, vector in (np.multiply, scale), (np.add, shift):
        if isinstance(vector, np.ndarray):
            is_alike = vector.size == 1 or offset.shape == vector.shape
            offset = combine(offset if is_alike else offset.max(initial=0), np.abs(vector))
    return offset


def _stored(matrix: Any) -> View:
    return matrix if isinstance(matrix, View) else _stored(matrix._recipe.inner)


def _dense(matrix: Any) -> da.Array:
    """Only if it is computed, and then a chunk at a time."""
    plain = products.by_block(matrix) if isinstance(matrix, View) else matrix.copy()
    return plain.map_blocks(_filled_in, meta=np.empty((0, 0), plain.dtype))


def _filled_in(chunk: Any) -> np.ndarray:
    return chunk.tocsr().toarray()


def _vector(value: Any, shape: tuple[Any, ...]) -> Any:
    """As a matrix of one row or one column, if it is such."""
    value = np.asarray(value) if np.isscalar(value) else value
    if not _is_bare(value) or value.ndim > 2 or operands.is_unknown(shape + value.shape):
        return None
    value = value.copy()[(None,) * (2 - value.ndim) + (...,)]
    return value if value.shape in ((1, 1), (1, shape[1]), (shape[0], 1)) else None


def _is_bare(value: Any) -> bool:
    sample = operands.sample_of(value)
    return type(sample) is np.ndarray and sample.dtype.kind in "biufc"


def _check(plain: da.Array, shift: Any) -> da.Array | None:
    if not plain.size:
        return None
    rows = plain[: min(_SAMPLED_ROWS, plain.chunks[0][0])]
    spread = abs(rows).max(axis=int(len(shift) > 1), keepdims=True)
    sizes = abs(shift[: len(spread)])
    return da.map_blocks(_warned, _whole(spread), _whole(sizes), chunks=(1, 1), dtype=spread.dtype)


def _whole(values: Any) -> da.Array:
    return operands.in_chunks(values, tuple(zip(values.shape)))


def _warned(spread: np.ndarray, shift: np.ndarray) -> np.ndarray:
    rounding = np.finfo(shift.dtype).eps * shift
    tol = precision.default_tol(shift.dtype)
    in_one = np.any((8 * rounding < spread) & (spread * tol < rounding))
    if in_one or 0 < spread.max() * tol < rounding.max():
        distributed.warn(_LOSES_DIGITS, CodedWarning)
    return np.zeros((1, 1), spread.dtype)


def suits(a: Any, b: Any) -> bool:
    """Whether `matmul` can take these."""
    if not (is_adjusted(a) or is_adjusted(b)):
        return False
    other = b if is_adjusted(a) else a
    other = door.as_operand(other) if isinstance(other, list | tuple) else other
    return _is_bare(other) and other.ndim in (1, 2) and not operands.is_unknown(other.shape)


def matmul(a: Any, b: Any, multiply: Callable[..., da.Array] = products.matmul) -> da.Array:
    a, b = door.as_operand(a), door.as_operand(b)
    operands.check_shapes(a.shape, b.shape)
    dtype, flip = np.result_type(a.dtype, b.dtype), not is_adjusted(a)
    matrix, other = (b.T, a.T) if flip else (a, b)
    other = products.by_block(other) if isinstance(other, View) else lazy.checked(other)
    block = (other[:, None] if other.ndim == 1 else other).astype(precision.working(dtype))
    with np.errstate(over="ignore", invalid="ignore"):
        product = _times(matrix, block, multiply).astype(dtype)
    return product[:, 0] if other.ndim == 1 else product.T if flip else product


def _times(matrix: Any, block: Any, multiply: Callable[..., da.Array]) -> da.Array:
    if isinstance(matrix, View):
        return multiply(matrix, block)
    inner, scale, shift, check, _ = matrix._recipe
    if scale is None:
        product = _times(inner, block, multiply)
    elif scale.shape[1] == 1:
        product = _times(inner, block, multiply) * scale
    else:
        product = _times(inner, scale.T * block, multiply)
    if shift is None:
        return product
    if shift.shape[1] == 1:
        offset = shift * block.sum(axis=0, keepdims=True)
    else:
        offset = (shift.T * block).sum(axis=0, keepdims=True)
    return product + (offset if check is None else offset + check)
