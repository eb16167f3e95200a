"""What workers do: take a chunk's digest, make a stripe's parity, and rebuild a chunk.

These tasks fetch ranges of bytes from each other, and so have no inputs that Dask knows of. No
worker ever gets a whole copy of another's chunk.
"""

from __future__ import annotations

import functools
import itertools
import operator
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import distributed
import numpy as np
import xxhash
from dask.typing import Key
from tlz import identity

from dask_coded.coding.parity import galois, mixtures
from dask_coded.coding.parity.packing import Digest, Packed, settled, unpacked
from dask_coded.compat import worker
from dask_coded.errors import CodedValueError, CodedWarning


class Read(NamedTuple):
    """A range of the bytes of a chunk or a block, and the worker that has them."""

    address: str
    key: Key
    start: int
    stop: int
    checksum: int | None  # of the whole chunk. A block knows its own


Piece = Sequence[Read]


class Segment(NamedTuple):
    """The instructions to rebuild one span of a chunk from its stripe."""

    pieces: Mapping[int, Piece]  # those that can be read, by slot, the best first
    data: int  # how many pieces of data the stripe has
    parity: int
    slot: int
    strip: int
    length: int  # of the whole strips round the span
    span: slice  # within those


class RebuildRecipe(NamedTuple):
    key: Key
    digest: Digest
    segments: Sequence[Segment]


@dataclass
class ParityBlock:
    """One piece of a stripe's parity."""

    parity: np.ndarray
    headers: dict[Key, bytes]  # of the chunks that begin in the stripe
    mixture: np.ndarray | None = None
    sizes: Sequence[Sequence[mixtures.RowSizes]] = ()  # of each piece's rows, and of its columns
    checksum: int = 0

    def compute_checksum(self) -> int:
        hasher = xxhash.xxh3_64(self.parity.data)
        for each in [*self.headers.values(), b"" if self.mixture is None else self.mixture.data]:
            hasher.update(each)
        return hasher.intdigest()

    def __sizeof__(self) -> int:
        """Dask goes by this when it spills."""
        arrays = self.parity, self.mixture, *(x for pair in self.sizes for s in pair for x in s)
        nbytes = sum(each.nbytes for each in arrays if each is not None)
        return nbytes + sum(map(len, self.headers.values()))


def keep(chunk: Any, convert: Callable[[Any], Any] = identity) -> Any:
    """Return a chunk in the form that is to be stored, and send its digest to the scheduler.

    One that is stored already comes with a recipe, so that damage is not handed on.
    """
    if not worker.is_in_a_task():
        return settled(convert(chunk))
    recipe = worker.note_from_scheduler()
    if recipe and not is_intact(chunk, recipe.digest.checksum):
        news = f"The stored chunk {recipe.key!r} has changed since it was persisted"
        if (chunk := rebuild(recipe)) is None:
            raise CodedValueError(f"{news}, and cannot be rebuilt. Persist it from its source.")
        distributed.warn(f"{news}. The new array gets it as it was, from parity.", CodedWarning)
    chunk = settled(convert(chunk))
    worker.send_with_result(tuple(Packed(chunk).digest()), 0.0)
    return chunk


def make_parity(
    pieces: Sequence[Piece], *, count: int, strip: int, rows: tuple[str, int] | None
) -> list[ParityBlock]:
    """Return the blocks of a stripe. With the type and length of its ``rows``, mixtures too."""
    longest = max(sum(read.stop - read.start for read in piece) for piece in pieces)
    blocks = [ParityBlock(np.zeros(longest + -longest % strip, np.uint8), {}) for _ in range(count)]
    weights, sizes = galois.parity_weights(len(pieces), count), []
    mixed = [np.zeros(longest, np.uint8).view(rows[0]).reshape(-1, rows[1]) for _ in blocks if rows]
    for slot, found in enumerate(_fetched(pieces)):
        if found is None:
            raise LookupError("A chunk has left its worker. The scheduler will try again.")
        for block, row in zip(blocks, weights):
            galois.add_multiple(block.parity, row[slot], found.data, strip)
            block.headers.update(found.headers)
        if rows:
            matrix = np.require(found.data.view(rows[0]), requirements="A").reshape(-1, rows[1])
            sizes.append(mixtures.add(mixed, mixtures.weights(len(pieces), count)[:, slot], matrix))
    for block, mixture in itertools.zip_longest(blocks, mixed):
        block.mixture, block.sizes = mixture, sizes
        block.checksum = block.compute_checksum()
    return blocks


