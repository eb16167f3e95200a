"""What products need to know of a `CodedArray`, which is defined above them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da

from dask_coded.operands.lazy import Trusted

if TYPE_CHECKING:
    from dask_coded.stored.shards.shard_graphs import Shards


class AxisLabels(NamedTuple):
    dim: Hashable | None = None  # xarray's name for the axis
    entries: Any = None  # a pandas Index
    lazy: bool = False  # there is an index, and only computing would show it


Labels = tuple[AxisLabels, ...]  # of each axis; empty if the array has none


class View(da.Array, Trusted):
    """The base of `CodedArray`: a stored matrix or its transpose, kept as chunks or as shards."""

    _storage: Any
    _transposed: bool
    _labels: Labels

    @property
    def _shards(self) -> Shards:
        """The matrix's shards, or None if it is kept as chunks."""
        raise NotImplementedError

    @property
    def _inner_axis(self) -> int:
        """The axis along which a partner multiplies."""
        return int((self.side == "left") != self._transposed)

    def _operand(self) -> da.Array:
        """Return the plain dask array that products read."""
        raise NotImplementedError


def has_shards(operand: Any) -> bool:
    """Return whether this is a `CodedArray` that was made with a `Code`."""
    return isinstance(operand, View) and operand._shards is not None
