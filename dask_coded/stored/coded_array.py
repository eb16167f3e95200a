"""`CodedArray`: the Dask collection that users hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

import dask.array as da
import numpy as np
from distributed import Future

from dask_coded.coding.chunks import check_bare, fits, is_sparse
from dask_coded.coding.code import Code, Side
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands import entry, labels, lazy, validation
from dask_coded.operands.view import Labels, View
from dask_coded.stored import keeping, protocols, reencoding, sparse_sums, summary
from dask_coded.stored.chunk_storage import ChunkStorage
from dask_coded.stored.health import Health
from dask_coded.stored.passes import products
from dask_coded.stored.reencoding import Storage, Target
from dask_coded.stored.shards import appending
from dask_coded.stored.shards.shard_graphs import Shards
from dask_coded.stored.shards.storage import ShardStorage

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_PERSISTED = WeakKeyDictionary[Storage, Storage]()  # what products have persisted, by the lazy one


class _CountsAsDaskArray(type):
    """xarray refuses to compute variables whose arrays' types make a set of more than one."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is da.Array

    def __hash__(cls) -> int:
        return hash(da.Array)


class CodedArray(View, metaclass=_CountsAsDaskArray):
    """A matrix that is kept with redundancy, and outlives some workers. Make one with `encode`.

    It is an immutable dask array. Once persisted, it serves ``X @ w``, ``X.T @ r``, ``r @ X`` and
    ``X @ Y`` from memory, and waits for no slow or frozen worker.

    Examples
    --------
    >>> import dask_coded as dc
    >>> X = dc.encode(np.arange(6).reshape(3, 2), stragglers=2).persist()
    >>> (X @ [1, 1]).compute(), (X.T @ [1, 1, 1]).compute()
    (array([1, 5, 9]), array([6, 9]))
    >>> X[1:].mean(axis=0).compute()
    array([3., 4.])
    """

    _storage: Storage

    def __new__(cls, storage: Storage, transposed: bool = False, labels: Labels = ()) -> CodedArray:
        plain = storage.array.T if transposed else storage.array
        self = super().__new__(cls, plain.dask, plain.name, plain.chunks, meta=plain._meta)
        self._storage, self._transposed, self._labels = storage, transposed, labels
        return self

    def _with(self, storage: Storage) -> CodedArray:
        if storage is self._storage:
            return self
        return CodedArray(storage, self._transposed, self._labels)

    @property
    def _shards(self) -> Shards:
        return getattr(self._storage, "shards", None)  # type: ignore[return-value]

    def _operand(self) -> da.Array:
        return self._storage.operand(self._transposed)

    @property
    def code(self) -> Code:
        """The matrix's `Code`. That of a default array has a shard for each piece of a stripe."""
        return self._storage.code

    @property
    def side(self) -> Side:
        """Which operand the matrix was encoded as."""
        return self._storage.side

    @property
    def stragglers(self) -> int:
        """How many workers it is meant to outlive. `health` says how many it can."""
        return self._storage.tolerance.workers

    @property
    def nbytes(self) -> Any:
        """The bytes that are kept, with the redundancy. It is NaN while they cannot be known."""
        return self._storage.nbytes()

    @property
    def T(self) -> CodedArray:
        """The transpose, which shares what is stored."""
        return CodedArray(self._storage, not self._transposed, self._labels[::-1])

    def persist(self, **options: Any) -> CodedArray:
        """Make what is to be stored, and keep it. The options are those of `dask.persist`.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2]], stragglers=1).persist().compute()
        array([[1, 2]])
        """
        return self._with(self._storage.persisted(keeping.persister(**options)))

    def transpose(self, axes: Any = None, *more: int) -> CodedArray:
        """Return the matrix with its axes in this order. By default that is `T`."""
        axes = (axes, *more) if more or not (axes is None or np.iterable(axes)) else axes
        if axes is None or tuple(axes) in ((1, 0), (-1, 0), (1, -2), (-1, -2)):
            return self.T
        if tuple(axes) in ((0, 1), (0, -1), (-2, 1), (-2, -1)):
            return self
        raise CodedValueError(f"axes={axes!r} is no order of two axes. Give (0, 1) or (1, 0).")

    def __matmul__(self, other: Any) -> da.Array:
        return coded_matmul(self, other)

    def __rmatmul__(self, other: Any) -> da.Array:
        return coded_matmul(other, self)

    def dot(self, other: Any) -> da.Array:
        """Return `numpy.dot` of the matrix and ``other``, as a coded product.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).dot([1, 1]).compute()
        array([3, 7])
        """
        return np.dot(self, other)

    def matvec(self, w: Any) -> np.ndarray:
        """Compute ``X @ w`` at once, as a NumPy array. The workers are asked with no tasks.

        An array that is not persisted yet is persisted now, for as long as it lives. With
        `rmatvec`, `matmat` and `rmatmat`, this lets SciPy's solvers take the array as it is.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).matvec([1, 1])
        array([3, 7])
        """
        return products.matmul(self._kept(), w)

    def rmatvec(self, r: Any) -> np.ndarray:
        """Compute `matvec` of the conjugate transpose, as SciPy's operators do.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).rmatvec([1, 1])
        array([4, 6])
        """
        if self.dtype.kind != "c":
            return products.matmul(self._kept().T, r)
        return products.matmul(self._kept().T, np.conj(r)).conj()  # which spares the matrix

    def matmat(self, block: Any) -> np.ndarray:
        """Compute `matvec` of several vectors, which are columns, in one round trip.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2]], stragglers=1).matmat([[1, 0], [1, 2]])
        array([[3, 4]])
        """
        return self.matvec(block)

    def rmatmat(self, block: Any) -> np.ndarray:
        """Compute `rmatvec` of several vectors, which are columns, in one round trip.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1], [2]], stragglers=1).rmatmat([[1, 0], [1, 2]])
        array([[3, 4]])
        """
        return self.rmatvec(block)

    def gram(self) -> da.Array:
        """Return ``X.T @ X`` as a lazy dask array. Each chunk gives one triangle of its share.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).gram().compute()
        array([[10, 14],
               [14, 20]])
        """
        return coded_matmul(self.T, self)

    def as_operator(self) -> LinearOperator:
        """Return the matrix for SciPy's solvers, such as ``svds``, ``lsqr`` and ``gmres``.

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
        from dask_coded.stored.passes.operator import Operator  # SciPy's solvers are slow to import

        return Operator(self._for_solvers())

    def gram_operator(self) -> LinearOperator:
        """Return ``X.T @ X`` for SciPy's solvers, such as ``cg`` and ``eigsh``. It is not formed.

        Each product reads the matrix once and takes one round trip, if the chunks are whole rows.
        Otherwise it is a `matvec` and an `rmatvec`.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator
            It is Hermitian: for a complex matrix, the transpose is the conjugate one.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).gram_operator() @ [1, 0]
        array([10., 14.])
        """
        from dask_coded.stored.passes.operator import GramOperator

        return GramOperator(self._for_solvers())

    def _for_solvers(self) -> CodedArray:
        if validation.is_unknown(self.shape):
            raise validation.unknown_sizes("a solver cannot know the matrix's shape")
        return self._kept()

    def _kept(self) -> CodedArray:
        """Return this array persisted. That happens once for it and its transposes together."""
        if not self._storage.is_lazy:
            return self
        if self._storage not in _PERSISTED:
            _PERSISTED[self._storage] = self._storage.persisted(keeping.persister())
        return self._with(_PERSISTED[self._storage])

    def decode(self) -> da.Array:
        """Return the matrix as a plain dask array.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[1, 2], [3, 4]], stragglers=1).decode().sum().compute()
        np.int64(10)
        """
        entry.check_reachable(self)
        return self.copy()

    def compute(self, **options: Any) -> np.ndarray:
        """Gather the matrix into this process, as ``decode().compute()`` does."""
        return self.decode().compute(**options)

    def append(self, rows: Any) -> CodedArray:
        """Return a new lazy array with these rows at the end. It shares what this one stores.

        Only the new rows get parity or shards, together with any small chunks before them.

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
        storage, new = self._storage, _checked_rows(self, rows)
        if new.shape[0] == 0:
            return self
        if isinstance(storage, ChunkStorage):
            storage = storage.appended(new.T if self._transposed else new, int(self._transposed))
        else:
            storage = ShardStorage(appending.appended(self, new))
        named = self._labels and (self._labels[0]._replace(entries=None), self._labels[1])
        return CodedArray(storage, self._transposed, named)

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
        """Return the same matrix in another code, as a new lazy array.

        With no arguments, it is spread over the cluster as that is now; it is this array if no
        change would pay. ``stragglers`` alone changes only the redundancy. Any other number gives
        a default array a `Code`. Multiples of a code's m, n and p are reached on the workers that
        hold its shards, and no data moves.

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
            If shards have to move, or the new code tolerates fewer stragglers.

        Examples
        --------
        >>> import dask_coded as dc
        >>> X = dc.encode(np.ones((12, 12)), dc.Code(2, 1, 1, shards=8), stragglers=2).persist()
        >>> X.reencode(m=6).code.shards, X.reencode(m=12).code.shards
        (8, 16)
        """
        target = Target(m, n, p, shards, stragglers)
        if like is None:
            return self._with(reencoding.reencoded(self._storage, target))
        check_is_coded(like)
        if target != Target():
            raise CodedValueError("`like` settles the whole code. Give no other argument.")
        return self._with(reencoding.like(self._storage, like._storage))

    def health(self) -> Health:
        """Return how many more workers may go, by where the data lies now.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode(np.ones((12, 3)), stragglers=2).health().can_lose
        2
        """
        entry.check_reachable(self)
        return self._storage.health()

    def verify(self) -> list[str]:
        """Return the addresses of the workers whose part of the data has changed.

        Each worker reads its part once, and compares checksums. One flipped bit shows, and `repair`
        undoes it. A `CodedWarning` tells of workers that could not be asked.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode(np.ones((12, 3)), stragglers=2).persist().verify()
        []
        """
        entry.check_reachable(self)
        return self._storage.verify()

    def repair(self) -> CodedArray:
        """Return a new lazy array with the full tolerance again, made from what is left.

        What is lost is rebuilt in the background anyway. This also replaces what lies on frozen
        workers, and what `verify` finds. It is this array if all is well.

        Examples
        --------
        >>> import dask_coded as dc
        >>> X = dc.encode(np.ones((12, 3)), stragglers=2).persist()
        >>> X.repair().persist().health().can_lose
        2
        """
        entry.check_reachable(self)
        return self._with(reencoding.repaired(self._storage))

    def sum(self, *args: Any, **options: Any) -> da.Array:
        """Return the sum, as a dask array does. SciPy's sparse chunks are summed too."""
        return sparse_sums.reduced(self, "sum", *args, **options)

    def mean(self, *args: Any, **options: Any) -> da.Array:
        """Return the mean, as a dask array does. SciPy's sparse chunks are averaged too."""
        return sparse_sums.reduced(self, "mean", *args, **options)

    def var(self, *args: Any, **options: Any) -> da.Array:
        """Return the variance, as a dask array does. Sparse chunks are never made dense.

        Examples
        --------
        >>> import dask_coded as dc
        >>> from scipy.sparse import csr_array
        >>> dc.encode(csr_array([[0, 1], [4, 1]]), stragglers=1).var(axis=0).compute()
        array([4., 0.])
        """
        return sparse_sums.reduced(self, "var", *args, **options)

    def std(self, *args: Any, **options: Any) -> da.Array:
        """Return the standard deviation, which is the square root of `var`.

        Examples
        --------
        >>> import dask_coded as dc
        >>> dc.encode([[0, 1], [4, 1]], stragglers=1).std(axis=0).compute()
        array([2., 0.])
        """
        return sparse_sums.reduced(self, "std", *args, **options)

    def count_nonzero(self, axis: Any = None, *, keepdims: bool = False) -> da.Array:
        """Count the entries that are not zero, as `numpy.count_nonzero` does, but lazily.

        Examples
        --------
        >>> import dask_coded as dc
        >>> from scipy.sparse import csr_array
        >>> dc.encode(csr_array([[0, 1], [4, 1]]), stragglers=1).count_nonzero(axis=0).compute()
        array([1, 2])
        """
        return sparse_sums.count_nonzero(self, axis, keepdims=keepdims)

    def compute_chunk_sizes(self) -> da.Array:
        """Return a plain dask array of the matrix, with the sizes of its chunks computed."""
        return self.copy().compute_chunk_sizes()

    def __repr__(self) -> str:
        return summary.text(self)

    def _repr_html_(self) -> str:
        return summary.html(self)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise CodedTypeError("A CodedArray cannot be changed. Assign to its `copy()`.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise protocols.refusal("This")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return protocols.call(function, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return protocols.call(function, args, options)

    def __getitem__(self, key: Any) -> da.Array:
        picked = self.copy()[key]
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        if isinstance(rows, np.ndarray | list) and all(each is ... for each in rest):
            picked._rows_of = picked.name, self, np.array(rows)  # a fold of a cross-validation
        return picked

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedArray, (self._storage, self._transposed, self._labels)

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return self._rebuilt, ()

    def _rebuilt(self, graph: Mapping[Any, Any], *, rename: Any = None) -> da.Array:
        """`dask.persist` has made the array's own keys, which may only be read from what it stores.

        Dask's other uses of this, such as `clone`, give a plain array.
        """
        storage, first = self._storage, graph.get((self.name, 0, 0), ())
        if rename or not keeping.is_result(first):
            return self._rebuild(graph, rename=rename)
        if isinstance(storage, ChunkStorage) and storage.keys[0, 0] == (self.name, 0, 0):
            return self._with(storage.with_results(graph))
        persist = first.client.persist if isinstance(first, Future) else keeping.persister()
        return self._with(storage.persisted(persist))


def picked_rows(array: Any) -> tuple[CodedArray, np.ndarray] | None:
    """Return X and the rows' numbers if the array is ``X[rows]``, unchanged, with no row twice."""
    name, matrix, index = getattr(array, "_rows_of", ("", array, np.empty(0, int)))
    if index.ndim != 1 or not index.size or name != array.name:
        return None
    rows = np.arange(matrix.shape[0])[index]
    return (matrix, rows) if len(np.unique(rows)) == len(rows) else None


def check_is_coded(like: Any) -> None:
    if not isinstance(like, CodedArray):
        raise CodedTypeError(f"`like` must be a CodedArray, not {type(like).__name__}. Encode it.")


def _checked_rows(matrix: CodedArray, rows: Any) -> validation.Operand:
    new = entry.as_operand(rows)
    new = new.copy() if isinstance(new, View) else lazy.checked(new)
    check_bare(sample := validation.sample_of(new))
    if new.ndim not in (1, 2) or new.shape[-1] != matrix.shape[1]:
        raise CodedValueError(
            f"Rows of shape {new.shape} do not fit a matrix of shape {matrix.shape}. Give one row, "
            "or a matrix with as many columns, all of known size."
        )
    if is_sparse(sample) != is_sparse(matrix._meta):
        raise CodedTypeError("Of the matrix and the rows, only one is sparse. Convert the rows.")
    is_held = isinstance(new, np.ndarray) and fits(new, matrix.dtype)
    if not (np.can_cast(new.dtype, matrix.dtype) or is_held):
        raise CodedTypeError(
            f"A matrix of {matrix.dtype} cannot hold these rows of {new.dtype}. Convert them with "
            f"`astype('{matrix.dtype}')`, if that loses nothing that you need."
        )
    new, _ = labels.aligned(new, matrix, labels.of(rows), labels.of(matrix)[::-1])
    return (new.reshape(1, -1) if new.ndim == 1 else new).astype(matrix.dtype)
