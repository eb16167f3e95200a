"""Labelled operands are paired as pandas and xarray would pair them, or the call says why not."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dask_coded as dc
from dask_coded.ml import PCA, LogisticRegression, Ridge
from dask_coded.xarray import dot
from tests.support.matrices import assert_close, dense

FRAME = pd.DataFrame(dense(1, (8, 3)), columns=list("xyz"))
SERIES = pd.Series([1.0, 10.0, 100.0], list("zyx"))
CODE = dc.Code(2, 1, 1, 4)
KINDS = {
    "pandas": lambda frame: frame,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
    "coded": lambda frame: dc.encode(frame, CODE).persist(),
}
kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@kinds
def test_the_same_labels_in_another_order(kind):
    assert_close(dc.coded_matmul(kind(FRAME), SERIES).compute(), (FRAME @ SERIES).values)


def test_empty_chunks_are_reordered_too():
    a = xr.DataArray(FRAME, dims=("row", "name")).chunk(name=(0, 0, 3, 0))
    b = xr.DataArray(SERIES, dims="name")
    for product in dc.coded_matmul(b, a.T), dot(b, a).data:
        assert_close(product.compute(), (FRAME @ SERIES).values)


def test_labels_follow_a_coded_matrix():
    X, r = dc.encode(FRAME.T, CODE).reencode(m=4).persist().repair(), FRAME["x"][::-1]
    assert_close((X.T @ SERIES).compute(), (FRAME @ SERIES).values)
    assert_close(dc.coded_matmul(SERIES, X).compute(), (FRAME @ SERIES).values)
    assert_close((X @ r).compute(), (FRAME.T @ r).values)


@kinds
def test_other_labels_are_refused(kind):
    with pytest.raises(ValueError, match=r"not aligned.*`values`"):
        dc.coded_matmul(kind(FRAME), SERIES.rename({"x": "w"}))


@kinds
def test_an_operand_without_labels_goes_by_position(kind):
    for unlabelled in SERIES.values, SERIES.reset_index(drop=True):
        assert_close(
            dc.coded_matmul(kind(FRAME), unlabelled).compute(), FRAME.values @ SERIES.values
        )


def test_functions_that_go_by_position_say_so():
    X = dc.encode(FRAME, CODE)
    for call in (lambda: dc.coded_tensordot(FRAME, SERIES, 1), lambda: np.dot(X, SERIES)):
        with pytest.warns(dc.CodedWarning, match="labels differ"):
            product = call()
        assert_close(product.compute(), np.dot(FRAME, SERIES))


@kinds
def test_a_lazy_index_cannot_be_compared(kind):
    lazy = dd.from_pandas(SERIES, npartitions=1)
    with pytest.warns(dc.CodedWarning, match="lazy index"):
        dc.coded_matmul(kind(FRAME), lazy)


def test_an_operator_goes_by_position_and_says_so():
    operator = dc.encode(FRAME, CODE).as_operator()
    with pytest.warns(dc.CodedWarning, match="labels differ"):
        assert_close(operator @ SERIES, np.dot(FRAME, SERIES))


def test_labels_of_several_levels():
    frame = FRAME.set_axis(pd.MultiIndex.from_product([["a"], list("xyz")]), axis=1)
    series = SERIES.set_axis(frame.columns[::-1])
    assert_close(dc.coded_matmul(frame, series).compute(), (FRAME @ SERIES).values)
    by_position = dc.coded_matmul(frame, SERIES.reset_index(drop=True))
    assert_close(by_position.compute(), np.dot(FRAME, SERIES))
    with pytest.raises(dc.CodedError, match="not aligned"):
        dc.coded_matmul(frame, SERIES)


@pytest.mark.parametrize("kind", [xr.DataArray, xr.Variable])
def test_dimensions_that_xarray_would_pair_otherwise(kind):
    a = kind(data=dense(1, (3, 3)), dims=("time", "cell"))
    with pytest.warns(dc.CodedWarning, match="'cell' is paired with 'time'"):
        dc.coded_matmul(a, a)


def test_an_infinity_at_a_label_that_the_other_operand_lacks():
    a = xr.DataArray([[1.0, 2.0, np.inf]], {"cell": [1, 2, 3]}, ("time", "cell")).chunk()
    b = xr.DataArray([1.0, 1.0], {"cell": [1, 2]}, "cell")
    with pytest.warns(dc.CodedWarning, match="infinity"):
        product = dot(a.coded.encode("cell", skipna=True, code=CODE), b)
    assert_close(product.values, [3.0])


@kinds
@pytest.mark.parametrize(
    ("estimator", "method"),
    [(Ridge(), "predict"), (LogisticRegression(), "predict_proba"), (PCA(), "transform")],
)
def test_an_estimator_knows_its_columns(kind, estimator, method):
    use = getattr(estimator.fit(FRAME, np.arange(8) % 2), method)
    assert_close(np.asarray(use(kind(FRAME))), use(FRAME))
    with pytest.raises(ValueError, match="Feature names must be in the same order"):
        use(kind(FRAME[list("zyx")]))
    with pytest.raises(ValueError, match="Feature names unseen at fit time"):
        use(kind(FRAME.rename(columns={"x": "w"})))


def test_a_fit_to_a_coded_frame_keeps_the_names():
    model = Ridge().fit(dc.encode(FRAME, CODE), FRAME["x"])
    assert model.feature_names_in_.tolist() == list("xyz")
