"""A `CodedArray` is a dask array, and all that works on one works on it."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.graph_manipulation import bind, checkpoint, clone, wait_on
from scipy import sparse

import dask_coded as dc
from tests.support.matrices import assert_close, dense

A = dense(1, (24, 6))
STORED = {
    "default": lambda: dc.encode(A, stragglers=1).persist(),
    "grown": lambda: dc.encode(A[:20], stragglers=1).persist().append(A[20:]).persist(),
    "code": lambda: dc.encode(A, dc.Code(2, 1, 1, 4)).persist(),
}
USES = {
    "optimize": (lambda X: dask.optimize(X)[0], A),
    "persist": (lambda X: dask.persist(X)[0], A),
    "wait_on": (wait_on, A),
    "bind": (lambda X: bind(X, checkpoint(X + 1)), A),
    "clone": (clone, A),
    "reshape": (lambda X: da.reshape(X, (6, 4, 6)), A.reshape(6, 4, 6)),
    "histogram": (lambda X: da.histogram(X, 5, (-4, 4))[0], np.histogram(A, 5, (-4, 4))[0]),
    "repeat": (lambda X: da.repeat(X, 2, axis=0), A.repeat(2, axis=0)),
}


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("use", USES)
def test_dasks_functions(stored, use):
    function, expected = USES[use]
    assert_close(function(STORED[stored]()).compute(), expected)


@pytest.mark.parametrize("stored", STORED)
def test_in_a_dataset_beside_a_plain_dask_array(stored):
    X = STORED[stored]()
    arrays = {"coded": X, "shifted": X - 1.0, "plain": da.from_array(A, X.chunks)}
    dataset = xr.Dataset({name: (("y", "x"), array) for name, array in arrays.items()})
    for each in dataset.compute(), dataset.persist().load():
        assert_close(each["coded"] + each["shifted"] + each["plain"], 3 * A - 1)


def test_sparse_scaling_gives_what_plain_dask_gives_and_its_bytes_are_known():
    matrix = sparse.csr_array(A * (A > 1))
    X, factors = dc.encode(matrix, stragglers=1).persist(), np.arange(1.0, 25)[:, None]
    plain = da.from_array(matrix, X.chunks, asarray=False)
    for scale in (lambda x: x * factors), (lambda x: x / factors):
        ours, theirs = (scale(x).blocks[0].compute() for x in (X, plain))
        assert sparse.issparse(ours)
        assert_close(ours.toarray(), theirs.toarray())
    own = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    assert own < X.nbytes < 1.4 * own


def test_integers_that_would_round_are_refused():
    import dask.dataframe as dd

    frame = pd.DataFrame({"id": [2**60, 2**60 + 1], "x": [0.5, 1.5]})
    with pytest.raises(dc.CodedError, match=r"'id' holds integers.*dask_coded.persist"):
        dc.encode(frame)
    with pytest.raises(dc.CodedError, match="'id' holds integers"):
        dc.encode(dd.from_pandas(frame, 2)).compute()
    assert dc.encode(frame.assign(id=[1, 2])).compute()[1, 0] == 2


def test_healths_that_differ_in_hosts_are_unequal():
    assert dc.Health(1, 4, 0, 4, 0) != dc.Health(1, 4, 0, 4, 1)


def test_a_lazy_array_and_its_transpose_are_persisted_once_for_a_loop():
    reads = []

    def read(chunk):
        reads.append(1)
        return chunk

    X = dc.encode(da.from_array(A).map_blocks(read, meta=A[:0]), stragglers=1)
    for _ in range(3):
        assert_close(X.T.matvec(X.matvec(A[0])), A.T @ A @ A[0])
    assert len(reads) == 1
