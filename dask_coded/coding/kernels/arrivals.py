"""Check the shards or products that have arrived at a decode, and bound its rounding error."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dask_coded.coding.quorum import Quorum
from dask_coded.errors import CodedValueError

# Nothing is off by more than this many units in the last place of its scale.
_ROUNDINGS = 64


def used(quorum: Quorum, arrivals: Sequence[Any]) -> dict[int, Any]:
    """Return the undamaged arrivals by slot, or raise if they do not decode. None is absent."""
    present = {slot: arrival for slot, arrival in enumerate(arrivals) if arrival is not None}
    present = {slot: arrival for slot, arrival in present.items() if slot not in quorum.barred}
    repair_error = max((each.repair_error for each in present.values()), default=0)
    if not quorum.accepts(present, repair_error):
        raise quorum.refusal(present)
    input_checksums = {arrival.input_checksum for arrival in present.values()}
    if len(input_checksums) > 1 or () in input_checksums:
        raise CodedValueError(
            "An input chunk was computed twice with different values, and their shards cannot be "
            "mixed. Persist the input first, or make it deterministic."
        )
    return present


def error(weights: np.ndarray, arrivals: Collection[Any], dtype: np.dtype) -> float:
    """Return a bound on the error of scaled values that were decoded as ``dtype``."""
    repair_error = max(each.repair_error for each in arrivals)
    amplification = float(np.linalg.norm(weights, axis=1).max()) + repair_error
    return _ROUNDINGS * max(1, amplification) * float(np.finfo(dtype).eps)
