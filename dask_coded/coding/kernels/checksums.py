"""Each stored shard carries a checksum of itself, by which its own worker can tell damage."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

from dask_coded.coding.kernels.encode import checksum
from dask_coded.coding.kernels.records import Shard

_BROKEN = -1  # which no checksum is


def with_checksum(shard: Any, *sources: Shard) -> Any:
    """Return the shard with its checksum, or with a false one if any source is damaged."""
    return replace(shard, checksum=_checksum_of(shard) if all(map(is_intact, sources)) else _BROKEN)


def is_intact(shard: Shard) -> bool:
    return shard.checksum == _checksum_of(shard)


def _checksum_of(shard: Shard) -> int:
    return zlib.crc32(shard.info.exponents.tobytes(), checksum(shard.payload))
