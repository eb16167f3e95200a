"""Every public way to write ``a @ b``. An operand is encoded or decoded where the way needs it."""

from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

import dask_coded as dc
from dask_coded.xarray import dot


@dataclass(frozen=True)
class Options:
    code: dc.Code | None
    side: str
    chunks: int | str

    @property
    def protection(self):
        return {"code": self.code} if self.code else {"stragglers": 1}

    @property
    def of_product(self):
        return {**self.protection, "chunks": self.chunks}

    def coded(self, x):
        return x if _is_coded(x) else dc.encode(x, side=self.side, **self.of_product)


def _is_coded(x):
    return isinstance(x, dc.CodedArray)


def _uncoded(x):
    return x.decode() if _is_coded(x) else x


def _array(x):
    """NumPy's or Dask's, for an expression that another library would otherwise take over."""
    return _uncoded(x) if isinstance(x, dc.CodedArray | da.Array) else np.asarray(x)


def _conj(x):
    return x.conj() if x.dtype.kind == "c" else x


def _coded_matmul(a, b, o, function=dc.coded_matmul):
    b = _uncoded(b) if _is_coded(a) else b
    return function(a, b, **({} if _is_coded(a) or _is_coded(b) else o.of_product))


def _planned(a, b, o):
    product = _coded_matmul(a, b, o)
    assert _coded_matmul(a, b, o, dc.plan).chunks == product.chunks
    return product


def _by_vectors(a, b, o):
    X, b = o.coded(a), _array(b)
    return da.stack([X @ b[:, j] for j in range(b.shape[1])], axis=1)


def _partners(a, b, o):
    X = dc.encode(_uncoded(a), **o.protection)
    return X @ dc.encode(_uncoded(b), like=X)


def _appended(a, b, o):
    a = _array(a)
    return o.coded(a[:1]).persist().append(a[1:]) @ _uncoded(b)


def _matched(a, b, o):
    X = dc.encode(_uncoded(a), **o.protection).persist()
    return X @ dc.encode(_uncoded(b), dc.Code(1, 2, 1, 3), side="right").reencode(like=X)


def _labelled(a, b):
    """The second has its labels in the opposite order."""
    a, b = _array(a), _array(b)
    if isinstance(b, da.Array):  # Dask cannot reverse empty chunks
        b = b.rechunk({0: tuple(filter(None, b.chunks[0]))})
    labels = 10 * np.arange(a.shape[1])
    left = xr.DataArray(a, {"inner": labels}, ("row", "inner"))
    return left, xr.DataArray(b[::-1], {"inner": labels[::-1]}, ("inner", "column"))


def _xarray_encoded(a, b, o):
    left, right = _labelled(a, b)
    return (left.coded.encode("inner", **o.protection) @ right).data


def _xarray_across(a, b, o):
    left, right = _labelled(a, b)
    product = dot(left, right.coded.encode("column", **o.protection).persist())
    return product.transpose("row", "column").data


def _labels_encoded(a, b, o):
    left, right = _labelled(a, b)
    return dc.coded_matmul(o.coded(left), right)


LAZY = {
    "coded_matmul": _coded_matmul,
    "X @ b": lambda a, b, o: o.coded(a) @ _uncoded(b),
    "a @ Y": lambda a, b, o: _array(a) @ o.coded(b),
    "b.T @ X.T": lambda a, b, o: (_array(b).T @ o.coded(a).T).T,
    "X @ w": _by_vectors,
    "X @ Y, apart": lambda a, b, o: o.coded(a) @ o.coded(b),
    "exact": lambda a, b, o: dc.encode(_uncoded(a), stragglers=1, exact=True) @ _uncoded(b),
    "appended": _appended,
    "X @ Y": _partners,
    "X @ Y.reencode(like=X)": _matched,
    "X @ stack": lambda a, b, o: (o.coded(a) @ _array(b)[None])[0],
    "np.matmul": lambda a, b, o: np.matmul(o.coded(a), _array(b)),
    "np.dot": lambda a, b, o: np.dot(o.coded(a), _array(b)),
    "np.tensordot": lambda a, b, o: np.tensordot(o.coded(a), _array(b).T, (1, 1)),
    "np.einsum": lambda a, b, o: np.einsum("ij,jk->ki", o.coded(a), _array(b)).T,
    "multi_dot": lambda a, b, o: dc.multi_dot([_uncoded(a), _uncoded(b)], **o.of_product),
    "plan": _planned,
    "stacks": lambda a, b, o: _coded_matmul(_array(a)[None], _uncoded(b), o)[0],
    "coded_tensordot": lambda a, b, o: dc.coded_tensordot(
        _uncoded(a), _array(b).T, (1, 1), **o.of_product
    ),
    "labels": lambda a, b, o: _coded_matmul(*_labelled(a, b), o),
    "labels, encoded": _labels_encoded,
    "xarray.dot": lambda a, b, o: dot(*_labelled(a, b), **o.of_product).data,
    "coded.encode": _xarray_encoded,
    "coded.encode, across": _xarray_across,
}

# These compute at once.
DIRECT = {
    "X.matmat": lambda a, b, o: o.coded(a).matmat(b),
    "X.rmatmat": lambda a, b, o: _conj(o.coded(a).T.rmatmat(_conj(b))),
}

# So do these, in floating point.
OPERATORS = {
    "matmat": lambda a, b, o: o.coded(a).as_operator().matmat(b),
    "matvec": lambda a, b, o: np.stack(list(map(o.coded(a).as_operator().matvec, b.T)), axis=1),
    "rmatmat": lambda a, b, o: o.coded(a).T.as_operator().rmatmat(b.conj()).conj(),
}


def _frames(a, b, o):
    labels = [f"x{n}" for n in range(len(b))]
    right = pd.DataFrame(b, labels).iloc[::-1]
    return _coded_matmul(pd.DataFrame(a, columns=labels), right, o)


# These take finite NumPy matrices of a type that SciPy has, and give floats.
TABLES = {
    "pandas": _frames,
    "sparse @ dense": lambda a, b, o: _coded_matmul(sparse.csr_array(a), b, o),
    "dense @ sparse": lambda a, b, o: _coded_matmul(a, sparse.csc_matrix(b), o),
    "sparse X @ b": lambda a, b, o: dc.encode(sparse.csr_array(a), side=o.side, stragglers=1) @ b,
    "(X / 2) @ b": lambda a, b, o: (o.coded(a) / 2) @ (2 * b),
    "X @ sparse": lambda a, b, o: o.coded(a) @ sparse.coo_array(b),
}

CALLS = LAZY | DIRECT | OPERATORS | TABLES

READS = {
    "decode": lambda X: X.decode().compute(),
    "compute": lambda X: X.compute(),
    "dask.compute": lambda X: dask.compute(X)[0],
    "X[rows]": lambda X: X[np.arange(X.shape[0])[::-1]].compute()[::-1],
    "slices": lambda X: da.concatenate([X[:1], X[1:]]).compute(),
    "functions": lambda X: np.flip(da.flip(X, 1), 1).compute(),
    "arithmetic": lambda X: np.where(X == X, X.astype(X.dtype), X).compute(),
    "append": lambda X: X.append(X[:1]).persist()[:-1].compute(),
}
