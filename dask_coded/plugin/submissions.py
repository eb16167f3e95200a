"""This module decides whether a graph that arrives is protected, and which job it belongs to."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Collection, Container
from typing import Any, NamedTuple

from dask.typing import Key

from dask_coded.backups.roles import PROTECTED

# A user may put these annotations round `compute` or `submit`, with or without this package.
PROTECT, PURE = "coded_protect", "coded_pure"
_OUTPUTS = 1000  # of a client's job, the latest, by which it is known to be under way


class Submission(NamedTuple):
    """A Submission says how the graph that is arriving was submitted."""

    token: str | None = None  # of the client's own `protect` block, or of its setting
    block: str = ""  # the same, but only of a block
    is_pure: bool = False
    is_exempt: bool = False
    is_of_futures: bool = True  # it comes from `Client.submit` or `Client.map`
    mistake: str = ""  # in its annotations


def read(annotations: dict[str, Any], *, is_of_futures: bool) -> Submission:
    """Return what a graph's annotations ask for, and take our own out of ``annotations``."""
    token, block, is_pure = annotations.pop(PROTECTED, None) or (None, "", False)
    given = {PROTECT: annotations.pop(PROTECT, True), PURE: annotations.pop(PURE, False)}
    for name, value in given.items():
        if not isinstance(value, bool):
            mistake = (
                f"The annotation `{name}` is {value!r}, so this job is not protected. "
                "Give True or False."
            )
            return Submission(is_exempt=True, is_of_futures=is_of_futures, mistake=mistake)
    return Submission(token, block, is_pure or given[PURE], not given[PROTECT], is_of_futures)


class DefaultJobs:
    """DefaultJobs groups the graphs that a cluster protects by default into jobs.

    A client's graphs are one job while any of them is under way. So a loop of `submit` calls has
    one budget for wasted backups, and one entry in `report`.
    """

    def __init__(self, live: Container[Key]) -> None:
        self._live = live
        self._latest: dict[str, tuple[str, deque[Key]]] = {}  # a token and outputs, by client

    def token_for(self, client: str, outputs: Collection[Key]) -> str:
        """Return the token of the job that a client's new graph belongs to."""
        latest = self._latest.get(client)
        if latest is None or not any(key in self._live for key in reversed(latest[1])):
            latest = self._latest[client] = uuid.uuid4().hex, deque(maxlen=_OUTPUTS)
        latest[1].extend(outputs)
        return latest[0]

    def client_left(self, client: str) -> None:
        self._latest.pop(client, None)
