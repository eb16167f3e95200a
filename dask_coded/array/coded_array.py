"""`CodedArray`: the Dask collection that users hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import DaskMethodsMixin
from dask.highlevelgraph import HighLevelGraph

from dask_coded.array import products, recoding
from dask_coded.array.health import Health, health
from dask_coded.array.view import View
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.graphs import stored
from dask_coded.graphs.shards import Shards
from dask_coded.kernels import decode


class CodedArray(View, DaskMethodsMixin):
    """A matrix held as shards, any few of which can be lost. Make one with `encode`.

    It is an immutable Dask collection. Once persisted, it serves ``X @ w``, ``X.T @ r``, ``r @ X``
    and ``X @ Y`` with no new encoding, and each gives a plain dask array. A persisted shard that
    is lost is rebuilt from the others, never from the source.

    Examples
    --------
    >>> import dask_coded as dc
    >>> X = dc.encode(np.arange(6).reshape(3, 2), stragglers=2).persist()
    >>> (X @ [1, 1]).compute(), (X.T @ [1, 1, 1]).compute()
    (array([1, 5, 9]), array([6, 9]))
    """

    def __init__(
        self, shards: Shards, transposed: bool = False, source: da.Array | None = None
    ) -> None:
        super().__init__(shards, transposed)
        self._source = source  # until the shards are persisted

    @property
    def T(self) -> CodedArray:
        """The transpose, which shares the shards."""
        return CodedArray(self._shards, not self._transposed, self._source)

    def transpose(self, axes: Sequence[int] = (1, 0)) -> CodedArray:
        """`T`, under the name that NumPy calls."""
        return self if tuple(axes) == (0, 1) else self.T

    def __matmul__(self, other: Any) -> da.Array:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> da.Array:
        return products.matmul(other, self)

    def decode(self) -> da.Array:
        """The matrix again, as a lazy dask array.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).decode().sum().compute()
        np.int64(10)
        """
        matrix = stored.decoded(self._shards)
        return matrix.T if self._transposed else matrix

    def compute(self, **options: Any) -> np.ndarray:
        """The matrix again, as a NumPy array: ``decode().compute()``."""
        return self.decode().compute(**options)

    def reencode(
        self,
        *,
        m: int | None = None,
        n: int | None = None,
        p: int | None = None,
        shards: int | None = None,
        stragglers: int | None = None,
        like: CodedArray | None = None,
    ) -> CodedArray:
        """The same matrix in another code, as a new lazy array.

        Multiples of the present m, n and p are reached on the workers that hold the shards, and
        no data moves. With no arguments, the planner chooses for the cluster as it is now, and
        returns this array if no change would pay.

        Parameters
        ----------
        m, n, p : int, optional
            The new numbers of blocks. Those left out stay.
        shards : int, optional
            By default the number stays while ``stragglers`` are tolerated, and otherwise shards
            are split.
        stragglers : int, optional
            How many workers may fail. The default is as before.
        like : CodedArray, optional
            Take this array's code and inner chunks, whatever its history.

        Warns
        -----
        CodedWarning
            If data has to move, or the new code tolerates fewer stragglers.

        Examples
        --------
        >>> import dask_coded as dc
        >>> X = dc.encode(np.ones((12, 12)), dc.Code(2, 1, 1, shards=8), stragglers=2).persist()
        >>> X.reencode(m=6).code.shards, X.reencode(m=12).code.shards
        (8, 16)
        """
        old = self._shards
        if like is None:
            code = recoding.target_code(old, {"m": m, "n": n, "p": p}, shards, stragglers)
            kept, inner = old.stragglers, old.inner
            if code != old.code or stragglers is not None:
                kept = recoding.tolerated(old, code, stragglers)
        else:
            check_is_coded(like)
            if (m, n, p, shards, stragglers) != (None,) * 5:
                raise CodedValueError("`like` settles the whole code. Give no other argument.")
            recoding.check_partner(old.inner, like._shards)
            code, kept, inner = like.code, like.stragglers, like._shards.inner
        if (code, kept, inner) == (old.code, old.stragglers, old.inner):
            return self
        new = recoding.recoded(old, self._source, code, kept, inner)
        return CodedArray(new, self._transposed, self._source)

    def health(self) -> Health:
        """How many more workers may go, by where the shards lie now.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode(np.ones((12, 3)), stragglers=2).health().can_lose
        2
        """
        return health(self._shards)

    def repair(self) -> CodedArray:
        """A new lazy array with the full tolerance again, made from the shards that are left.

        Lost shards are rebuilt in the background anyway. This also replaces those on frozen
        workers, and adds shards when fewer workers have to hold them.

        Examples
        --------
        >>> import dask_coded as dc
        >>> X = dc.encode(np.ones((12, 3)), stragglers=2).persist()
        >>> X.repair().persist().health().can_lose
        2
        """
        shards = recoding.repaired(self._shards)
        return self if shards is self._shards else CodedArray(shards, self._transposed)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise CodedTypeError(
            "This would gather a whole CodedArray into one process. If you mean to, call "
            "`compute()`; for a lazy dask array, `decode()`."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and options.keys() <= {"dtype"}:
            return products.matmul(*inputs, **options)
        return NotImplemented

    def __dask_graph__(self) -> HighLevelGraph:
        return self._shards.graph

    def __dask_keys__(self) -> list[Any]:
        shards = self._shards
        return [key for position in shards.positions for key in shards.keys(position)]

    def __dask_layers__(self) -> tuple[str]:
        return (self._shards.name,)

    def __dask_tokenize__(self) -> tuple[str, bool]:
        return self._shards.name, self._transposed

    __dask_optimize__ = staticmethod(da.Array.__dask_optimize__)
    __dask_scheduler__ = staticmethod(da.Array.__dask_scheduler__)

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return functools.partial(_assembled, _without_graph(self._shards), self._transposed), ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return functools.partial(_persisted, _without_graph(self._shards), self._transposed), ()


def check_is_coded(like: Any) -> None:
    if not isinstance(like, CodedArray):
        raise CodedTypeError(f"`like` must be a CodedArray, not {type(like).__name__}. Encode it.")


def _without_graph(shards: Shards) -> Shards:
    return replace(shards, graph=HighLevelGraph({}, {}))


def _persisted(
    shards: Shards, transposed: bool, tasks: Mapping[Any, Any], *, rename: Any = None
) -> CodedArray:
    name = (rename or {}).get(shards.name, shards.name)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=())
    return CodedArray(replace(shards, graph=graph, name=name), transposed)


def _assembled(shards: Shards, transposed: bool, values: Sequence[Any]) -> np.ndarray:
    """What ``dask.compute(X)`` gives. It gathers every shard, which `CodedArray.compute` spares."""
    count, width = shards.code.shards, len(shards.inner)
    chunks = [
        decode.chunk(*values[start : start + count], quorum=shards.quorum, dtype=shards.dtype)
        for start in range(0, len(values), count)
    ]
    if shards.side == "right":
        chunks, transposed = [chunk.T for chunk in chunks], not transposed
    matrix = np.block([chunks[start : start + width] for start in range(0, len(chunks), width)])
    return matrix.T if transposed else matrix
