"""`CodedArray`: the Dask collection that users hold."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from dask_coded.array import appending, direct, products, recoding, summary, verification
from dask_coded.array.delegation import Delegating
from dask_coded.shards.health import Health, health
from dask_coded.errors import CodedTypeError, CodedValueError, warn
from dask_coded.graphs import operands
from dask_coded.graphs.shards import Shards
from dask_coded.graphs.view import Labels, View
from dask_coded.kernels import restore
from dask_coded.kernels.chunks import joined

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class CodedArray(Delegating):
    """A matrix held as shards, any few of which can be lost. Make one with `encode`.

    It is an immutable dask array. Once persisted, it serves ``X @ w``, ``X.T @ r``, ``r @ X`` and
    ``X @ Y`` with no new encoding. All else that a dask array does runs on the data shards as they
    lie. A persisted shard that is lost is rebuilt from the others, never from the source.

    Examples
    --------
    >>> import dask_coded as dc
    >>> X = dc.encode(np.arange(6).reshape(3, 2), stragglers=2).persist()
    >>> (X @ [1, 1]).compute(), (X.T @ [1, 1, 1]).compute()
    (array([1, 5, 9]), array([6, 9]))
    >>> X[1:].mean(axis=0).compute()
    array([3., 4.])
    """

    def __init__(
        self,
        shards: Shards,
        transposed: bool = False,
        labels: Labels = (),
        source: da.Array | None = None,
    ) -> None:
        super().__init__(shards, transposed, labels)
        self._source = source  # until the shards are persisted

    @property
    def T(self) -> CodedArray:
        """The transpose, which shares the shards."""
        return CodedArray(self._shards, not self._transposed, self._labels[::-1], self._source)

    def transpose(self, axes: Any = None, *more: int) -> CodedArray:
        """`T`, under the name that NumPy calls."""
        axes = (axes, *more) if more or not (axes is None or np.iterable(axes)) else axes
        if axes is None or tuple(axes) in ((1, 0), (-1, 0), (1, -2), (-1, -2)):
            return self.T
        if tuple(axes) in ((0, 1), (0, -1), (-2, 1), (-2, -1)):
            return self
        raise CodedValueError(f"axes={axes!r} is no order of two axes. Give (0, 1) or (1, 0).")

    def __matmul__(self, other: Any) -> da.Array:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> da.Array:
        return products.matmul(other, self)

    def dot(self, other: Any) -> da.Array:
        """`numpy.dot`, as a coded product.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).dot([1, 1]).compute()
        array([3, 7])
        """
        return np.dot(self, other)

    def matvec(self, w: Any) -> np.ndarray:
        """``X @ w`` as a NumPy array, at once: the workers are asked directly, with no tasks.

        Shards that are not persisted yet are persisted now, for as long as this array lives. With
        `rmatvec`, `matmat` and `rmatmat`, this lets SciPy's solvers take the array as it is.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).matvec([1, 1])
        array([3, 7])
        """
        return direct.matmul(self._kept(), w)

    def rmatvec(self, r: Any) -> np.ndarray:
        """`matvec` of the conjugate transpose, as in SciPy.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).rmatvec([1, 1])
        array([4, 6])
        """
        if self.dtype.kind != "c":
            return direct.matmul(self._kept().T, r)
        return direct.matmul(self._kept().T, np.conj(r)).conj()  # which spares the shards

    def matmat(self, block: Any) -> np.ndarray:
        """`matvec` of several vectors, which are columns, in one round trip.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2]], stragglers=1).matmat([[1, 0], [1, 2]])
        array([[3, 4]])
        """
        return self.matvec(block)

    def rmatmat(self, block: Any) -> np.ndarray:
        """`rmatvec` of several vectors, which are columns, in one round trip.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1], [2]], stragglers=1).rmatmat([[1, 0], [1, 2]])
        array([[3, 4]])
        """
        return self.rmatvec(block)

    def gram(self) -> da.Array:
        """``X.T @ X``, as a lazy dask array. Each data shard gives one triangle of its share.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).gram().compute()
        array([[10, 14],
               [14, 20]])
        """
        return products.matmul(self.T, self)

    def as_operator(self) -> LinearOperator:
        """The matrix for SciPy's solvers, such as ``svds``, ``eigsh``, ``lsqr`` and ``gmres``.

        Each product of the operator, or of its adjoint, is computed as in `matvec`.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator
            Of floating type, also for a matrix of integers.

        Examples
        --------
        >>> import dask_coded as dc
        >>> from scipy.sparse.linalg import lsqr
        >>> X = dc.encode([[2, 0], [0, 4], [0, 0]], stragglers=1)
        >>> lsqr(X.as_operator(), [2, 2, 0])[0].round(9)
        array([1. , 0.5])
        """
        from dask_coded.stored.operator import Operator  # SciPy's solvers are slow to import

        if operands.is_unknown(self.shape):
            raise operands.unknown_sizes("a solver cannot know the matrix's shape")
        return Operator(self._kept())

    def _kept(self) -> CodedArray:
        return self._persisted if self._shards.is_lazy else self

    @functools.cached_property
    def _persisted(self) -> CodedArray:
        return self.persist()

    def decode(self) -> da.Array:
        """The matrix again, as a lazy dask array.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).decode().sum().compute()
        np.int64(10)
        """
        return products.decoded(self)

    def compute(self, **options: Any) -> np.ndarray:
        """The matrix again, as a NumPy array: ``decode().compute()``."""
        return self.decode().compute(**options)

    def append(self, rows: Any) -> CodedArray:
        """A new lazy array with these rows at the end, which shares this one's shards.

        Only the new rows are encoded, in the same code, together with any small chunks before them.

        Parameters
        ----------
        rows : array_like
            A matrix or one row, whose values the array's type can hold.

        Examples
        --------
        >>> import dask_coded as dc
        >>> X = dc.encode([[1, 2]], stragglers=1).persist()
        >>> X.append([3, 4]).persist().compute()
        array([[1, 2],
               [3, 4]])
        """
        labels = self._labels and (self._labels[0]._replace(entries=None), self._labels[1])
        return CodedArray(appending.appended(self, rows), self._transposed, labels)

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
        no data moves. With no arguments, it gets the tolerance that the cluster can give now,
        and the code that the planner chooses; it is this array if no change would pay.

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
        if like is None and (m, n, p, shards, stragglers) == (None,) * 5:
            old = recoding.restored(old)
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
            code, kept, inner = like._shards.code, like.stragglers, like._shards.inner
        if (code, kept, inner) == (old.code, old.stragglers, old.inner):
            return self if old is self._shards else CodedArray(old, self._transposed, self._labels)
        new = recoding.recoded(old, self._source, code, kept, inner)
        return CodedArray(new, self._transposed, self._labels, self._source)

    def health(self) -> Health:
        """How many more workers may go, by where the shards lie now.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode(np.ones((12, 3)), stragglers=2).health().can_lose
        2
        """
        return health(self._shards)

    def verify(self) -> list[str]:
        """The addresses of the workers whose shards have changed since they were made.

        Each worker reads its shards once, and compares checksums. One flipped bit shows. `repair`
        replaces such shards. Frozen workers are passed over, and `health` counts them.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode(np.ones((12, 3)), stragglers=2).persist().verify()
        []
        """
        damage = verification.damage(self._shards)
        return sorted({worker for slots in damage.values() for worker in slots.values()})

    def repair(self) -> CodedArray:
        """A new lazy array with the full tolerance again, made from the shards that are left.

        Lost shards are rebuilt in the background anyway. This also replaces those on frozen
        workers and those that `verify` finds, and adds shards when fewer workers have to hold them.

        Examples
        --------
        >>> import dask_coded as dc
        >>> X = dc.encode(np.ones((12, 3)), stragglers=2).persist()
        >>> X.repair().persist().health().can_lose
        2
        """
        shards = recoding.repaired(self._shards)
        if shards is self._shards:
            return self
        return CodedArray(shards, self._transposed, self._labels)

    def __repr__(self) -> str:
        return summary.text(self, self._shards.is_lazy)

    def _repr_html_(self) -> str:
        return summary.html(self, self._shards.is_lazy)

    def __getitem__(self, key: Any) -> da.Array:
        picked = products.by_block(self)[key]
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        if isinstance(rows, np.ndarray | list) and all(each is ... for each in rest):
            picked._rows_of = picked.name, self, np.array(rows)  # a fold of a cross-validation
        return picked

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedArray, (self._shards, self._transposed, self._labels, self._source)

    def __dask_graph__(self) -> HighLevelGraph:
        """Its keys are the shards, which `persist` keeps. Dask's functions need the decodes."""
        return HighLevelGraph.merge(self._shards.graph, self._whole.dask)

    def __dask_keys__(self) -> list[Any]:
        shards = self._shards
        return [key for position in shards.positions for key in shards.keys(position)]

    def __dask_layers__(self) -> tuple[str, ...]:
        return self._shards.name, self._whole.name

    def __dask_tokenize__(self) -> tuple[str, bool]:
        return self._shards.name, self._transposed

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return functools.partial(_assembled, _without_graph(self._shards), self._transposed), ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[()]]:
        view = View(_without_graph(self._shards), self._transposed, self._labels)
        return functools.partial(_persisted, view), ()


