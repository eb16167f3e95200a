"""Other people's jobs, with and without `protect`: ``python -m benchmarks.protecting``."""

import contextlib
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
from benchmarks.rig import CONDITIONS, Fault, Rig, rig
from dask_coded.cli.clusters import finished
from dask_coded.cli.faults import Faults
from estimators.tables import print_table

Job = Callable[[], Any]  # each is made afresh, with new keys and the same numbers
_PATIENCE = 3  # healthy times, after which a slow worker is let go
_MOMENTS = tuple(enumerate((0.25, 0.75)))  # of a job, at which a worker freezes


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
    graph = {(name, n): (_increment, n) for n in range(100_000 if scale >= 0.1 else 1000)}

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
@click.option("--scale", default=0.15, help="Of each job but the small tasks.")
@click.option("--healthy", is_flag=True, help="Leave out the faults.")
@click.option("--toy", is_flag=True, help="Use tiny jobs, only to see that it runs.")
def protecting(names: tuple[str, ...], rounds: int, scale: float, healthy: bool, toy: bool) -> None:
    """Print the table as Markdown. dask-ml's jobs run only if it is installed."""
    has_peer = importlib.util.find_spec("dask_ml")
    names = [name for name in names or JOBS if has_peer or "dask-ml" not in name]
    with rig(3 if toy else 8) as bench:
        lines = [_line(bench, name, rounds, 0.04 if toy else scale, healthy) for name in names]
    header = "job", "healthy: plain, protected", "ratio", "scheduler's time, ratio"
    print_table("Protected jobs", (*header, "frozen: protected", "at 5%: plain, protected"), lines)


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

    def both(condition: str, rounds: int, limit: float = 0) -> tuple[float, float]:
        times = {False: [], True: []}
        for turn in range(rounds):
            for protected in (True, False) if turn % 2 else (False, True):
                times[protected].append(once(protected, condition, limit, turn=turn))
        return statistics.median(times[False]), statistics.median(times[True])

    is_small = name == "small tasks"
    JOBS[name](0 if is_small else scale)()  # each worker imports, and compiles
    theirs, ours = both("healthy", 1 if is_small else 2 * rounds + 1)
    cost = statistics.median(scheduling[True]) / statistics.median(scheduling[False])
    line = [name, f"{theirs:.1f} s, {ours:.1f} s", f"{ours / theirs:.2f}", f"{cost:.2f}"]
    if healthy or is_small:
        return [*line, "", ""]
    frozen = [once(True, "frozen", after=ours * share, turn=n) for n, share in _MOMENTS]
    limit = _PATIENCE * theirs
    theirs, ours = both("5%", min(rounds, 2), limit)
    over = "over " if theirs > limit else ""
    return [*line, f"{statistics.mean(frozen):.1f} s", f"{over}{theirs:.1f} s, {ours:.1f} s"]


def _slow_for(seconds: float) -> Fault:
    def fault(faults: Faults, worker: str) -> None:
        faults.slow(worker)
        timer = threading.Timer(seconds, faults.wake, [worker])
        timer.daemon = True
        timer.start()

    return fault


if __name__ == "__main__":
    protecting()
