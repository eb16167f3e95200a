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


REFUSED = {
    "asarray": np.asarray,
    "list": list,
    "sum": np.sum,
    "svd": np.linalg.svd,
    "concatenate": lambda X: np.concatenate([A, X]),
    "ufunc": np.exp,
    "reduce": np.add.reduce,
    "array times": lambda X: A * X,
    "method of an array": lambda X: A.T.dot(X),
    "slice": lambda X: X[:2],
    "columns": lambda X: X[[0, 1], [0, 1]],
    "both axes summed": lambda X: np.tensordot(X, A),
    "einsum of one": lambda X: np.einsum("ij->ji", X),
    "einsum of three": lambda X: np.einsum("i,ij,j", of(9), X, of(4)),
    "einsum by rows": lambda X: np.einsum("ij,ij->i", X, A),
    "einsum that scales": lambda X: np.einsum("ij,j->ij", X, of(4)),
    "einsum of a diagonal": lambda X: np.einsum("ij,jj->i", X, of(4, 4)),
    "einsum with a further sum": lambda X: np.einsum("ij,j->", X, of(4)),
    "da.asarray": da.asarray,
    "da.matmul": lambda X: da.matmul(X, of(4)),
    "da.einsum": lambda X: da.einsum("ij,j", X, da.ones(4)),
    "da.sum": da.sum,
    "da.stack": lambda X: da.stack([X, X]),
    "np.where with dask": lambda X: np.where(da.ones((9, 4), dtype=bool), X, 0),
    "sparse": lambda X: sparse.eye_array(9, format="csr") @ X,
    "DataFrame": pd.DataFrame,
    "DataFrame times": lambda X: pd.DataFrame(A.T) @ X,
    "Series times": lambda X: pd.Series(of(9)) @ X,
    "DataArray": lambda X: xr.DataArray(X).values,
    "DataArray plus": lambda X: xr.DataArray(A) + X,
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED)
def test_the_rest_is_refused_before_any_task_runs(X, ran, call):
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


@pytest.mark.filterwarnings("ignore:Passing an object to dask.array.from_array")
def test_what_dask_wraps_unasked_is_refused_when_computed(X, ran):
    with pytest.raises(dc.CodedError, match=r"decode\(\)"):
        da.dot(X, da.ones(4)).compute()
    assert not ran["coded-alias"]


def test_rows_are_picked_lazily(X, ran):
    rows = X[np.array([7, 0, 3]), ...]
    assert not ran
    np.testing.assert_allclose(rows.compute(), A[[7, 0, 3]])
