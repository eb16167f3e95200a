"""``dask coded calibrate``: time the most informative products until the time is up."""

from __future__ import annotations

import math
import statistics
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from random import Random

import click
import dask
import numpy as np
from dask.array import PerformanceWarning

from dask_coded.cli import candidates, clusters, profile_files
from dask_coded.cli.experiments import STORED, STORING, Experiment, warm_up
from dask_coded.cost.design import most_informative
from dask_coded.cost.measurements import Row
from dask_coded.cost.profiles import Profile, add_measurements, load_profile
from dask_coded.errors import CodedValueError
from dask_coded.planning.environment import FEWEST_MEASUREMENTS, Environment
from dask_coded.planning.sizes import Cluster
from dask_coded.text import counted, duration

_RUNS = 4  # An experiment takes about this many times its product: three runs, and their operands.
_TIMEOUT = 120
_SMALLEST_SIDE = 128


def run(
    address: str | None, file: str | None, seconds: int, price: float | None, name: str | None
) -> None:
    if price is not None and not math.isfinite(price):
        raise CodedValueError(f"--price must be a number such as 0.25, not {price}.")
    path = profile_files.path_of(name)
    earlier = load_profile(path)  # a damaged one is refused before any time is spent
    address = address or (None if file else dask.config.get("scheduler-address", None))
    rows: list[Row] = []
    usable = earlier and len(earlier.measurements) >= FEWEST_MEASUREMENTS
    with (
        dask.config.set({"coded.profile": path if usable else None}),
        warnings.catch_warnings(action="ignore", category=PerformanceWarning),  # of bad chunks
        clusters.remote(address, file) if address or file else clusters.local(),
    ):
        cluster = Environment.find().cluster
        _say(f"Timing products on {counted(cluster.workers, 'worker')} for {seconds} s.")
        try:
            for row in _measurements(cluster, seconds, earlier.measurements if earlier else ()):
                rows.append(row)  # one by one, so that an interruption keeps them
        except TimeoutError as error:
            raise CodedValueError(
                f"A step took over {_TIMEOUT} s. Calibrate when the cluster is idle and healthy."
            ) from error
        finally:
            if rows:
                title, machine = earlier.name if earlier else path.stem, asdict(cluster)
                profile = add_measurements(path, rows, name=title, machine=machine, price=price)
                click.echo(f"Added {counted(len(rows), 'measurement')} to {path}.")
                click.echo(_verdict(profile))
    if name:
        click.echo(f"To plan products with it, set DASK_CODED__PROFILE={path}")


def _measurements(cluster: Cluster, seconds: float, earlier: Sequence[Row]) -> Iterator[Row]:
    warm_up(_TIMEOUT)
    start, pool = time.monotonic(), _pool(cluster, seconds)
    known = list(earlier)
    misses: list[float] = []
    while pool:
        # Until the model is fitted again, its guesses are off by about the same factor.
        scale = statistics.median(misses) if misses else 1.0
        room = min(seconds / 5, start + seconds - time.monotonic())
        fitting = [each for each in pool if _RUNS * scale * each.predicted_seconds <= room]
        if not fitting and misses:
            return
        fitting = fitting or [min(pool, key=lambda each: each.predicted_seconds)]
        guesses = [scale * each.predicted_seconds for each in fitting]
        # A longer calibration can afford larger products, which the trees must also see.
        best = most_informative([e.row for e in fitting], known, guesses, overhead=seconds / 200)
        chosen = fitting[best]
        pool = [each for each in pool if each is not chosen]
        row = chosen.measure(timeout=_TIMEOUT)
        known.append(row)
        misses.append(row["seconds"] / chosen.predicted_seconds)
        shape = " × ".join(map(str, chosen.product.shape))
        done = min(1, (time.monotonic() - start) / seconds)
        _say(f"{done:4.0%}  {shape:24}{chosen.method:9}{row['code']:11}{duration(row['seconds'])}")
        yield row


def _pool(cluster: Cluster, seconds: float) -> list[Experiment]:
    """Return experiments, from tiny ones to the largest that memory and the time allow."""
    memory = (cluster.memory or 2e9) * cluster.workers
    by_memory = math.sqrt(0.1 * memory / (4 * 8))
    by_time = (seconds / 20 * cluster.cores * 1e10) ** (1 / 3)
    largest = max(2 * _SMALLEST_SIDE, min(by_memory, by_time))
    steps = int(np.clip(seconds / 5, 3, 24))
    random, pool = Random(), list[Experiment]()
    for step, side in enumerate(np.geomspace(_SMALLEST_SIDE, largest, steps).astype(int).tolist()):
        for family in (*candidates.FAMILIES, candidates.NARROW):
            # No chunk may be a large part of one worker's memory.
            least = math.ceil(20 * 4 * 8 * side**2 * cluster.threads / (cluster.memory or 2e9))
            units = max(least, random.choice([1, 2, 4, 16]) * cluster.total_threads)
            product = candidates.random_product(family, side, random, units)
            pool += candidates.single_products(product, 4, random)
        pool.append(candidates.stored_product(STORED[step % len(STORED)], side, random))
        pool += candidates.storing(STORING[step % len(STORING)], side, random)
    return pool


def _verdict(profile: Profile) -> str:
    count = len(profile.measurements)
    if count < FEWEST_MEASUREMENTS:
        return (
            f"It holds {count}, and its model is used from {FEWEST_MEASUREMENTS}. Run this again."
        )
    return f"Its model is fitted to all {count}."


def _say(text: str) -> None:
    click.echo(text, err=True)
