"""Which results are kept after their last reader, and how many."""

from __future__ import annotations

_LEAST_SECONDS, _BYTES_FOR_A_SECOND = 0.1, 1e7
_SHARE, _UNMANAGED_SHARE = 0.02, 0.25  # of a worker's memory
# Dask takes an object of any other package for a few bytes, whatever it holds. "" is Python's own.
_MEASURED = frozenset({"", "numpy", "pandas", "pyarrow", "scipy"})


def is_worth_keeping(typename: str, nbytes: int, seconds: float) -> bool:
    """For so many ``seconds`` of work."""
    if seconds < _LEAST_SECONDS or nbytes > seconds * _BYTES_FOR_A_SECOND:
        return False
    return typename.rpartition(".")[0].partition(".")[0] in _MEASURED


def room(memory_limit: int, unmanaged: int) -> float:
    """In bytes. A small view of a large array takes room that shows only as unmanaged memory."""
    return _SHARE * memory_limit if unmanaged < _UNMANAGED_SHARE * memory_limit else 0
