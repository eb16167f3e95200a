import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import dask_coded as dc
from dask_coded.ml import PCA
from dask_coded.xarray import dot

SIZES = {"time": 5, "lat": 3, "lon": 4, "mode": 2, "member": 2}

CODE = dc.Code(2, 1, 1, 3)


@pytest.fixture(autouse=True, params=[True, False], ids=["opt_einsum", "einsum"])
def einsum(request):
    with xr.set_options(use_opt_einsum=request.param):
        yield


def array(dims, dtype=float):
    shape = [SIZES[name] for name in dims.split()]
    values = np.random.default_rng(len(dims)).normal(size=shape) * 50
    coords = {name: np.arange(SIZES[name]) * 10 for name in dims.split() if name != "member"}
    result = xr.DataArray(values.astype(dtype), coords, dims.split(), "x", {"units": "K"})
    if "time" in dims:
        result = result.assign_coords(season=("time", list("abcde")))
    return result.assign_coords(height=2)


def assert_same(result, expected):
    assert type(result.data) is da.Array
    assert (result.dims, result.dtype) == (expected.dims, expected.dtype)
    xr.testing.assert_allclose(result, expected, atol=1e-9)
    xr.testing.assert_identical(result.copy(data=expected.data), expected)


@pytest.mark.parametrize(
    ("a", "b", "dim"),
    [
        ("time lat", "lat mode", None),
        ("lon time lat", "lat mode lon", None),
        ("time lat lon", "mode member time", "time"),
        ("time lat lon", "lon lat mode", "lat"),
        ("member time lat lon", "lon member lat", ["lon"]),
        ("time lat", "lat mode", ["time", "lat"]),
        ("time lat", "lat mode", "mode"),
        ("time lat", "lat mode", ...),
        ("time lat", "lat mode", []),
        ("time", "mode", None),
        ("lat", "lat", None),
        ("", "lat", None),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_equals_xarray(a, b, dim, lazy, ran):
    a, b = array(a), array(b)
    result = dot(a.copy(data=a.variable.chunk(2).data) if lazy else a, b, dim=dim, stragglers=1)
    assert not ran
    assert_same(result, xr.dot(a, b, dim=dim))
    assert ran["coded-multiply"]


@pytest.mark.parametrize("dtype", ["int8", bool, complex])
def test_types_are_numpys(dtype):
    a, b = array("time lat", dtype), array("lat mode", dtype)
    with xr.set_options(use_opt_einsum=False):
        expected = xr.dot(a, b, dim=["time", "lat"])
    assert_same(dot(a.chunk(2), b, dim=["time", "lat"]), expected)


@pytest.mark.parametrize("lat", [[20, 0, 10], [20, 99, 0], [1, 2, 3]])
def test_labels_are_aligned(lat):
    a, b = array("time lat lon"), array("lat time mode").assign_coords(lat=lat)[:, 1:]
    assert_same(a.coded.dot(b, "lat"), xr.dot(a, b, dim="lat"))


def test_nan_stays_in_its_row_or_is_skipped():
    a, b = array("time lat"), array("lat mode")
    a[1, 2] = np.nan
    code = dc.Code(2, 1, 1, 4)
    assert_same(dot(a, b, code=code), xr.dot(a, b))
    b[0, 0] = np.nan
    assert_same(dot(a, b, skipna=True, code=code), xr.dot(a.fillna(0), b.fillna(0)))


def test_chunks_by_name_or_position():
    a, b = array("time lat lon"), array("lat mode")
    assert dot(a, b, chunks={"time": 2}).chunksizes["time"] == (2, 2, 1)
    assert dot(a, b, chunks=(5, 3, 1)).chunks == ((5,), (3, 1), (1, 1))


def test_a_matrix_is_encoded_once_and_serves_both_ways(read_once, ran):
    plain = array("lat time lon")
    source = plain.copy(data=read_once(plain.data, 2))
    W = source.coded.encode(["lon", "lat"], stragglers=2).persist()
    ran.clear()
    for other in map(array, ["lon member lat mode", "lat lon", "mode time"]):
        assert_same(W @ other, xr.dot(plain, other))
        assert_same(other.coded.dot(W), xr.dot(other, plain))
    assert not ran["coded-encode"] + ran["coded-alias"]
    assert_same(W.decode(), plain)
    assert "(time: 5) × (lat: 3, lon: 4)" in repr(W)


@pytest.mark.parametrize("dtype", [float, bool])
def test_an_encoded_matrix_aligns_labels(dtype):
    plain, other = array("time lat", dtype), array("lat mode", dtype).assign_coords(lat=[20, 99, 0])
    assert_same(plain.coded.encode("lat", stragglers=1).dot(other), xr.dot(plain, other))


def test_an_encoded_matrix_skips_nan():
    plain, other = array("time lat"), array("lat mode")
    other[0, 0] = np.nan
    assert_same(plain.coded.encode("lat").dot(other, skipna=True), xr.dot(plain, other.fillna(0)))
    plain[1, 2] = np.nan
    W = plain.chunk().coded.encode("lat", skipna=True)
    assert_same(W.dot(other, skipna=True), xr.dot(plain.fillna(0), other.fillna(0)))


def test_stored_chunks_serve_any_product():
    plain, other = array("time lat lon"), array("lat lon")
    plain[1, 2, 0] = np.nan
    W = plain.coded.encode(["lat", "lon"], stragglers=1)
    assert_same(W.dot(other, "lat"), xr.dot(plain, other, dim="lat"))
    assert_same(W.dot(other, skipna=True), xr.dot(plain.fillna(0), other))


def test_what_shards_cannot_serve_is_right_and_warns():
    plain = array("time lat lon")
    plain[1, 2, 0] = np.nan
    W, other = plain.coded.encode(["lat", "lon"], code=CODE), array("lat lon")
    with pytest.warns(dc.CodedWarning, match="another `dim`"):
        assert_same(W.dot(other, "lat"), xr.dot(plain, other, dim="lat"))
    with pytest.warns(dc.CodedWarning, match="skipna=True"):
        assert_same(W.dot(other, skipna=True), xr.dot(plain.fillna(0), other))
    with pytest.warns(dc.CodedWarning, match="skipna=True"):
        assert_same(W @ other[:2], xr.dot(plain, other[:2]))


def test_two_encoded_matrices():
    a, b = array("time lat"), array("mode lat")
    assert_same(a.coded.encode("lat") @ b.coded.encode("lat"), xr.dot(a, b))
    with pytest.warns(dc.CodedWarning, match="second is decoded"):
        assert_same(a.coded.encode("lat") @ b.coded.encode("lat", code=CODE), xr.dot(a, b))


def test_an_infinity_at_a_label_that_is_dropped():
    a = xr.DataArray([[1, np.inf]], {"cell": [0, 1]}, ("row", "cell"))
    b = xr.DataArray([2.0], {"cell": [0]})
    assert_same(a.coded.encode("cell", skipna=True) @ b, xr.dot(a, b))
    with pytest.warns(dc.CodedWarning, match="infinity"):
        assert_same(a.coded.encode("cell", skipna=True, code=CODE) @ b, xr.dot(a, b))


def test_bad_input():
    a = array("time member")
    with pytest.raises(dc.CodedError, match=r"'depth'.*\['time', 'member'\]"):
        dot(a, a, dim="depth")
    with pytest.raises(TypeError, match="Name dimensions with `dim=`"):
        dot(a, a, "lon")
    with pytest.raises(dc.CodedError, match=r"'depth'.*\['time', 'member'\]"):
        a.coded.encode("depth")
    with pytest.raises(dc.CodedError, match="not Dataset"):
        dot(a, a.to_dataset())
    with pytest.raises(dc.CodedError, match="cannot be aligned"):
        dot(a, a[:, :1])
    with xr.set_options(arithmetic_join="exact"), pytest.raises(dc.CodedError, match="exact"):
        dot(a, a[1:])
    with pytest.raises(dc.CodedError, match="gather"):
        np.asarray(a.coded.encode("time"))


@pytest.mark.parametrize("einsum", [None])
def test_a_missing_extra_names_what_to_install(einsum):
    script = "import sys; sys.modules['xarray'] = None; import dask_coded.xarray"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'dask-coded[xarray]'" in done.stderr


@pytest.mark.parametrize(
    ("dims", "dim"),
    [
        (["time lat"], "lat"),
        (["time lat"], None),
        (["time lat", "lat lon", "lon mode"], None),
        (["time lat", "lat", "lat mode", "time"], ["lat"]),
        (["time lat", "mode", "lat mode"], ...),
    ],
)
def test_any_number_of_operands(dims, dim):
    arrays = list(map(array, dims))
    assert_same(dot(*arrays, dim=dim, optimize=True), xr.dot(*arrays, dim=dim))


def test_variables():
    a, b = array("time lat").variable, array("lat mode").variable
    xr.testing.assert_allclose(dot(a, b), xr.dot(a, b))


def test_an_encoded_array_is_a_data_array(ran):
    plain, other = array("time lat lon"), array("lat lon mode")
    W = plain.coded.encode(["lat", "lon"], stragglers=1).persist()
    ran.clear()
    for use in (lambda x: x.sel(lat=10), lambda x: x.mean("time"), lambda x: 2 * x + other):
        assert type(use(W)) is xr.DataArray
        assert not ran
    assert_same(W.sel(lat=10).mean("time"), plain.sel(lat=10).mean("time"))
    xr.testing.assert_allclose(xr.Dataset({"w": W, "o": other.chunk()}).compute().w, plain)
    ran.clear()
    assert_same(other @ W, other @ plain)
    assert ran["coded-multiply"]
    assert not ran["coded-alias"]
    for same in (
        W.repair(),
        W.reencode(stragglers=2),
        *dask.persist(W),
        pickle.loads(pickle.dumps(W)),
    ):
        assert_same(same @ other, plain @ other)
        assert same.health().can_lose >= 1
    xr.testing.assert_identical(dask.compute(W)[0], plain)
    assert W.verify() == []


def test_it_plots():
    from matplotlib.figure import Figure

    plain = array("time lat")
    mesh = plain.coded.encode("lat").plot(ax=Figure().subplots())
    np.testing.assert_array_equal(mesh.get_array(), plain)


def test_changes_in_place_are_heeded():
    plain, other = array("time lat"), array("lat mode")
    W = plain.coded.encode("lat", stragglers=1)
    for each in W, plain:
        each["lat"] = [20, 10, 0]
    assert_same(W @ other, plain @ other)
    for each in W, plain:
        each[0] = 0
    assert_same(W @ other, plain @ other)


@pytest.mark.parametrize(("dims", "dim"), [("time lat lon", ["lat", "lon"]), ("time lat", "time")])
def test_as_an_estimators_input(dims, dim):
    plain = array(dims)
    own = PCA(2).fit(plain.coded.encode(dim, stragglers=1))
    np.testing.assert_allclose(own.components_, PCA(2).fit(plain.data.reshape(5, -1)).components_)


def test_a_dataset():
    fields = xr.Dataset({"a": array("time lat"), "b": array("lat lon"), "c": array("time")})
    weights = array("lat mode")
    result = fields.coded.dot(weights.coded.encode("lat"))
    xr.testing.assert_allclose(result.b, fields.b @ weights)
    xr.testing.assert_allclose(result.c, fields.c)
    assert list(fields.coded.encode("lat")) == ["a", "b"]


def test_a_product_has_chunks_that_zarr_accepts_unless_they_are_an_operands():
    a = xr.DataArray(np.ones((1003, 4)), dims=("time", "cell"))
    w = xr.DataArray(np.ones(4), dims="cell")
    stored = a.coded.encode(["cell"], stragglers=1)
    assert len(set(stored.matrix.chunks[0][:-1])) > 1
    tall = xr.DataArray(da.ones((30_001, 400), chunks=-1), dims=("time", "cell"))
    (sizes, _) = dot(tall, tall.rename(time="lag")).chunks
    assert len(sizes) > 2
    assert set(sizes[:-1]) == {max(sizes)}
    assert dot(stored, w).chunks == stored.matrix.chunks[:1]
