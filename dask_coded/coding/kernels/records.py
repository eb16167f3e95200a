"""The records that travel between the tasks of a coded product.

Each shard and product carries all that is needed to decode, so no one of them is indispensable.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coded.coding.chunks import is_sparse, stored_arrays
from dask_coded.coding.kernels.nonfinite import NonFinite

_SMALL_BYTES = 2**19


class Record:
    @property
    def nbytes(self) -> int:
        return sum(map(_nbytes, vars(self).values()))

    def __sizeof__(self) -> int:
        """Return the bytes for Dask's `sizeof`, without which a worker never spills a shard."""
        return self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a small record whole: Dask would send each array as a frame, which is slow."""
        if self.nbytes < _SMALL_BYTES:
            return _unpacked, (pickle.dumps((type(self), vars(self)), protocol=4),)
        # A message's first array is read in behind its header, unaligned. Let that be a decoy.
        return _rebuilt, (type(self), np.zeros(1, np.uint8), vars(self))


def _unpacked(packed: bytes) -> Record:
    kind, fields = pickle.loads(packed)
    return kind(**fields)


def _rebuilt(kind: type[Record], decoy: np.ndarray, fields: dict[str, Any]) -> Record:
    """Align a record's arrays, or NumPy would copy them for each product, at ten times the time."""
    return kind(**{name: _aligned(value) for name, value in fields.items()})


def _aligned(value: Any) -> Any:
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.aligned else value


def _nbytes(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_nbytes, value))
    if is_sparse(value):
        return _nbytes(stored_arrays(value))
    if isinstance(value, NonFinite):
        return sum(map(_nbytes, vars(value).values()))
    return len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)


@dataclass(frozen=True, eq=False)
class ChunkInfo(Record):
    """A record of what was taken out of a chunk to make it fit for coding.

    Shards whose ``input_checksum`` differs come from different values, and must not be mixed.
    """

    shape: tuple[int, int]  # with an integer chunk's planes interleaved as rows
    exponents: np.ndarray
    input_checksum: tuple[int, ...]
    nonfinite: NonFinite | None = None
    signs: np.ndarray | None = None  # of the columns in which either operand has an infinity
    planes: tuple[int, ...] = ()  # the lowest bit of each; none for floats
    has_tiny_entries: bool = True  # whether it may have entries that rounding cannot tell from zero

    @property
    def rows(self) -> int:
        """The number of rows that the chunk had before it was split into planes."""
        return self.shape[0] // (len(self.planes) or 1)


@dataclass(frozen=True, eq=False)
class ColumnSummary(Record):
    """The little that the other operand of a single product needs to know of a chunk."""

    input_checksum: int
    column_exponents: np.ndarray
    inf_columns: np.ndarray


@dataclass(frozen=True, eq=False)
class Prepared(Record):
    """A chunk as finite floats, or the stack of its scaled blocks."""

    values: np.ndarray
    info: ChunkInfo
    notes: ColumnSummary | None = None


@dataclass(frozen=True, eq=False)
class Shard(Record):
    """A weighted sum of a chunk's scaled blocks."""

    payload: np.ndarray
    info: ChunkInfo
    repair_error: float = 0.0  # rounding that repairs added; see `Quorum`
    checksum: int | None = None  # see `checksums`

    @property
    def input_checksum(self) -> tuple[int, ...]:
        return self.info.input_checksum


@dataclass(frozen=True, eq=False)
class Margin(Record):
    """One operand's scales and special values, for each row or each column of a decoded tile."""

    exponents: np.ndarray
    planes: tuple[int, ...] = ()
    all_nan: np.ndarray | None = None  # selects those that are all NaN
    infinite: np.ndarray | None = None  # those whose entries follow from `signs`
    signs: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ShardProduct(Record):
    values: np.ndarray  # stacked, one for each block of an uncoded operand's inner axis
    rows: Margin
    columns: Margin
    input_checksum: tuple[int, ...]  # empty if its own two operands disagree
    repair_error: float = 0.0
    patch: np.ndarray | None = None  # added to the tile
