"""Which of the shards or products that have arrived a decode uses, and with what weights."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dask_coded.coding.quorum import Quorum
from dask_coded.errors import CodedValueError

# Nothing is off by more than this many units in the last place of its scale.
_ROUNDINGS = 64


def used(quorum: Quorum, arrivals: Sequence[Any]) -> dict[int, Any]:
    """By slot. ``arrivals`` has None for those that did not come."""
    present = {slot: arrival for slot, arrival in enumerate(arrivals) if arrival is not None}
    present = {slot: arrival for slot, arrival in present.items() if slot not in quorum.barred}
    if not quorum.accepts(
        present, max((each.repair_error for each in present.values()), default=0)
    ):
        raise quorum.refusal(present)
    input_checksums = {arrival.input_checksum for arrival in present.values()}
    if len(input_checksums) > 1 or () in input_checksums:
        raise CodedValueError(
            "An input chunk was computed twice with different values, and their shards cannot be "
            "mixed. Persist the input first, or make it deterministic."
        )
    return present


def error(weights: np.ndarray, arrivals: Collection[Any], dtype: np.dtype) -> float:
    """The bound for scaled values that were computed as ``dtype``."""
    amplification = float(np.linalg.norm(weights, axis=1).max()) + max(
        x.repair_error for x in arrivals
    )
    return _ROUNDINGS * max(1, amplification) * float(np.finfo(dtype).eps)
