from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest

import dask_coded as dc


def words(X):
    """What a browser shows. Parsing fails on text that is not escaped."""
    return " ".join(ElementTree.fromstring(X._repr_html_()).itertext())


@pytest.mark.parametrize("show", [repr, words])
def test_code_storage_and_tolerance_are_shown(show, ran):
    X = dc.encode(da.ones((6000, 1000)), dc.Code(6, 1, 1, 8), stragglers=2)
    for fact in ["6,000 × 1,000 float64", repr(X.code), "1.34× the matrix", "2 workers", "lazy"]:
        assert fact in show(X)
    assert not ran


@pytest.mark.parametrize("show", [repr, words])
def test_history_and_state_are_shown(show):
    X = dc.encode(np.ones((12, 4)), dc.Code(2, 1, 1, 8), stragglers=2).persist()
    assert "persisted" in show(X)
    assert "4 × 12" in show(X.T)
    finer = X.reencode(m=4)
    assert repr(finer.code).startswith("<")
    assert repr(finer.code) in show(finer)
    assert "lazy" in show(finer)


@pytest.mark.parametrize("show", [repr, words])
def test_odd_matrices(show):
    a = da.ones((6, 2), chunks=3)
    assert "exact chunks" in show(dc.encode(a))
    assert "? × 2" in show(dc.encode(a[a[:, 0] > 0]))
    assert "0 × 3" in show(dc.encode(np.ones((0, 3))))
    assert "at most" in show(dc.encode(np.ones((4, 3), int), dc.Code(2, 1, 1, 3)))
