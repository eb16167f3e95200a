"""The columns of a Dask DataFrame go by name in every partition, at every entry point."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

import dask_coded as dc
from dask_coded.ml import PCA, Ridge

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("abc"))
A = FRAME.to_numpy()
Y = A @ [1.0, 2.0, -3.0]
PARTS = FRAME[:20], FRAME[20:][list("cba")]


@pytest.fixture(params=["read_csv", "from_delayed"])
def frame(request, tmp_path):
    if request.param == "from_delayed":
        return dd.from_delayed(list(map(dask.delayed, PARTS)), FRAME[:0], verify_meta=False)
    for number, part in enumerate(PARTS):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    return dd.read_csv(tmp_path / "*.csv")


def test_estimators(frame):
    model = Ridge().fit(frame, Y)
    np.testing.assert_allclose(model.coef_, linear_model.Ridge().fit(A, Y).coef_)
    np.testing.assert_allclose(model.predict(frame), model.predict(FRAME))
    np.testing.assert_allclose(PCA(2).fit(frame).mean_, A.mean(axis=0))


def test_products_and_stored_matrices(frame):
    np.testing.assert_allclose(dc.coded_matmul(frame, [1.0, 2.0, -3.0]).compute(), Y)
    np.testing.assert_allclose(dc.encode(frame).compute(), A)


def test_a_partition_with_other_columns_is_refused():
    parts = map(dask.delayed, (FRAME, FRAME.rename(columns={"a": "z"})))
    frame = dd.from_delayed(list(parts), FRAME[:0], verify_meta=False)
    with pytest.raises(ValueError, match="same columns"):
        dc.coded_matmul(frame, np.ones(3)).compute()
