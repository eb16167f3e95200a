"""No writer of Dask or xarray runs twice, and its job is protected up to the write."""

import contextlib
import re
import sqlite3

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Event, SchedulerPlugin

import dask_coded as dc
from dask_coded.backups.effects.repeats import Reason
from dask_coded.ml import PCA
from tests.support import clusters
from tests.support.clusters import until
from tests.support.effects import LIBRARY_WRITERS, CountWrites, lines
from tests.support.faults import heard, stall
from tests.support.matrices import dense, lazy

A = dense(1, (24, 4))
CONVERSIONS = """array backend bag dask_array dask_dataframe dataarray dataframe dataset datetime
delayed dict frame html index iris masked_array numeric numpy pandas records series stacked_array
string svg timedelta timestamp unstacked_dataset""".split()  # noqa: SIM905
# Each hands its chunks to `dask.array.store`, or leaves that to its caller.
BY_STORE = {"dask.array.to_hdf5", "dask.array.to_tiledb", "xarray.dump_to_store"}


def test_every_public_writer_is_tried_here():
    owners = {
        "dask.array": [da, da.Array],
        "dask.dataframe": [dd, dd.DataFrame, dd.Series, dd.Index],
        "dask.bag": [db, db.Bag],
        "xarray": [xr, xr.Dataset, xr.DataArray, xr.DataTree],
    }
    found = {
        f"{package}.{name}"
        for package, each in owners.items()
        for owner in each
        for name in dir(owner)
        if re.match("to_|store|save|write|dump", name) and name[3:] not in CONVERSIONS
    }
    assert found - BY_STORE == {name for name in LIBRARY_WRITERS if " " not in name}


class _Witness(SchedulerPlugin):
    """Runs one task at a time, and keeps our verdict on each that has changed a folder."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.before, self.verdicts = cluster, folder, {}, []

    def transition(self, key, start, finish, *args, **kwargs):
        if start == "processing" and finish == "memory":
            refusal = self.cluster.plugin.repeats.refusal(self.cluster.scheduler.tasks[key])
            if kwargs["metadata"].get("wrote"):
                self.verdicts.append(refusal and refusal.reason)


def _watch_files(folder, dask_worker):
    """Have a worker with one thread say of each task whether files changed while it ran."""

    def files():
        return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}

    async def execute(key, **options):
        before, event = files(), await original(key, **options)
        dask_worker.state.tasks[key].metadata["wrote"] = files() != before
        return event

    original, dask_worker.execute = dask_worker.execute, execute


def test_no_task_that_writes_may_run_again_even_if_declared_pure(tmp_path):
    with clusters.cluster(1) as cluster, cluster.settings(clusters.PATIENT):
        cluster.client.run(_watch_files, tmp_path)
        witness = _Witness(cluster, tmp_path)
        cluster.ask(lambda s: s.add_plugin(witness, name="witness"))
        for name, writer in LIBRARY_WRITERS.items():
            (folder := tmp_path / name).mkdir()
            with dc.protect(pure=True):
                writer.job(lazy(1, A.shape, (12, 4)) + 1, folder)
            cluster.wait_until_empty()
            assert set(witness.verdicts) == {Reason.ACTS}, name
            witness.verdicts.clear()


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        ("dask.array.to_zarr", "coded-feed"),
        ("dask.array.to_zarr", "store"),
        ("dask.dataframe.to_parquet", "reset_index"),
        ("dask.dataframe.to_parquet", "toparquetdata"),
    ],
)
def test_a_job_that_writes_finishes_past_a_frozen_worker(shared, name, stage, tmp_path):
    writer, watcher = LIBRARY_WRITERS[name], shared.watch()
    shared.client.register_plugin(CountWrites(writer, tmp_path))
    watcher.strike(shared.freeze, stage, "processing")
    with dc.protect():
        writer.job(lazy(1, A.shape, (4, 4)) + 1, tmp_path)
    (victim,) = watcher.victims
    shared.wake(victim)
    shared.wait_until_idle()
    assert len(lines(tmp_path / "log")) == 6
    read = zarr.load if "zarr" in name else pd.read_parquet
    np.testing.assert_array_equal(np.asarray(read(tmp_path / "a"))[:, :2], A[:, :2] + 1)


class _Stalling:
    """A store whose first write of its first row waits to be let go."""

    def __init__(self, path):
        self.array = zarr.open_array(path, mode="w", shape=A.shape, chunks=(4, 4), dtype=float)

    def __setitem__(self, index, value):
        if not index[0].start and not Event("stalled").is_set():
            Event("stalled").set()
            Event("go").wait()
        self.array[index] = value


def test_no_write_lands_after_its_job_has_returned(shared, tmp_path, in_background):
    store = _Stalling(tmp_path / "a")
    with heard() as messages, dc.protect(pure=True):
        job = in_background(da.store, lazy(1, A.shape, (4, 4)), store, lock=False)
        until(lambda: messages or job.done())
        assert not job.done()
        Event("go").set()
        job.result()
    store.array[:] = 7
    shared.wait_until_idle()
    assert (store.array[:] == 7).all()
    assert "store_chunk" in messages[0]


def test_rows_are_inserted_once_into_a_database_that_is_locked_for_a_while(shared, tmp_path):
    a = lazy(1, (2000, 4), (200, 4))
    frame = dd.from_dask_array(PCA(2).fit(a).transform(a), columns=["x", "y"])
    uri = f"sqlite:///{tmp_path}/a.db?timeout=60"
    frame.head(1).to_sql("a", uri)
    write = frame.to_sql("a", uri, if_exists="append", parallel=True, compute=False)
    database = sqlite3.connect(tmp_path / "a.db", timeout=60)
    with heard(), contextlib.closing(database):
        database.execute("begin immediate")
        future = shared.client.compute(write)
        writer = until(lambda: shared.ask(_a_worker_that_inserts))
        stall(shared, writer)
        database.commit()
        future.result()
        shared.wait_until_idle()
        assert database.execute("select count(*) from a").fetchone() == (2001,)


def _a_worker_that_inserts(scheduler):
    busy = ((ws, ts) for ws in scheduler.workers.values() for ts in ws.executing)
    return next((ws.address for ws, ts in busy if ts.prefix.name == "to_sql"), None)


@pytest.mark.filterwarnings("ignore:A job is waiting")
def test_a_shuffle_on_disk_keeps_its_rows(shared):
    frame = pd.DataFrame({"key": np.arange(24_000) % 97})
    watcher = shared.watch()
    watcher.strike(shared.freeze, "shuffle-partition", "memory")
    with dc.protect(pure=True), dask.config.set({"dataframe.shuffle.method": "disk"}):
        future = shared.client.compute(dd.from_pandas(frame, 12).shuffle("key"))
        stall(shared, *until(lambda: watcher.victims))
        assert len(future.result()) == 24_000