def picked_rows(array: Any) -> tuple[CodedArray, np.ndarray] | None:
    """If it is ``X[rows]``, with no row twice and unchanged since: X and the rows' numbers."""
    name, matrix, index = getattr(array, "_rows_of", ("", array, np.empty(0, int)))
    if index.ndim != 1 or not index.size or name != array.name:
        return None
    rows = np.arange(matrix.shape[0])[index]
    return (matrix, rows) if len(np.unique(rows)) == len(rows) else None


def check_is_coded(like: Any) -> None:
    if not isinstance(like, CodedArray):
        raise CodedTypeError(f"`like` must be a CodedArray, not {type(like).__name__}. Encode it.")


def _without_graph(shards: Shards) -> Shards:
    return replace(shards, graph=HighLevelGraph({}, {}))


def _persisted(view: View, tasks: Mapping[Any, Any], *, rename: Any = None) -> CodedArray:
    shards = view._shards
    name = (rename or {}).get(shards.name, shards.name)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=())
    prefixes = {at: ((rename or {}).get(x, x), *rest) for at, (x, *rest) in shards.prefixes.items()}
    shards = replace(shards, graph=graph, name=name, prefixes=prefixes)
    return CodedArray(shards, view._transposed, view._labels)


def _assembled(shards: Shards, transposed: bool, values: Sequence[Any]) -> np.ndarray:
    """What ``dask.compute(X)`` gives. It gathers every shard, which `CodedArray.compute` spares."""
    count, width, quorum = shards.code.shards, len(shards.inner), shards.quorum
    chunks = [
        restore.chunk(*values[start : start + count], quorum=quorum, dtype=shards.dtype, warn=warn)
        for start in range(0, len(values), count)
    ]
    if shards.side == "right":
        chunks, transposed = [chunk.T for chunk in chunks], not transposed
    matrix = joined([joined(chunks[at : at + width], 1) for at in range(0, len(chunks), width)], 0)
    matrix = matrix.copy() if len(chunks) == 1 else matrix  # or it would be the shard itself
    return matrix.T if transposed else matrix
