"""Jobs that write, and a log that counts their writes.

Each job takes a matrix that is chunked by rows and a folder, and writes once for each chunk.
"""

import functools
import importlib
import os
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import WorkerPlugin, get_client


def note(log, line="ran"):
    with Path(log).open("a") as file:
        print(line, file=file)


def lines(log):
    return log.read_text().splitlines() if log.exists() else []


def _logged(value, folder):
    note(folder / "log")
    return value


def _frame(a):
    import dask.dataframe as dd

    return dd.from_dask_array(a[:, :2], columns=["x", "y"])


def _bag(a):
    """It has one item for each chunk."""
    import dask.bag as db

    return db.from_delayed(
        [dask.delayed(np.ndarray.tolist)(x) for x in a[:, :1].sum(1).to_delayed()]
    )


def _dataset(a):
    import xarray as xr

    return xr.Dataset({"a": (("x", "y"), a)})


def _tree(a):
    import xarray as xr

    return xr.DataTree.from_dict({"child": _dataset(a)})


def _in_an_array(a, folder):
    a.map_blocks(_logged, folder, meta=a._meta).sum().compute()


def _in_a_frame(a, folder):
    frame = _frame(a)
    frame.map_partitions(_logged, folder, meta=frame._meta).sum().compute()


def _in_a_bag(a, folder):
    _bag(a).map_partitions(_logged, folder).count().compute()


def _delayed(a, folder):
    dask.compute([dask.delayed(_logged)(chunk, folder) for chunk in a.to_delayed().ravel()])


def _submitted(a, folder):
    client = get_client()
    chunks = client.compute(list(a.to_delayed().ravel()))
    client.gather([client.submit(_logged, chunk, folder) for chunk in chunks])


def _store(a, folder):
    import zarr

    da.store(
        a, zarr.open_array(folder / "a", mode="w", shape=a.shape, chunks=a.chunksize, dtype=float)
    )


def _to_avro(a, folder):
    schema = {"name": "a", "type": "record", "doc": "", "fields": [{"name": "x", "type": "double"}]}
    _bag(a).map(lambda x: {"x": x}).to_avro(str(folder / "*.avro"), schema)


def _to_sql(a, folder):
    _frame(a).to_sql("a", f"sqlite:///{folder}/a.db", parallel=True)


def _save_mfdataset(a, folder):
    import xarray as xr

    xr.save_mfdataset([_dataset(a)], [folder / "a.nc"], engine="h5netcdf")


class Writer(NamedTuple):
    job: object
    function: str = ""  # the library's function that does the writing, as "module:name"
    extra: int = 0  # writes beside those of the chunks


_STORE = "dask.array.core:load_store_chunk"
USERS_WRITERS = {
    "map_blocks": Writer(_in_an_array),
    "map_partitions": Writer(_in_a_frame),
    "Bag.map_partitions": Writer(_in_a_bag),
    "delayed": Writer(_delayed),
    "submit": Writer(_submitted),
}
LIBRARY_WRITERS = {
    "dask.array.store": Writer(_store, _STORE),
    "dask.array.to_zarr": Writer(lambda a, to: a.to_zarr(to / "a"), _STORE),
    "dask.array.to_npy_stack": Writer(lambda a, to: da.to_npy_stack(to / "a", a), "numpy:save"),
    "dask.dataframe.to_csv": Writer(
        lambda a, to: _frame(a).to_csv(to / "a"), "dask.dataframe.io.csv:_write_csv"
    ),
    "dask.dataframe.to_json": Writer(
        lambda a, to: _frame(a).to_json(str(to / "a")),
        "dask.dataframe.io.json:write_json_partition",
    ),
    "dask.dataframe.to_parquet": Writer(
        lambda a, to: _frame(a).to_parquet(to / "a"), "pyarrow.parquet:write_table"
    ),
    "dask.dataframe.to_orc": Writer(
        lambda a, to: _frame(a).to_orc(str(to / "a")), "pyarrow.orc:write_table"
    ),
    "dask.dataframe.to_hdf": Writer(
        lambda a, to: _frame(a).to_hdf(str(to / "a*.h5"), "a"), "dask.dataframe.io.hdf:_pd_to_hdf"
    ),
    "dask.dataframe.to_sql": Writer(_to_sql, "dask.dataframe.io.sql:_to_sql_chunk", extra=1),
    "dask.bag.to_textfiles": Writer(
        lambda a, to: _bag(a).map(str).to_textfiles(str(to / "*.txt")),
        "dask.bag.core:_to_textfiles_chunk",
    ),
    "dask.bag.to_avro": Writer(_to_avro, "dask.bag.avro:_write_avro_part"),
    "xarray.to_zarr": Writer(
        lambda a, to: _dataset(a).to_zarr(to / "a", consolidated=False), _STORE
    ),
    "xarray.to_netcdf": Writer(
        lambda a, to: _dataset(a).to_netcdf(to / "a.nc", engine="h5netcdf"), _STORE
    ),
    "xarray.save_mfdataset": Writer(_save_mfdataset, _STORE),
    "xarray.to_zarr of a tree": Writer(
        lambda a, to: _tree(a).to_zarr(to / "a", consolidated=False), _STORE
    ),
}
WRITERS = USERS_WRITERS | LIBRARY_WRITERS


class CountWrites(WorkerPlugin):
    """Has each worker log the calls of a library's writer, as each one ends."""

    name = "count-writes"

    def __init__(self, writer, folder):
        self.module, _, self.function = writer.function.partition(":")
        self.log = os.fspath(folder / "log")

    def setup(self, worker):
        if not self.module:
            return
        self.original = getattr(module := importlib.import_module(self.module), self.function)

        @functools.wraps(self.original)
        def counted(*arguments, **options):
            result = self.original(*arguments, **options)
            note(self.log)
            return result

        setattr(module, self.function, counted)

    def teardown(self, worker):
        if self.module:
            setattr(importlib.import_module(self.module), self.function, self.original)
