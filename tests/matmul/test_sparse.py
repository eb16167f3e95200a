"""A sparse operand is never made dense."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import dask_coded as dc
from dask_coded import Code
from tests.support import strategies as gen
from tests.support.losses import assert_product, hasty, may_be_swamped

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*runs uncoded:dask_coded.CodedWarning"),
    may_be_swamped,
]

CODE = Code(2, 2, 1, 6)
formats = st.sampled_from([sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_array])
kinds = st.sampled_from(["float32", "float64", "complex128", "int32"])


def thinned(rng, shape, dtype="float64"):
    return gen.values(rng, shape, dtype) * (rng.random(shape) < 0.4)


def lazy(matrix, chunks):
    return da.from_array(sparse.csr_matrix(matrix), chunks, asarray=False)


@gen.examples(50)
@given(gen.seeds, st.tuples(*[gen.lengths] * 3), formats, kinds, kinds, st.none() | gen.codes)
def test_sparse_times_dense(seed, sizes, form, own, others, code):
    rng, (rows, inner, columns) = np.random.default_rng(seed), sizes
    own = "float64" if own == others == "int32" else own
    s = thinned(rng, (rows, inner), own)
    d = gen.values(rng, (inner, columns) if rng.random() < 0.7 else inner, others)
    S = lazy(s, gen.chunks(rng, s.shape)) if rng.random() < 0.5 else form(s)
    D = gen.operand(rng, d)
    cases = [(S, D, s, d), (D.T, S.T, d.T, s.T)]
    if d.ndim == 2 and code:
        X, Y = dc.encode(D, code), dc.encode(D, code, side="right")
        cases = [*cases, (S, Y, s, d), (X.T, S.T, d.T, s.T)]
    for left, right, a, b in cases:
        result = dc.coded_matmul(left, right, code=code).compute(scheduler=hasty(rng))
        assert type(result) is np.ndarray
        assert_product(result, a, b)


@pytest.mark.parametrize("convert", [np.asarray, lambda d: dc.encode(d, CODE, side="right")])
def test_a_matrix_too_large_to_be_dense(convert):
    size = 200_000
    s, d = 2 * sparse.eye_array(size, format="csr"), np.arange(2.0 * size).reshape(size, 2)
    product = dc.coded_matmul(lazy(s, (size // 2, size)), convert(d))
    np.testing.assert_allclose(product.compute(scheduler=hasty()), 2 * d, atol=1e-6)


def test_holes_reach_only_the_rows_that_have_an_entry_for_them():
    rng = np.random.default_rng(0)
    s, d = sparse.csr_array(thinned(rng, (9, 6))), rng.random((6, 4))
    d[1, 0], d[2, 3], s.data[0] = np.nan, -np.inf, np.nan
    result = dc.coded_matmul(s, d, code=CODE).compute(scheduler=hasty())
    np.testing.assert_allclose(result, s @ d, atol=1e-12)


@pytest.mark.parametrize("dtype", ["int8", "int64", "bool", "float64"])
def test_what_cannot_be_coded_runs_as_plain_tiles_and_says_so(dtype):
    rng = np.random.default_rng(0)
    s, d = thinned(rng, (9, 6), dtype), gen.values(rng, (6, 4), dtype)
    if dtype == "float64":
        s[0, 0] = np.inf
    with pytest.warns(dc.CodedWarning, match="runs uncoded"):
        product = dc.coded_matmul(sparse.csr_array(s), d, code=CODE)
    assert_product(product.compute(scheduler=hasty()), s, d)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("inner", [6, 0])
def test_two_sparse_operands_give_a_sparse_result(form, inner):
    s = thinned(np.random.default_rng(0), (9, inner))
    result = dc.coded_matmul(form(s), form(s.T), chunks=4, stragglers=1).compute()
    assert_product(result.toarray(), s, s.T)


@pytest.mark.oldest
def test_sparse_vectors_and_contractions():
    rng = np.random.default_rng(0)
    s, d = thinned(rng, (5, 6)), rng.random((5, 6, 2))
    for form in sparse.csr_array, sparse.csr_matrix:
        for axes in (0, 0), (1, 1), 2:
            result = dc.coded_tensordot(form(s), d, axes, code=CODE).compute()
            np.testing.assert_allclose(result, np.tensordot(s, d, axes), atol=1e-12)
    vector = sparse.coo_array(s[0])
    assert_product(dc.coded_matmul(vector, d[0], code=CODE).compute(), s[0], d[0])
    assert_product(dc.coded_matmul(d[0].T, vector, code=CODE).compute(), d[0].T, s[0])
