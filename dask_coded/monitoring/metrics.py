"""This module shows a `Status` in Prometheus' text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from dask_coded.monitoring.record import WORKER_STATES, Status

Sample = tuple[dict[str, str], float]  # its labels and its value

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def text(status: Status) -> str:
    """Return every metric, with its help and its type."""
    lines = []
    for suffix, meaning, samples in _families(status):
        name, kind = f"dask_coded_{suffix}", "counter" if suffix.endswith("_total") else "gauge"
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
        for labels, value in samples:
            pairs = ",".join(f'{key}="{x.translate(_ESCAPES)}"' for key, x in labels.items())
            lines.append(f"{name}{{{pairs}}} {value}" if pairs else f"{name} {value}")
    return "\n".join([*lines, ""])


def _families(status: Status) -> Iterator[tuple[str, str, Iterable[Sample]]]:
    versions = {name.replace("-", "_"): version for name, version in status.versions.items()}
    yield "info", "The scheduler's versions.", [(versions, 1)]
    totals = status.backups
    for name, meaning, value in (
        ("protects_all", "1 if every client's jobs are protected.", int(status.protects_all)),
        ("backups_started_total", "Second attempts at tasks.", totals.started),
        ("backups_won_total", "Backups whose results were used.", totals.won),
        ("backups_wasted_total", "Backups whose results were not used.", totals.wasted),
        ("backups_wasted_seconds_total", "The time of wasted backups.", totals.wasted_seconds),
        ("workers_retired_total", "Workers that coded.retire-after has retired.", status.retired),
        (
            "waiting_tasks",
            "Tasks that a bad worker holds up, and that may not run again.",
            sum(each.tasks for each in status.waits),
        ),
    ):
        yield name, meaning, [({}, value)]

    counts = Counter(each.state for each in status.workers)
    yield "workers", "Workers in each state.", [({"state": x}, counts[x]) for x in WORKER_STATES]
    unwell = (
        ({"name": x.name, "address": x.address, "host": x.host, "state": x.state}, x.since)
        for x in status.workers
        if x.state != "healthy"
    )
    yield (
        "worker_state_seconds",
        "How long each worker that is not healthy has been in its state.",
        [(labels, round(status.time - since, 3)) for labels, since in unwell],
    )

    stored = [({"name": x.name, "owner": ",".join(x.owners)}, x) for x in status.stored]
    for name, meaning, attribute in (
        ("stored_bytes", "The size of each stored collection, with its parity.", "nbytes"),
        ("stored_tolerance", "How many workers it was stored to outlive.", "tolerance"),
        ("stored_pieces", "Its chunks and blocks of parity, or its shards.", "pieces"),
        ("stored_missing_pieces", "Its pieces that are yet to be made or repaired.", "missing"),
    ):
        yield name, meaning, [(labels, getattr(each, attribute)) for labels, each in stored]
    yield (
        "stored_can_lose",
        "How many more workers it can lose once it is stored, or -1 if it cannot be read.",
        [(labels, each.can_lose) for labels, each in stored if each.state != "storing"],
    )
