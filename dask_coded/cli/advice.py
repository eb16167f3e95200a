"""``dask coded plan`` and ``dask coded advise``, which need shapes and no cluster."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np

from dask_coded import forecast
from dask_coded.cli import Shape, profile_files
from dask_coded.errors import CodedTypeError, CodedValueError
from dask_coded.planning.environment import EXPECTED_WORKERS, FEWEST_MEASUREMENTS, current_profile
from dask_coded.planning.plan import Plan
from dask_coded.plugin.queries import current_client
from dask_coded.text import amount, duration, table


class _Offer(NamedTuple):
    cluster: str
    plan: Plan
    cost: float | None


def plan(a: Shape, b: Shape, name: str | None, workers: int | None, **options: Any) -> Plan:
    if name:
        profile_files.read(profile_files.path_of(name))
    with dask.config.set({"coded.profile": profile_files.path_of(name)} if name else {}):
        profile = current_profile()
        usual = round(profile.machine["workers"]) if profile else EXPECTED_WORKERS
        return _plan(a, b, workers=workers or (None if current_client() else usual), **options)


def advise(a: Shape, b: Shape, names: Sequence[str], counts: Sequence[int], **options: Any) -> str:
    """Return a table of every cluster at every size, fastest first."""
    offers, refusals, notes = [], [], []
    paths: list[Path] = [
        profile_files.path_of(name) for name in names
    ] or profile_files.every_path()
    for path in dict.fromkeys(paths):
        profile = profile_files.read(path)
        if len(profile.measurements) < FEWEST_MEASUREMENTS:
            notes.append(f"{profile.name} has too few measurements to rank. Calibrate it again.")
            continue
        for workers in sorted(set(counts)) or _around(profile.machine["workers"]):
            try:
                with dask.config.set({"coded.profile": path}):
                    chosen = _plan(a, b, workers=workers, **options)
            except CodedValueError as error:  # too little memory, or too few workers to spare any
                refusals.append(str(error))
                notes.append(f"Left out {profile.name} with {workers}. {error}")
                continue
            hours = workers * chosen.seconds / 3600
            cost = None if profile.price is None else profile.price * hours
            offers.append(_Offer(profile.name, chosen, cost))
    if not offers:
        raise CodedValueError((refusals or notes)[-1])
    return "\n".join([_ranking(offers), *notes])


def _plan(a: Shape, b: Shape, *, dtype: str, **options: Any) -> Plan:
    try:
        np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise CodedTypeError(f"{dtype!r} is not a NumPy type. Try float32 or int64.") from error
    return forecast.plan(a, b, dtype=dtype, **options)


def _around(workers: float) -> list[int]:
    return sorted({max(1, round(workers * factor)) for factor in (0.25, 0.5, 1, 2, 4)})


def _ranking(offers: list[_Offer]) -> str:
    offers = sorted(offers, key=lambda offer: offer.plan.seconds)
    costs = sorted(offer.cost for offer in offers if offer.cost is not None)
    rows = [("cluster", "workers", "may fail", "per worker", "time", "cost", "rank by cost", "")]
    for name, chosen, cost in offers:
        sizes = str(chosen.workers), str(chosen.stragglers), amount(chosen.worker_bytes)
        price = ("", "") if cost is None else (_money(cost), str(costs.index(cost) + 1))
        doubt = "may spill" if chosen._overflows else "extrapolated" if chosen.extrapolates else ""
        rows.append((name, *sizes, duration(chosen.seconds), *price, doubt))
    hint = "To rank a cluster by cost, give `dask coded calibrate` its --price."
    return "\n".join([table(rows, left=1), *([hint] if len(costs) < len(offers) else [])])


def _money(cost: float) -> str:
    return np.format_float_positional(cost, precision=3, fractional=False, trim="-")