def rebuild(recipe: RebuildRecipe) -> Any:
    """Return a rebuilt chunk and send its digest to the scheduler, or return None on failure.

    The pieces are first taken on trust. If the result is wrong, their workers check them.
    """
    for verify in False, True:
        buffers, headers = np.empty(recipe.digest.size, np.uint8), dict[Key, bytes]()
        offset = 0
        for segment in recipe.segments:
            if (span := _rebuilt(segment, recipe.key, headers, verify)) is None:
                return None
            buffers[offset : offset + len(span)] = span
            offset += len(span)
        if xxhash.xxh3_64_intdigest(buffers[: recipe.digest.nbytes].data) == recipe.digest.checksum:
            worker.send_with_result(tuple(recipe.digest), 0.0)
            return unpacked(headers[recipe.key], buffers)
    return None


def _rebuilt(
    segment: Segment, key: Key, headers: dict[Key, bytes], verify: bool
) -> np.ndarray | None:
    """Rebuild a span from the first K readable pieces, and collect the chunk's header."""
    slots, shape = list(segment.pieces), (segment.data, segment.parity)
    while len(known := tuple(slots[: segment.data])) == segment.data:
        total = np.zeros(segment.length, np.uint8)
        weights = galois.rebuilding_weights(*shape, known, segment.slot)
        pieces = _fetched([segment.pieces[slot] for slot in known], key, verify)
        for slot, weight, found in zip(known, weights, pieces):
            if found is None:
                slots.remove(slot)
                break
            galois.add_multiple(total, weight, found.data, segment.strip)
            headers.update(found.headers)
        else:
            return total[segment.span]
    return None


class _FetchedPiece(NamedTuple):
    data: np.ndarray
    headers: dict[Key, bytes]


def _fetched(
    pieces: Sequence[Piece], header_of: Key | None = None, verify: bool = False
) -> Iterator[_FetchedPiece | None]:
    """Yield each piece, or None if it cannot be had. The next is on its way meanwhile."""

    def request(piece: Piece) -> list[Any]:
        runs = (list(run) for _, run in itertools.groupby(piece, operator.attrgetter("address")))
        return [
            worker.request(
                run[0].address,
                functools.partial(_served, run, header_of, verify),
                [read.key for read in run],
            )
            for run in runs
        ]

    for requests, _ in itertools.pairwise(itertools.chain(map(request, pieces), [[]])):
        replies = list(map(worker.reply, requests))
        if any(reply is None for reply in replies):
            yield None
        else:
            headers = dict(pair for _, found in replies for pair in pickle.loads(found).items())
            yield _FetchedPiece(_joined([data for data, _ in replies]), headers)


def _served(
    reads: Piece, header_of: Key | None, verify: bool, *values: Any
) -> tuple[np.ndarray, bytes] | None:
    """Return ranges of this worker's values, with one chunk's header or else with all."""
    if verify and not all(is_intact(x, read.checksum) for read, x in zip(reads, values)):
        return None
    parts, headers = [], {}
    for read, value in zip(reads, values):
        if isinstance(value, ParityBlock):
            parts.append(value.parity[read.start : read.stop])
            headers = {key: x for key, x in value.headers.items() if key == header_of}
        else:
            packed = Packed(value)
            parts.append(packed.read(read.start, read.stop))
            if header_of is None and read.start == 0:
                headers[read.key] = packed.header
    return _joined(parts), pickle.dumps(headers)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])


def is_intact(value: Any, checksum: int | None) -> bool:
    """Return whether the bytes of a chunk, or of a block, are as they were made."""
    if isinstance(value, ParityBlock):
        return value.compute_checksum() == value.checksum
    return Packed(value).checksum() == checksum


def are_intact(digests: Sequence[Digest | None], *values: Any) -> bool:
    """Return whether these chunks and blocks are unchanged, their Python objects too."""
    return all(
        is_intact(value, None) if digest is None else digest.matches(Packed(value).digest())
        for digest, value in zip(digests, values)
    )
