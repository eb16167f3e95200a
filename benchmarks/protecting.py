"""Other people's jobs, with and without `protect`: ``python -m benchmarks.protecting``."""

import contextlib
import functools
import importlib.util
import statistics
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

import click
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client, get_client

import dask_coded as dc
from benchmarks.rig import CONDITIONS, Fault, Rig, rig, spread
from benchmarks.workloads import on_cubed
from dask_coded.cli.clusters import finished
from dask_coded.cli.faults import Faults
from estimators.tables import print_table

Job = Callable[[], Any]  # each is made afresh, with new keys and the same numbers
_PATIENCE = 3  # healthy times, after which a slow worker is let go


def _random(shape: tuple[int, ...], rows: int) -> da.Array:
    def chunk(block_id: tuple[int, ...]) -> np.ndarray:
        return np.random.default_rng(block_id).standard_normal((rows, *shape[1:]))

    chunks = (rows,) * (shape[0] // rows), *zip(shape[1:])
    return da.map_blocks(
        chunk,
        chunks=chunks,
        dtype=float,
        name=f"load-{uuid.uuid4().hex}",
        meta=np.empty((0,) * len(shape)),
    )


def _svd(scale: float) -> Job:
    a = _random((round(100 * scale) * 3000, 1000), 3000)
    return da.linalg.svd_compressed(a, 40, n_power_iter=2, seed=0)[1].compute


def _pca(scale: float) -> Job:
    from dask_ml.decomposition import PCA

    a = finished(_random((round(72 * scale) * 4000, 400), 4000))
    return lambda: PCA(10, svd_solver="full").fit(a).singular_values_


def _logistic(scale: float) -> Job:
    from dask_ml.linear_model import LogisticRegression

    a = finished(_random((round(16 * scale) * 30_000, 200), 30_000))
    y = finished(a[:, 0] + np.sin(1000 * a[:, 1]) > 0)
    return lambda: LogisticRegression(max_iter=4).fit(a, y).coef_


def _climatology(scale: float) -> Job:
    days = round(40 * scale) * 360
    dates = pd.date_range("1980-01-01", periods=days)
    field = xr.DataArray(
        _random((days, 150, 200), 90), {"time": dates}, ("time", "lat", "lon"), "t"
    )

    def job() -> np.ndarray:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            field.groupby("time.month").mean().to_zarr(folder, mode="w", consolidated=False)
            return xr.open_zarr(folder, chunks=None, consolidated=False).t.values

    return job


def _cubeds_climatology(scale: float, limit: float) -> None:
    """The only one of these jobs that does not call Dask itself."""
    import cubed.random

    days = round(40 * scale) * 360
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        spec = cubed.Spec(folder, allowed_mem="2GB", zarr_compressor=None)
        values = cubed.random.random((days, 150, 200), chunks=(90, 150, 200), spec=spec)
        dates = pd.date_range("1980-01-01", periods=days)
        field = xr.DataArray(values, {"time": dates}, ("time", "lat", "lon"))
        on_cubed(field.groupby("time.month").mean().data, limit)


def _partition(number: int, salt: str) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    return pd.DataFrame({"key": rng.integers(0, 10_000, 1_500_000), "x": rng.random(1_500_000)})


def _group_by(scale: float) -> Job:
    import dask.dataframe as dd

    meta = {"key": "int64", "x": "float64"}
    frame = dd.from_map(_partition, range(round(160 * scale)), salt=uuid.uuid4().hex, meta=meta)
    return lambda: frame.groupby("key").x.agg(["mean", "std"]).compute().sort_index().to_numpy()


def _increment(number: int) -> int:
    return number + 1


def _small_tasks(scale: float) -> Job:
    name = uuid.uuid4().hex
    graph = {(name, n): (_increment, n) for n in range(round(100_000 * scale))}

    def job() -> int:
        # A client with a thread of its own, so that only the scheduler is timed on its thread.
        with Client(get_client().scheduler.address, set_as_default=False) as client:
            return sum(client.get(graph, list(graph)))

    return job


JOBS = {
    "svd_compressed": _svd,
    "dask-ml PCA": _pca,
    "dask-ml LogisticRegression": _logistic,
    "climatology": _climatology,
    "group-by": _group_by,
    "small tasks": _small_tasks,
}


@click.command(context_settings={"show_default": True})
@click.option("--job", "names", type=click.Choice(list(JOBS)), multiple=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--scale", default=1.0, help="Of each job.")
@click.option("--healthy", is_flag=True, help="Leave out the faults.")
@click.option("--toy", is_flag=True, help="Use tiny jobs, only to see that it runs.")
def protecting(names: tuple[str, ...], rounds: int, scale: float, healthy: bool, toy: bool) -> None:
    """Print the table as Markdown. dask-ml and cubed-xarray run only if they are installed."""
    has_peer = importlib.util.find_spec("dask_ml")
    names = [name for name in names or JOBS if has_peer or "dask-ml" not in name]
    with rig(3 if toy else 8) as bench:
        lines = [_line(bench, name, rounds, 0.04 if toy else scale, healthy) for name in names]
        if "climatology" in names and importlib.util.find_spec("cubed_xarray") and not toy:
            lines.append(_cubeds_line(bench, scale))
    when_healthy = "job", "unprotected", "protected", "ratio", "of the scheduler's time"
    print_table("Protected jobs", (*when_healthy, "frozen", "at 5%", "protected", "faster"), lines)


def _line(bench: Rig, name: str, rounds: int, scale: float, healthy: bool) -> list[str]:
    results, scheduling = [], {False: [], True: []}

    def once(protected: bool, condition: str = "healthy", limit: float = 0, **how: Any) -> float:
        bench.settle()
        bench.prepare(coded=protected)
        job = JOBS[name](scale)
        # The other jobs' loaders are declared pure. Small tasks cost most if they are not.
        with dc.protect(pure=name != "small tasks") if protected else contextlib.nullcontext():
            start = bench.client.run_on_scheduler(time.thread_time)
            reading, result = bench.measure(
                job, _slow_for(limit) if limit else CONDITIONS[condition], **how
            )
            scheduling[protected].append(bench.client.run_on_scheduler(time.thread_time) - start)
        results.append(result)
        np.testing.assert_allclose(result, results[0], rtol=1e-6, atol=1e-9)
        click.echo(f"{name}, {condition}, {protected=}: {reading.seconds:.2f} s", err=True)
        return reading.seconds

    def both(condition: str, limit: float = 0) -> tuple[list[float], list[float], float]:
        pairs = [
            [once(each, condition, limit, turn=n) for each in (False, True)] for n in range(rounds)
        ]
        theirs, ours = map(list, zip(*pairs))
        return theirs, ours, statistics.median(ours) / statistics.median(theirs)

    JOBS[name](
        scale / 20 if name == "small tasks" else scale
    )()  # each worker imports, and compiles
    theirs, ours, ratio = both("healthy")
    line = [name, spread(theirs), spread(ours), f"{ratio:.2f}"]
    line.append(f"{statistics.median(scheduling[True]) / statistics.median(scheduling[False]):.2f}")
    if healthy or name == "small tasks":
        return [*line, "", "", "", ""]
    moments = np.linspace(0, min(ours), 2 * rounds + 1)[1::2]
    frozen = [once(True, "frozen", after=after, turn=n) for n, after in enumerate(moments)]
    limit = _PATIENCE * statistics.median(theirs)
    theirs, ours, ratio = both("5%", limit)
    over = "over " * (statistics.median(theirs) > limit)
    return [*line, spread(frozen), over + spread(theirs), spread(ours), f"{over}{1 / ratio:.1f}×"]


def _cubeds_line(bench: Rig, scale: float) -> list[str]:
    def once(condition: str, limit: float, after: float = 0.0) -> float:
        bench.prepare(coded=False)
        job = functools.partial(_cubeds_climatology, scale, limit)
        seconds = bench.measure(job, CONDITIONS[condition], after=after)[0].seconds
        click.echo(f"Cubed, {condition}: {seconds:.2f} s", err=True)
        return seconds

    _cubeds_climatology(0.03, 600)  # so that it is not timed while workers import
    healthy = once("healthy", 600)
    frozen, slow = once("frozen", 2 * healthy, healthy / 2), once("5%", 2 * healthy)
    own = [spread([each]) for each in (healthy, frozen, slow)]
    return ["climatology, by Cubed's backups", "", own[0], "", "", own[1], "", own[2], ""]


def _slow_for(seconds: float) -> Fault:
    def fault(faults: Faults, worker: str) -> None:
        faults.slow(worker)
        timer = threading.Timer(seconds, faults.wake, [worker])
        timer.daemon = True
        timer.start()

    return fault


if __name__ == "__main__":
    protecting()
