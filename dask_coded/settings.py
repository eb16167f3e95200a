"""The client's settings, read at each call. None is passed over in silence."""

from __future__ import annotations

import contextlib
import os
from numbers import Real
from pathlib import Path
from typing import Any

import dask.config
import yaml
from dask.utils import parse_bytes, parse_timedelta

from dask_coded.errors import CodedTypeError, CodedValueError, warn

DEFAULTS = yaml.safe_load(Path(__file__).with_name("coded.yaml").read_bytes())


def get(name: str) -> Any:
    """Return a setting by its name after ``coded.``, or else its default.

    If this package is first imported inside `dask.config.set`, as a preload is, the end of that
    block can take our defaults out of Dask's settings.
    """
    return dask.config.get(f"coded.{name}", DEFAULTS["coded"][name])


def check_names() -> None:
    known = DEFAULTS["coded"]
    for name in dask.config.get("coded", {}):
        if name.replace("_", "-") not in known:
            warn(f"There is no setting `coded.{name}`. Choose from {', '.join(known)}.")


def profile() -> Path | None:
    path = get("profile")
    if path and not isinstance(path, str | os.PathLike):
        raise CodedTypeError(f"The setting `coded.profile` must be a path or null, not {path!r}.")
    return Path(path).expanduser() if path else None


def is_default_profile(path: Path) -> bool:
    return path == Path(DEFAULTS["coded"]["profile"]).expanduser()


def bandwidth() -> int | None:
    setting = get("bandwidth")
    if setting is None:
        return None
    with contextlib.suppress(AttributeError, OverflowError, ValueError):
        if (parsed := parse_bytes(setting)) > 1:  # an empty string parses as 1
            return parsed
    raise CodedValueError(
        f"The setting `coded.bandwidth` is {setting!r}. Give bytes a second, such as '125 MB', "
        "or null to ask the scheduler."
    )


def max_tasks() -> float:
    setting = get("max-tasks")
    if not (isinstance(setting, Real) and float(setting) > 0):
        raise CodedValueError(
            f"The setting `coded.max-tasks` is {setting!r}. Give a number, such as 2000000."
        )
    return float(setting)


def protect() -> bool:
    return _switch("coded.protect")


def pure_modules() -> list[str]:
    setting = get("pure-modules") or []
    return setting.replace(",", " ").split() if isinstance(setting, str) else setting


def retire_after() -> float | None:
    """Return the seconds after which a bad worker is retired, or None if it never is."""
    setting = get("retire-after")
    if setting is None or setting is False:
        return None
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        if setting is not True and (seconds := parse_timedelta(setting)) > 0:
            return seconds
    raise CodedValueError(
        f"The setting `coded.retire-after` is {setting!r}. Give a time, such as '2 minutes', "
        "or null to retire no worker."
    )


def retire_share() -> float:
    """Return the largest share of a cluster's workers that may be retired."""
    setting = get("retire-share")
    if not (isinstance(setting, Real) and 0 <= float(setting) <= 0.5):
        raise CodedValueError(
            f"The setting `coded.retire-share` is {setting!r}. Give a number from 0 to 0.5."
        )
    return float(setting)


def learn() -> bool:
    return _switch("coded.learn")


def _switch(name: str) -> bool:
    setting = dask.config.get(name, False)
    if setting not in (True, False):
        raise CodedValueError(f"The setting `{name}` is {setting!r}. Give true or false.")
    return bool(setting)
