"""`StoragePlan`: what it costs to keep data with parity, and to rebuild a part of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dask_coded.coding.parity.stripes import LONGEST_PIECE_BYTES
from dask_coded.cost.model import COLUMNS, LatencyModel
from dask_coded.planning.sizes import Cluster
from dask_coded.text import amount, counted, duration, table


class StoredData(NamedTuple):
    """The sizes of data that is to be stored, and of its stripes."""

    nbytes: float
    chunks: int
    data_pieces: int
    parity_pieces: int
    has_mixtures: bool = False

    @property
    def kept_bytes(self) -> int:
        """The bytes of the data and of its redundancy."""
        redundancy = (1 + self.has_mixtures) * self.parity_pieces / self.data_pieces
        return round(self.nbytes * (1 + redundancy))


def storing_work(data: StoredData, cluster: Cluster) -> dict[str, float]:
    """Return the cost model's columns for making parity, of chunks that are in memory."""
    nbytes, chunks, width, parity, has_mixtures = data
    stripes = 0.0
    if parity:
        stripes = min(chunks, cluster.workers) + nbytes / width // LONGEST_PIECE_BYTES
    redundancy = data.kept_bytes - nbytes
    return _columns(
        data,
        cluster,
        busy=max(stripes, chunks),
        flops=has_mixtures * parity * nbytes / 4,
        copied=nbytes + (1 + has_mixtures) * parity * nbytes + redundancy,
        moved=nbytes + redundancy * (parity - 1) / parity if parity else 0,
        tasks=chunks + 2 * parity * stripes,
        transfers=stripes * (width + parity - 1),
        hops=3 + 2 * parity,
    )


def rebuilding_work(data: StoredData, cluster: Cluster) -> dict[str, float]:
    """Return the cost model's columns for rebuilding the chunks of one worker."""
    lost = math.ceil(data.chunks / cluster.workers)
    read = data.data_pieces * lost * data.nbytes / data.chunks
    segments = lost + 1 + read / data.data_pieces // LONGEST_PIECE_BYTES
    fetches = segments * data.data_pieces
    return _columns(
        data,
        cluster,
        busy=2 * lost,  # a worker that rebuilds, and one that sends
        flops=0,
        copied=read * (1 + 2 / data.data_pieces),
        moved=read,
        tasks=2 * lost,
        transfers=fetches,
        hops=3 + fetches / 2,  # only two are under way at once
    )


def _columns(data: StoredData, cluster: Cluster, busy: float, **work: float) -> dict[str, float]:
    """Spread work over the cores that ``busy`` tasks can use. A stripe stands for the block."""
    cores = min(cluster.cores, cluster.total_threads, busy)
    return dict.fromkeys(COLUMNS, 0.0) | {
        "lr": data.data_pieces,
        "lc": data.parity_pieces,
        "rc": 1 + data.has_mixtures,
        "flops_per_core": work["flops"] / cores,
        "copied_per_core": work["copied"] / cores,
        "moved_per_core": work["moved"] / cores,
        "wire_seconds": work["moved"] / (cluster.bandwidth * cluster.hosts),
        "tasks": work["tasks"],
        "transfers": work["transfers"],
        "hops": work["hops"],
        "workers": cluster.workers,
    }


@dataclass(frozen=True, repr=False)
class StoragePlan:
    """What it would cost to store some data. `plan` of one operand returns it.

    Times are predicted for a healthy cluster, and start when the data is in its memory.

    Attributes
    ----------
    nbytes : int
        The bytes of the data itself.
    persist_bytes, encode_bytes : int
        The bytes that `persist` and `encode` would keep, the data included. Only a matrix can
        be encoded, so for other data the attributes of `encode` are None.
    persist_seconds, encode_seconds : float
        The time until the redundancy is in place.
    product_seconds : float
        The time of ``X @ w`` for a vector, once the matrix is encoded.
    rebuild_seconds : float or None
        The time to rebuild the chunks of one lost worker. It is None if no worker may fail.
    workers, stragglers : int
        How many workers it is planned for, and how many of them may fail.
    extrapolates : bool
        Whether the work is unlike any that the cost model was trained on.

    Examples
    --------
    >>> import dask_coded as dc
    >>> plan = dc.plan((48_000, 2000), workers=8, stragglers=2)
    >>> plan.nbytes, plan.persist_bytes, plan.encode_bytes
    (768000000, 1024000000, 1280000000)
    """

    nbytes: int
    persist_bytes: int
    encode_bytes: int | None
    persist_seconds: float
    encode_seconds: float | None
    product_seconds: float | None
    rebuild_seconds: float | None
    workers: int
    stragglers: int
    extrapolates: bool
    _work: dict[str, dict[str, float]] = field(compare=False)  # the model's columns, by step

    def __repr__(self) -> str:
        steps = {
            "dc.persist": (self.persist_seconds, self.persist_bytes),
            "dc.encode": (self.encode_seconds, self.encode_bytes),
            "X @ w, once encoded": (self.product_seconds, None),
            "rebuilding a lost worker's chunks": (self.rebuild_seconds, None),
        }
        rows = [
            (name, duration(seconds), "" if kept is None else amount(kept))
            for name, (seconds, kept) in steps.items()
            if seconds is not None
        ]
        lines = [
            f"Plan for storing {amount(self.nbytes)} on {counted(self.workers, 'worker')}, "
            f"of which {self.stragglers} may fail",
            table([("", "time", "memory"), *rows], left=1),
        ]
        if self.extrapolates:
            lines.append("Times are extrapolated. See `dask coded calibrate`.")
        return "\n".join(lines)


def storage_plan(
    persisted: StoredData,
    encoded: StoredData | None,
    product_seconds: float | None,
    cluster: Cluster,
    stragglers: int,
    model: LatencyModel,
) -> StoragePlan:
    """Return the plan for data as `persist` would keep it, and as `encode` would if it can."""
    work = {"persist": storing_work(persisted, cluster)}
    if encoded:
        work["encode"] = storing_work(encoded, cluster)
    if persisted.parity_pieces:
        work["rebuild"] = rebuilding_work(persisted, cluster)
    features = np.array([[columns[name] for name in COLUMNS] for columns in work.values()])
    seconds = dict(zip(work, model.predict(features, trees=True).tolist()))
    return StoragePlan(
        nbytes=round(persisted.nbytes),
        persist_bytes=persisted.kept_bytes,
        encode_bytes=encoded.kept_bytes if encoded else None,
        persist_seconds=seconds["persist"],
        encode_seconds=seconds.get("encode"),
        product_seconds=product_seconds,
        rebuild_seconds=seconds.get("rebuild"),
        workers=cluster.workers,
        stragglers=stragglers,
        extrapolates=bool(model.extrapolates(features).any()),
        _work=work,
    )
