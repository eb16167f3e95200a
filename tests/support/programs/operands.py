"""Matrices that are easily taken for one another, and the forms in which users pass them."""

from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from tests.support import strategies as gen


class Known(NamedTuple):
    """An operand, and the numbers that it stands for."""

    array: Any
    numbers: np.ndarray
    error: float = 0.0  # the most that any entry may be off, if it is itself a result

    @property
    def shape(self):
        return self.numbers.shape

    @property
    def T(self):
        return Known(self.array.T, self.numbers.T.copy(), self.error)


def native(matrix):
    return matrix.astype(matrix.dtype.newbyteorder("="))


def _as_other_type(matrix):
    """Never integers as floats, whose values would be of any size."""
    size = matrix.itemsize
    other = {"c": f"f{size // 2}", "i": f"u{size}"}.get(matrix.dtype.kind, f"i{size}")
    return np.ascontiguousarray(native(matrix)).view(other)


def _with_one_entry_changed(matrix):
    matrix = matrix.copy(order="K")
    matrix[-1, 0] = matrix[-1, 0] == 0
    return matrix


TWINS = {
    "itself": lambda m: m,
    "transposed": lambda m: m.T,
    "upside down": lambda m: m[::-1],
    "mirrored": lambda m: m[:, ::-1],
    "every other row": lambda m: m[::2],
    "its first row, repeated": lambda m: np.broadcast_to(m[:1], m.shape),
    "its first column, repeated": lambda m: np.broadcast_to(m[:, :1], m.shape),
    "in Fortran's order": np.asfortranarray,
    "its bytes in Fortran's order": lambda m: m.ravel().reshape(m.shape, order="F"),
    "its bytes in another shape": lambda m: m.reshape(m.shape[::-1]),
    "its bytes as another type": _as_other_type,
    "its bytes swapped": lambda m: m.view(m.dtype.newbyteorder()) if m.dtype.kind in "iu" else m,
    "in the other byte order": lambda m: m.astype(m.dtype.newbyteorder()),
    "in a wider type": lambda m: m.astype(np.promote_types(m.dtype, "float64")),
    "conjugated": lambda m: m.conj(),
    "with one entry changed": _with_one_entry_changed,
}


def _lazy(matrix, rng):
    return da.from_array(matrix, gen.chunks(rng, matrix.shape))


def _delayed(matrix, rng):
    return da.from_delayed(dask.delayed(matrix.copy(order="K")), matrix.shape, matrix.dtype)


def _declared_wider(matrix, rng):
    wider = np.promote_types(matrix.dtype, "int16" if matrix.dtype.kind == "b" else "float64")
    return _lazy(matrix, rng).map_blocks(np.copy, meta=np.empty((0, 0), wider))


def _finite_floats(matrix, rng):
    return np.where(np.isfinite(matrix), matrix, 0).astype(np.promote_types(matrix.dtype, "f4"))


FORMS = {
    "NumPy": lambda m, rng: m,
    "finite floats": _finite_floats,
    "a memoryview": lambda m, rng: memoryview(m),
    "a list of rows": lambda m, rng: list(m),
    "a subclass": lambda m, rng: m.view(np.matrix),
    "pandas": lambda m, rng: pd.DataFrame(native(m)),
    "xarray": lambda m, rng: xr.DataArray(m),
    "Zarr": lambda m, rng: zarr.array(native(m), chunks=(4, 4)),
    "Dask": _lazy,
    "Dask, transposed": lambda m, rng: _lazy(m.T, rng).T,
    "Dask, persisted": lambda m, rng: _lazy(m, rng).persist(),
    "Dask, delayed": _delayed,
    "Dask, declared wider": _declared_wider,
}


def in_form(form, matrix, rng):
    array = FORMS[form](matrix, rng)
    numbers = matrix.astype(array.dtype) if isinstance(array, da.Array) else matrix
    return Known(array, native(array if form == "finite floats" else numbers))


def _masked_at_the_end(chunk, block_id=None):
    return np.ma.masked_array(chunk, mask=True) if block_id[0] else chunk


def _quarters(chunk):
    return np.full(chunk.shape, 0.25)


def _twice_as_large(chunk):
    return np.tile(chunk, (2, 2))


# Chunks that are not what an array of int64 declares, and the words that refuse them.
LIES = {
    "a mask": (_masked_at_the_end, "mask"),
    "fractions": (_quarters, "declared int64.*float64"),
    "another shape": (_twice_as_large, "declares a chunk of shape"),
}


def lying(lie, shape):
    """In chunks of one row, of which there are two or more."""
    ones = da.ones(shape, dtype="int64", chunks=(1, -1))
    return ones.map_blocks(LIES[lie][0], meta=ones._meta)
