"""What calibration has learned about a cluster, kept in one JSON file."""

import functools
import json
import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dask_coded.cost.measurements import Row, is_amount, seconds_of, table_of
from dask_coded.cost.model import (
    COLUMNS,
    LatencyModel,
    NewerFormatError,
    check_version,
    reason,
    shipped_model,
)
from dask_coded.errors import CodedValueError

VERSION = 1
MACHINE = ("workers", "threads", "cores", "memory", "bandwidth", "hosts")
LEARNED = "job"  # the method of a measurement that was a user's own product
_MOST_LEARNED = 2000


@dataclass(frozen=True, eq=False)
class Profile:
    """A cluster, the products that were timed on it, and the model that they give.

    Attributes
    ----------
    name : str
        What to call the cluster.
    machine : dict
        ``workers``, ``threads``, ``cores``, ``memory`` (bytes a worker; None if unlimited),
        ``bandwidth`` (bytes a second) and ``hosts`` (1 if left out), as of the latest calibration.
    price : float or None
        What one worker costs for an hour.
    measurements : tuple of dict
        Every run's rows, oldest first.
    model : LatencyModel
        Fitted to all of them.
    """

    name: str
    machine: Mapping[str, Any]
    price: float | None
    measurements: tuple[Row, ...] = field(repr=False)
    model: LatencyModel = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise CodedValueError(f"A profile's name must be some text, not {self.name!r}.")
        if self.price is not None and not is_amount(self.price):
            raise CodedValueError(f"The price must be a number, 0 or more, not {self.price!r}.")
        for key in MACHINE:
            value = self.machine.get(key, 1 if key == "hosts" else None)
            if not (is_amount(value) and value) and (key, value) != ("memory", None):
                raise CodedValueError(f"The machine's `{key}` must be positive, not {value!r}.")
        if self.model.columns != COLUMNS:
            raise CodedValueError(f"The model's columns must be {', '.join(COLUMNS)}.")
        table_of(self.measurements, COLUMNS)
        seconds_of(self.measurements)


def load_profile(path: str | os.PathLike[str]) -> Profile | None:
    """Read a profile. The file is parsed again only when it has changed.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    Profile or None
        None if there is no such file.

    Raises
    ------
    CodedValueError
        If the file cannot be read, is damaged, or comes from a later release.

    Examples
    --------
    >>> load_profile("never-calibrated.json") is None
    True
    """
    file = Path(path).expanduser().absolute()
    try:
        status = file.stat()
        # Each write makes a new inode, which tells apart two writes within one tick of the clock.
        return _read(file, (status.st_mtime_ns, status.st_size, status.st_ino))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CodedValueError(
            f"Cannot read the profile {file}: {error.strerror}. "
            "Put that right, or use another path."
        ) from error


def add_measurements(
    path: str | os.PathLike[str],
    measurements: Sequence[Row],
    *,
    name: str,
    machine: Mapping[str, Any],
    price: float | None = None,
) -> Profile:
    """Add rows to a profile, or start one; fit its model again, and replace the file atomically.

    Parameters
    ----------
    path : path-like
        Missing directories are made. A file that `load_profile` refuses is left as it is.
    measurements : sequence of dict
        Each has the model's ``COLUMNS`` and ``seconds``. Other fields are kept.
    name, machine, price
        See `Profile`. They replace the stored ones, except that no price keeps the stored price.

    Returns
    -------
    Profile

    Examples
    --------
    >>> import tempfile
    >>> row = dict.fromkeys(COLUMNS, 4) | {"seconds": 0.5}
    >>> machine = {"workers": 4, "threads": 1, "cores": 4, "memory": 2e9, "bandwidth": 1e8}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for _ in range(2):
    ...         profile = add_measurements(f"{folder}/lab.json", [row], name="lab", machine=machine)
    >>> len(profile.measurements)
    2
    """
    rows = tuple(measurements)
    if earlier := load_profile(path):
        rows = earlier.measurements + rows
        price = earlier.price if price is None else price
    dropped = set(
        [n for n, row in enumerate(rows) if row.get("method") == LEARNED][:-_MOST_LEARNED]
    )
    rows = tuple(row for n, row in enumerate(rows) if n not in dropped)
    has_learned = any(row.get("method") == LEARNED for row in rows)
    model = shipped_model().adapted(rows) if has_learned else LatencyModel.fit(rows)
    profile = Profile(name, dict(machine), price, rows, model)
    stored = {
        "version": VERSION,
        "name": name,
        "machine": profile.machine,
        "price": price,
        "measurements": [dict(row) for row in rows],
        "model": profile.model.to_dict(),
    }
    # NumPy's integers are not Python's, and `json` refuses them.
    _replace(Path(path).expanduser().resolve(), json.dumps(stored, default=np.generic.item) + "\n")
    return profile


@functools.lru_cache(maxsize=32)
def _read(file: Path, file_version: tuple[int, ...]) -> Profile:
    try:
        stored = json.loads(file.read_bytes())
        if not isinstance(stored, dict):
            raise ValueError("it does not hold a JSON object")
        check_version(stored["version"], VERSION)
        rows, model = tuple(stored["measurements"]), LatencyModel.from_dict(stored["model"])
        if not all(isinstance(part, dict) for part in (stored["machine"], *rows)):
            raise ValueError("the machine and each measurement must be JSON objects")
        return Profile(stored["name"], stored["machine"], stored.get("price"), rows, model)
    except NewerFormatError as error:
        raise NewerFormatError(
            f"The profile {file} comes from a later dask-coded. {error} "
            "Upgrade dask-coded, or move the file away and run `dask coded calibrate`."
        ) from error
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CodedValueError(
            f"The profile {file} is damaged: {reason(error)}. "
            "Mend it, or move it away and run `dask coded calibrate`."
        ) from error


def _replace(file: Path, text: str) -> None:
    # Beside the file, since a rename is atomic only within one file system.
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CodedValueError(
            f"Cannot write the profile {file}: {error.strerror}. "
            "Put that right, or use another path."
        ) from error
