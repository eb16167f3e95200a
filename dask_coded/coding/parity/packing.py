"""Take a chunk apart into bytes that stay the same for as long as its values do.

A pickle's are not: those of a DataFrame or a sparse matrix change when it is used or moved. So a
chunk is taken apart into its arrays' own *buffers*, which parity covers, and a pickled *header*
that puts them together again. Python objects stay in the header, of which whole copies are kept.
"""

from __future__ import annotations

import io
import operator
import pickle
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import xxhash
from dask.base import tokenize

from dask_coded.coding.chunks import is_pydata, is_sparse

_ALIGNMENT = 16
_SMALL_HEADER_BYTES = 2**12


class Digest(NamedTuple):
    """A chunk's sizes and hashes, which the scheduler remembers so that any change shows."""

    size: int  # its length in stripes
    nbytes: int  # of its buffers
    checksum: int  # of those
    fingerprint: int  # of its Python objects, shapes and types

    def matches(self, other: Sequence[int] | None) -> bool:
        """Return whether the other digest is of the same values. A header's size may vary."""
        return other is not None and tuple(other[1:]) == self[1:]


class Packed:
    """A chunk's header and buffers. The buffers share its memory where they can."""

    def __init__(self, chunk: Any) -> None:
        self.buffers: list[tuple[int, np.ndarray]] = []  # each with its offset
        self.nbytes, self._others = 0, list[Any]()
        file = io.BytesIO()
        _Pickler(file, self).dump(chunk if _has_buffers(chunk) else _Whole(chunk, chunk))
        self.header = file.getvalue()

    def add_buffer(self, array: np.ndarray) -> tuple[Any, ...]:
        """Take in an array's bytes, and return what finds and reads them again."""
        order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        offset = self.nbytes + -self.nbytes % _ALIGNMENT
        self.buffers.append((offset, array.ravel(order).view(np.uint8)))
        self.nbytes = offset + array.nbytes
        self._others.append((array.shape, array.dtype.str))
        return offset, array.shape, array.dtype, order

    def add_objects(self, value: Any, hashed: Any) -> tuple[Any, ...]:
        """Take in a value that has no buffer, and return how to pickle it. Hash ``hashed``."""
        self._others.append(hashed)
        return pickle.loads, (cloudpickle.dumps(value),)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return a range of the buffers, with zeros between and after them."""
        parts = [
            (max(0, offset - start), buffer[max(0, start - offset) : stop - offset])
            for offset, buffer in self.buffers
            if start - len(buffer) < offset < stop
        ]
        if len(parts) == 1 and len(parts[0][1]) == stop - start:
            return parts[0][1]
        found = np.zeros(stop - start, np.uint8)
        for offset, part in parts:
            found[offset : offset + len(part)] = part
        return found

    def checksum(self) -> int:
        """Return a 64-bit hash of the buffers, with the zeros between them."""
        hasher, end = xxhash.xxh3_64(), 0
        for offset, buffer in self.buffers:
            hasher.update(bytes(offset - end))
            hasher.update(buffer.data)
            end = offset + len(buffer)
        return hasher.intdigest()

    def digest(self) -> Digest:
        # A large header counts in part, so that its copies too spread over many stripes.
        ballast = len(self.header) // 4 if len(self.header) > _SMALL_HEADER_BYTES else 0
        fingerprint = xxhash.xxh3_64_intdigest(tokenize(self._others).encode())
        return Digest(self.nbytes + ballast, self.nbytes, self.checksum(), fingerprint)


def unpacked(header: bytes, buffers: np.ndarray) -> Any:
    """Return the chunk that had this header and these bytes. Its arrays are views of them."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, found: Any) -> Any:
            offset, shape, dtype, order = found
            return np.ndarray(shape, dtype, buffers, offset, order=order)

    return Unpickler(io.BytesIO(header)).load()


