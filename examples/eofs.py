"""The leading patterns (EOFs) of a sea-surface field in a Zarr store, while a worker freezes.

Needs xarray and zarr. The field is synthetic: three waves and noise, with NaN over land.
"""

import tempfile

import dask
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster, wait

import dask_coded as dc
import dask_coded.xarray
from dask_coded.cli.faults import Faults

MODES = 3


def write_field(store):
    rng = np.random.default_rng(0)
    lat = xr.DataArray(np.linspace(-60, 60, 30), dims="lat")
    lon = xr.DataArray(np.arange(0, 360, 6.0), dims="lon")
    sst = 15 + xr.DataArray(rng.normal(0, 0.1, (240, 30, 60)), dims=("time", "lat", "lon"))
    for wave in range(1, MODES + 1):
        amplitude = xr.DataArray(rng.normal(0, 3 / wave, 240), dims="time")
        sst = sst + amplitude * np.sin(np.radians(wave * lon)) * np.cos(np.radians(lat))
    land = (abs(lat - 20) < 25) & (abs(lon - 100) < 40)
    field = sst.where(~land).assign_coords(lat=lat, lon=lon).to_dataset(name="sst")
    field.chunk(time=60).to_zarr(store, consolidated=False)


def anomalies(store):
    """Departures from each cell's mean, weighted so that variance counts by area."""
    sst = xr.open_zarr(store, consolidated=False).sst
    return (sst - sst.mean("time")) * np.sqrt(np.cos(np.radians(sst.lat)))


def main(store):
    write_field(store)
    field = anomalies(store)
    expected = np.linalg.svd(field.fillna(0).values.reshape(240, -1), full_matrices=False)

    with (
        LocalCluster(
            n_workers=4, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
        Faults(client) as faults,
    ):
        kept = dc.persist(field, stragglers=1)
        wait(kept)
        print(dc.health(kept))

        faults.freeze(faults.workers[0])
        print("One worker is frozen from here on.")

        series, values, eofs = dask.compute(*kept.coded.svd(["lat", "lon"], k=MODES))

    print("Standard deviation of each mode:", (series * values).std("time").values.round(2))
    np.testing.assert_allclose(values, expected.S[:MODES])
    patterns = eofs.fillna(0).values.reshape(MODES, -1)
    np.testing.assert_allclose(abs(patterns), abs(expected.Vh[:MODES]), atol=1e-6)
    print("The result agrees with NumPy's SVD.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(f"{folder}/sst.zarr")
