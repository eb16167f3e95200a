"""A coded matrix is a dask array: all that it does not do itself, its decoded blocks do."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import dask.array as da

from dask_coded.array import adjusted, products, protocols, sparse_sums
from dask_coded.errors import CodedTypeError
from dask_coded.graphs.view import View

# These run on the data shards where they lie.
_OPERATORS = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift"
_OTHER_OPERATORS = "eq ne lt le gt ge abs neg pos invert"
_ON_BLOCKS = """all any argmax argmin argtopk astype choose clip conj copy cumprod cumsum flatten
imag max mean min moment nonzero prod ravel real repeat reshape round squeeze std sum swapaxes topk
trace var view vindex"""
# These show the chunks to the caller, so they get those that `chunks` names.
_ON_CHUNKS = """blocks partitions compute_chunk_sizes map_blocks map_overlap rechunk shuffle store
to_dask_dataframe to_delayed to_hdf5 to_zarr dask name _name _key_array"""


class Delegating(View, da.Array):
    """Dask's functions build on a ``name`` and its ``chunks``, which are the decoded matrix's."""

    __hash__ = object.__hash__

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return object.__new__(cls)

    @functools.cached_property
    def _whole(self) -> da.Array:
        return products.decoded(self)

    def __deepcopy__(self, memo: Any) -> Delegating:
        return copy.copy(self)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise CodedTypeError("A CodedArray cannot be changed. Assign to its `copy()`.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise protocols.refusal("This")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return protocols.call(function, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return protocols.call(function, args, options)


def _delegated(name: str, plain: Callable[[Any], da.Array]) -> Any:
    theirs = getattr(da.Array, name)
    if not callable(theirs):
        return property(lambda self: getattr(plain(self), name))

    @functools.wraps(theirs)
    def method(self: Delegating, *args: Any, **options: Any) -> Any:
        return theirs(plain(self), *protocols.on_blocks(args), **protocols.on_blocks(options))

    return adjusted.remembering(name, method)


for _name in (
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")),
    *(f"__{name}__" for name in _OTHER_OPERATORS.split()),
    *_ON_BLOCKS.split(),
):
    setattr(Delegating, _name, _delegated(_name, products.by_block))
for _name in _ON_CHUNKS.split():
    setattr(Delegating, _name, _delegated(_name, lambda matrix: matrix._whole.copy()))
for _name in "sum", "mean":
    setattr(Delegating, _name, sparse_sums.reducing(_name, getattr(Delegating, _name)))
