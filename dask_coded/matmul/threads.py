"""Keep BLAS from starting a thread for each core inside each of Dask's threads."""

from __future__ import annotations

import functools
import multiprocessing
import threading
from collections.abc import Callable
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import get_worker
from threadpoolctl import ThreadpoolController


def kernel(function: Callable[..., Any], **parameters: Any) -> Callable[..., Any]:
    """Return ``function`` with these keyword arguments bound, and BLAS limited while it runs."""
    return functools.partial(_within_share, function, **parameters)


def _within_share(function: Callable[..., Any], /, *arguments: Any, **parameters: Any) -> Any:
    with _LIMIT:
        return function(*arguments, **parameters)


def _dask_threads() -> int:
    try:
        return get_worker().state.nthreads
    except ValueError:
        alone = threading.current_thread() is threading.main_thread()
        alone = alone and not multiprocessing.parent_process()
        return 1 if alone else dask.config.get("num_workers", None) or CPU_COUNT


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: Any, count: int) -> None:
    # Newer threadpoolctl heeds only the thread that set a limit first, and ours take turns.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


class _Limit:
    """A limit on the process's BLAS threads. The first kernel in sets it; the last out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._before: dict[Any, int] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                share = max(1, CPU_COUNT // _dask_threads())
                counts = {library: library.num_threads for library in _libraries()}
                self._before = {library: n for library, n in counts.items() if n > share}
                for library in self._before:
                    _set_threads(library, share)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for library, count in self._before.items():
                    _set_threads(library, count)


_LIMIT = _Limit()
