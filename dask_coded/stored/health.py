"""`Health`: how much more stored data can lose."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Health:
    """The state of stored data, by its weakest part. A frozen worker counts as gone.

    Attributes
    ----------
    can_lose : int
        How many more workers may go; -1 if too many have gone already.
    shards, missing : int
        How many pieces of a stripe, or shards of a `Code`, can be read now, and how many cannot.
    workers : int
        How many workers hold those that can.
    can_lose_hosts : int
        How many whole machines may go instead, with all their workers.

    Examples
    --------
    >>> import dask_coded as dc
    >>> dc.encode([[1.0, 2.0], [3.0, 4.0]], dc.Code(2, 1, 1, shards=4)).health()
    Health(can_lose=2, shards=4, missing=0, workers=4, can_lose_hosts=2)
    """

    can_lose: int
    shards: int
    missing: int
    workers: int
    can_lose_hosts: int = 0
