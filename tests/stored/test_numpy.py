import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import dask_coded as dc

A = np.random.default_rng(0).normal(size=(9, 4))


@pytest.fixture
def X():
    return dc.encode(A, stragglers=2, chunks=(5, 4)).persist()


def of(*shape):
    return np.random.default_rng(1).normal(size=shape)


PRODUCTS = {
    "matmul": lambda X: np.matmul(X, of(4)),
    "matmul from the left": lambda X: np.matmul(of(2, 9), X),
    "matmul by dask": lambda X: np.matmul(da.from_array(of(2, 9), 2), X),
    "dot": lambda X: np.dot(X, of(4, 3)),
    "dot of a vector": lambda X: np.dot(of(9), X),
    "dot by a stack": lambda X: np.dot(X, of(2, 4, 3)),
    "dot of a stack": lambda X: np.dot(of(2, 3, 9), X),
    "dot by dask": lambda X: np.dot(da.from_array(of(9), 2), X),
    "tensordot": lambda X: np.tensordot(X, of(4, 3), 1),
    "tensordot across": lambda X: np.tensordot(X, of(2, 9, 3), axes=(0, 1)),
    "transpose": lambda X: np.transpose(X) @ of(9),
    "transpose by axes": lambda X: np.transpose(X, (-2, -1)) @ of(4),
    "einsum": lambda X: np.einsum("ij,j->i", X, of(4)),
    "einsum reordered": lambda X: np.einsum("aib, ij -> bja", of(2, 9, 3), X, optimize=True),
    "einsum implicit": lambda X: np.einsum("zj,jB", X, of(4, 3)),
    "einsum ellipsis": lambda X: np.einsum("ij,...j", X, of(2, 3, 4)),
    "einsum ellipsis on X": lambda X: np.einsum("...j,jk->k...", X, of(4, 3)),
    "pandas": lambda X: X @ pd.DataFrame(of(4, 3)),
    "sparse": lambda X: X @ sparse.csr_array(of(4, 3)),
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_products_stay_coded(X, ran, product):
    result = product(X)
    assert type(result) is da.Array
    assert not ran
    np.testing.assert_allclose(result.compute(), np.asarray(product(A)), atol=1e-12)
    assert ran["coded-multiply"]
    assert not ran["coded-alias"], "the matrix was decoded"


def test_two_coded_operands(X):
    Y = dc.encode(of(4, 3), like=X)
    np.testing.assert_allclose(np.einsum("ij,jk->ki", X, Y).compute(), (A @ of(4, 3)).T)


def test_dtype_is_honoured():
    X = dc.encode(np.full((4, 4), 100, "int8"), stragglers=1)
    ones = np.ones(4, "int8")
    assert np.einsum("ij,j", X, ones, dtype="int32").compute().tolist() == [400] * 4
    assert np.matmul(X, ones, dtype="int32").compute().tolist() == [400] * 4


def test_questions_about_shape_and_type_are_answered(X):
    answers = np.shape(X), np.ndim(X), np.iscomplexobj(X), np.result_type(X, 1j)
    assert answers == ((9, 4), 2, False, complex)


AS_IN_DASK = {
    "len": lambda X: da.asarray(len(X)),
    "sum": np.sum,
    "mean": lambda X: X.mean(axis=0),
    "argmax": lambda X: X.T.argmax(axis=1),
    "qr": lambda X: abs(np.linalg.qr(X[:, :1])[1]),
    "concatenate": lambda X: np.concatenate([A, X]),
    "ufunc": np.exp,
    "operators": lambda X: (-X // 0.5 + 2 * X) * (X > 0) - A * X / (1 + X * X),
    "astype": lambda X: X.astype("float32"),
    "reshape": lambda X: X.reshape(-1),
    "slice": lambda X: X[1:8:2, ::-1],
    "row": lambda X: X[-1],
    "mask": lambda X: X[A[:, 0] > 0],
    "rows": lambda X: da.stack(list(X)),
    "dot": lambda X: X.dot(of(4)),
    "transpose": lambda X: X.transpose(1, 0) + 0,
    "rechunk": lambda X: X.rechunk(2),
    "blocks": lambda X: X.blocks[1],
    "map_blocks": lambda X: X.map_blocks(lambda chunk: chunk[:1], chunks=(1, 4)),
    "delayed": lambda X: da.from_delayed(X.to_delayed()[0, 0], (5, 4), float),
    "both axes summed": lambda X: np.tensordot(X, A),
    "einsum of one": lambda X: np.einsum("ij->ji", X),
    "einsum of three": lambda X: np.einsum("i,ij,j", of(9), X, of(4)),
    "einsum by rows": lambda X: np.einsum("ij,ij->i", X, A),
    "da.asarray": lambda X: da.asarray(X) + 0,
    "da.matmul": lambda X: da.matmul(X, of(4)),
    "da.dot": lambda X: da.dot(X, da.ones(4)),
    "da.sum": da.sum,
    "da.stack": lambda X: da.stack([X, X]),
    "da.map_blocks": lambda X: da.map_blocks(np.cumsum, X, 0),
    "da.cov": lambda X: da.cov(X.T),
    "svd": lambda X: da.linalg.svd(X)[1],
    "svd_compressed": lambda X: da.linalg.svd_compressed(X, 2, seed=0)[1],
    "np.where with dask": lambda X: np.where(da.ones((9, 4), dtype=bool), X, 0),
    "DataArray": lambda X: (xr.DataArray(A) + xr.DataArray(X)).mean("dim_0").data,
}


@pytest.mark.parametrize("call", AS_IN_DASK.values(), ids=AS_IN_DASK)
@pytest.mark.oldest
def test_what_a_dask_array_does_is_done_lazily(X, ran, call):
    result = call(X)
    assert not ran
    expected = call(da.from_array(A, (5, 4))).compute()
    np.testing.assert_allclose(result.compute(), expected, atol=1e-12, strict=True)


def test_it_works_on_the_chunks_as_they_lie():
    X = dc.encode(of(80, 4), stragglers=2).persist()
    assert (X * X).chunks[0] == (10,) * 8
    assert type(X * X) is da.Array


def test_to_zarr(X, tmp_path):
    X.to_zarr(tmp_path / "x.zarr")
    np.testing.assert_array_equal(da.from_zarr(tmp_path / "x.zarr").compute(), A)


def test_it_cannot_be_changed(X):
    for change in lambda: X.__setitem__(0, 1), lambda: np.add(X, 1, out=X):
        with pytest.raises(dc.CodedError, match="cannot be changed"):
            change()
    own = X.copy()
    own[0] = 1
    np.testing.assert_array_equal(X.compute(), A)


def test_an_index_that_dask_refuses(X):
    for each in X, da.from_array(A):
        with pytest.raises((TypeError, NotImplementedError, ValueError)):
            each[np.zeros((2, 2), int)]


REFUSED = {
    "asarray": np.asarray,
    "what Dask lacks": np.linalg.pinv,
    "method of an array": lambda X: A.T.dot(X),
    "sparse": lambda X: sparse.eye_array(9, format="csr") @ X,
    "DataFrame": pd.DataFrame,
    "DataFrame times": lambda X: pd.DataFrame(A.T) @ X,
    "Series times": lambda X: pd.Series(of(9)) @ X,
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_nothing_is_gathered_unasked(X, ran, call):
    with pytest.raises(TypeError, match=r"decode\(\)") as caught:
        call(X)
    assert isinstance(caught.value, dc.CodedError)
    assert not ran


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda X: np.dot(X, of(4), out=np.empty(9)), TypeError, "'out'"),
        (lambda X: np.matmul(X, of(4), out=np.empty(9)), TypeError, "'out'"),
        (lambda X: np.dot(X, 2), ValueError, "scalar"),
        (lambda X: np.dot(X, of(5)), ValueError, r"\(9, 4\) and \(5,\)"),
        (lambda X: np.einsum("ijk,j", X, of(4)), ValueError, "2 and 1 dimensions"),
        (lambda X: X.transpose((0, 0)), ValueError, "order of two axes"),
    ],
)
def test_bad_arguments(X, call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(X)
    assert isinstance(caught.value, dc.CodedError)


def test_rows_are_picked_lazily(X, ran):
    rows = X[np.array([7, 0, 3]), ...]
    assert not ran
    np.testing.assert_allclose(rows.compute(), A[[7, 0, 3]])
