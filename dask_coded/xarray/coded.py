"""`CodedDataArray` is a DataArray whose data is a stored matrix."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dask_coded.errors import CodedValueError
from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.health import Health
from dask_coded.xarray import products
from dask_coded.xarray.dimensions import labelled
from dask_coded.xarray.storage import Stored


class CodedDataArray(xr.DataArray):
    """A DataArray that is encoded as a matrix. Make one with ``array.coded.encode(dim)``.

    It serves every `dot` that sums over ``dim``, or over all the other dimensions, where it lies.
    All else that a DataArray does, such as `sel`, `mean` and `plot`, gives a plain DataArray.

    Examples
    --------
    >>> weights = xr.DataArray([[0.5, 0.5, 0], [0, 0.5, 0.5]], dims=("coarse", "fine"))
    >>> W = weights.coded.encode("fine", stragglers=1).persist()
    >>> (W @ xr.DataArray([1.0, 3.0, 5.0], dims="fine")).values.round(9)
    array([2., 4.])
    >>> W.sum("fine").values
    array([1., 1.])
    """

    __slots__ = ("_made_as", "_storage")
    _made_as: tuple[str, tuple[Hashable, ...]]
    _storage: Stored

    def __new__(cls, data: Any = None, *args: Any, **options: Any) -> Any:
        """Return a plain DataArray when xarray calls this class to make a result."""
        if isinstance(data, Stored):
            return super().__new__(cls)
        return xr.DataArray(data, *args, **options)

    def __init__(self, stored: Stored) -> None:
        plain = stored.decoded()
        super().__init__(plain.variable, plain.coords, name=plain.name)
        self._storage, self._made_as = stored, (self.data.name, self.dims)

    def _stored(self) -> Stored | None:
        """Return the stored matrix with today's labels, or None if the array has changed."""
        if (getattr(self.variable._data, "name", None), self.dims) != self._made_as:
            return None
        return self._storage.labelled_as(self.copy(deep=False))

    def _coded_matrix(self) -> CodedArray | None:
        """Return the stored matrix, with its axes in the order of the dimensions."""
        if (stored := self._stored()) is None:
            return None
        is_turned = self.ndim == 2 and [*stored.columns, *stored.rows] == list(self.dims)
        return stored.matrix.T if is_turned else stored.matrix

    def _current(self) -> Stored:
        if (stored := self._stored()) is None:
            raise CodedValueError(
                "This array has been loaded or assigned to, so its shards no longer stand for it. "
                "Encode it again."
            )
        return stored

    def _with(self, change: Callable[[CodedArray], CodedArray]) -> Any:
        stored = self._current()
        return CodedDataArray(replace(stored, matrix=change(stored.matrix)))

    @property
    def matrix(self) -> CodedArray:
        """The stored matrix, whose columns run over ``dim``."""
        return self._current().matrix

    def persist(self, **options: Any) -> Any:
        """Encode now, and keep the shards. The options are those of `dask.persist`."""
        return self._with(lambda matrix: matrix.persist(**options))

    def reencode(self, **options: Any) -> CodedDataArray:
        """Return the array in another code, as `CodedArray.reencode` does."""
        if isinstance(like := options.get("like"), CodedDataArray):
            options["like"] = like.matrix
        return self._with(lambda matrix: matrix.reencode(**options))

    def repair(self) -> CodedDataArray:
        """Return the array with its full tolerance again, as `CodedArray.repair` does."""
        return self._with(CodedArray.repair)

    def health(self) -> Health:
        """Return how many more workers may go, as `CodedArray.health` does."""
        return self.matrix.health()

    def verify(self) -> list[str]:
        """Return the workers whose part is damaged, as `CodedArray.verify` does."""
        return self.matrix.verify()

    def decode(self) -> xr.DataArray:
        """Return a plain DataArray that holds a lazy dask array."""
        return self.copy(deep=False)

    def dot(self, other: Any, dim: Any = None, **options: Any) -> Any:
        """Return `dask_coded.xarray.dot` of this array and ``other``."""
        return products.dot(self, other, dim=dim, **options)

    def __matmul__(self, other: Any) -> Any:
        return products.dot(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return products.dot(other, self)

    def __array__(self, dtype: Any = None, /, *, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.matrix if self._stored() else self.decode(), dtype)  # it refuses

    def __reduce__(self) -> Any:
        stored = self._stored()
        return (CodedDataArray, (stored,)) if stored else self.decode().__reduce_ex__(2)

    def __dask_graph__(self) -> Any:
        return self._collection().__dask_graph__()

    def __dask_keys__(self) -> Any:
        return self._collection().__dask_keys__()

    def __dask_layers__(self) -> Any:
        return self._collection().__dask_layers__()

    def __dask_postcompute__(self) -> Any:
        finish, extra = self._collection().__dask_postcompute__()
        stored = self._stored()
        return functools.partial(
            _computed, stored.labels, stored.order, finish
        ) if stored else finish, extra

    def __dask_postpersist__(self) -> Any:
        finish, extra = self._collection().__dask_postpersist__()
        stored = self._stored()
        return functools.partial(_persisted, stored, finish) if stored else finish, extra

    def _collection(self) -> Any:
        return self.matrix if self._stored() else self.decode()

    def __repr__(self) -> str:
        if (stored := self._stored()) is None:
            return repr(self.decode())
        rows, columns = (
            ", ".join(f"{name}: {self.sizes[name]}" for name in dims)
            for dims in (stored.rows, stored.columns)
        )
        return f"CodedDataArray: ({rows}) × ({columns})\n{self.matrix}"


def _computed(labels: xr.DataArray, order: Any, finish: Any, *arguments: Any) -> xr.DataArray:
    return labelled(finish(*arguments), order, labels)


def _persisted(stored: Stored, finish: Any, *arguments: Any, **options: Any) -> CodedDataArray:
    return CodedDataArray(replace(stored, matrix=finish(*arguments, **options)))
