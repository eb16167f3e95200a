"""Each stored shard carries a checksum of itself, by which its own worker can tell damage."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

from dask_coded.kernels.encode import checksum
from dask_coded.kernels.records import Block, Shard

_BROKEN = -1  # which no checksum is


def sealed(shard: Any, *sources: Shard | Block) -> Any:
    """What is made from a damaged shard is damaged too."""
    return replace(shard, seal=_seal(shard) if all(map(is_intact, sources)) else _BROKEN)


def is_intact(shard: Shard | Block) -> bool:
    return shard.seal == _seal(shard)


def damaged(slot: int, together: tuple[int, ...], *shards: Shard | Block) -> list[int]:
    """The answer to a question: which of these are."""
    return [index for index, shard in enumerate(shards) if not is_intact(shard)]


def _seal(shard: Shard | Block) -> int:
    seal = checksum(shard.values if isinstance(shard, Block) else shard.payload)
    return zlib.crc32(shard.marks.exponents.tobytes(), seal) if shard.marks else seal
