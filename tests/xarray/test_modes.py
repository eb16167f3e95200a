"""The SVD over named dimensions."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import dask_coded as dc
from dask_coded.xarray import svd

SPACE = ["lat", "lon"]
KINDS = {
    "numpy": lambda x: x,
    "by time": lambda x: x.chunk(time=4),
    "tiles": lambda x: x.chunk(lat=2, lon=3).transpose("lon", "time", "lat"),
    "coded": lambda x: x.coded.encode(SPACE, skipna=True, stragglers=1),
}


def field(times=9, dtype=float):
    """Return anomalies, whose rank is deficient, with a mask for land and one missing time."""
    values = np.random.default_rng(0).normal(size=(times, 4, 5))
    coords = {"time": np.arange(times), "lat": [10, 20, 30, 40], "depth": 5}
    x = xr.DataArray(values, coords, ("time", *SPACE))
    x = x.assign_coords(area=(SPACE, np.ones((4, 5))))
    x[:, :2, :3] = x[2] = np.nan
    return (x - x.mean("time")).astype(dtype)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("times", [9, 30])
def test_the_modes_are_orthonormal_and_give_the_field_again(kind, times):
    x = field(times)
    u, s, vh = kind(x).coded.svd(SPACE)
    count = min(times - 1, 14)
    expected = np.linalg.svdvals(x.fillna(0).values.reshape(times, -1))[:count]
    np.testing.assert_allclose(s, expected, atol=1e-13)
    assert (u.dims, s.dims, set(vh.dims)) == (("time", "mode"), ("mode",), {"mode", *SPACE})
    assert s.mode.values.tolist() == list(range(count))
    xr.testing.assert_allclose((u * s * vh).sum("mode", skipna=False).transpose(*x.dims), x)
    for vectors in u.T, vh:
        flat = vectors.fillna(0).values.reshape(count, -1)
        np.testing.assert_allclose(flat @ flat.T, np.eye(count), atol=1e-13)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_leading_modes_keep_the_type_and_the_long_side_is_lazy(dtype):
    u, s, vh = svd(field(dtype=dtype).chunk(time=4), SPACE, 2, mode_dim="eof")
    assert (u.dtype, vh.dtype, vh.shape) == (dtype, dtype, (2, 4, 5))
    assert (type(u.data), type(vh.data)) == (np.ndarray, da.Array)
    np.testing.assert_allclose(s, svd(field(), SPACE).S[:2], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: svd(x.where(x < 1), SPACE), "NaN at places"),
        (lambda x: svd(x * np.nan, SPACE), "all NaN"),
        (lambda x: svd(x, ...), "not all"),
        (lambda x: svd(x, "height"), "no dimension 'height'"),
        (lambda x: svd(x, SPACE, mode_dim="depth"), "another `mode_dim`"),
        (lambda x: svd(x, SPACE, 9), "at most 8"),
        (lambda x: svd(x.to_dataset(name="x"), SPACE), "one variable"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dc.CodedError, match=words):
        call(field().chunk(time=4))


def test_masked_patterns_can_be_written_to_zarr(tmp_path):
    field = xr.DataArray(np.random.default_rng(0).random((12, 30, 20)), dims=("time", "lat", "lon"))
    field[:, :2, :3] = np.nan
    factors = svd(field.chunk(lat=10), ["lat", "lon"], k=3)
    assert [each.name for each in factors] == ["U", "S", "Vh"]
    factors.Vh.to_zarr(tmp_path / "eofs", consolidated=False)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "eofs", consolidated=False).Vh, factors.Vh)
