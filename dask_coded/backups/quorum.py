"""What the policy needs to know of a code."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple, Protocol


class Quorum(Hashable, Protocol):
    @property
    def fewest(self) -> int: ...
    @property
    def order(self) -> tuple[int, ...]: ...
    def accepts(self, slots: Collection[int], drift: float = 0.0) -> bool: ...
    def refusal(self, slots: Collection[int]) -> Exception: ...
    def can_lose(self, homes: Mapping[int, Hashable], drift: float = 0.0) -> int: ...


class Tolerance(NamedTuple):
    """How many workers may go, or else how many whole hosts."""

    workers: int
    hosts: int = 0
