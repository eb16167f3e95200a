"""Profiles by name: they lie beside the file that the setting ``coded.profile`` names."""

from __future__ import annotations

from pathlib import Path

from dask_coded import settings
from dask_coded.cost.profiles import Profile, load_profile
from dask_coded.errors import CodedValueError


def path_of(name: str | None) -> Path:
    """Return the file of a profile's name or path. None means the one that products use."""
    if name and (name.endswith(".json") or Path(name).name != name):
        return Path(name).expanduser()
    default = settings.profile()
    if not default:
        raise CodedValueError(
            "The setting `coded.profile` is empty. Set it, or give --profile a .json file."
        )
    return default.with_name(f"{name}.json") if name else default


def every_path() -> list[Path]:
    default = path_of(None)
    paths = sorted(path for path in {default, *default.parent.glob("*.json")} if path.is_file())
    if not paths:
        raise CodedValueError(
            f"There is no profile in {default.parent}. Run `dask coded calibrate` first."
        )
    return paths


def read(path: Path) -> Profile:
    if profile := load_profile(path):
        return profile
    raise CodedValueError(
        f"There is no profile {path}. Make it with `dask coded calibrate --profile {path}`."
    )
