import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dask_coded as dc
from dask_coded.planning import storage
from dask_coded.stored import chunk_storage
from tests.support.matrices import dense

A = dense(1, (40, 6))
KINDS = {
    "default": lambda a: dc.encode(a, stragglers=2),
    "in chunks": lambda a: dc.encode(a, stragglers=1, chunks=(4, 4)),
    "mixed": lambda a: dc.encode(a, dc.Code(2, 1, 2, 6)),
    "re-encoded": lambda a: dc.encode(a, dc.Code(2, 1, 1, 8), stragglers=2).persist().reencode(m=4),
    "right": lambda a: dc.encode(a, side="right", stragglers=1),
    "transposed": lambda a: dc.encode(a.T, stragglers=1).T,
    "exact": lambda a: dc.encode(a, stragglers=1, exact=True),
}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(("final", "dtype"), [(1, "float64"), (2**25, "float64"), (2**25, "int32")])
def test_it_is_the_matrix_with_the_rows(kind, final, dtype, monkeypatch):
    monkeypatch.setattr(storage, "FINAL_BYTES", final)
    a = (1e4 * A).astype(dtype)
    first = kind(a[:10]).persist()
    X = first.append(a[10]).persist().append(da.from_array(a[11:30], 7)).append(a[:0])
    X = X.append(a[30:])
    assert (X.code, X.stragglers, X.dtype) == (first.code, first.stragglers, a.dtype)
    for each in X, X.persist(), X.persist().repair(), X.persist().reencode(stragglers=3):
        np.testing.assert_allclose(each.compute(), a)
        np.testing.assert_allclose(each.matvec(a[0]), a @ a[0])
        np.testing.assert_allclose((each.T @ a).compute(), a.T @ a)
    np.testing.assert_allclose(first.compute(), a[:10])


def test_only_the_new_rows_are_encoded():
    X = dc.encode(np.ones((2**17, 6)), stragglers=1).persist()
    grown = X.append(A).persist()
    assert grown.chunks[0] == (*X.chunks[0], 40)
    assert all(grown.dask[key] is chunk for key, chunk in X.dask.items())


def test_many_appends_leave_few_chunks(monkeypatch):
    monkeypatch.setattr(chunk_storage, "_TINY_BYTES", 0)
    X, most = dc.encode(A[:1], stragglers=1, exact=True).persist(), 0
    for count in range(1, 200):
        X = X.append(A[count % 40]).persist()
        most = max(most, len(X.chunks[0]))
    assert most <= 6
    assert len(X.dask) <= 2 * len(X.chunks[0])
    np.testing.assert_array_equal(X.compute(), np.tile(A, (5, 1)))


def test_the_same_rows_on_two_matrices_in_one_graph():
    X, Y = (dc.encode(np.full((2**17, 1), n), stragglers=1).append([7]).persist() for n in (1, 2))
    assert dask.compute(X.sum(), Y.sum()) == (2**17 + 7, 2**18 + 7)


def test_sparse_rows():
    a = sparse.csr_array(np.where(A > 1, A, 0))
    X = dc.encode(a[:30], stragglers=1).persist().append(a[30:35]).append(a[35:]).persist()
    np.testing.assert_array_equal(X.compute().toarray(), a.toarray())


def test_columns_are_aligned_by_name():
    frame = pd.DataFrame(A, columns=list("abcdef"))
    X = dc.encode(frame[:30], stragglers=1).append(frame[30:].iloc[:, ::-1])
    np.testing.assert_array_equal(X.compute(), A)


@pytest.mark.parametrize(
    ("rows", "words"),
    [(A[:, :5], "do not fit"), (A, "astype"), (sparse.eye_array(6), "sparse"), (1, "do not fit")],
)
def test_bad_rows(rows, words):
    with pytest.raises(dc.CodedError, match=words):
        dc.encode(np.ones((3, 6), int), stragglers=1).append(rows)
