"""Which results are kept after their last reader, and how many."""

from __future__ import annotations

_LEAST_SECONDS, _BYTES_FOR_A_SECOND = 0.1, 1e7
_SHARE, _UNMANAGED_SHARE = 0.02, 0.25  # of a worker's memory
# Dask takes any other object for a few bytes, whatever it holds. And an iterator is read only once.
_PACKAGES = "numpy.", "pandas.", "pyarrow.", "scipy."
_BUILT_IN = {kind.__name__ for kind in (int, float, complex, str, bytes, tuple, list, dict, set)}


def is_worth_keeping(typename: str, nbytes: int, seconds: float) -> bool:
    """For so many ``seconds`` of work."""
    if seconds < _LEAST_SECONDS or nbytes > seconds * _BYTES_FOR_A_SECOND:
        return False
    return typename in _BUILT_IN or typename.startswith(_PACKAGES)


def room(memory_limit: int, unmanaged: int) -> float:
    """In bytes. A small view of a large array takes room that shows only as unmanaged memory."""
    return _SHARE * memory_limit if unmanaged < _UNMANAGED_SHARE * memory_limit else 0
