"""Lazy chunks that are not what their array declares."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.graph_manipulation import clone
from scipy import sparse

import dask_coded as dc
from dask_coded.ml import PCA, LogisticRegression, Ridge
from tests.support.losses import assert_product
from tests.support.programs.calls import LAZY, Options
from tests.support.programs.operands import LIES, lying

CODE = dc.Code(2, 1, 1, 4)
ONES = np.ones((4, 4), "int64")
every_way = pytest.mark.parametrize("code", [dc.Code(1, 1, 1, 2), CODE], ids=repr)


def declared(values, dtype):
    return da.from_delayed(dask.delayed(values), values.shape, dtype)


@pytest.mark.parametrize("call", LAZY)
@pytest.mark.parametrize("lie", LIES)
def test_each_call_refuses_them(call, lie):
    liar = lying(lie, (4, 4))
    for code, pair in (None, (liar, ONES)), (CODE, (ONES, liar)):
        with pytest.raises(dc.CodedError, match=LIES[lie][1]):
            LAZY[call](*pair, Options(code, "left", "auto")).compute()


@pytest.mark.parametrize("estimator", [Ridge(), LogisticRegression(), PCA()], ids=str)
@pytest.mark.parametrize("lie", ["a mask", "another shape"])
def test_each_estimator_refuses_them(estimator, lie):
    y = [0, 1, 0, 1]
    with pytest.raises(dc.CodedError, match=LIES[lie][1]):
        estimator.fit(lying(lie, (4, 4)), y)
    estimator.fit(np.eye(4), y)
    use = getattr(estimator, "transform", None) or estimator.predict
    with pytest.raises(dc.CodedError, match=LIES[lie][1]):
        np.asarray(use(lying(lie, (4, 4))))


def test_quarters_that_are_declared_integers_name_both_types_and_the_remedy():
    X = dc.encode(declared(np.full((4, 4), 0.25), "int64"), CODE)
    with pytest.raises(TypeError, match=r"declared int64.*float64.*`dtype` or `meta`"):
        (X @ np.ones(4)).compute()


def test_one_masked_chunk_gets_the_error_of_a_masked_array():
    with pytest.raises(TypeError) as at_the_call:
        dc.coded_matmul(np.ma.masked_array(ONES), ONES)
    product = dc.coded_matmul(lying("a mask", (4, 4)), ONES)
    with pytest.raises(TypeError) as in_a_task:
        product.compute()
    assert str(in_a_task.value) == str(at_the_call.value)


def test_the_error_reaches_the_client_and_leaves_nothing(cluster):
    with pytest.raises(TypeError, match="filled"):
        (dc.encode(lying("a mask", (4, 4))).persist() @ ONES).compute()
    cluster.assert_clean()


@every_way
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (ONES * 300, "int8"),
        (-ONES, "uint8"),
        (ONES * 2, "bool"),
        (ONES * 1j, "float64"),
        (ONES * 1e300, "float32"),
    ],
)
def test_values_that_the_declared_type_would_change_are_refused(code, values, dtype):
    with pytest.raises(TypeError, match=f"declared {dtype}.*{values.dtype}"):
        dc.coded_matmul(declared(values, dtype), ONES.astype(dtype), code=code).compute()


@every_way
@pytest.mark.parametrize(
    ("values", "dtype"),
    [(ONES * 2.0, "int64"), (ONES.astype("int8") * 100, "int64"), (ONES / 3, "float32")],
)
def test_chunks_of_another_type_pass_where_nothing_is_lost(code, values, dtype):
    expected = values.astype(np.promote_types(dtype, "int64")) if dtype == "int64" else values
    lazy = declared(values, dtype)
    assert_product(dc.coded_matmul(lazy, ONES, code=code).compute(), expected, ONES)


@every_way
def test_doubles_that_are_declared_single_keep_their_digits(code):
    values, w = np.array([[0, 0], [1e8 + 1, 1e8]]), np.array([1.0, -1.0])
    lazy = da.from_array(values, (1, 2)).map_blocks(np.copy, meta=np.empty((0, 0), "float32"))
    for product in dc.coded_matmul(lazy, w, code=code, chunks=-1), dc.encode(lazy, code) @ w:
        np.testing.assert_allclose(product.compute(), [0, 1], atol=1e-6)
    single = dc.coded_matmul(lazy, np.ones(2, "float32"), code=code).compute()
    assert_product(single, values.astype("float32"), np.ones(2, "float32"))


def test_lazy_targets_are_checked_too():
    y = da.concatenate([declared(np.zeros(2, int), float), da.full(2, 0.5)])
    predicted = Ridge(0).fit(np.eye(4), y).predict(np.eye(4))
    np.testing.assert_allclose(predicted, [0, 0, 0.5, 0.5], atol=1e-9)


def test_a_sparse_chunk_that_is_declared_dense():
    lazy = declared(sparse.csr_array(np.eye(4)), float)
    with pytest.raises(TypeError, match="sparse `meta`"):
        dc.encode(lazy, CODE).persist()
    assert_product((dc.encode(ONES, CODE) @ lazy).compute(), ONES, np.eye(4))


@pytest.mark.parametrize("chunks", [(4, 4), (1, 2), ((1, 3), (4,))])
@pytest.mark.oldest
def test_checking_takes_no_task_of_its_own(chunks):
    X = dc.encode(da.ones((4, 4), chunks=(1, 4)).persist(), CODE, chunks=chunks)
    assert not [key for key in dask.optimize(X.decode())[0].dask if "checked" in key[0]]
    assert_product(X.compute(), ONES, np.eye(4))


def test_a_clone_is_an_operand():
    """Dask cannot fuse a cloned task with another."""
    a = da.random.default_rng(0).random((8, 8), chunks=(2, 8))
    product = dc.coded_matmul(clone(a), np.eye(8), chunks=-1)
    assert_product(product.compute(), a.compute(), np.eye(8))
