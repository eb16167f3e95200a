"""With the setting `coded.learn`, each product that ran undisturbed is a measurement."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dask_coded import settings
from dask_coded.cost.measurements import Row
from dask_coded.cost.model import COLUMNS
from dask_coded.cost.profiles import LEARNED, add_measurements, load_profile
from dask_coded.errors import CodedValueError
from dask_coded.plugin import queries

_REPEATS = 3  # of one product. A solver makes thousands
_UNSEEN_SECONDS = 0.02  # by the scheduler: building a graph, sending it, and hearing of its end
_GROWTH = 0.1  # of a profile, before it is worth fitting again

_pending: defaultdict[Path, list[Row]] = defaultdict(list)


def catch_up(machine: Mapping[str, Any]) -> None:
    """Take what has finished since the last call from the scheduler, and add it to the profile."""
    if not (client := queries.current_client()):
        return
    if not (path := settings.profile()):
        raise CodedValueError("`coded.learn` needs a file to keep it in. Set `coded.profile`.")
    if not (training_samples := queries.training_samples(client)):
        return
    profile, pending = load_profile(path), _pending[path]
    known = profile.measurements if profile else ()
    counts = Counter(map(_features, (*known, *pending)))
    for features, seconds in training_samples:
        counts[_features(features)] += 1
        if counts[_features(features)] <= _REPEATS:
            pending.append({"method": LEARNED, **features, "seconds": seconds + _UNSEEN_SECONDS})
    if len(pending) > _GROWTH * len(known) - 1 and (rows := _pending.pop(path, None)):
        add_measurements(path, rows, name=profile.name if profile else path.stem, machine=machine)


def _features(row: Row) -> tuple[float, ...]:
    return tuple(row[name] for name in COLUMNS)