def settled(chunk: Any) -> Any:
    """Return the chunk in a form that using it does not change, and that follows no file."""
    if is_sparse(chunk) and not getattr(chunk, "has_canonical_format", True):
        chunk = chunk.copy()
        chunk.sum_duplicates()  # SciPy would do it later, in place
    elif type(chunk) in (np.ndarray, np.memmap):
        is_compact = chunk.flags.forc and chunk.flags.aligned
        if not is_compact or isinstance(chunk, np.memmap) or isinstance(chunk.base, np.memmap):
            chunk = np.array(chunk)
    return chunk


def _has_buffers(chunk: Any) -> bool:
    if type(chunk) in (np.ndarray, np.ma.MaskedArray) or _is_of_pandas(chunk):
        return True
    return is_pydata(chunk) or (is_sparse(chunk) and type(chunk).__module__.startswith("scipy"))


def _is_of_pandas(chunk: Any) -> bool:
    pd = sys.modules.get("pandas")
    if pd is None:
        return False
    return type(chunk) in (pd.DataFrame, pd.Series) or isinstance(chunk, pd.Index)


class _Whole(NamedTuple):
    value: Any
    hashed: Any


class _Pickler(pickle.Pickler):
    """A pickler that takes each kind of chunk apart in an order independent of its history."""

    def __init__(self, file: io.BytesIO, packed: Packed) -> None:
        super().__init__(file, protocol=5)
        self._packed = packed

    def persistent_id(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.itemsize and not value.dtype.hasobject:
            return self._packed.add_buffer(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        pd, pa = sys.modules.get("pandas"), sys.modules.get("pyarrow")
        if isinstance(value, _Whole):
            return self._packed.add_objects(*value)
        if type(value) is np.ndarray:
            return self._packed.add_objects(value, value.tolist())
        if type(value) is np.ma.MaskedArray:
            mask = np.ma.getmaskarray(value)  # since sending it gives it a full one
            return _masked, (value.data, mask, _Whole(value.fill_value, None))
        if is_sparse(value) and not is_pydata(value):
            if value.format not in ("csr", "csc", "coo"):
                return operator.methodcaller("asformat", value.format), (value.tocsr(),)
            indices = (value.coords,) if value.format == "coo" else (value.indices, value.indptr)
            return type(value), ((value.data, *indices), value.shape)
        if pd and type(value) is pd.DataFrame:
            columns = [_values(column) for _, column in value.items()]
            return _frame, (columns, value.index, _Whole(value.iloc[:0], list(value.columns)))
        if pd and type(value) is pd.Series:
            return _series, (_values(value), value.index, _Whole(value.iloc[:0], value.name))
        if pa and isinstance(value, pa.Array | pa.ChunkedArray):
            return _from_stream, (_stream(value), isinstance(value, pa.ChunkedArray))
        return NotImplemented


def _masked(data: np.ndarray, mask: np.ndarray, fill_value: Any) -> Any:
    return np.ma.MaskedArray(data, mask, fill_value=fill_value)


def _values(column: Any) -> Any:
    """Return a column's array. A slice of pandas' own has nothing cached."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array[:]


def _series(values: Any, index: Any, empty: Any) -> Any:
    return type(empty)(values, index, values.dtype, empty.name, copy=False).__finalize__(empty)


def _frame(columns: Sequence[Any], index: Any, empty: Any) -> Any:
    import pandas as pd

    parts = {n: pd.Series(each, dtype=each.dtype, copy=False) for n, each in enumerate(columns)}
    frame = pd.DataFrame(parts, index=pd.RangeIndex(len(index)), copy=False)
    frame.index, frame.columns = index, empty.columns
    return frame.__finalize__(empty)


def _stream(array: Any) -> np.ndarray:
    """Return Arrow's stream of a fresh copy, which has nothing of what the array was cut from."""
    import pyarrow as pa

    table = pa.table([array], ["values"]).take(np.arange(len(array))).combine_chunks()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _from_stream(stream: np.ndarray, is_chunked: bool) -> Any:
    import pyarrow as pa

    column = pa.ipc.open_stream(pa.py_buffer(stream)).read_all().column(0)
    return column if is_chunked else column.combine_chunks()
