"""Sparse matrices are kept as they are, and never made dense."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dask_coded as dc
from tests.support.matrices import dense

A = np.where(dense(1, (12, 7)) > 0.5, np.round(9 * dense(2, (12, 7))), 0)
close = np.testing.assert_allclose


def pydata(a, kind="COO"):
    return getattr(pytest.importorskip("sparse"), kind).from_numpy(a)


KINDS = {
    "csr": sparse.csr_array,
    "coo matrix": sparse.coo_matrix,
    "chunks": lambda a: da.from_array(sparse.csr_matrix(a), (5, 4), asarray=False),
    "pydata": lambda a: pydata(a, "GCXS"),
    "pydata chunks": lambda a: da.from_array(a, (5, -1)).map_blocks(pydata),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("side", "dtype"), [("left", "float64"), ("right", "int32")])
def test_products_and_reading(kind, side, dtype):
    a = A.astype(dtype)
    X = dc.encode(kind(a), side=side, stragglers=2).persist()
    assert "sparse, 1.33×" in repr(X)
    close((X @ a[0]).compute(), a @ a[0], strict=True)
    close((a.T @ X).compute(), a.T @ a, strict=True)
    close(X.matvec(a[0]), a @ a[0], strict=True)
    close(X.rmatmat(a), a.T @ a, strict=True)
    close((X @ dc.encode(a.T, stragglers=1)).compute(), a @ a.T, strict=True)
    close(X.gram_operator() @ a[0], a.T @ a @ a[0])
    close(X.gram().compute().toarray(), a.T @ a, strict=True)
    close((X @ sparse.csr_array(a.T)).compute().toarray(), a @ a.T, strict=True)
    for whole in X.compute(), dask.compute(X)[0], X.reencode(stragglers=3).compute():
        close(whole.tocsr().toarray(), a, strict=True)
    assert X.verify() == []


def test_pydatas_chunks_come_back_as_they_were():
    close(dc.encode(pydata(A), stragglers=1).sum(axis=0).compute().todense(), A.sum(axis=0))


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1, "keepdims": True}], ids=str)
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_sums_and_means_of_scipys(name, options):
    a = A.astype("int8")
    result = getattr(dc.encode(sparse.csr_array(a), stragglers=1), name)(**options)
    close(result.compute(), getattr(a, name)(**options), strict=True)


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1, "keepdims": True}], ids=str)
@pytest.mark.parametrize("kind", ["csr", "chunks"])
def test_variances_and_counts(kind, options):
    a = A.copy()
    a[:, 0] += 1e9  # which a difference of two sums of squares would not survive
    X = dc.encode(KINDS[kind](a), stragglers=1)
    for own, plain in (X, a), (X.T, a.T):
        close(own.var(**options).compute(), plain.var(**options), strict=True)
        close(np.std(own, ddof=1, **options).compute(), plain.std(ddof=1, **options))
        close(np.count_nonzero(own, **options).compute(), np.count_nonzero(plain, **options))


def test_stored_zeros_and_repeated_entries_count_as_their_values():
    a = sparse.csr_array(([0.0, 1.0, -1.0, 2.0, 3.0], [0, 1, 1, 1, 1], [0, 3, 5]), (2, 2))
    X = dc.encode(a, stragglers=1)
    assert X.count_nonzero(axis=0).compute().tolist() == [0, 1]
    close(X.var(axis=0).compute(), [0, 6.25])


def test_rows_are_appended_to_pydatas():
    X = dc.encode(pydata(A), stragglers=1).append(pydata(A))
    close(X.compute().todense(), np.vstack([A, A]))


def test_a_matrix_that_would_not_fit_if_it_were_dense():
    X = dc.encode(2 * sparse.eye_array(3_000_000, format="csr"), stragglers=1).persist()
    assert X.matvec(np.ones(3_000_000)).sum() == 6_000_000


def test_no_code_may_fill_it_in():
    X = dc.encode(sparse.csr_array(A), stragglers=1)
    for call in (
        lambda: dc.encode(sparse.csr_array(A), dc.Code(2, 1, 1, 3)),
        lambda: X.reencode(m=2),
    ):
        with pytest.raises(dc.CodedError, match="sparse"):
            call()


@pytest.mark.parametrize("kind", ["scipy", "pydata", "pydata chunks"])
def test_tensordot_of_any_rank(kind):
    weights, field = A.reshape(3, 4, 7, 1), dense(3, (2, 7, 1))
    given = sparse.coo_array(weights) if kind == "scipy" else pydata(weights)
    given = da.from_array(given, (2, 4, 7, 1)) if "chunks" in kind else given
    axes = (1, 2), (2, 3)
    close(dc.coded_tensordot(field, given, axes).compute(), np.tensordot(field, weights, axes))
